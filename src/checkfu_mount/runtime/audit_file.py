"""The lines of one audit trail on the disk. Two files take turns, so the trail is bounded.

The newer file is mapped: a line costs no system call, and is in the kernel's page cache at once, where it
outlives the daemon. While it is open, and after a crash, that file ends in zeros, which readers skip.
"""

import mmap
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..core.limits import MIB

_FILE_BYTES = 16 * MIB
_STEPS = 64  # in which a file grows


class Place(NamedTuple):
    """A place between two lines."""

    file: int = 0
    """The checksum of the file's first line, which stays the same when the file becomes the older one."""
    offset: int = 0


class TrailFile:
    """Appends lines, and reads back those after a place, whichever daemon wrote them."""

    def __init__(self, path: Path) -> None:
        self._path, self._older = path, path.with_suffix(".old")
        self._map: mmap.mmap | None = None
        self._end = 0

    def append(self, line: bytes) -> None:
        mapped = self._map
        if mapped is None or self._end + len(line) > len(mapped):
            mapped = self._open(len(line))
        start, self._end = self._end, self._end + len(line)
        mapped[start : self._end] = line

    def close(self) -> None:
        """Leave nothing but lines in the file. A later `append` opens it again."""
        if self._map is not None:
            self._map.close()
            self._map = None
        with suppress(OSError), self._path.open("r+b") as file:
            file.truncate(_end_of_lines(file))

    def end(self) -> Place:
        for path in (self._path, self._older):
            with suppress(FileNotFoundError), path.open("rb") as file:
                if offset := _end_of_lines(file):
                    return Place(_identity(file), offset)
        return Place()

    def read(self, after: Place, size: int) -> tuple[Place, list[bytes]]:
        """About `size` bytes of lines from one file, and where they start.

        If the file of `after` has been replaced since, they are the oldest that are left.
        """
        files: dict[int, Path] = {}
        for path in (self._older, self._path):
            with suppress(FileNotFoundError), path.open("rb") as file:
                if (identity := _identity(file)) == after.file:
                    files.clear()
                files[identity] = path
        for identity, path in files.items():
            start = after if identity == after.file else Place(identity, 0)
            with suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(start.offset)
                if lines := [line for line in file.readlines(size) if line.endswith(b"\n")]:
                    return start, lines
        return after, []

    def _open(self, size: int) -> mmap.mmap:
        self.close()
        self._path.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            if self._path.stat().st_size > _FILE_BYTES:
                self._path.replace(self._older)
        with self._path.open("a+b") as file:
            self._end = _end_of_lines(file)
            # Blocks are taken now, because a store to a mapping has no way to report a full disk.
            os.posix_fallocate(file.fileno(), self._end, size + _FILE_BYTES // _STEPS)
            self._map = mmap.mmap(file.fileno(), 0)
        return self._map


def _identity(file: BinaryIO) -> int:
    return zlib.crc32(file.readline())


def _end_of_lines(file: BinaryIO) -> int:
    if not os.fstat(file.fileno()).st_size:
        return 0
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        return mapped.rfind(b"\n") + 1
