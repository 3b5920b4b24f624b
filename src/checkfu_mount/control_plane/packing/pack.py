"""A pack: the folder that holds one frozen tree or File, ready to send and never changed.

`manifest` is what a mount gets; `blocks` holds the stored blocks end to end; `index` holds where each
starts and where the last ends, so that a range is found without reading the manifest.
"""

import hashlib
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from ...core import blocks, manifest
from ...core.blocks import BLOCK_SIZE, Block
from ...core.errors import Malformed
from ...core.git import Mode
from ...core.manifest import Entry, Manifest

MANIFEST, BLOCKS, _INDEX = "manifest", "blocks", "index"
_OFFSET = struct.Struct("<Q")


class Packed(NamedTuple):
    folder: str
    manifest_digest: str
    files: int
    size: int
    content_digest: str = ""
    """For a File, the SHA-256 of its bytes."""


def is_metadata(path: bytes, mode: int) -> bool:
    """Whether content belongs at the stream's start, where one fetch brings all that Git reads first."""
    name = path.rpartition(b"/")[2]
    return mode in (Mode.FOLDER, Mode.SYMLINK) or name in (b".gitignore", b".gitattributes")


def byte_range(folder: Path, first: int, count: int) -> tuple[int, int]:
    """Where in `blocks` the blocks from `first` on start and end."""
    with open(folder / _INDEX, "rb", buffering=0) as index:
        offsets = os.pread(index.fileno(), (count + 1) * _OFFSET.size, first * _OFFSET.size)
    if len(offsets) < (count + 1) * _OFFSET.size:
        raise Malformed(f"the content ends before block {first + count - 1}")
    return _OFFSET.unpack_from(offsets)[0], _OFFSET.unpack_from(offsets, count * _OFFSET.size)[0]


class Writer:
    """Builds a pack, holding one block in memory. Equal content is stored once."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._file = (folder / BLOCKS).open("wb")
        self._pending = bytearray()
        self._table: list[Block] = []
        self._size = 0
        self._offsets: dict[bytes, int] = {}

    def add(self, oid: bytes, pieces: Iterable[bytes]) -> int:
        """Append content, unless it is there already, and return its offset in the stream."""
        if oid not in self._offsets:
            self._offsets[oid] = self._size
            for piece in pieces:
                self._pending += piece
                self._size += len(piece)
                while len(self._pending) >= BLOCK_SIZE:
                    self._flush()
        return self._offsets[oid]

    def finish(self, entries: Mapping[bytes, Entry], commit: Entry | None = None) -> Packed:
        if self._pending:
            self._flush()
        self._file.close()
        encoded = manifest.encode(entries, self._size, self._table, commit)
        # What a mount would refuse is refused now.
        Manifest(encoded)
        (self._folder / MANIFEST).write_bytes(encoded)
        (self._folder / _INDEX).write_bytes(b"".join(map(_OFFSET.pack, _starts(self._table))))
        sizes = [entry.size for entry in entries.values() if entry.mode not in (Mode.FOLDER, Mode.SUBMODULE)]
        return Packed(str(self._folder), hashlib.sha256(encoded).hexdigest(), len(sizes), sum(sizes))

    def _flush(self) -> None:
        block, stored = blocks.encode(bytes(self._pending[:BLOCK_SIZE]))
        del self._pending[:BLOCK_SIZE]
        self._table.append(block)
        self._file.write(stored)


class Reader:
    """Reads a pack's content back, verified."""

    def __init__(self, folder: Path) -> None:
        self._blocks = folder / BLOCKS
        self.manifest = Manifest((folder / MANIFEST).read_bytes())
        self._starts = _starts(self.manifest.blocks)
        self._latest = (-1, b"")

    def content(self, index: int) -> Iterator[bytes]:
        offset = self.manifest.offsets[index]
        end = offset + self.manifest.sizes[index]
        while offset < end:
            number, start = divmod(offset, BLOCK_SIZE)
            piece = self._block(number)[start : start + end - offset]
            offset += len(piece)
            yield piece

    def _block(self, number: int) -> bytes:
        if self._latest[0] != number:
            block = self.manifest.blocks[number]
            with self._blocks.open("rb", buffering=0) as file:
                stored = os.pread(file.fileno(), block.stored_size, self._starts[number])
            size = blocks.plain_size(number, self.manifest.stream_size)
            self._latest = (number, blocks.decode(stored, block, size))
        return self._latest[1]


def _starts(table: Iterable[Block]) -> list[int]:
    return list(accumulate((block.stored_size for block in table), initial=0))
