"""Reads working files onto the shelf, unless they are as they were when an earlier version read them."""

import os
import stat
import time
from itertools import islice
from pathlib import Path

from ....core import manifest, names
from ....core.errors import Malformed
from ....core.git import Mode
from ....core.manifest import Entry, Kind, Object
from .. import STATS
from ..writer import Writer

_REMEMBERED_VERSIONS = 3


class Reader:
    def __init__(self, writer: Writer, top: Path) -> None:
        self._writer, self._top = writer, os.fsencode(top) + b"/"
        self._started, self._bytes = time.time_ns(), 0
        self._known: dict[str, str] = {}
        self._seen: dict[str, str] = {}
        earlier = list(islice(writer.shelf.manifests(STATS), _REMEMBERED_VERSIONS))
        for each in reversed(earlier):
            self._known |= each.notes

    def read(self, path: bytes) -> Entry | None:
        """None if there is no file or symlink there."""
        names.check_path(path)
        try:
            status = os.lstat(self._top + path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISLNK(status.st_mode):
            link = self._writer.add(Kind.BLOB, os.readlink(self._top + path))
            return Entry(Mode.SYMLINK, link.size, link.oid)
        if not stat.S_ISREG(status.st_mode):
            return None
        self._bytes += status.st_size
        manifest.check_size(0, self._bytes)
        key = _signature(status)
        oid = bytes.fromhex(self._known.get(key, ""))
        if not (oid and (self._writer.shelf.has_packed(oid) or self._writer.shelf.has_blocks(oid))):
            oid = self._add(path, key).oid
        # A write within the same tick of the filesystem's clock would leave the status as it is.
        tick = 50_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
        if status.st_ctime_ns + tick < self._started:
            self._seen[key] = oid.hex()
        return Entry(Mode.EXECUTABLE if status.st_mode & stat.S_IXUSR else Mode.FILE, status.st_size, oid)

    def remember(self) -> None:
        self._writer.finish(manifest.encode({}, notes=self._seen), name=STATS)

    def _add(self, path: bytes, key: str) -> Object:
        try:
            descriptor = os.open(self._top + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise Malformed(f"cannot read '{names.to_text(path)}': {error.strerror}") from error
        try:
            # A folder above it may have been replaced by a symlink, which could lead anywhere.
            if os.readlink(b"/proc/self/fd/%d" % descriptor) == self._top + path:
                added = self._writer.add_span(descriptor, 0, os.fstat(descriptor).st_size)
                if _signature(os.fstat(descriptor)) == key:
                    return added
        finally:
            os.close(descriptor)
        raise Malformed(f"'{names.to_text(path)}' changed while it was read: try again")


def _signature(status: os.stat_result) -> str:
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
