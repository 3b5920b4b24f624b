"""What the kernel was told, written where it outlives the daemon: a file in memory that the keeper holds.

It is an array of 64-bit cells. A few at the start have fixed meanings, and the rest are rows of three, each
led by a key that is zero while the row is free. A key is written last, so a row is whole or absent whenever
the daemon dies. Nothing here reaches a disk, because a mount does not outlive a reboot either.
"""

import mmap
import os
from collections.abc import Iterator

from ...wire.errors import CheckfuError, Code

FORMAT = 2  # which only adds a flag to the rows of handles

_FORMAT_CELL, _ROWS_END = 0, 1
LAST_HANDLE = 2
_FIRST_ROW, _ROW = 8, 3
_FIRST_BYTES = 1 << 16
KIND = 3 << 62
"""The bits of a key that say what its row is about."""
INODE, EXCHANGE, HANDLE, CHANGE = 0, 1 << 62, 2 << 62, 3 << 62


class Memory:
    """The file, mapped, with its rows given out and taken back."""

    def __init__(self, descriptor: int) -> None:
        """An empty file is a new mount's."""
        if not os.fstat(descriptor).st_size:
            os.ftruncate(descriptor, _FIRST_BYTES)
        self._map = mmap.mmap(descriptor, 0)
        cells = self.cells = memoryview(self._map).cast("Q")
        if cells[_FORMAT_CELL] > FORMAT:
            raise CheckfuError(Code.CONFLICT, "this mount has been served by a newer checkfu-mount")
        cells[_FORMAT_CELL], cells[_ROWS_END] = FORMAT, cells[_ROWS_END] or _FIRST_ROW
        self._free = [row for row in range(_FIRST_ROW, cells[_ROWS_END], _ROW) if not cells[row]]

    def rows(self, kind: int) -> Iterator[tuple[int, int, int, int]]:
        """For each row of that kind, its place, which is that of its key, and its three cells."""
        cells = self.cells[: self.cells[_ROWS_END]].tolist()
        for row in range(_FIRST_ROW, len(cells), _ROW):
            if cells[row] and cells[row] & KIND == kind:
                yield row, cells[row] & ~KIND, cells[row + 1], cells[row + 2]

    def add(self, key: int, first: int, second: int = 0) -> int:
        """Returns the row's place. `cells` may be another object afterwards."""
        row = self._free.pop() if self._free else self._extend()
        cells = self.cells
        cells[row + 1] = first
        cells[row + 2] = second
        cells[row] = key
        return row

    def remove(self, row: int) -> None:
        self.cells[row] = 0
        self._free.append(row)

    def _extend(self) -> int:
        row = self.cells[_ROWS_END]
        if row + _ROW > len(self.cells):
            self.cells.release()
            try:
                self._map.resize(2 * len(self._map))
            finally:
                self.cells = memoryview(self._map).cast("Q")
        self.cells[_ROWS_END] = row + _ROW
        return row
