"""Which commit a repository in the tree has checked out: the binding's own, a submodule, or a nested one."""

import posixpath
import re
import stat

from ...core.limits import MIB, PATH_BYTES
from ...core.names import join
from .view import View

_LONGEST_CHAIN = 5
# Git reads more than it writes: capitals, other blanks, and anything at all after a loose ref's id.
_LOOSE_ID = re.compile(rb"([0-9a-fA-F]{40})(?:[ \t\r\n\0]|\Z)")
_PACKED = re.compile(rb"^([0-9a-fA-F]{40})[ \t\r](.+)$", re.MULTILINE)


async def git_folder_of(view: View, folder: bytes) -> bytes | None:
    """The Git folder of the work tree at `folder`, if that is in the binding too."""
    path = join(folder, b".git")
    if (item := view.find(path)) and stat.S_ISDIR(item.mode):
        return path
    for place in places(folder, (await _text(view, path, PATH_BYTES)).removeprefix(b"gitdir: ")):
        if view.file(place + b"/HEAD"):
            return place
    return None


def places(folder: bytes, target: bytes) -> list[bytes]:
    """The paths in the binding that `target` may mean, written in a file in `folder`.

    The sandbox sees the binding at a path of its own, so any tail of an absolute path could be the one.
    """
    parts = posixpath.normpath(posixpath.join(folder, target)).split(b"/")
    tails = range(1, len(parts)) if target.startswith(b"/") else range(bool(target))
    return [b"/".join(parts[start:]) for start in tails if not {b"", b".", b".."} & set(parts[start:])]


async def head_of(view: View, git_folder: bytes) -> str | None:
    # A linked worktree has its own HEAD, and shares its branches with the main one.
    shared = places(git_folder, await _text(view, git_folder + b"/commondir", PATH_BYTES))
    common = shared[0] if shared else git_folder
    text = await _text(view, git_folder + b"/HEAD", PATH_BYTES)
    for _ in range(_LONGEST_CHAIN):
        if not text.startswith(b"ref:"):
            break
        name = text.removeprefix(b"ref:").lstrip()
        if not (text := await _text(view, common + b"/" + name, PATH_BYTES)):
            text = packed_refs(await _text(view, common + b"/packed-refs", 64 * MIB)).get(name, b"")
    found = _LOOSE_ID.match(text)
    return found[1].decode().lower() if found and found[1].strip(b"0") else None


def packed_refs(text: bytes) -> dict[bytes, bytes]:
    return {name: oid.lower() for oid, name in _PACKED.findall(text)}


async def _text(view: View, path: bytes, most: int) -> bytes:
    item = view.file(path)
    return (await view.read(item)).strip() if item and item.size <= most else b""
