"""A frozen commit with a `.git` folder: a shallow repository made on demand from the manifest.

It holds no remote and no credential. Stored overlays refer to the numbers given out here, so the
skeleton's paths are part of the overlay's format.
"""

import functools
import stat
from collections import OrderedDict
from collections.abc import Iterable, Sequence

from ...core import manifest as manifests
from ...core.git import Mode
from ...core.manifest import ROOT, Entry, Manifest
from . import git_index
from .content import Content
from .frozen import FIRST_NEW, MODES, Frozen, FrozenTree, Stamp, describe
from .loose import LooseObject
from .monitor import EVERYTHING, FROZEN, MOST_PATHS, Monitor

GIT = 1 << 20
"""The number of `.git`. Its skeleton follows."""
_OBJECTS = 2 << 20  # plus the manifest's index; the commit comes last
_MONITOR = (4 << 20) - 1  # an unlisted folder in which each name is a question
_ANSWERS = 4 << 20
_MONITOR_NAME = b"checkfu-changes"
_ANSWERS_KEPT = 64

_CONFIG = b"""\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\tbare = false
\tlogallrefupdates = true
\tcreateObject = rename
\tuntrackedCache = true
\texcludesFile = /dev/null
%s[gc]
\tauto = 0
[maintenance]
\tauto = false
[log]
\tshowRoot = false
[user]
\tname = checkfu-mount
\temail = checkfu-mount@localhost
"""
# Recent versions of Git take any FUSE mount for a network's, where they refuse a monitor unless told.
_HOOK = (
    b"""\
\tfsmonitor = "f() { cat .git/%s/$2 2>/dev/null; }; f"
\tfsmonitorHookVersion = 2
[fsmonitor]
\tallowRemote = true
"""
    % _MONITOR_NAME
)


def branch_ref(branch: str | None) -> bytes:
    return b"refs/heads/" + (branch or "main").encode()


