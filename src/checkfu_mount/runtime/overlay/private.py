"""The default overlay, as settlement sees it. Its cost follows what was touched, not the tree."""

import stat
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Protocol

from ...core.manifest import ROOT
from ..authority.table import Event
from ..binding import Binding
from ..late_pages import LatePages
from ..tree.frozen import FIRST_NEW
from .node import Node, Row
from .upper import Item, Snapshot, Usage


class PrivateOverlay:
    """The `Upper` of a binding whose overlay the daemon keeps itself."""

    kind = "default"

    def __init__(self, binding: Binding, flush: Callable[[], Awaitable[None]], late_pages: LatePages) -> None:
        self._binding, self._flush, self._late_pages = binding, flush, late_pages

    @asynccontextmanager
    async def snapshot(self, pause: bool = True) -> AsyncIterator[Snapshot]:
        await self._flush()
        binding = self._binding
        with binding.pause.held() if pause else nullcontext(), binding.store.instant() as instant:
            yield RowSnapshot(binding, instant)

    async def seal(self) -> None:
        self._binding.gate.apply(Event.SEAL)

    async def unseal(self) -> None:
        self._binding.gate.apply(Event.UNSEAL)

    def is_untouched(self) -> bool:
        return self._binding.store.is_untouched() and not self._late_pages.exist()

    def usage(self) -> Usage:
        store = self._binding.store
        return Usage(store.used_bytes, store.quota.bytes, store.used_inodes, store.quota.inodes)


class Rows(Protocol):
    """The overlay's tables at some instant."""

    is_current: bool

    @property
    def saved_frozen(self) -> set[int]: ...

    def node(self, number: int) -> Row | None: ...

    def children(self, folder: int) -> dict[bytes, int | None]: ...


class RowSnapshot:
    """Shows the overlay's rows as items."""

    def __init__(self, binding: Binding, rows: Rows) -> None:
        self._tree, self._store, self._rows = binding.tree, binding.store, rows
        # For each frozen folder, the frozen children at or under which something was saved.
        self._touched: defaultdict[int, set[int]] = defaultdict(set)
        for number in rows.saved_frozen:
            while number != ROOT and number not in self._touched[parent := self._tree.entry(number).parent]:
                self._touched[parent].add(number)
                number = parent

    def root(self) -> Item:
        return self._item(ROOT)

    def overrides(self, folder: Item) -> Iterator[tuple[bytes, Item | None]]:
        assert isinstance(folder.key, int)
        touched = {self._tree.name(number): number for number in self._touched.get(folder.key, ())}
        numbers = touched | self._rows.children(folder.key)
        return ((name, None if number is None else self._item(number)) for name, number in numbers.items())

    def content(self, item: Item) -> Path | bytes:
        assert isinstance(item.key, int)
        node = self._node(item.key)
        if stat.S_ISLNK(item.mode) or item.size == 0:
            return node.target
        return self._store.files.path(node.content)

    def is_current(self) -> bool:
        return self._rows.is_current

    def _node(self, number: int) -> Node:
        return self._store.load(number, self._rows.node(number))

    def _item(self, number: int) -> Item:
        node = self._node(number)
        return Item(node.mode, node.size, number if number < FIRST_NEW and node.lower else None, number)
