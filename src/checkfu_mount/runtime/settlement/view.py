"""A binding's files during a snapshot: the overlay's items, and frozen ones wherever it is silent."""

import stat
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

import trio

from ...core.git import Mode, blob_hasher
from ...core.limits import MIB
from ..overlay.upper import Item, Snapshot
from ..tree.frozen import FrozenTree


class View:
    def __init__(self, tree: FrozenTree, snapshot: Snapshot) -> None:
        self.tree, self.manifest = tree, tree.manifest
        self._snapshot = snapshot
        self.root = snapshot.root()

    def overrides(self, folder: Item) -> dict[bytes, Item | None]:
        return {} if folder.key is None else self._snapshot.overrides(folder)

    def children(self, folder: Item) -> dict[bytes, Item]:
        frozen = () if folder.base is None else self.tree.children(folder.base)
        items = {self.tree.name(number): self.frozen(number) for number in frozen} | self.overrides(folder)
        return {name: item for name, item in items.items() if item is not None}

    def frozen(self, number: int) -> Item:
        entry = self.tree.entry(number)
        return Item(entry.mode, entry.size, number)

    def manifest_index(self, item: Item) -> int | None:
        """The entry of the version that it has its content from. `.git` is not of the version."""
        return item.base if item.base is not None and item.base < len(self.manifest) else None

    def git_mode(self, item: Item) -> Mode | None:
        if stat.S_ISDIR(item.mode):
            index = self.manifest_index(item)
            return Mode.FOLDER if index is None else Mode(self.manifest.modes[index])
        if stat.S_ISREG(item.mode):
            return Mode.EXECUTABLE if item.mode & stat.S_IXUSR else Mode.FILE
        return Mode.SYMLINK if stat.S_ISLNK(item.mode) else None

    async def pieces(self, item: Item) -> AsyncIterator[bytes]:
        if item.base is not None:
            async for piece in self.tree.pieces(item.base, item.size):
                yield piece
        elif isinstance(content := self._snapshot.content(item), Path):
            with content.open("rb", buffering=0) as file:
                for piece in iter(partial(file.read, MIB), b""):
                    yield piece
                    await trio.lowlevel.checkpoint()
        else:
            yield content

    async def read(self, item: Item) -> bytes:
        return b"".join([piece async for piece in self.pieces(item)])

    async def oid(self, item: Item) -> str:
        if (index := self.manifest_index(item)) is not None:
            return self.manifest.oid(index).hex()
        hasher = blob_hasher(item.size)
        async for piece in self.pieces(item):
            hasher.update(piece)
        return hasher.hexdigest()
