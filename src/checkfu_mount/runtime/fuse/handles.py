"""The files and folders that the kernel has open, by the number that it was given for each.

Each is noted in `Memory`, so that a later daemon knows what an earlier one's numbers mean.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..binding import Caller, Handle
from .memory import HANDLE, LAST_HANDLE, Memory

# A row's key is the handle's number and these flags.
_WRITES, _SYNCS, _WRITES_DIRECTLY = 1 << 61, 1 << 60, 1 << 59


class _Opener(NamedTuple):
    """The `Caller` of an inherited handle. Its group is not kept, since no read or write needs it."""

    pid: int
    uid: int
    gid: int = 0


class Inherited(NamedTuple):
    """A handle that an earlier daemon gave out. It joins `open` at its first use."""

    inode: int
    opener: _Opener
    writes: bool
    syncs: bool


class Handles:
    """Gives each `Handle` a number, and finds it by that number."""

    def __init__(self, memory: Memory) -> None:
        self.open: dict[int, Handle] = {}
        self.inherited: dict[int, Inherited] = {}
        self.direct_writers: dict[int, int] = {}
        """For each inode that is open for writing past the page cache, by how many handles."""
        self._memory = memory
        self._rows: dict[int, int] = {}
        for row, key, inode, opener in memory.rows(HANDLE):
            number = key & (_WRITES_DIRECTLY - 1)
            self._rows[number] = row
            if key & _WRITES_DIRECTLY:
                self._count_direct_writer(inode, 1)
            self.inherited[number] = Inherited(
                inode, _Opener(*divmod(opener, 1 << 32)), bool(key & _WRITES), bool(key & _SYNCS)
            )

    def add(self, handle: Handle, direct: bool = False) -> int:
        """No number is given twice, so a release that the kernel sends again cannot close another file."""
        memory, opener = self._memory, handle.caller
        number = memory.cells[LAST_HANDLE] = memory.cells[LAST_HANDLE] + 1
        key = HANDLE | _WRITES * handle.writes | _SYNCS * handle.syncs | number
        inode = handle.binding.first_inode + handle.node.number
        if direct and handle.writes:
            key |= _WRITES_DIRECTLY
            self._count_direct_writer(inode, 1)
        self._rows[number] = memory.add(key, inode, opener.pid << 32 | opener.uid)
        self.open[number] = handle
        return number

    def remove(self, number: int) -> Handle | None:
        if row := self._rows.pop(number, None):
            if (cells := self._memory.cells)[row] & _WRITES_DIRECTLY:
                self._count_direct_writer(cells[row + 1], -1)
            self._memory.remove(row)
        if self.inherited:
            self.inherited.pop(number, None)
        return self.open.pop(number, None)

    def describe(self, number: int) -> tuple[int, Caller]:
        """Its inode, and who opened it."""
        if handle := self.open.get(number):
            return handle.binding.first_inode + handle.node.number, handle.caller
        return self.inherited[number][:2]

    def written_inodes(self) -> Iterator[int]:
        """Those that are open for writing, and so may have dirty mapped pages."""
        yield from (each.binding.first_inode + each.node.number for each in self.open.values() if each.writes)
        yield from (each.inode for each in self.inherited.values() if each.writes)

    def _count_direct_writer(self, inode: int, change: int) -> None:
        if count := self.direct_writers.pop(inode, 0) + change:
            self.direct_writers[inode] = count
