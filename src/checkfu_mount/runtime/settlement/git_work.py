"""Finds work that lives only in `.git`: stashes, and commits on branches that are not checked out.

The sandbox wrote that folder, so it is read as plain files. Git itself is never run on it.
"""

import stat

from ...core.limits import MIB
from ..overlay.upper import Item
from .view import View

_DEEPEST_REF = 32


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
