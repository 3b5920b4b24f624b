"""Verified blocks on local disk, least recently used out first.

The file has no name, so the sandbox cannot open it and a crash leaves nothing of it behind.
"""

import os
import tempfile
from collections import OrderedDict
from pathlib import Path

from ...core.blocks import BLOCK_SIZE

_FEWEST_SLOTS = 8


class BlockCache:
    def __init__(self, folder: Path, size: int) -> None:
        self.capacity = max(size // BLOCK_SIZE, _FEWEST_SLOTS)
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._slots: OrderedDict[int, int] = OrderedDict()
        self._free: list[int] = []
        self._made = 0

    def __contains__(self, block: int) -> bool:
        return block in self._slots

    @property
    def size(self) -> int:
        return len(self._slots) * BLOCK_SIZE

    @property
    def room(self) -> int:
        """How many more slots can be reserved."""
        return self.capacity - self._made + len(self._free) + len(self._slots)

    def read(self, block: int, offset: int, size: int) -> bytes:
        self._slots.move_to_end(block)
        return os.pread(self._file.fileno(), size, self._slots[block] * BLOCK_SIZE + offset)

    def reserve(self) -> int:
        """A slot that no block uses, to be given back through `publish` or `abandon`. Needs `room`."""
        if self._free:
            return self._free.pop()
        if self._made == self.capacity:
            return self._slots.popitem(last=False)[1]
        self._made += 1
        return self._made - 1

    def fill(self, slot: int, plain: bytes) -> None:
        """Safe to call from a thread."""
        written = 0
        while written < len(plain):
            written += os.pwrite(self._file.fileno(), plain[written:], slot * BLOCK_SIZE + written)

    def publish(self, block: int, slot: int) -> None:
        self._slots[block] = slot

    def abandon(self, slot: int) -> None:
        self._free.append(slot)

    def close(self) -> None:
        self._slots.clear()
        self._file.close()
