"""The objects in the sandbox's `.git`, read by Git in a repository that only links to them.

What the sandbox did not write comes from the frozen `.git`, and only when it turns out to be needed, so
the cost follows what was committed.
"""

import os
import re
import stat
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import trio

from ...core.git import Mode
from ...core.limits import TREE_DEPTH
from ...core.names import join
from ...core.series import MOST_CHANGES
from ..overlay.upper import Item
from .scratch import ANSWER_BYTES, ChildFailed, Repository, Scratch
from .threads import compute
from .view import View, file_pieces

Files = dict[bytes, tuple[int, str] | None]
"""The mode and id at each path that differs from the version. None where its file is gone."""

_OBJECT_FILE = re.compile(rb"[0-9a-f]{2}/[0-9a-f]{38}|pack/[\w.-]+\.(?:pack|idx)")
_BATCH_HEADER = re.compile(rb"([0-9a-f]{40}) (?:missing|[a-z]+ (\d+))\n")
_LONGEST_HEADER = 80
_TREE_ENTRY = re.compile(rb"([0-7]{1,6}) ([^\0/]+)\0(.{20})", re.DOTALL)

_Pair = tuple[int | None, str | None]
"""A folder of the version, and the tree that stands in its place. Either may be missing."""
_Difference = tuple[bytes, int | None, tuple[int, str] | None]
"""A name, the version's entry for it, and the tree's."""


class Stored(NamedTuple):
    """An object's bytes, as a range of a scratch file."""

    file: Path
    offset: int
    size: int

    def pieces(self) -> AsyncIterator[bytes]:
        return file_pieces(*self)

    async def read(self) -> bytes:
        return b"".join([piece async for piece in self.pieces()])


async def unpack(repository: Repository, oids: Iterable[str], most: int) -> dict[str, Stored]:
    """Those of the objects that the repository has, `most` bytes in all."""
    found, path, wanted = {}, repository.scratch.new_path(), list(oids)
    feed = "".join(f"{oid}\n" for oid in wanted).encode()
    room = most + 2 * len(feed)
    with path.open("w+b") as file:
        await repository.run("cat-file", "--batch", feed=feed, into=file, file_bytes=room)
        file.seek(0)
        for oid in wanted:
            header = _BATCH_HEADER.fullmatch(file.readline(_LONGEST_HEADER))
            if not header or header[1].decode() != oid:
                raise ChildFailed(f"an object near {oid} is damaged")
            if header[2]:
                found[oid] = stored = Stored(path, file.tell(), int(header[2]))
                # Git prints the size that a loose object claims, and then however much it really holds.
                if stored.size > room or os.pread(file.fileno(), 1, stored.offset + stored.size) != b"\n":
                    raise ChildFailed(f"object {oid} is damaged")
                file.seek(stored.size + 1, os.SEEK_CUR)
    return found


def tree_entries(tree: bytes) -> dict[bytes, tuple[int, str]]:
    """Modes are made canonical, as Git makes them when it reads a tree."""
    entries, end = {}, 0
    while end < len(tree):
        if not (entry := _TREE_ENTRY.match(tree, end)):
            raise ChildFailed("a tree object is damaged")
        mode, end = int(entry[1], 8), entry.end()
        if stat.S_ISREG(mode):
            mode = Mode.EXECUTABLE if mode & stat.S_IXUSR else Mode.FILE
        elif (mode := stat.S_IFMT(mode)) not in (Mode.FOLDER, Mode.SYMLINK):
            mode = Mode.SUBMODULE
        entries[entry[2]] = (mode, entry[3].hex())
    return entries


