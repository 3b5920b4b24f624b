"""The embedded control plane: the real server, on a socket that only its user can reach.

Work on Git sources shares the one in the user's store. Other work has a private one inside its state folder,
which lives as long as somebody holds its lifeline (first whoever started it, then the daemon) and is deleted
with the work.
"""

import os
import socket
import subprocess
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from ..core.bounds import LOCAL_PATCH
from ..host import processes, sockets, waiting
from ..runtime.state import StateFolder
from ..wire.errors import CheckfuError, Code
from . import children
from .helper import Admission, Admitted, ForkRequest, Helper
from .progress import Progress
from .sources import Source
from .store import Store
from .terms import Terms

if TYPE_CHECKING:
    from ..client.control_plane import ControlPlane
    from ..runtime.orders import Descriptor
    from ..wire.resources import AdmittedRun, Session

T = TypeVar("T")


def may_share(state: StateFolder, sources: Sequence[Source], terms: Terms) -> bool:
    """Whether new work may use the store. Not if its content or its token must be gone when it is.

    A state folder that its user chose may be on another disk, and so has to hold all that its work needs.
    """
    must_vanish = terms.git_token or terms.zero_retention or terms.retention
    return state.is_at_home and not must_vanish and all(source.is_git for source in sources)


def base_url(state: StateFolder) -> str:
    return url(folder_of(state))


def api_key(state: StateFolder) -> str:
    return key(folder_of(state))


def folder_of(state: StateFolder) -> Path:
    return state.store if (record := state.read()) and record.in_store else state.path


def url(folder: Path) -> str:
    """Of the server in a state folder or the store. Both hold `plane/`, `plane.sock` and `plane.log`."""
    return f"unix:{folder / 'plane.sock'}"


def key(folder: Path) -> str:
    return (folder / "plane/api.key").read_text().strip()


def serve_arguments(folder: Path, listener: int, lifeline: int) -> list[str]:
    arguments = ["serve", "--data", folder / "plane", "--listen-fd", listener, "--lifeline-fd", lifeline]
    # Only its owner can reach it, and a linked work tree may keep its objects anywhere.
    # Here the user is the operator, and gives a pull request's bounds to the mount. These only cap them.
    files, file_bytes, total_bytes = LOCAL_PATCH
    arguments += ["--max-files", files, "--max-file-size", file_bytes, "--max-total-size", total_bytes]
    return [*map(str, arguments), "--local-repos", "/"]


class Plane(Protocol):
    """An embedded control plane that has been asked for a Run."""

    base_url: str
    descriptors: "dict[Descriptor, int]"
    """What keeps it running, for the daemon to hold."""

    def admitted(self, progress: Progress) -> Admitted: ...

    def let_go(self) -> None: ...


class PrivateServer:
    """The server in a state folder, whose lock the caller holds."""

    def __init__(self, folder: Path) -> None:
        self.base_url = url(folder)
        theirs, lifeline = os.pipe()
        # Listening already, so requests queue while the server starts.
        with sockets.listen(folder / "plane.sock") as listener, open(theirs):
            command = children.command("checkfu_mount", *serve_arguments(folder, listener.fileno(), theirs))
            with (folder / "plane.log").open("ab") as log:
                self.process: subprocess.Popen[bytes] = children.spawn(
                    command, log, [listener.fileno(), theirs]
                )
        self.descriptors: dict[Descriptor, int] = {
            "lifeline": lifeline,
            "plane": processes.pidfd_open(self.process.pid),
        }

    def let_go(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.popitem()[1])

    def stop(self) -> None:
        """Returns once the server has gone. Usually it has already, since its lifeline is closed."""
        self.process.terminate()
        try:
            self.process.wait(waiting.PATIENCE_TICKS * waiting.TICK)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class PrivatePlane(PrivateServer):
    def __init__(self, admission: Admission) -> None:
        super().__init__(admission.folder)
        self._admission = admission

    def admitted(self, progress: Progress) -> Admitted:
        return admit(self._admission, progress)


