"""The default overlay, as settlement sees it. Its cost follows what was touched, not the tree."""

import stat
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from ...core.manifest import ROOT
from ..binding import Binding
from ..tree.frozen import FIRST_NEW
from .upper import Item, Snapshot, Usage


class PrivateOverlay:
    kind = "default"

    def __init__(self, binding: Binding, flush: Callable[[], Awaitable[None]]) -> None:
        self._binding, self._flush = binding, flush

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Snapshot]:
        await self._flush()
        self._binding.paused = True
        try:
            yield _Snapshot(self._binding)
        finally:
            self._binding.paused = False
            self._binding.gate.wake()

    async def seal(self) -> None:
        self._binding.writable = False

    def is_untouched(self) -> bool:
        return self._binding.store.is_untouched()

    def usage(self) -> Usage:
        store = self._binding.store
        return Usage(store.used_bytes, store.quota.bytes, store.used_inodes, store.quota.inodes)


class _Snapshot:
    def __init__(self, binding: Binding) -> None:
        self._tree, self._store = binding.tree, binding.store
        # For each frozen folder, the frozen children at or under which something was saved.
        self._touched: defaultdict[int, set[int]] = defaultdict(set)
        for number in self._store.saved_frozen:
            while number != ROOT and number not in self._touched[parent := self._tree.entry(number).parent]:
                self._touched[parent].add(number)
                number = parent

    def root(self) -> Item:
        return self._item(ROOT)

    def overrides(self, folder: Item) -> dict[bytes, Item | None]:
        assert isinstance(folder.key, int)
        numbers: dict[bytes, int | None] = {self._tree.name(n): n for n in self._touched.get(folder.key, ())}
        numbers.update((name, number) for name, number, _ in self._store.entries(folder.key, after=-1))
        return {name: None if number is None else self._item(number) for name, number in numbers.items()}

    def content(self, item: Item) -> Path | bytes:
        assert isinstance(item.key, int)
        if stat.S_ISLNK(item.mode) or item.size == 0:
            return self._store.node(item.key).target
        return self._store.files.path(item.key)

    def _item(self, number: int) -> Item:
        node = self._store.node(number)
        return Item(node.mode, node.size, number if number < FIRST_NEW and node.lower else None, number)
