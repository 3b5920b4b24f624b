"""What `.git` says of the work: stashes, commits on other branches, and files added by force.

The sandbox wrote that folder, so it is read as plain files. Git itself is never run on it.
"""

import stat
import struct
from collections.abc import Iterator
from contextlib import suppress

from ...core.limits import MIB, PATH_BYTES, TREE_ENTRIES
from ..overlay.upper import Item
from .view import View

_DEEPEST_REF = 32
_LARGEST_INDEX = 96 * MIB
_INDEX_HEADER = struct.Struct(">4sII")


async def unexported_refs(view: View, git: Item) -> list[bytes]:
    inside = view.children(git)
    refs: dict[bytes, bytes] = {}
    for line in (await _text(view, inside.get(b"packed-refs"))).splitlines():
        oid, _, name = line.partition(b" ")
        refs[name] = oid
    await _collect(view, b"refs", inside.get(b"refs"), refs)
    head = await _text(view, inside.get(b"HEAD"))
    exported = {refs.get(head.removeprefix(b"ref: "), head)}
    if view.manifest.commit:
        exported.add(view.manifest.commit.oid.hex().encode())
    branches = [name for name, oid in refs.items() if name.startswith(b"refs/heads/") and oid not in exported]
    return sorted(branches) + [b"refs/stash"] * (b"refs/stash" in refs)


async def staged_paths(view: View) -> list[bytes]:
    """The files of an index that the sandbox wrote, sorted. No rule ignores these."""
    git = view.overrides(view.root).get(b".git")
    index = view.overrides(git).get(b"index") if git and stat.S_ISDIR(git.mode) else None
    if not (index and index.base is None and stat.S_ISREG(index.mode) and index.size <= _LARGEST_INDEX):
        return []
    files: list[bytes] = []
    with suppress(struct.error, ValueError, IndexError):  # a damaged index counts as far as it goes
        room = _LARGEST_INDEX
        for path in _index_paths(await view.read(index)):
            if (room := room - len(path)) < 0:
                break
            files.append(path)
    return sorted(files)


def _index_paths(index: bytes) -> Iterator[bytes]:
    """Versions 2 to 4 of gitformat-index(5)."""
    _, version, entries = _INDEX_HEADER.unpack_from(index)
    entry, path = _INDEX_HEADER.size, b""
    for _ in range(min(entries, TREE_ENTRIES)):
        start = entry + (64 if index[entry + 60] & 0x40 else 62)
        shared = b""
        if version == 4:
            dropped = index[start] & 0x7F
            if index[start] & 0x80:
                start += 1
                dropped = (dropped + 1) << 7 | index[start]
            shared, start = path[: len(path) - dropped], start + 1
        end = index.index(b"\0", start, start + PATH_BYTES + 1 - len(shared))
        yield (path := shared + index[start:end])
        entry = end + 1 if version == 4 else entry + (end - entry) // 8 * 8 + 8


async def _collect(view: View, path: bytes, item: Item | None, refs: dict[bytes, bytes]) -> None:
    if item is not None and stat.S_ISDIR(item.mode):
        if path.count(b"/") < _DEEPEST_REF:
            for name, child in view.children(item).items():
                await _collect(view, path + b"/" + name, child, refs)
    elif item is not None:
        refs[path] = await _text(view, item)


async def _text(view: View, item: Item | None) -> bytes:
    readable = item is not None and stat.S_ISREG(item.mode) and item.size <= 16 * MIB
    return (await view.read(item)).strip() if item and readable else b""
