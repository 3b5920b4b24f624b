"""The bytes of a binding's files: the frozen tree's until the first write, then a content file's.

A content file that a checkpoint or a fork shares is never written. Like the frozen tree's bytes, it
is copied first. Copying takes time, during which the binding may be closed or sealed, so the caller
passes `may_write`, which is awaited again before the copy takes the original's place.
"""

import errno
import os
import time
from collections.abc import Awaitable, Callable
from typing import BinaryIO
from weakref import WeakSet, WeakValueDictionary

import trio

from ...core.limits import MIB
from ..tree.frozen import FIRST_NEW, FrozenTree
from .node import DISK_BLOCK, Node, on_disk
from .store import Store

_COPIES_AT_ONCE = 8  # each holds descriptors

Permission = Callable[[], Awaitable[None]]


class Contents:
    """Reads, writes, truncates and syncs regular files."""

    def __init__(self, tree: FrozenTree, store: Store) -> None:
        self._tree, self._store = tree, store
        self._copying: WeakValueDictionary[int, trio.Lock] = WeakValueDictionary()
        self._emptied = WeakSet[Node]()
        """Truncated files. What is written to one replaces its old content, even after a commit."""
        self._copies = trio.Semaphore(_COPIES_AT_ONCE)

    async def read(self, node: Node, offset: int, size: int) -> bytes:
        size = min(size, node.size - offset)
        if size <= 0:
            return b""
        if node.lower:
            return await self._tree.read(node.number, offset, size)
        return os.pread(self._store.files.descriptor(node.content), size, offset)

    def needs_copy(self, node: Node) -> bool:
        return node.lower or (node.content != 0 and self._store.is_shared(node.content))

    async def copy_up(self, node: Node, at_most: int, may_write: Permission) -> None:
        """Give a file content of its own, with its first bytes. The caller truncates it if that is not all.

        On return `needs_copy` is false, and stays so until the caller next awaits.
        """
        async with self._copying.setdefault(node.number, trio.Lock()), self._copies:
            await may_write()
            while self.needs_copy(node):
                await self._copy(node, min(node.size, at_most), may_write)

    def write(self, node: Node, offset: int, data: bytes) -> int:
        """The file must not need a copy."""
        store, end = self._store, offset + len(data)
        is_dense = offset <= node.size <= node.allocated
        store.require_room(on_disk(end) - (node.allocated if is_dense else offset // DISK_BLOCK * DISK_BLOCK))
        descriptor = self._descriptor_to_write(node)
        written = 0
        try:
            written = os.pwrite(descriptor, data, offset)
        finally:
            if written:
                node.size = max(node.size, offset + written)
            self._written(node, max(node.allocated, on_disk(node.size)) if is_dense else _blocks(descriptor))
        return written

    def truncate(self, node: Node, size: int) -> None:
        """The file must not need a copy, unless `size` is 0."""
        store = self._store
        store.storage.require_room(for_deletion=True)
        if size == 0:
            # What is written next goes to a new content file, so the old one lasts until that is durable.
            if node.size:
                store.storage.replaced = True
                self._emptied.add(node)
            store.release_content(node)
            node.lower, node.size = False, 0
            # In a file that a fork carried over, only this mark says that it has held bytes of the tree.
            node.checked &= node.number >= FIRST_NEW
            return self._written(node, 0)
        descriptor = self._descriptor_to_write(node)
        if size < node.size:
            # Recovery takes a content file that is shorter than its node for the mark of a power cut.
            node.size = size
            store.save(node)
        os.ftruncate(descriptor, size)
        node.size = size
        self._written(node, _blocks(descriptor))

    async def sync(self, node: Node) -> None:
        await self._store.storage.commit(node.content)

    def _descriptor_to_write(self, node: Node) -> int:
        files = self._store.storage.files
        if not node.content:
            content = self._store.take_number()
            files.create(content)
            node.content = content
            self._store.storage.replaced |= node in self._emptied
        files.unsynced.add(node.content)
        return files.descriptor(node.content)

    def _written(self, node: Node, allocated: int) -> None:
        node.mtime = node.ctime = time.time_ns()
        self._store.charge(node, allocated)
        self._store.save(node)

    async def _copy(self, node: Node, size: int, may_write: Permission) -> None:
        store, original = self._store, (node.lower, node.content)
        if node.lower:
            reserved = on_disk(size)
        else:
            # A copy of what no checkpoint holds replaces its original, so it takes no more quota.
            reserved = min(node.allocated, on_disk(size)) * (node.content < store.storage.checkpointed_below)
        store.require_room(reserved)
        store.live_bytes += reserved
        draft = store.files.folder / f"{node.number}.new"
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                if node.lower:
                    async for piece in self._tree.pieces(node.number, size):
                        file.write(piece)
                        await trio.lowlevel.checkpoint()
                else:
                    with store.files.path(node.content).open("rb", buffering=0) as source:
                        await _copy_keeping_holes(source, file, size)
            await may_write()
            # A truncating open or a rollback may have overtaken the copy.
            if (node.lower, node.content) == original:
                content = store.take_number()
                allocated = on_disk(size) if node.lower else draft.stat().st_blocks * 512
                draft.rename(store.files.path(content))
                store.release_content(node)
                node.lower, node.size, node.content = False, size, content
                store.files.unsynced.add(content)
                store.storage.replaced = True
                store.charge(node, allocated)
                store.save(node)
        finally:
            store.live_bytes -= reserved
            draft.unlink(missing_ok=True)


def _blocks(descriptor: int) -> int:
    return os.fstat(descriptor).st_blocks * 512


async def _copy_keeping_holes(source: BinaryIO, target: BinaryIO, size: int) -> None:
    offset = 0
    while offset < size:
        try:
            offset = source.seek(offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # which says that only a hole is left
                raise
            break
        if (length := min(source.seek(offset, os.SEEK_HOLE), offset + MIB, size) - offset) > 0:
            offset += os.copy_file_range(source.fileno(), target.fileno(), length, offset, offset)
        await trio.lowlevel.checkpoint()
    target.truncate(size)
