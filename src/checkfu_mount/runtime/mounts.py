"""The machine's mount table, and taking away mounts that a dead daemon left."""

import errno
import os
import re
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

from ..host import processes, waiting
from ..wire.errors import CheckfuError, Code

SUBTYPE = "checkfu"
FUSE_TYPE = f"fuse.{SUBTYPE}"
_MOST_LINKS = 40
ADMIN_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Mounted(NamedTuple):
    path: Path
    kind: str


class Row(NamedTuple):
    """A line of `/proc/self/mountinfo`."""

    path: str
    kind: str
    device: str
    root: str
    """The folder of the filesystem that appears at `path`: not `/` for a bind mount."""


def rows() -> list[Row]:
    return parse(Path("/proc/self/mountinfo").read_bytes())


def parse(mountinfo: bytes) -> list[Row]:
    found = []
    # Not `splitlines`: the kernel leaves a carriage return in a path as it is.
    for line in mountinfo.split(b"\n")[:-1]:
        fields = line.split(b" ")
        found.append(Row(*map(_unescaped, (fields[4], fields[fields.index(b"-") + 1], fields[2], fields[3]))))
    return found


def table() -> list[Mounted]:
    return [Mounted(Path(row.path), row.kind) for row in rows()]


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))


def canonical(path: str | os.PathLike[str], unentered: set[str] | None = None) -> Path:
    """Absolute and free of symlinks, as the table has it.

    It never looks into one of our mounts, which would wait for its daemon, and follow its sandbox's links.
    `unentered` names the mounts to keep out of in their place.
    """
    unentered = unentered or {row.path for row in rows() if row.kind == FUSE_TYPE}
    # On strings, since `run` does this for each place that may hold a credential.
    prefixes = tuple(f"{point}/" for point in unentered)
    place, left, links = "/", os.fspath(Path(path).absolute()).split("/")[::-1], 0
    while left:
        place = os.path.normpath(os.path.join(place, left.pop()))
        if links < _MOST_LINKS and not f"{place}/".startswith(prefixes) and os.path.islink(place):
            target = os.readlink(place)
            left += reversed(target.split("/"))
            place, links = "/" if target.startswith("/") else os.path.dirname(place), links + 1
    return Path(place)


def is_dead(path: Path) -> bool:
    """Whether a mount sits there whose connection has ended. The kernel says so at once.

    It is asked from a thread, which is left waiting if the mount is alive but its daemon is stopped.
    """
    dead = threading.Event()

    def ask() -> None:
        try:
            # Not `stat`, which the kernel may answer from its cache.
            os.statvfs(path)
        except OSError as error:
            if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
                dead.set()

    processes.in_background(ask).join(waiting.NOTICE_TICKS * waiting.TICK)
    return dead.is_set()


def clear_dead(mountpoint: Path) -> None:
    while Mounted(mountpoint, FUSE_TYPE) in table() and is_dead(mountpoint):
        detach(mountpoint)


def detach(path: Path) -> None:
    """Unmount `path` and all below it now, however busy they are."""
    command = ["umount", "--lazy", "--no-canonicalize"] if os.geteuid() == 0 else ["fusermount3", "-uz", "--"]
    administer(*command, path)


def detach_inside(folder: Path) -> None:
    """Take away what a daemon mounted in a state folder: kernel overlays' disks, and `run`'s mount."""
    inside = [mounted for mounted in table() if folder in mounted.path.parents]
    ours = {path for path, kind in inside if kind == FUSE_TYPE}
    for path, kind in reversed(inside):
        # What sits on a dead mount cannot be reached by its path, and goes with that mount.
        if ours.isdisjoint(path.parents):
            if kind == "ext4":
                thaw(path)
            detach(path)


def thaw(disk: Path) -> None:
    """A daemon that died during a snapshot left its disk frozen; otherwise this fails, harmlessly."""
    subprocess.run(["fsfreeze", "--unfreeze", disk], capture_output=True, env={"PATH": ADMIN_PATH})


def administer(*command: str | Path, cwd: Path | None = None) -> None:
    path = f"{os.environ.get('PATH', '')}:{ADMIN_PATH}"
    done = subprocess.run(command, capture_output=True, cwd=cwd, env={"PATH": path}, stdin=subprocess.DEVNULL)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise CheckfuError(Code.MACHINE, f"{command[0]} failed: {said}")
