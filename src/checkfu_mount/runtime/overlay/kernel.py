"""The kernel overlay: overlayfs over the read-only tree, its upper layer on a disk image of its own.

The image's size is the quota, and freezing it is the snapshot. The layer is read only while it is
frozen, so the sandbox cannot swap a folder for a symlink under the reader.
"""

import os
import shutil
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from ...core.manifest import ROOT
from ...wire.errors import CheckfuError, Code
from .. import mounts
from ..tree.frozen import FrozenTree
from .store import Quota
from .upper import Item, Snapshot, Usage

_IMAGE = "upper.img"
_LONG_PATH = 3500  # One more name could take it past what Linux opens.
_INODE_BYTES = 256
_SPARE_FILES, _SPARE_BYTES = 6, 8192
# With delayed allocation a power cut would empty a file that was saved over one of the tree: to ext4
# that is a new file, which it does not protect. Without it, bytes reach the disk before their names.
_DISK_OPTIONS = "loop,nosuid,nodev,noatime,noinit_itable,nodelalloc,nodioread_nolock"
# `metacopy` would leave files in the upper layer that have no content of their own.
_OPTIONS = (
    "lowerdir=lower,upperdir=disk/upper,workdir=disk/work,redirect_dir=on,metacopy=off,index=off,xino=on"
)


def is_used_in(folder: Path) -> bool:
    return (folder / _IMAGE).exists()


def prepare(folder: Path, quota: Quota) -> None:
    """Make the image if need be, and mount it. Raises if this machine cannot."""
    if os.geteuid() != 0:
        raise CheckfuError(Code.MACHINE, "the kernel overlay needs root")
    if "overlay" not in Path("/proc/filesystems").read_text().split():
        mounts.administer("modprobe", "overlay")
    disk, image = folder / "disk", folder / _IMAGE
    disk.mkdir(exist_ok=True)
    if disk.is_mount():
        mounts.thaw(disk)
        return
    new = not image.exists()
    try:
        if new:
            _format(folder / f"{_IMAGE}.new", quota).rename(image)
        mounts.administer("mount", "-o", _DISK_OPTIONS, image, disk)
    except BaseException:
        if new:
            for path in folder.glob(f"{_IMAGE}*"):
                path.unlink()
        raise


