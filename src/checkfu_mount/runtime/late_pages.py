"""Dirty mapped pages that the kernel hands over when their binding can no longer take them.

A closed binding cannot fetch the rest of a file that has to be copied up, and one that was closed while no
daemon ran has no overlay open. The write fails, but its bytes are the sandbox's work. They are set aside in
the binding's folder, and written by the next daemon that opens the binding.
"""

import logging
import mmap
import shutil
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.manifest import ROOT
from ..host import durable
from .binding import Binding, Handle
from .overlay.node import Node
from .refusals import Denied, NoSpace, ReadOnly
from .state import LATE_PAGES

log = logging.getLogger(__name__)

_CHECK = struct.Struct("<II")  # length, checksum
_PLACE = struct.Struct("<QQ")  # node, offset


class _Kernel(NamedTuple):
    """The `Caller` of a page that is written back."""

    pid: int = 0
    uid: int = 0
    gid: int = 0


class LatePages:
    """Those of one binding. Each daemon appends to a file of its own, so only a last record can be torn."""

    def __init__(self, binding_folder: Path, most_bytes: int) -> None:
        self._folder, self._room = binding_folder / LATE_PAGES, most_bytes
        self._path = self._folder / str(max((int(path.name) for path in self._files()), default=0) + 1)

    def keep(self, number: int, offset: int, data: bytes) -> None:
        """For any write that is refused during the last flush: pyfuse3 does not say which are pages."""
        if offset % mmap.PAGESIZE or len(data) > self._room:
            return
        self._room -= len(data)
        record = _PLACE.pack(number, offset) + data
        try:
            self._folder.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                file.write(_CHECK.pack(len(record), zlib.crc32(record)) + record)
        except OSError as error:
            self._room = 0
            log.warning("dirty mapped pages were lost", extra={"reason": str(error)})

    def exist(self) -> bool:
        return bool(self._files())

    async def write_back(self, binding: Binding) -> None:
        """Call it before the binding is served. If it is cut short, it can be done again."""
        if not self.exist():
            return
        with suppress(Denied):
            handles: dict[int, Handle] = {}
            for number, offset, data in self._records():
                node = binding.store.maybe_node(number)
                if node and _is_pages(node, offset + len(data)) and _exists(binding, node):
                    handle = handles.setdefault(number, Handle(binding, node, _Kernel(), writes=True))
                    try:
                        await binding.write(handle, offset, data)
                    except (NoSpace, ReadOnly):
                        log.warning("a dirty mapped page was refused, by the quota or after a settlement")
            for handle in handles.values():
                await binding.sync(handle)
            # Its absence reaches the disk too, or after a power cut it would undo later writes.
            shutil.rmtree(self._folder)
            durable.sync(self._folder.parent)

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*"), key=lambda path: int(path.name))

    def _records(self) -> Iterator[tuple[int, int, bytes]]:
        for path in self._files():
            with path.open("rb") as file:
                while len(header := file.read(_CHECK.size)) == _CHECK.size:
                    length, checksum = _CHECK.unpack(header)
                    record = file.read(length)
                    if not record or zlib.crc32(record) != checksum:
                        break
                    number, offset = _PLACE.unpack_from(record)
                    yield number, offset, record[_PLACE.size :]


def _is_pages(node: Node, end: int) -> bool:
    """The kernel writes back whole pages, cut off at the file's end. Anything else was a `write(2)`."""
    return end == node.size or (end < node.size and end % mmap.PAGESIZE == 0)


def _exists(binding: Binding, node: Node) -> bool:
    """A file of the tree that was deleted and closed has no row, just like one that was never changed."""
    while not node.saved and node.number != ROOT:
        folder = binding.store.node(node.parent)
        if binding.names.find(folder, node.name) is not node:
            return False
        node = folder
    return True
