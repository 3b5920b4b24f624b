"""Work that lives only in the sandbox's `.git`: commits that the checked-out branch does not lead to.

The sandbox wrote that folder, so it is read as plain files, and no object is opened. A ref therefore counts
unless it names the very commit that is checked out, or something that the frozen `.git` named too.
"""

import re
import stat
from collections.abc import Iterator

from ...core.limits import MIB, PATH_BYTES
from ..overlay.upper import Item
from .heads import head_of, packed_refs
from .view import View

_DEEPEST_REF = 32
_LARGEST_FILE = 64 * MIB
_UNREADABLE = b"unreadable"
# A rebase or merge that has stopped half way keeps the stashed changes under no ref.
_AUTOSTASHES = (b"MERGE_AUTOSTASH", b"rebase-merge/autostash", b"rebase-apply/autostash")
_REFLOG_ENTRY = re.compile(rb"^([0-9a-f]{40}) ([0-9a-f]{40}) [^\t\n]*\t(.*)$", re.MULTILINE)


async def unexported_refs(view: View, git: Item) -> list[bytes]:
    """The names, below `.git`, of what leads to such work."""
    refs = await _refs(view, git)
    known = {(await head_of(view, b".git") or "").encode()}
    if view.manifest.commit:
        known.add(view.manifest.commit.oid.hex().encode())
    found = {name: oid for name, oid in refs.items() if oid not in known and not oid.startswith(b"ref: ")}
    if found and git.base is not None:
        known |= set((await _refs(view, view.frozen(git.base))).values())
    names = {name for name, oid in found.items() if oid not in known}
    names |= {name for name in (b"refs/stash", *_AUTOSTASHES) if name in refs}
    reflog = await _text(view, _find(view, git, b"logs/HEAD"))
    if reflog == _UNREADABLE or set(_left_behind(reflog)) - known - set(refs.values()):
        names.add(b"logs/HEAD")
    return sorted(names)


async def has_commits(view: View) -> bool:
    """Whether `HEAD` has moved from the frozen commit."""
    commit = view.manifest.commit
    return commit is not None and await head_of(view, b".git") not in (None, commit.oid.hex())


async def _refs(view: View, git: Item) -> dict[bytes, bytes]:
    """What each ref holds. What cannot be read as refs is there too, under the name of its file."""
    refs: dict[bytes, bytes] = {}
    packed = await _text(view, _find(view, git, b"packed-refs"))
    if packed == _UNREADABLE:
        refs[b"packed-refs"] = packed
    elif packed:
        refs |= packed_refs(packed)
    if _find(view, git, b"reftable"):
        refs[b"reftable"] = _UNREADABLE
    worktrees = _children(view, _find(view, git, b"worktrees"))
    places = [b"refs", *_AUTOSTASHES, *(b"worktrees/%s/HEAD" % name for name in worktrees)]
    waiting = [(path, _find(view, git, path)) for path in places]
    while waiting:
        path, item = waiting.pop()
        if item and stat.S_ISDIR(item.mode) and path.count(b"/") < _DEEPEST_REF:
            waiting += [(path + b"/" + name, child) for name, child in view.children(item).items()]
        elif item:
            # All of these are held at once, and one large file can be linked under any number of names.
            refs[path] = await _text(view, item, PATH_BYTES)
    return refs


def _left_behind(reflog: bytes) -> Iterator[bytes]:
    """Commits that were made on a detached `HEAD` and then left, which is when Git itself warns.

    What `commit --amend`, `reset` or `rebase` replaced was given up on purpose, and does not count.
    """
    made, left = set(), set()
    for entry in _REFLOG_ENTRY.finditer(reflog):
        old, new, message = entry.groups()
        if not message.startswith((b"checkout: ", b"reset: ")):
            made.add(new)
        elif message.startswith(b"checkout: moving from " + old) and old in made:
            left.add(old)
        left.discard(new)
    yield from left


def _children(view: View, item: Item | None) -> dict[bytes, Item]:
    return view.children(item) if item and stat.S_ISDIR(item.mode) else {}


def _find(view: View, git: Item, path: bytes) -> Item | None:
    item: Item | None = git
    for name in path.split(b"/"):
        item = view.child(item, name)
    return item


async def _text(view: View, item: Item | None, most: int = _LARGEST_FILE) -> bytes:
    if item is None:
        return b""
    readable = stat.S_ISREG(item.mode) and item.size <= most
    return (await view.read(item)).strip() if readable else _UNREADABLE
