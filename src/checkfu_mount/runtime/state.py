"""State folders: where a mount keeps its overlay between daemons, and how commands find one.

A folder belongs to one Session and is locked by at most one daemon. Only its owner can enter it.
"""

import fcntl
import hashlib
import os
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..host.removal import remove_tree
from ..wire.errors import CheckfuError, Code
from . import mounts
from .tree import cache

if TYPE_CHECKING:
    # Loaded at first use: `run` finds its state folder before it can afford to load pydantic.
    from .records import Record as Record

_FINISHED_KEPT = 20
LATE_PAGES = "late-pages"


def __getattr__(name: str) -> object:
    if name != "Record":
        raise AttributeError(name)
    from .records import Record

    return Record


def home() -> Path:
    base = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(base, "checkfu-mount").absolute()


def cache_folder() -> Path:
    return home() / "cache"


def _work() -> Path:
    return (home() / "work").resolve()


def _short_digest(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:8]


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.is_at_home = self.path.parent == _work()
        # A folder that its user chose may share its name with another.
        self.id = self.path.name if self.is_at_home else _short_digest(self.path)
        self.bindings = self.path / "bindings"
        self.plane = self.path / "plane"
        self.audit = self.path / "audit"
        self.layer = self.path / "layer"
        """What `run`'s command wrote outside the mount."""
        self.result = home() / "results" / self.id
        """Its change as `apply` needs it. This outlasts the work, as the audit trail does."""
        self.own_mountpoint = self.path / "mnt"
        self.hold = self.path / "hold"
        """There while somebody is still saving what was settled."""
        self.log = self.path / "daemon.log"
        self.control = self.path / "control.sock"
        self.keeper = self.path / "keeper.sock"
        self.store = home().resolve() / "store"
        """The user's store, which holds its Session if its record says so."""
        self.record = self.path / "mount.json"
        self.origin = self.path / "origin.json"

    @classmethod
    def all(cls) -> list["StateFolder"]:
        """This user's state folders, oldest first."""
        records = _work().glob("*/mount.json")
        return [cls(path.parent) for path in sorted(records, key=_modified)]

    @classmethod
    def problems(cls) -> list[str]:
        """Why each of this user's folders that cannot be read cannot."""
        return list(filter(None, map(cls.problem, cls.all())))

    @classmethod
    def default_for(cls, mountpoint: Path) -> "StateFolder":
        """The same mountpoint leads to the same work."""
        return cls(_work() / _short_digest(mountpoint))

    @classmethod
    def new(cls) -> "StateFolder":
        return cls(_work() / secrets.token_hex(4))

    def lock(self, patience: float = 0) -> int:
        """Make the folder if need be, and return a descriptor that holds its lock."""
        give_up = time.monotonic() + patience
        while (descriptor := _try_lock(self.path)) is None:
            if time.monotonic() >= give_up:
                raise CheckfuError(Code.BUSY, f"another mount is using the state folder {self.path}")
            time.sleep(0.02)
        try:
            # Clean-up empties this folder, so it must never be one that holds something else.
            foreign = set(os.listdir(descriptor)) - {"lost+found", "mount.json.new"}
            if (foreign and not self.record.exists()) or os.fstat(descriptor).st_uid != os.geteuid():
                raise CheckfuError(Code.USAGE, f"{self.path} is not empty or not yours: it cannot hold state")
            os.chmod(descriptor, 0o700)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def register(self) -> None:
        """Let `list` and `status` find a folder that lies outside the default place."""
        work = _work()
        work.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path not in (entry.resolve() for entry in work.iterdir()):
            (work / secrets.token_hex(4)).symlink_to(self.path)

    def read(self) -> "Record | None":
        from .records import Record

        return Record.load(self.record)

    def problem(self) -> str | None:
        """Why its record cannot be read, if it cannot."""
        try:
            self.read()
        except CheckfuError as error:
            return error.message
        return None

    def is_finished(self) -> bool:
        return not self.problem() and (record := self.read()) is not None and record.finished

    def write(self, record: "Record") -> None:
        record.save(self.record)

    def holds_work(self) -> bool:
        return any(self.bindings.glob("*/version"))

    def holds_late_pages(self) -> bool:
        """Whether some of its work joins the overlay only at the next mount: see `late_pages.py`."""
        return any(self.bindings.glob(f"*/{LATE_PAGES}/*"))

    def erase_binding(self, binding_id: str, keep_audit: bool = False) -> None:
        folder = self.bindings / binding_id
        mounts.detach_inside(folder)
        remains = folder.with_suffix(".erased")
        if remains.exists():  # an erasure that a crash cut short
            shutil.rmtree(remains)
        if folder.exists():
            # First, so that a half-deleted overlay is never opened as a whole one.
            shutil.rmtree(folder.rename(remains))
        for place in () if keep_audit else (self.audit, self.result):
            for remnant in place.glob(f"{binding_id}.*"):
                remnant.unlink()

    def clear(self, keep_audit: bool = False) -> None:
        """Delete everything, or everything but the audit trail. The caller holds the lock."""
        mounts.detach_inside(self.path)
        cache.sweep(cache_folder())  # of what a daemon that was killed has left
        record = self.read()
        keep_audit = keep_audit and (any(self.audit.glob("*")) or any(self.result.glob("*.json")))
        if not keep_audit:
            remove_tree(self.result)
        for entry in self.path.iterdir():
            if (
                entry != self.record
                and entry.name != "lost+found"
                and not (keep_audit and entry == self.audit)
            ):
                remove_tree(entry) if entry.is_dir() else entry.unlink()
        if keep_audit and record:
            self.write(record.model_copy(update={"finished": True, "in_store": False}))
        else:
            self.record.unlink(missing_ok=True)
        if record and record.in_store and record.session_id:
            self.end_session(record.session_id)

    def end_session(self, session_id: str) -> None:
        """Leave word for the store's server to erase a Session. It never guesses that work has gone."""
        with suppress(FileNotFoundError):  # the store has been emptied
            (self.store / "ended").mkdir(exist_ok=True)
            (self.store / "ended" / session_id).touch()

    def remove(self, keep_audit: bool = False) -> None:
        """`clear`, and take away the folder itself unless its user chose it."""
        self.clear(keep_audit)
        work = _work()
        if not self.record.exists():
            if self.path.parent == work:
                self.path.rmdir()
            for link in work.glob("*"):
                if link.is_symlink() and link.resolve() == self.path:
                    link.unlink(missing_ok=True)


def prune() -> None:
    """Keep the audit trails of only the latest finished mounts."""
    for folder in list(filter(StateFolder.is_finished, StateFolder.all()))[:-_FINISHED_KEPT]:
        try:
            lock = folder.lock()
        except CheckfuError:
            continue
        # It may have been mounted again, or pruned by another daemon, since it was listed.
        if folder.is_finished() or folder.read() is None:
            folder.remove()
        os.close(lock)


def _try_lock(folder: Path) -> int | None:
    """None if another holds it, or has just removed it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(descriptor).st_nlink:
            return descriptor
    os.close(descriptor)
    return None


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0
