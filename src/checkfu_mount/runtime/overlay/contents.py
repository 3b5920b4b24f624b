"""The bytes of a binding's files: the frozen tree's until the first write, then a private copy.

Copying up may wait for the network, so it asks leave again once it has the bytes. From there to
the end of the change that needed it, nothing awaits.
"""

import os
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

import trio

from ...wire import durable
from ..tree.frozen import FrozenTree
from .node import DISK_BLOCK, Node, on_disk
from .store import Store


class Contents:
    def __init__(self, tree: FrozenTree, store: Store) -> None:
        self._tree, self._store = tree, store
        self._copying: WeakValueDictionary[int, trio.Lock] = WeakValueDictionary()

    async def read(self, node: Node, offset: int, size: int) -> bytes:
        size = min(size, node.size - offset)
        if size <= 0:
            return b""
        if node.lower:
            return await self._tree.read(node.number, offset, size)
        return os.pread(self._store.files.descriptor(node.number), size, offset)

    async def copy_up(self, node: Node, at_most: int, leave: Callable[[], Awaitable[None]]) -> None:
        """Give a lower file a copy of its first bytes. The caller then truncates it, if that is not all."""
        node.pins += 1
        try:
            async with self._copying.setdefault(node.number, trio.Lock()):
                if node.lower:
                    await self._copy(node, min(node.size, at_most), leave)
                else:
                    await leave()
        finally:
            node.pins -= 1

    def write(self, node: Node, offset: int, data: bytes) -> int:
        end = offset + len(data)
        if node.allocated >= node.size and offset <= node.size:
            growth = on_disk(end) - node.allocated
        else:
            growth = on_disk(end) - offset // DISK_BLOCK * DISK_BLOCK
        self._store.require_room(growth)
        descriptor = self._store.files.descriptor(node.number)
        try:
            return os.pwrite(descriptor, data, offset)
        finally:
            self._written(node, descriptor)

    def truncate(self, node: Node, size: int) -> None:
        """`node` has been copied up, unless `size` is 0."""
        if size == 0:
            # Nothing of the tree is left in it.
            node.checked = False
            if node.lower or node.size == 0:
                node.lower, node.size = False, 0
                node.mtime = node.ctime = time.time_ns()
                self._store.save(node)
                return
        descriptor = self._store.files.descriptor(node.number)
        os.ftruncate(descriptor, size)
        self._written(node, descriptor)

    async def sync(self, node: Node) -> None:
        self._store.commit()
        path = self._store.files.path(node.number)

        def both() -> None:
            durable.sync(path, missing_ok=True)
            self._store.database.sync()

        await trio.to_thread.run_sync(both)

    async def _copy(self, node: Node, size: int, leave: Callable[[], Awaitable[None]]) -> None:
        store = self._store
        reserved = on_disk(size)
        store.require_room(reserved)
        store.used_bytes += reserved
        draft = store.files.folder / f"{node.number}.new"
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                async for piece in self._tree.pieces(node.number, size):
                    file.write(piece)
                    await trio.lowlevel.checkpoint()
            # Or a power cut after a small write could take all that the file held before.
            await trio.to_thread.run_sync(durable.sync, draft)
            await leave()
            # A truncating open may have overtaken the copy.
            if node.lower:
                draft.rename(store.files.path(node.number))
                node.lower, node.size = False, size
                store.charge(node, reserved)
                store.save(node)
        finally:
            store.used_bytes -= reserved
            draft.unlink(missing_ok=True)

    def _written(self, node: Node, descriptor: int) -> None:
        found = os.fstat(descriptor)
        node.size = found.st_size
        node.mtime = node.ctime = time.time_ns()
        self._store.charge(node, found.st_blocks * 512)
        self._store.save(node)
