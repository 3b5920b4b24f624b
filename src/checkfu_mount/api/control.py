"""A mount, as a program beside it sees it: the client of the daemon's control socket."""

import heapq
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ..core import globs
from ..core.names import MOUNT_ROOT, check_path, to_text
from ..core.retention import Copy, Order, Work, may_delete
from ..runtime import mounts
from ..runtime.state import StateFolder
from ..wire.errors import CheckfuError, Code
from . import mountpoints, saving
from .daemon_line import DaemonLine

if TYPE_CHECKING:
    from ..runtime.reports import Checkpoint, Diff, ForkPoint, Rollback, Settlement, Status
    from .applying.results import Applied
    from .launch import Launch
    from .origin import Origin


class Mount:
    """A mount, or kept work, which is mounted for each call. Every failure is a `CheckfuError`."""

    def __init__(self, state: StateFolder) -> None:
        from ..runtime.records import Record

        self.state = state
        self.record = state.read() or Record()
        self.path = Path(self.record.mountpoint)
        self._daemon = DaemonLine(state, self.record.mountpoint)

    @property
    def origin(self) -> "Origin":
        """How the work was started."""
        from .origin import Origin

        return Origin.of(self.state)

    @property
    def label(self) -> str:
        """What to call it in a command."""
        return self.record.name or self.state.id

    @classmethod
    def all(cls) -> list["Mount"]:
        """This user's mounts, unsettled work and audit trails, oldest first."""
        return [cls(folder) for folder in StateFolder.all() if not folder.problem()]

    @classmethod
    def find(cls, target: str | os.PathLike[str] | None = None) -> "Mount":
        """By name, mountpoint, a path inside one, id or state folder.

        Without a target: the mount around the working folder, or the one at `/mnt/session`, or the only one.
        """
        # Live mounts first, finished ones last, and otherwise the newest.
        known = sorted(cls.all(), key=lambda mount: (mount.is_mounted(), not mount.record.finished))[::-1]
        if target:
            place = mounts.canonical(target)
            for folder in StateFolder.all():
                if os.fspath(target) == folder.id:
                    return cls(folder)
            # A mistyped id is not a path inside the mount around the working folder.
            # Looking at a mountpoint itself could mean waiting for a daemon that has stopped.
            is_known = any(place == mount.path for mount in known)
            is_path = "/" in os.fspath(target) or is_known or os.path.lexists(place)
            around = [mount for mount in known if is_path and place.is_relative_to(mount.path)]
            usual = StateFolder.default_for(place).path
            named = [mount for mount in known if mount.record.name == os.fspath(target)]
            here = [mount for mount in known if place == mount.path or mount.state.path == usual]
            found = sorted([*named, *here], key=lambda mount: mount.record.finished) or around
            if not found and os.path.isfile(place / "mount.json"):
                return cls(StateFolder(place))
        else:
            places = map(mounts.canonical, (".", MOUNT_ROOT))
            unfinished = [mount for mount in known if not mount.record.finished]
            found = [mount for place in places for mount in unfinished if place.is_relative_to(mount.path)]
            if not found and len(found := [mount for mount in known if mount.is_mounted()]) > 1:
                raise CheckfuError(Code.USAGE, "you have several mounts: name one from `checkfu-mount list`")
        if found:
            return found[0]
        where = f"at, or named, {os.fspath(target)}" if target else f"at {MOUNT_ROOT}"
        raise CheckfuError(Code.NOT_MOUNTED, f"nothing of yours is mounted {where}; see `checkfu-mount list`")

    def is_mounted(self) -> bool:
        return self._daemon.is_up()

    def is_kept(self) -> bool:
        """Whether it holds work and is not mounted. A dead mount has to be cleared first."""
        return self.state.holds_work() and not self.is_mounted() and not mounts.is_dead(self.path)

    @contextmanager
    def opened(self, launch: "Launch | None" = None) -> Iterator[None]:
        """Mount kept work once for all the calls in the block. Other work is left as it is."""
        if not self.is_kept():
            yield
            return
        from . import turns

        with turns.visit(self, launch or turns.relaunch(self)):
            yield

    def status(self) -> "Status":
        from ..runtime.reports import Status

        return Status.model_validate(self._ask("status"))

    def diff(self, exclude: Sequence[str] = (), *, since: str | None = None) -> list["Diff"]:
        """The net change so far, or since a checkpoint, for each writable binding. It changes nothing."""
        from ..runtime.reports import Diff

        replies = self._ask("diff", exclude=_patterns(exclude), checkpoint=since)
        return [Diff.model_validate(reply) for reply in replies]

    def checkpoint(self, name: str | None = None) -> "Checkpoint":
        """Save the overlay as it is. Once this returns, the checkpoint is on the disk."""
        from ..runtime.reports import Checkpoint

        return Checkpoint.model_validate(self._ask("checkpoint", checkpoint=name, asked_at=time.time()))

    def checkpoint_resume(self) -> None:
        """Take the automatic checkpoint of a resume, if this work can have checkpoints."""
        self._ask("checkpoint", occasion="resume", asked_at=time.time())

    def checkpoints(self) -> list["Checkpoint"]:
        """Oldest first."""
        from ..runtime.reports import Checkpoint

        return [Checkpoint.model_validate(reply) for reply in self._ask("checkpoints")]

    def delete_checkpoint(self, name: str) -> None:
        self._ask("delete_checkpoint", checkpoint=name, asked_at=time.time())

    def rollback(self, to: str) -> "Rollback":
        """Return to a checkpoint. The result names another, taken just before, which undoes that."""
        from ..runtime.reports import Rollback

        done = Rollback.model_validate(self._ask("rollback", checkpoint=to, asked_at=time.time()))
        # The kernel appends at the size that it last heard of, and only a `stat` makes it ask again.
        for path in done.open_files:
            with suppress(OSError):
                os.lstat(self.path / os.fsdecode(path))
        return done

    def fork_points(
        self, checkpoint: str | None, ignored_of: dict[str, bool] | None = None, into: Path = Path()
    ) -> list["ForkPoint"]:
        """The parent's side of a fork: see `forks.py`."""
        from ..runtime.reports import ForkPoint

        replies = self._ask("fork", checkpoint=checkpoint, ignored_of=ignored_of, into=to_text(bytes(into)))
        return [ForkPoint.model_validate(reply) for reply in replies]

    def settle(
        self,
        exclude: Sequence[str] = (),
        *,
        title: str | None = None,
        body: str | None = None,
        draft: bool | None = None,
        squash: bool | None = None,
        retry: bool = False,
        base: str | None = None,
    ) -> list["Settlement"]:
        """Export each writable binding, and wait for its writeback. Safe to repeat."""
        from ..runtime.reports import Settlement

        if base and not retry:
            raise CheckfuError(Code.USAGE, "the base was fixed at the start, and only a retry changes it")
        text = {"title": title, "body": body, "draft": draft, "squash": squash, "base": base}
        ask = partial(self._ask, "settle", exclude=_patterns(exclude), pull_request=text, retry=retry)
        with self.opened():
            try:
                replies = ask()
            except CheckfuError as error:
                # It was settled with other exclusions, which binds nobody unless that export reached a host.
                if error.code != Code.EXPORT_CONFLICT or not exclude or not self.reopen():
                    raise
                replies = ask()
        settlements = [Settlement.model_validate(reply) for reply in replies]
        pushed = next((each.receipt for each in settlements if each.receipt.branch), None)
        if pushed and (record := self.state.read()):
            record.branch, record.pull_request = pushed.branch, pushed.pull_request_url
            self.state.write(record)
        return settlements

    def apply(self, branch: str | None = None, exclude: Sequence[str] = ()) -> list["Applied"]:
        """Merge the change into each local source's working tree, or make it a new `branch` there."""
        from .applying import results

        return results.apply(self, branch, exclude)

    def save_for_apply(self, settlements: Sequence["Settlement"]) -> None:
        """Let `apply` work after the overlay has gone."""
        is_needed = self.state.result.exists() or any(settlement.changes for settlement in settlements)
        if is_needed and not self.record.zero_retention:
            from .applying import results

            for settlement in settlements:
                results.save(self, settlement, self.state.result)

    def write_sides(self, change: "Diff", into: IO[bytes]) -> str | None:
        """The changed files before and after, for `git fast-import`. Returns the commit that was mounted."""
        changes = [record.model_dump(mode="json") for record in change.changes]
        with self._request("sides", binding_id=change.binding_id, changes=changes) as (
            (size, commit),
            stream,
        ):
            saving.copy(stream, size, into)
        return str(commit) if commit else None

    def reopen(self) -> bool:
        """Take back exports that reached no host, to work on and settle again. Returns whether all were."""
        return bool(self._ask("reopen"))

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Settle and save the result inside this block. Unless it ends well, unmounting keeps the overlay."""
        with self.opened():
            if self.is_mounted():
                self.state.hold.touch()
            yield
            self.state.hold.unlink(missing_ok=True)

    def write_patch(self, change: "Diff", into: IO[bytes], exclude: Sequence[str] = ()) -> None:
        """For `git apply`: what a `Settlement` exported, or for a `Diff`, its binding's change so far.

        Once a settlement's patch has been written, the overlay is no longer its only copy.
        """
        from ..runtime.reports import Settlement

        self._write("patch", change, into, exclude)
        if isinstance(change, Settlement) and saving.secure(into, (self.state.path, self.path)):
            self._delivered(change)

    def write_commits(self, change: "Diff", into: IO[bytes], exclude: Sequence[str] = ()) -> None:
        """The same change as the commits that the agent made, if any, for `import_commits`."""
        self._write("commits", change, into, exclude)
        saving.secure(into, ())

    def _write(self, form: str, change: "Diff", into: IO[bytes], exclude: Sequence[str]) -> None:
        from ..runtime.reports import Settlement

        settled = isinstance(change, Settlement)
        fields = {"binding_id": change.binding_id, "settled": settled, "exclude": _patterns(exclude)}
        with self._request("patch", checkpoint=change.since, form=form, **fields) as (size, stream):
            saving.copy(stream, size, into)

    def save_outputs(self, settlement: "Settlement", folder: str | os.PathLike[str]) -> None:
        """Write the files that a settlement of the outputs captured into `folder`."""
        if settlement.kind != "outputs":
            raise CheckfuError(Code.USAGE, f"{settlement.mount_path} has no outputs: use `write_patch`")
        safe = True
        with self._request("outputs", **_naming(settlement)) as (_, stream):
            for change in settlement.changes:
                check_path(change.path)
                path = Path(folder, os.fsdecode(change.path))
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    saving.copy(stream, change.size, file)
                    safe &= saving.secure(file, (self.state.path, self.path))
        if safe:
            self._delivered(settlement)

    def _delivered(self, settlement: "Settlement") -> None:
        self._ask("delivered", **_naming(settlement))
        settlement.delivered_to = Copy.OWNER

    def audit(self) -> Iterator[dict[str, Any]]:
        """The recorded events, oldest first. It works after unmounting too."""
        trails = [_events(path) for path in self.state.audit.glob("*")]
        return heapq.merge(*trails, key=lambda event: event["time"])

    def metrics(self) -> str:
        """In Prometheus's text format."""
        return str(self._ask("metrics"))

    def unmount(self, discard: bool = False) -> bool:
        """Returns, once the daemon has gone, whether work is kept. It clears a dead mount away too."""
        if was_mounted := self.is_mounted():
            self._daemon.unmount(discard)
        elif self.state.read():
            lock = self.state.lock(patience=1)
            try:
                mountpoints.clear(self.path, self.state)
                mounts.detach_inside(self.state.path)
                order = (
                    Order.DISCARD if discard else Order.ZERO_RETENTION if self.record.zero_retention else None
                )
                if may_delete(Work(order=order, touched=self.state.holds_work())):
                    self.state.remove(keep_audit=not order)
            finally:
                os.close(lock)
        # After any other unmount the store's server does this by itself, and `run` need not wait for it.
        if (discard or not was_mounted) and self.record.in_store and not self.state.holds_work():
            from . import embedded
            from .store import Store

            with (store := Store.of(self.state)).wake():
                embedded.erase_ended(store)
        return self.state.holds_work()

    def restart(self) -> None:
        """Replace the daemon with one of the installed release. Programs in the mount see only a pause."""
        self._require_mounted()
        self._daemon.restart()

    def _ask(self, name: str, **fields: object) -> Any:
        with self._request(name, **fields) as (result, _):
            return result

    @contextmanager
    def _request(self, name: str, **fields: object) -> Iterator[tuple[Any, IO[bytes]]]:
        with nullcontext() if name == "metrics" else self.opened():
            self._require_mounted()
            with self._daemon.request(name, **fields) as reply:
                yield reply

    def _require_mounted(self) -> None:
        if not self.is_mounted():
            subject = f"{self.label} is finished, and" if self.record.finished and self.is_run else self.path
            raise CheckfuError(Code.NOT_MOUNTED, f"{subject} is not mounted{self._remedy()}")

    def _remedy(self) -> str:
        if not self.state.holds_work():
            return ""
        resume = f"`checkfu-mount run --resume {self.label}`" if self.is_run else "the same `mount` command"
        return f"; its work is kept, and {resume} brings it back"

    @property
    def is_run(self) -> bool:
        """Whether `checkfu-mount run` made it."""
        return self.path == self.state.own_mountpoint or mountpoints.is_outside_home(self.path, self.state)


def _naming(settlement: "Settlement") -> dict[str, str]:
    return {"binding_id": settlement.binding_id, "digest": settlement.receipt.digest}


def _patterns(patterns: Sequence[str]) -> list[str]:
    return [to_text(os.fsencode(pattern)) for pattern in globs.as_typed(patterns)]


def _events(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as lines:
        for line in lines:
            # A crash can cut a line short, and a file that is being written ends in zeros.
            with suppress(ValueError):
                yield json.loads(line)
