"""The manifest: every name, mode and size of a frozen tree, and where its content lies.

It is held in columns, so that 200,000 entries load in one pass and cost little memory. Entries are
numbered breadth first and sorted by (parent, name), which makes a folder's children one range.
A `Manifest` that exists has passed every check in `_validate`.

Format 1, little-endian, inside one Zstandard frame: `_HEADER`; for each entry its mode (u32), then
its parent (u32), size (u64), offset in the content stream (u64) and Git id (20 bytes), column by
column; for each block its stored size (u32) and SHA-256; the names, separated by NUL.
"""

import operator
import struct
import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

import zstandard

from . import blocks, limits
from .blocks import Block
from .errors import Malformed
from .git import NO_OID, Mode
from .names import ancestors

ROOT = 0

_MAGIC = b"CFMM"
_FORMAT = 1
_HEADER = struct.Struct("<4sIIQ20sQQ")  # magic, format, entries, stream size; the commit's id, offset, size
_BLOCK = struct.Struct("<I32s")
_ENTRY_BYTES = 4 + 4 + 8 + 8 + 20


class Entry(NamedTuple):
    """A folder's content is its Git tree object, if the manifest has a commit; otherwise it has none."""

    mode: int
    size: int = 0
    offset: int = 0
    oid: bytes = NO_OID


class Manifest:
    def __init__(self, encoded: bytes) -> None:
        data = blocks.inflate(encoded, limits.MANIFEST_BYTES)
        if len(data) < _HEADER.size or not data.startswith(_MAGIC):
            raise Malformed("this is not a manifest")
        _, version, entries, stream_size, commit, commit_offset, commit_size = _HEADER.unpack_from(data)
        if version != _FORMAT:
            raise Malformed(f"manifest format {version} is not supported; upgrade checkfu-mount")
        check_size(entries, stream_size)
        table = _HEADER.size + entries * _ENTRY_BYTES
        names = table + blocks.count(stream_size) * _BLOCK.size
        if len(data) < names or data.count(b"\0", names) + 1 != entries:
            raise Malformed("the manifest's columns do not match its length")
        if data.find(b"/", names) != -1:
            raise Malformed("a name in the manifest contains '/'")

        def column(start: int, width: int) -> bytes:
            return data[_HEADER.size + start * entries : _HEADER.size + (start + width) * entries]

        self.modes = _little_endian(array("I", column(0, 4)))
        self.parents = _little_endian(array("I", column(4, 4)))
        self.sizes = _little_endian(array("Q", column(8, 8)))
        self.offsets = _little_endian(array("Q", column(16, 8)))
        self.oids = column(24, 20)
        self.blocks = [Block(*fields) for fields in _BLOCK.iter_unpack(data[table:names])]
        self.names = data[names:].split(b"\0")
        self.stream_size: int = stream_size
        self.commit = Entry(0, commit_size, commit_offset, commit) if commit != NO_OID else None
        self._validate()

    def __len__(self) -> int:
        return len(self.names)

    def oid(self, index: int) -> bytes:
        return self.oids[20 * index : 20 * index + 20]

    def children(self, folder: int) -> range:
        first = bisect_left(self.parents, folder, 1)
        return range(first, bisect_right(self.parents, folder, first))

    def child(self, folder: int, name: bytes) -> int | None:
        span = self.children(folder)
        index = bisect_left(self.names, name, span.start, span.stop)
        return index if index < span.stop and self.names[index] == name else None

    def find(self, path: bytes) -> int | None:
        index = ROOT
        for name in path.split(b"/"):
            if (found := self.child(index, name)) is None:
                return None
            index = found
        return index

    def path(self, index: int) -> bytes:
        parts = []
        while index != ROOT:
            parts.append(self.names[index])
            index = self.parents[index]
        return b"/".join(reversed(parts))

    def _validate(self) -> None:
        names, parents = self.names[1:], self.parents[1:]
        unsafe = {b"", b".", b".."} | ({b".git"} if self.commit else set())
        if not unsafe.isdisjoint(names) or max(map(len, names), default=0) > limits.NAME_BYTES:
            raise Malformed("the manifest holds an unsafe name: empty, too long, '.', '..' or '.git'")
        if not set(self.modes) <= set(Mode) or self.modes[ROOT] in (Mode.SYMLINK, Mode.SUBMODULE):
            raise Malformed("the manifest holds an unknown kind of entry")
        if not all(map(operator.lt, parents, count(1))) or any(
            self.modes[parent] != Mode.FOLDER for parent in set(parents)
        ):
            raise Malformed("an entry of the manifest does not follow a folder that holds it")
        keys = zip(parents, names, strict=True)
        if not all(map(operator.lt, keys, islice(zip(parents, names, strict=True), 1, None))):
            raise Malformed("the manifest's names repeat or are out of order")
        if self.path(len(self) - 1).count(b"/") >= limits.TREE_DEPTH:
            raise Malformed(f"the tree is nested deeper than {limits.TREE_DEPTH} levels")
        commit_end = self.commit.offset + self.commit.size if self.commit else 0
        if max(commit_end, max(map(operator.add, self.offsets, self.sizes))) > self.stream_size:
            raise Malformed("an entry of the manifest lies outside the content")
        if not all(0 < block.stored_size <= blocks.BLOCK_SIZE for block in self.blocks):
            raise Malformed("a block of the manifest has an impossible size")


def check_size(entries: int, content_bytes: int) -> None:
    if entries > limits.TREE_ENTRIES:
        raise Malformed(f"the tree has more than {limits.TREE_ENTRIES:,} files and folders")
    if content_bytes > limits.TREE_BYTES:
        raise Malformed(f"the tree holds more than {limits.human_size(limits.TREE_BYTES)}")


def encode(
    entries: Mapping[bytes, Entry],
    stream_size: int = 0,
    table: Sequence[Block] = (),
    commit: Entry | None = None,
) -> bytes:
    """The manifest of `entries`, keyed by path. The root is `b""`; folders left out are implied."""
    folder = Entry(Mode.FOLDER)
    children: dict[bytes, set[bytes]] = {b"": set()}
    for path in filter(None, entries):
        parent = path.rpartition(b"/")[0]
        if parent not in children:
            for above in ancestors(path):
                children[above.rpartition(b"/")[0]].add(above)
                children.setdefault(above, set())
        children[parent].add(path)
    paths, parents = [b""], array("I", [ROOT])
    for index, path in enumerate(paths):
        inside = sorted(children.get(path, ()))
        paths += inside
        parents.extend([index] * len(inside))
    modes, sizes, offsets, oids = zip(*(entries.get(path, folder) for path in paths), strict=True)
    head = commit or Entry(0)
    columns = (array("I", modes), parents, array("Q", sizes), array("Q", offsets))
    parts = [
        _HEADER.pack(_MAGIC, _FORMAT, len(paths), stream_size, head.oid, head.offset, head.size),
        *(_little_endian(column).tobytes() for column in columns),
        *oids,
        *(_BLOCK.pack(*block) for block in table),
        b"\0".join(path.rpartition(b"/")[2] for path in paths),
    ]
    return zstandard.compress(b"".join(parts), 3)


def _little_endian(column: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        column.byteswap()
    return column