class SharedPlane:
    """The store's. The helper has the HTTP client loaded, and starts on the admission at once."""

    def __init__(self, store: Store, lease: socket.socket, helper: Helper, admission: Admission) -> None:
        self._lease, self._helper = lease, helper
        self._line = helper.begin(admission)
        self.base_url = url(store.folder)
        self.descriptors: dict[Descriptor, int] = {"store": lease.fileno()}

    def admitted(self, progress: Progress) -> Admitted:
        return self._helper.finish(self._line, progress)

    def let_go(self) -> None:
        self._line.close()
        self._lease.close()


def load_admission() -> None:
    """Load all that `admit` does, for a process whose forks will call it."""
    import anyio

    from . import admission  # noqa: F401

    # anyio loads a backend at its first use. The daemon needs the second.
    for backend in ("asyncio", "trio"):
        anyio.run(anyio.sleep, 0, backend=backend)


def admit(admission: Admission, progress: Progress) -> Admitted:
    return run_calls(_admit(admission, progress))


def erase_ended(store: Store) -> None:
    """Have the store's server, which is running, erase the Sessions of deleted work and all they held."""

    async def erase() -> None:
        from ..client.control_plane import ControlPlane

        await started(store.folder)
        async with ControlPlane(url(store.folder), key(store.folder)) as plane:
            for note in ended:
                try:
                    await plane.erase(note.name, keep_forks=True)
                except CheckfuError as error:
                    if error.code != Code.NOT_FOUND:
                        raise
                note.unlink(missing_ok=True)

    if ended := list(store.folder.glob("ended/*")):
        run_calls(erase())


def run_calls(calls: Coroutine[None, None, T]) -> T:
    import asyncio

    if not _in_event_loop():
        return asyncio.run(calls)
    from concurrent.futures import ThreadPoolExecutor

    # A notebook runs plain code inside an event loop, and a thread can hold only one.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, calls).result()


def _in_event_loop() -> bool:
    import anyio

    try:
        anyio.current_time()
    except RuntimeError:
        return False
    return True


async def started(folder: Path) -> None:
    """Returns once the server answers. It writes its key before that."""
    from ..client.control_plane import ControlPlane

    try:
        async with ControlPlane(url(folder), "none") as plane:
            await plane.wait_for_start()
    except CheckfuError as error:
        reason = children.last_words((folder / "plane.log").read_bytes(), otherwise=error.message)
        raise CheckfuError(Code.MACHINE, f"the embedded control plane did not start: {reason}") from error


async def _admit(asked: Admission, progress: Progress) -> Admitted:
    from ..client.control_plane import ControlPlane
    from .admission import admit

    folder, terms = asked.folder, asked.terms
    await started(folder)
    async with ControlPlane(url(folder), key(folder)) as plane:
        parent = await plane.session(asked.fork.parent_session) if asked.fork else None
        session_id = await fork_session(plane, asked.fork) if asked.fork else asked.session_id
        if session_id is None or (asked.fork and not asked.fork.same_bindings):
            run = await admit(
                plane, asked.sources, terms, session_id=session_id, progress=progress, embedded=True
            )
        else:
            # The stored token may have expired while the work lay waiting.
            for connection in await plane.connections() if terms.git_token else ():
                if connection.has_token and terms.git_token:
                    await plane.replace_token(connection.id, terms.git_token)
            run = await plane.admit_run(session_id)
    for binding in run.bindings:
        for sentence in binding.missing:
            waiting.announce(sentence)
    return admitted(run, parent)


async def fork_session(plane: "ControlPlane", fork: ForkRequest) -> str:
    from ..wire.resources import SessionCreate

    request = SessionCreate(forked_from=fork.parent_session, same_bindings=fork.same_bindings)
    return (await plane.create_session(request)).id


def admitted(run: "AdmittedRun", parent: "Session | None") -> Admitted:
    bindings = {binding.mount_path: (binding.id, binding.manifest_digest) for binding in run.bindings}
    parent_paths = {binding.id: binding.mount_path for binding in parent.bindings} if parent else {}
    return Admitted(run.session_id, run.mount_token, bindings, parent_paths)