class Objects:
    def __init__(self, view: View, scratch: Scratch) -> None:
        self._view, self._scratch = view, scratch
        self._repository: Repository | None = None
        self._has_history = False

    async def repository(self) -> Repository:
        """Nothing may be written to it: Git would touch the linked files of objects that it has already."""
        if self._repository is None:
            self._repository = Repository(self._scratch, {"core.commitGraph": "false"})
            folder = self._view.find(b".git/objects")
            for name, inside in self._view.overrides(folder).items() if _is_folder(folder) and folder else ():
                for rest, item in (
                    self._view.overrides(inside).items() if _is_folder(inside) and inside else ()
                ):
                    if item and item.base is None:
                        await self._add(name + b"/" + rest, item)
        return self._repository

    async def add_frozen(self, oids: Iterable[str]) -> None:
        """Those that are loose objects of the frozen `.git`."""
        for path in (f"{oid[:2]}/{oid[2:]}".encode() for oid in oids):
            await self._add(path, self._view.file(b".git/objects/" + path, at_start=True))

    async def add_history(self) -> bool:
        """The frozen packs. False if there are none that were not added before."""
        folder = None if self._has_history else self._view.find(b".git/objects/pack", at_start=True)
        self._has_history = True
        packs = self._view.children(folder) if folder else {}
        for name, item in packs.items():
            await self._add(b"pack/" + name, item)
        return bool(packs)

    async def load(self, oids: Iterable[str], most: int = ANSWER_BYTES) -> dict[str, Stored]:
        """All of them, `most` bytes in all. Nothing has checked that they are what their ids say."""
        if not (wanted := set(oids)):
            return {}
        repository = await self.repository()
        found = await unpack(repository, wanted, most)
        if missing := wanted - found.keys():
            await self.add_frozen(missing)
            found |= await unpack(repository, missing, most)
        if (missing := wanted - found.keys()) and await self.add_history():
            found |= await unpack(repository, missing, most)
        if missing := wanted - found.keys():
            raise ChildFailed(f"the object {min(missing)} is missing from .git")
        return found

    async def differences(self, trees: Sequence[tuple[bytes, str]]) -> list[Files]:
        """How each tree, put at its path, differs from the version. Only trees that differ are read."""
        manifest = self._view.manifest
        tops = [
            (path, self._pair(manifest.find(path) if path else 0, (Mode.FOLDER, oid))) for path, oid in trees
        ]
        known: dict[_Pair, list[_Difference]] = {}
        level = {pair for _, pair in tops if pair}
        room = MOST_CHANGES * 5
        for _ in range(TREE_DEPTH):
            stored = await self.load(oid for _, oid in level if oid)
            for was, oid in level:
                tree = await stored[oid].read() if oid else b""
                known[was, oid] = await compute(self._compare, was, tree)
                if (room := room - len(known[was, oid])) < 0:
                    raise ChildFailed("the commits change too many files")
            inside = (self._pair(was, now) for pair in level for _, was, now in known[pair])
            if not (level := {pair for pair in inside if pair and pair not in known}):
                return await compute(self._flatten, tops, known)
        raise ChildFailed(f"a commit is nested deeper than {TREE_DEPTH} levels")

    async def _add(self, path: bytes, item: Item | None) -> None:
        if item is None or not stat.S_ISREG(item.mode) or not _OBJECT_FILE.fullmatch(path):
            return
        repository = await self.repository()
        place = repository.git_folder / "objects" / path.decode()
        if place.is_symlink() or place.exists():
            return
        place.parent.mkdir(exist_ok=True)
        if host_file := self._view.host_file(item):
            place.symlink_to(host_file.absolute())
            await trio.lowlevel.checkpoint()
        else:
            await repository.put(b"objects/" + path, item.size, self._view.pieces(item))

    def _pair(self, was: int | None, now: tuple[int, str] | None) -> _Pair | None:
        """The folders to compare at one name, unless there are none or they are the same."""
        manifest = self._view.manifest
        folder = was if was is not None and manifest.modes[was] == Mode.FOLDER else None
        tree = now[1] if now and now[0] == Mode.FOLDER else None
        return None if tree == (None if folder is None else manifest.oid(folder).hex()) else (folder, tree)

    def _compare(self, folder: int | None, tree: bytes) -> list[_Difference]:
        manifest, entries = self._view.manifest, tree_entries(tree)
        found: list[_Difference] = []
        for index in () if folder is None else manifest.children(folder):
            now = entries.pop(manifest.names[index], None)
            is_same = now == (manifest.modes[index], manifest.oid(index).hex())
            if not is_same and (now or not self._view.is_included(manifest.path(index))):
                found.append((manifest.names[index], index, now))
        return found + [(name, None, now) for name, now in entries.items()]

    def _flatten(
        self, tops: list[tuple[bytes, _Pair | None]], known: dict[_Pair, list[_Difference]]
    ) -> list[Files]:
        # A few small trees can name one another so often that they spell out billions of paths.
        steps = iter(range(2 * MOST_CHANGES))

        def files(
            folder: bytes, pair: _Pair | None, depth: int
        ) -> Iterator[tuple[bytes, tuple[int, str] | None]]:
            for name, was, now in known[pair] if pair else ():
                if next(steps, None) is None or depth == TREE_DEPTH:
                    raise ChildFailed("the commits change too many files")
                path = join(folder, name)
                if now and now[0] != Mode.FOLDER:
                    yield path, now
                elif was is not None and self._view.manifest.modes[was] != Mode.FOLDER:
                    yield path, None
                yield from files(path, self._pair(was, now), depth + 1)

        return [dict(files(path, pair, 0)) for path, pair in tops]


def _is_folder(item: Item | None) -> bool:
    return item is not None and stat.S_ISDIR(item.mode)
