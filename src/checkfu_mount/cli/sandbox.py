"""How `run` starts its command, and what it tells the user about the walls around it."""

import dataclasses
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..api import mountpoints
from ..api.control import Mount
from ..api.launch import Launch
from ..api.notes import Notes
from ..core.names import MOUNT_ROOT
from ..runtime.state import StateFolder, home
from ..sandbox import layer, process
from ..sandbox.process import Command, Ending, NoSandbox
from ..sandbox.walls import Walls
from ..wire.errors import CheckfuError, Code
from . import apparmor, output

_PLACES_NAMED = 8


class Sandbox:
    """Made before anything is mounted, so that a wrong `--share` is refused at once."""

    def __init__(self, launch: Launch, notes: Notes, is_wanted: bool) -> None:
        self._launch, self._notes, self._is_wanted = launch, notes, is_wanted
        self._is_unused = not launch.state.record.exists()
        """Whether the work is new, and no command has started in it."""
        self._layered: list[str] = []
        local = {source.location: source.name for source in launch.sources if source.is_local}
        self._walls = Walls(local, [home(), *(other.path for other in StateFolder.all())], notes.shares)
        notes.shares = self._walls.shares  # absolute, since a later turn may start in another folder
        if not is_wanted and (risk := self._risk_without()):
            raise CheckfuError(Code.USAGE, f"--no-sandbox is refused, since COMMAND could then {risk}")
        if is_wanted and (obstacle := self._walls.hangs.obstacle()):
            raise CheckfuError(Code.MACHINE, f"{obstacle}; mend or unmount it")
        # Otherwise the command's own start shows whether there can be a sandbox. Here a fetch comes first.
        if notes.holds_token and (obstacle := process.obstacle()):
            raise self._refusal(obstacle)

    @contextmanager
    def mounted(self) -> Iterator[Mount]:
        """The launch's mount, at a place that suits the sandbox."""
        launch = self._launch
        launch.options = dataclasses.replace(launch.options, seen_at=MOUNT_ROOT)
        # For an ordinary user, a mount below home costs an overlay for each of home's subfolders.
        if os.geteuid() and launch.state.path.is_relative_to(self._walls.home) and (parent := _in_memory()):
            launch.mountpoint = mountpoints.outside_home(launch.state, parent)
        with ExitStack() as afterwards:
            if mountpoints.is_outside_home(launch.mountpoint, launch.state):
                afterwards.callback(mountpoints.clear, launch.mountpoint, launch.state)
            with launch.owned() as mount:
                try:
                    yield mount
                except CheckfuError:
                    # Or it would be kept under its name, and the same command could not be given again.
                    if self._is_unused:
                        mount.unmount(discard=True)
                    raise

    def run(self, arguments: Sequence[str]) -> Ending:
        state, environment = self._launch.state, self._walls.environment()
        if not self._is_wanted:
            self._is_unused, folder = False, self._folder(str(self._launch.mountpoint))
            output.note(f"no sandbox: running in {folder} with nothing isolated")
            return process.run_plainly(Command(arguments, folder, environment))
        folder = self._folder(MOUNT_ROOT)
        layer.prepare(state.layer)
        plan = self._walls.plan(self._launch.mountpoint, state.layer)
        self._layered = plan.layered

        def announce(in_memory: bool) -> None:
            self._is_unused = False
            for path in plan.hung:
                output.note(f"the mount at {path} does not answer, so the command finds it empty")
            output.note(f"running in {folder}" + ("" if self._notes.network else ", with no network"))
            if in_memory:
                output.note(
                    f"writes to home and /tmp end with this turn: overlayfs cannot keep them in {state.path}"
                )

        try:
            command = Command(arguments, folder, environment)
            return process.run_inside(plan, command, self._notes.network, announce)
        except NoSandbox as obstacle:
            raise self._refusal(str(obstacle)) from None

    def name_dropped_writes(self) -> None:
        """Those of earlier turns too."""
        if places := layer.written(self._launch.state.layer, self._layered, self._walls.home):
            more = f" and {len(places) - _PLACES_NAMED} more" if len(places) > _PLACES_NAMED else ""
            named = ", ".join(places[:_PLACES_NAMED]) + more
            output.note(
                f"writes outside the mount are dropped with the work: {named}; --share PATH keeps them"
            )

    def _folder(self, root: str) -> str:
        if not self._launch.sources:  # the work was mounted by a token
            inside = [entry.name for entry in os.scandir(self._launch.mountpoint) if entry.is_dir()]
            return os.path.join(root, inside[0]) if len(inside) == 1 else root
        first = self._launch.sources[0]
        if first.kind == "file":
            return root
        # The folder may be hidden, or have been removed in an earlier turn.
        is_there = first.start and (self._launch.mountpoint / first.name / first.start).is_dir()
        return os.path.join(root, first.name, first.start) if is_there else os.path.join(root, first.name)

    def _risk_without(self) -> str | None:
        """Some promises cannot be kept without a sandbox."""
        if self._notes.holds_token:
            return "read the Git token"
        if self._launch.terms.hide and any(source.is_local for source in self._launch.sources):
            return "read the hidden paths in the source itself"
        return None if self._notes.network else "reach the network"

    def _refusal(self, obstacle: str) -> CheckfuError:
        output.note(f"to mend it: {remedy()}")
        if not self._risk_without():
            output.note("or give --no-sandbox, and COMMAND can read and change all that you can")
        return CheckfuError(Code.MACHINE, f"COMMAND was not run: no sandbox can be made here ({obstacle})")


def remedy() -> str:
    """The command that lets this machine make a sandbox."""
    if not shutil.which("bwrap"):
        return "sudo apt-get install bubblewrap"
    allow = "sudo sysctl -w user.max_user_namespaces=15000    # in a container, allow user namespaces"
    return apparmor.namespace_remedy() or allow


def _in_memory() -> Path | None:
    """A folder that gets no throwaway layer, and in which this user may mount."""
    places = [f"/run/user/{os.geteuid()}", *([] if apparmor.confines_fusermount() else ["/dev/shm"])]
    return next((Path(place).resolve() for place in places if os.access(place, os.W_OK)), None)