def _format(image: Path, quota: Quota) -> Path:
    inodes = min(quota.inodes, quota.bytes // 4096)
    with image.open("wb") as file:
        # All of it now: a disk that finds no room later would be corrupted, not merely full.
        os.posix_fallocate(file.fileno(), 0, quota.bytes + inodes * _INODE_BYTES)
    mounts.administer(
        *("mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-N", str(inodes), "-I", str(_INODE_BYTES)),
        *("-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1", image),
    )
    return image


class KernelOverlay:
    """Mounts overlayfs over one binding, and is its own snapshot while its disk is frozen."""

    kind = "kernel"

    def __init__(self, tree: FrozenTree, folder: Path, target: Path) -> None:
        self._tree, self._folder, self._target = tree, folder, target
        self._disk = folder / "disk"
        self._upper = self._disk / "upper"
        self._shortcuts: list[int] = []
        """Descriptors that stand for very deep folders during a snapshot."""
        self._sealed = self._frozen = False
        self._remounting, self._is_remount_due = trio.Lock(), False
        self._mounted = mounts.Mounted(target, "overlay") in mounts.table()

    async def mount(self) -> None:
        """Call once the FUSE mount is being served. An earlier daemon's overlayfs is taken over."""
        if self._mounted:
            return await (self.seal() if self._sealed else self._remount())
        if not self._upper.exists():
            uid, gid, seconds, _ = self._tree.stamp
            self._upper.mkdir()
            self._upper.chmod(0o755)
            os.chown(self._upper, uid, gid)
            os.utime(self._upper, (seconds, seconds))
        (self._disk / "work").mkdir(exist_ok=True)
        # Through a link, because overlayfs's options cannot hold every path.
        (self._folder / "lower").unlink(missing_ok=True)
        (self._folder / "lower").symlink_to(self._target)
        options = _OPTIONS + ",nosuid,nodev,noatime"
        # Mounting makes a few files, and work that has used up its quota must still come back.
        spares = [self._disk / f"spare-{number}" for number in range(_SPARE_FILES)]
        for spare in spares:
            spare.unlink(missing_ok=True)
        await self._run("mount", "--no-canonicalize", "-t", "overlay", "-o", options, "overlay", self._target)
        self._mounted = True
        with suppress(OSError):
            for spare in spares:
                spare.write_bytes(bytes(_SPARE_BYTES))
        if self._sealed:
            await self.seal()

    async def unmount(self) -> None:
        if self._mounted:
            self._mounted = False
            with suppress(CheckfuError):  # somebody else has unmounted it
                await trio.to_thread.run_sync(mounts.detach, self._target)

    async def erase(self) -> None:
        """Empty the disk first: descriptors still open on it would keep the image's blocks alive."""
        await self.unmount()
        await trio.to_thread.run_sync(partial(shutil.rmtree, self._upper, ignore_errors=True))

    @asynccontextmanager
    async def snapshot(self, pause: bool = True) -> AsyncIterator[Snapshot]:
        try:
            with trio.CancelScope(shield=True):
                await self._run("fsfreeze", "--freeze", self._disk)
            self._frozen = True
            yield self
        finally:
            self._frozen = False
            while self._shortcuts:
                os.close(self._shortcuts.pop())
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(mounts.thaw, self._disk)
                if self._sealed or self._is_remount_due:
                    with suppress(CheckfuError):
                        await self._remount()

    async def seal(self) -> None:
        """The kernel refuses while a file is open for writing; what is then written is a later change."""
        self._sealed = True
        with suppress(CheckfuError):
            await self._remount()

    async def unseal(self) -> None:
        if self._sealed:
            self._sealed = False
            await self._remount()

    async def _remount(self) -> None:
        """One at a time, so that the last wish wins. While the disk is frozen, the thaw does it."""
        self._is_remount_due = True
        async with self._remounting:
            if self._mounted and not self._frozen:
                self._is_remount_due = False
                options = f"remount,bind,{'ro' if self._sealed else 'rw'},nosuid,nodev"
                await self._run("mount", "--no-canonicalize", "-o", options, self._target)

    def is_untouched(self) -> bool:
        return not (self._upper.exists() and any(self._upper.iterdir()))

    def usage(self) -> Usage:
        disk = os.statvfs(self._disk)
        used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        return Usage(used, used + disk.f_bavail * disk.f_frsize, disk.f_files - disk.f_ffree, disk.f_files)

    def is_current(self) -> bool:
        return self._frozen

    def root(self) -> Item:
        return Item(stat.S_IFDIR, 0, ROOT, self._upper)

    def overrides(self, folder: Item) -> Iterator[tuple[bytes, Item | None]]:
        assert isinstance(folder.key, Path)
        place = folder.key
        if len(os.fsencode(place)) > _LONG_PATH:
            self._shortcuts.append(os.open(place, os.O_PATH))
            place = Path(f"/proc/{os.getpid()}/fd/{self._shortcuts[-1]}")
        return ((os.fsencode(path.name), self._item(path, folder.base)) for path in place.iterdir())

    def content(self, item: Item) -> Path | bytes:
        assert isinstance(item.key, Path)
        return os.fsencode(os.readlink(item.key)) if stat.S_ISLNK(item.mode) else item.key

    def _item(self, path: Path, above: int | None) -> Item | None:
        found = path.lstat()
        if stat.S_ISCHR(found.st_mode) and found.st_rdev == 0:
            return None
        base = self._lower_folder(path, above) if stat.S_ISDIR(found.st_mode) else None
        return Item(found.st_mode, found.st_size, base, path)

    def _lower_folder(self, path: Path, above: int | None) -> int | None:
        """The frozen folder that overlayfs merges with this one."""
        marks = {name: os.getxattr(path, name) for name in os.listxattr(path) if name.startswith("trusted.")}
        if marks.get("trusted.overlay.opaque") == b"y":
            return None
        route = marks.get("trusted.overlay.redirect", os.fsencode(path.name))
        number = ROOT if route.startswith(b"/") else above
        for name in route.removeprefix(b"/").split(b"/"):
            number = None if number is None else self._tree.child(number, name)
        return number if number is not None and stat.S_ISDIR(self._tree.entry(number).mode) else None

    async def _run(self, *command: str | Path) -> None:
        await trio.to_thread.run_sync(partial(mounts.administer, *command, cwd=self._folder))
