"""Making sure that a place can be mounted on, with one clear line if it cannot."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from ..runtime import mounts
from ..runtime.state import StateFolder
from ..wire.errors import CheckfuError, Code


def fuse_problem() -> tuple[str, str] | None:
    """What keeps this user from mounting, and the command that mends it."""
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except PermissionError:
        return "this user may not open /dev/fuse", "sudo chmod 666 /dev/fuse"
    except OSError:
        return "there is no /dev/fuse", "sudo modprobe fuse (in a container, pass --device /dev/fuse)"
    if os.geteuid() != 0 and not shutil.which("fusermount3"):
        return "fusermount3 is not installed", "sudo apt-get install fuse3"
    if os.geteuid() != 0 and not os.path.exists("/etc/mtab"):
        return "fusermount3 cannot unmount without /etc/mtab", "sudo ln -sf /proc/self/mounts /etc/mtab"
    return None


def require_fuse() -> None:
    if problem := fuse_problem():
        raise CheckfuError(Code.MACHINE, f"{problem[0]}; to mend it: {problem[1]}")


def prepare(mountpoint: Path) -> bool:
    """Clear a dead mount away, and make the folder if need be. Returns whether it was made."""
    mounts.clear_dead(mountpoint)
    if any(mounted.path == mountpoint for mounted in mounts.table()):
        raise CheckfuError(Code.BUSY, f"{mountpoint} is busy: something is mounted there already")
    if mountpoint.exists():
        if not mountpoint.is_dir() or any(mountpoint.iterdir()):
            raise CheckfuError(Code.BUSY, f"{mountpoint} is busy: it is not an empty folder")
        return False
    try:
        mountpoint.mkdir(parents=True)
    except PermissionError as error:
        advice = "name a mountpoint of your own, or make this one with `sudo install -d -o $USER`"
        raise CheckfuError(Code.MACHINE, f"cannot make {mountpoint}: {advice}") from error
    return True


def outside_home(state: StateFolder, parent: Path) -> Path:
    """A mountpoint for `run` in `parent`. Nobody can guess it, since others may write there too."""
    return parent / f"{_prefix(state)}{secrets.token_hex(8)}"


def is_outside_home(mountpoint: Path, state: StateFolder) -> bool:
    return mountpoint.name.startswith(_prefix(state))


def clear(mountpoint: Path, state: StateFolder) -> None:
    """Take away a dead mount, and the folder too if it was made for one turn."""
    mounts.clear_dead(mountpoint)
    if is_outside_home(mountpoint, state):
        with suppress(OSError):
            mountpoint.rmdir()


def _prefix(state: StateFolder) -> str:
    return f"checkfu-mount-{state.id}-"