class GitTree(FrozenTree):
    def __init__(
        self, manifest: Manifest, content: Content, stamp: Stamp, ref: bytes, worktree: bytes, monitored: bool
    ) -> None:
        super().__init__(manifest, content, stamp)
        assert manifest.commit is not None
        self._commit = manifest.commit
        self._worktree, self._monitored = worktree, monitored
        self._monitor = Monitor(self._stale_folders)
        self._top = [GIT, *manifest.children(ROOT)]
        self._answers: OrderedDict[int, tuple[bytes, bytes, bool]] = OrderedDict()
        self._questions = 0
        line = self._commit.oid.hex().encode() + b"\n"
        texts = {
            b"HEAD": b"ref: %s\n" % ref,
            b"config": _CONFIG % (_HOOK * monitored),
            b"shallow": line,
            ref: line,
        }
        fans = [b"objects/%02x" % byte for byte in range(256)]
        folders = [*fans, b"hooks", b"info", b"objects/info", b"objects/pack", b"refs/tags"]
        entries = {path: Entry(Mode.FILE) for path in (*texts, b"index")}
        self._skeleton = Manifest(manifests.encode(entries | dict.fromkeys(folders, Entry(Mode.FOLDER))))
        self._texts = {self._number(path): text for path, text in texts.items()}
        self._index_number = self._number(b"index")
        self._fan_numbers = [self._number(path) for path in fans]
        self._fan_bytes = {number: byte for byte, number in enumerate(self._fan_numbers)}
        self._fan = functools.lru_cache(maxsize=256 if len(manifest) < 100_000 else 32)(self._list_fan)

    def entry(self, number: int) -> Frozen:
        if number < GIT:
            found = describe(self.manifest, number)
            return found._replace(links=found.links + 1) if number == ROOT else found
        if number < _OBJECTS:
            found = describe(self._skeleton, number - GIT, GIT)
            if number == self._index_number:
                return found._replace(size=len(self._index), age=1)
            if number in self._texts:
                found = found._replace(size=len(self._texts[number]))
            found = found._replace(checked=number in self._fan_bytes)
            return found._replace(parent=ROOT, name=b".git") if number == GIT else found
        if number < _MONITOR:
            fan = self._fan_numbers[self._oid(number)[0]]
            return Frozen(fan, self.name(number), stat.S_IFREG | 0o444, self._object(number).size)
        if number == _MONITOR:
            return Frozen(GIT, _MONITOR_NAME, MODES[Mode.FOLDER], 0, links=2)
        token, answer, names_paths = self._answers.get(number, (b"", b"", False))
        return Frozen(_MONITOR, token, stat.S_IFREG | 0o444, len(answer), checked=names_paths)

    def name(self, number: int) -> bytes:
        if number < GIT:
            return self.manifest.names[number]
        if number < _OBJECTS:
            return self._skeleton.names[number - GIT] or b".git"
        return self._oid(number)[1:].hex().encode()

    def child(self, folder: int, name: bytes) -> int | None:
        if folder < GIT:
            return GIT if folder == ROOT and name == b".git" else self.manifest.child(folder, name)
        if folder in self._fan_bytes:
            return self._fan(folder).get(name)
        if folder == _MONITOR:
            return self._answer(name)
        if folder == GIT and name == _MONITOR_NAME and self._monitored:
            return _MONITOR
        index = self._skeleton.child(folder - GIT, name)
        return None if index is None else GIT + index

    def children(self, folder: int) -> Sequence[int]:
        if folder < GIT:
            return self._top if folder == ROOT else self.manifest.children(folder)
        if folder in self._fan_bytes:
            return list(self._fan(folder).values())
        return [] if folder == _MONITOR else [GIT + index for index in self._skeleton.children(folder - GIT)]

    def is_fleeting(self, number: int) -> bool:
        return _ANSWERS <= number < FIRST_NEW

    def changed(self, path: bytes | None) -> None:
        self._monitor.changed(path)

    async def read(self, number: int, offset: int, size: int) -> bytes:
        if number < GIT:
            return await self.content.read(self.manifest.offsets[number] + offset, size)
        if number < _OBJECTS:
            whole = self._index if number == self._index_number else self._texts[number]
        elif number < _MONITOR:
            return await self._object(number).read(offset, size)
        else:
            whole = self._answers[number][1]
        return whole[offset : offset + size]

    @functools.cached_property
    def _index(self) -> bytes:
        return git_index.build(self.manifest, self.stamp, self._worktree, FROZEN if self._monitored else None)

    def _number(self, path: bytes) -> int:
        index = self._skeleton.find(path)
        assert index is not None
        return GIT + index

    def _stale_folders(self) -> Iterable[bytes] | None:
        folders = self.changed_folders(MOST_PATHS)
        # Once `.git` is elsewhere, the monitor's paths do not start where Git's do.
        return folders.values() if folders is not None and folders.get(GIT, b".git") == b".git" else None

    def _answer(self, token: bytes) -> int:
        now, paths = self._monitor.since(token)
        self._questions += 1
        number = _ANSWERS + self._questions % (FIRST_NEW - _ANSWERS)
        self._answers[number] = (token, b"\0".join([now, *paths, b""]), paths not in ([], [EVERYTHING]))
        if len(self._answers) > _ANSWERS_KEPT:
            self._answers.popitem(last=False)
        return number

    @functools.cached_property
    def _first_bytes(self) -> bytes:
        return self.manifest.oids[::20] + self._commit.oid[:1]

    def _list_fan(self, folder: int) -> dict[bytes, int]:
        objects: dict[bytes, int] = {}
        index = -1
        while (index := self._first_bytes.find(self._fan_bytes[folder], index + 1)) != -1:
            if index == len(self.manifest) or self.manifest.modes[index] != Mode.SUBMODULE:
                objects.setdefault(self.name(_OBJECTS + index), _OBJECTS + index)
        return objects

    def _oid(self, number: int) -> bytes:
        index = number - _OBJECTS
        return self._commit.oid if index == len(self.manifest) else self.manifest.oid(index)

    def _object(self, number: int) -> LooseObject:
        index, manifest = number - _OBJECTS, self.manifest
        if index == len(manifest):
            kind, start, size = b"commit", self._commit.offset, self._commit.size
        else:
            kind = b"tree" if manifest.modes[index] == Mode.FOLDER else b"blob"
            start, size = manifest.offsets[index], manifest.sizes[index]
        return LooseObject(kind, size, lambda offset, length: self.content.read(start + offset, length))
