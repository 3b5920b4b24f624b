"""The overlay's journal: one record for each operation, written before the operation returns.

The journal is a mapped file. A record costs no system call, and is in the kernel's page cache at
once, where it outlives the daemon. It is not synced: the database is what survives a power cut.

There are two files, so that one can take new records while the database takes in the other's. Each
record's checksum is seeded with that of the record before. Reading therefore stops at the first
record that is torn, or is left over from an earlier use of the file.
"""

import mmap
import os
import pickle
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from ...core.limits import KIB
from .database import EntryChange, NodeChange

_NAMES = ("journal-0", "journal-1")
_RECORD_HEADER = struct.Struct("<II")  # length, checksum
_FILE_HEADER_BYTES = 64
# Kept free beyond the last record, so that files can still be deleted once the disk is full.
_HEADROOM = 128 * KIB
# A record of an ordinary operation, with its longest names and extended attributes, fits in this.
_LARGEST_OPERATION = 32 * KIB
_PICKLE_PROTOCOL = 5

Record = tuple[list[NodeChange], list[EntryChange], int]
"""The changed nodes, the changed entries, and the next free number."""


class Position(NamedTuple):
    """A place between two records."""

    file: int = 0
    offset: int = _FILE_HEADER_BYTES
    checksum: int = 0


class Journal:
    """Appends records, and reads back those that an earlier daemon left."""

    def __init__(self, folder: Path, committed: Position) -> None:
        """`committed` is where the database's knowledge ends."""
        self._paths = [folder / name for name in _NAMES]
        self.was_left_open = any(path.exists() for path in self._paths)
        self._descriptors = [os.open(path, os.O_RDWR | os.O_CREAT, 0o600) for path in self._paths]
        self._maps = []
        for descriptor in self._descriptors:
            os.posix_fallocate(descriptor, 0, 2 * _HEADROOM)
            self._maps.append(mmap.mmap(descriptor, 0))
        self._cache_id = _page_cache_id(folder)
        self.shares_page_cache = self._maps[0][:_FILE_HEADER_BYTES] == self._cache_id
        """Its records were written into the page cache that is still there, so no byte has been lost."""
        self._committed = committed
        self._oldest_file = committed.file
        """The file with the first record that the database lacks. Records run on into the other one."""
        self._file, self._offset, self._checksum = committed
        self._map = self._maps[self._file]
        self._limit = len(self._map) - _HEADROOM
        self.uncommitted_bytes = 0

    def read(self) -> list[Record]:
        """The records that the database lacks. New ones will follow them."""
        records: list[Record] = []
        while True:
            for file, offset in (self._file, self._offset), (1 - self._file, _FILE_HEADER_BYTES):
                start = offset + _RECORD_HEADER.size
                header = self._maps[file][offset:start].ljust(_RECORD_HEADER.size, b"\0")
                length, checksum = _RECORD_HEADER.unpack(header)
                body = self._maps[file][start : start + length]
                # Without the length, a run of 0xFF bytes would pass: with zeros after it, it is its own CRC.
                if 0 < len(body) == length and zlib.crc32(body, self._checksum) == checksum:
                    if not records:
                        self._oldest_file = file
                    records.append(pickle.loads(body))
                    self._go_to(Position(file, start + length, checksum))
                    break
            else:
                return records

    def forget_uncommitted(self) -> None:
        """Give up what `read` returned."""
        for mapped in self._maps:
            mapped[:] = bytes(len(mapped))
        self._go_to(self._committed)

    def start(self) -> None:
        """Call it once recovery is done, before the first `append`."""
        self._maps[0][:_FILE_HEADER_BYTES] = self._cache_id
        if self.position() == self._committed:
            self._change_files()
            self._oldest_file = self._file

    def append(self, record: Record) -> None:
        body = pickle.dumps(record, _PICKLE_PROTOCOL)
        end = self._offset + _RECORD_HEADER.size + len(body)
        if end > self._limit:
            self._grow(end)
        self._checksum = zlib.crc32(body, self._checksum)
        self._map[self._offset : end] = _RECORD_HEADER.pack(len(body), self._checksum) + body
        self.uncommitted_bytes += end - self._offset
        self._offset = end

    def has_room(self, for_deletion: bool) -> bool:
        """Whether one more operation is sure to be recorded. Only a deletion may use the headroom."""
        if self._offset <= self._limit or self._grow(self._offset):
            return True
        return for_deletion and self._offset + _LARGEST_OPERATION <= len(self._map)

    def position(self) -> Position:
        return Position(self._file, self._offset, self._checksum)

    def begin_commit(self) -> Position:
        """Where the records that the database is about to take in end."""
        position = self.position()
        self.uncommitted_bytes = 0
        if self._oldest_file == self._file and self._offset > _FILE_HEADER_BYTES:
            self._change_files()
        return position

    def end_commit(self) -> None:
        """The database now holds, durably, every record that came before `begin_commit`."""
        self._oldest_file = self._file

    def sync(self) -> None:
        """Safe to call from a thread."""
        for descriptor in self._descriptors:
            os.fsync(descriptor)

    def close(self, delete: bool) -> None:
        """With `delete`, the next daemon knows that it has nothing to recover."""
        for mapped, descriptor, path in zip(self._maps, self._descriptors, self._paths, strict=True):
            mapped.close()
            os.close(descriptor)
            if delete:
                path.unlink()

    def _change_files(self) -> None:
        self._go_to(Position(1 - self._file, checksum=self._checksum))

    def _go_to(self, position: Position) -> None:
        self._file, self._offset, self._checksum = position
        self._map = self._maps[self._file]
        self._limit = len(self._map) - _HEADROOM

    def _grow(self, end: int) -> bool:
        """Try to make room up to `end`, and headroom after it. Raises only if `end` itself has none."""
        size = end + 2 * _HEADROOM
        try:
            # Blocks are taken now, because a store to a mapping has no way to report a full disk.
            os.posix_fallocate(self._descriptors[self._file], 0, size)
        except OSError:
            if end > len(self._map):
                raise
            return False
        self._map.resize(size)
        self._limit = size - _HEADROOM
        return True


def _page_cache_id(folder: Path) -> bytes:
    """Changes when the machine starts again, and when the folder's disk is attached again."""
    device = folder.stat().st_dev
    disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}")
    # A partition's count is its disk's, and a filesystem that is on no one disk has none.
    counts = [path.read_bytes() for path in (disk / "diskseq", disk / "../diskseq") if path.exists()]
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return b"".join([boot, *counts]).ljust(_FILE_HEADER_BYTES)
