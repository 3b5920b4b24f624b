"""Finds the host's mounts that hang, before the sandbox is built on them.

A call into a mount whose server is gone can outlast even SIGKILL, and would keep its process from ending.
So each mount is asked by a child that can be left behind, and only if the sandbox has to look into it.
"""

import os
import subprocess
import time
from collections.abc import Iterable

from ..host import waiting
from ..runtime import mounts
from .plan import nearest

# The filesystems that wait for another process or machine.
_REMOTE = {
    *("fuse", "fuseblk", "virtiofs", "autofs", "9p", "vboxsf", "coda"),
    *("nfs", "nfs4", "cifs", "smb3", "ceph", "afs", "lustre", "gpfs", "beegfs", "pvfs2", "gfs2", "ocfs2"),
}


class Hangs:
    """What is known so far of the mounts that may hang. Each is asked at most once."""

    def __init__(self, rows: list[mounts.Row]) -> None:
        self.found: list[str] = []
        self._unasked = {row.path for row in rows if row.kind.partition(".")[0] in _REMOTE} - {"/"}
        self._rows = rows

    def obstacle(self) -> str | None:
        """bubblewrap walks to every mount by its path, so one inside a mount that hangs stops it."""
        foreign = self._unasked - {row.path for row in self._rows if row.kind == mounts.FUSE_TYPE}
        holders = {nearest(os.path.dirname(row.path), foreign) for row in self._rows}
        self.ask(filter(None, holders))
        stuck = next(filter(holders.__contains__, self.found), None)
        return stuck and f"the mount at {stuck} does not answer, and has another mount inside it"

    def ask(self, mountpoints: Iterable[str]) -> None:
        """All at once, so that several that hang cost one wait."""
        children = {path: _ask(path) for path in self._unasked.intersection(mountpoints)}
        self._unasked -= children.keys()
        give_up = time.monotonic() + waiting.NOTICE_TICKS * waiting.TICK
        for path, child in children.items():
            try:
                child.wait(give_up - time.monotonic())
            except subprocess.TimeoutExpired:
                child.kill()
                self.found.append(path)

    def on_way_to(self, path: str) -> str | None:
        """The mount that would hang a look at `path`, to which symlinks may lead."""
        while doubted := {*self._unasked, *self.found}:
            point = nearest(str(mounts.canonical(path, unentered=doubted)), doubted)
            if point is None or point in self.found:
                return point
            self.ask([point])
        return None


def _ask(mountpoint: str) -> "subprocess.Popen[bytes]":
    """`statfs` is never answered from a cache. An error is an answer too."""
    nothing = subprocess.DEVNULL
    command = ["stat", "--file-system", mountpoint]
    return subprocess.Popen(command, cwd="/", env={}, stdin=nothing, stdout=nothing, stderr=nothing)
