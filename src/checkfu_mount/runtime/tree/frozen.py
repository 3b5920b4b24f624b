"""A frozen version as a tree of numbered entries. It never changes, and it checks no authority.

An entry's number is its place in the manifest, so inode numbers are known before anything is looked
up and are the same at every mount. Stored overlays refer to these numbers.
"""

import stat
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

from ...core.git import Mode
from ...core.limits import MIB
from ...core.manifest import Manifest
from .content import Content

FIRST_NEW = 1 << 23
"""Numbers from here on belong to the overlay."""

FOLDER_SIZE = 4096
MODES: dict[int, int] = {
    Mode.FOLDER: stat.S_IFDIR | 0o755,
    Mode.SUBMODULE: stat.S_IFDIR | 0o755,
    Mode.FILE: stat.S_IFREG | 0o644,
    Mode.EXECUTABLE: stat.S_IFREG | 0o755,
    Mode.SYMLINK: stat.S_IFLNK | 0o777,
}


class Stamp(NamedTuple):
    """What `stat` says of every entry, beside what the manifest holds."""

    uid: int
    gid: int
    seconds: int
    first_inode: int
    """An entry's inode number is this plus its own number."""


class Frozen(NamedTuple):
    parent: int
    name: bytes
    mode: int
    size: int
    links: int = 1
    age: int = 0
    """Seconds by which it is younger than the rest of the tree."""
    checked: bool = True
    """False if its content or listing holds no name or byte of the version."""


def describe(manifest: Manifest, index: int, first_number: int = 0) -> Frozen:
    parent, name = first_number + manifest.parents[index], manifest.names[index]
    mode = MODES[manifest.modes[index]]
    if not stat.S_ISDIR(mode):
        return Frozen(parent, name, mode, manifest.sizes[index])
    span = manifest.children(index)
    modes = manifest.modes[span.start : span.stop]
    return Frozen(parent, name, mode, FOLDER_SIZE, 2 + modes.count(Mode.FOLDER) + modes.count(Mode.SUBMODULE))


class FrozenTree:
    def __init__(self, manifest: Manifest, content: Content, stamp: Stamp) -> None:
        self.manifest, self.content, self.stamp = manifest, content, stamp
        self.changed_folders: Callable[[int], dict[int, bytes] | None] = lambda at_most: {}
        """Set by whoever lays an overlay on it: see `Namespace.changed_folders`."""

    def entry(self, number: int) -> Frozen:
        return describe(self.manifest, number)

    def name(self, number: int) -> bytes:
        return self.manifest.names[number]

    def child(self, folder: int, name: bytes) -> int | None:
        return self.manifest.child(folder, name)

    def children(self, folder: int) -> Sequence[int]:
        return self.manifest.children(folder)

    def is_fleeting(self, number: int) -> bool:
        """Whether the name of this entry will lead to another the next time, so must not be cached."""
        return False

    def changed(self, path: bytes | None) -> None:
        """Hear that the sandbox changed `path`; None if it may have changed anything."""

    async def read(self, number: int, offset: int, size: int) -> bytes:
        """The caller keeps the range inside the entry."""
        return await self.content.read(self.manifest.offsets[number] + offset, size)

    async def pieces(self, number: int, size: int) -> AsyncIterator[bytes]:
        for offset in range(0, size, MIB):
            yield await self.read(number, offset, min(MIB, size - offset))
