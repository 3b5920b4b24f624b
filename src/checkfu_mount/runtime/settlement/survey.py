"""The net change against the frozen version, found as `git add -A` would find it.

Only touched folders are entered. Content is hashed only where that decides what the change is, so
a file that is far too large to export is never read.
"""

import stat
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import trio

from ...core.changes import Change, pair_renames
from ...core.git import Mode
from ...core.globs import Globs
from ...core.limits import MIB, PATH_BYTES, TREE_DEPTH
from ...core.manifest import ROOT
from ...core.names import check_path, join
from ..overlay.upper import Item
from ..reports import LeftOut, Reason
from .git_work import staged_paths, unexported_refs
from .view import View

_LARGEST_IGNORE_FILE = 4 * MIB


@dataclass
class _Ignores:
    """One folder's `.gitignore`, read only if a new file needs a verdict."""

    folder: bytes
    item: Item | None
    above: "_Ignores | None"
    globs: Globs | None = None


@dataclass
class _Place:
    path: bytes
    ignores: _Ignores | None
    above: "_Place | None"
    ignored: bool | None = None
    """For a folder, once something new in it has needed to know."""


@dataclass
class Survey:
    view: View
    excluded: Sequence[bytes]
    plain_files: bool
    """For outputs: every regular file counts, and nothing else does."""
    changes: list[Change] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    items: dict[bytes, Item] = field(default_factory=dict)
    """What is now at each path that was added or modified."""

    async def take(self) -> None:
        self._excluded = Globs(self.excluded)
        self._old_modes: dict[bytes, int] = {}
        self._deleted_sizes: set[int] = set()
        self._staged: list[bytes] | None = None
        await self._folder(_Place(b"", None, None, ignored=False), ROOT, self.view.root)
        await self.identify(only_sizes=self._deleted_sizes)
        paired = pair_renames(self.changes, self._old_modes)
        # A submodule can be moved, but not made.
        self.changes = [c for c in paired if not (c.action == "added" and c.mode == Mode.SUBMODULE)]
        self.left_out.sort(key=lambda entry: entry.path)

    async def identify(self, only_sizes: set[int] | None = None) -> None:
        """Give the changes their Git ids."""
        for place, change in enumerate(self.changes):
            if not change.oid and (only_sizes is None or change.size in only_sizes):
                self.changes[place] = change._replace(oid=await self.view.oid(self.items[change.path]))

    async def _folder(self, place: _Place, was: int | None, now: Item | None) -> None:
        view, manifest = self.view, self.view.manifest
        await trio.lowlevel.checkpoint()
        if place.path.count(b"/") >= TREE_DEPTH or len(place.path) > PATH_BYTES:
            check_path(place.path)
        found: dict[bytes, Item | None] = {}
        if now is not None and was is not None and now.base == was:
            found |= view.overrides(now)
            rules = manifest.child(was, b".gitignore")
            ignore_file = found.get(b".gitignore", None if rules is None else view.frozen(rules))
        else:
            found |= dict.fromkeys(
                manifest.names[index] for index in (() if was is None else manifest.children(was))
            )
            found |= view.children(now) if now else {}
            ignore_file = found.get(b".gitignore")
        ignores = place.ignores
        if ignore_file and stat.S_ISREG(ignore_file.mode) and not self.plain_files:
            ignores = _Ignores(place.path, ignore_file, ignores)
        for name, item in found.items():
            inside = _Place(join(place.path, name), ignores, place)
            if name == b".git" and not self.plain_files:
                await self._git_folder(inside.path, item)
            else:
                await self._entry(inside, None if was is None else manifest.child(was, name), item)

    async def _entry(self, place: _Place, was: int | None, now: Item | None) -> None:
        path, manifest = place.path, self.view.manifest
        old_mode = None if was is None else manifest.modes[was]
        mode = self.view.git_mode(now) if now else None
        if now and (mode is None or (self.plain_files and mode == Mode.SYMLINK)):
            self._leave(path, "special")
            now = mode = None
        if now and mode in (Mode.FOLDER, Mode.SUBMODULE):
            mode = await self._settle_kind(path, was, now, mode)
        if (was is None and now is None) or await self._same(was, now, mode):
            return
        is_folder = mode == Mode.FOLDER
        tracked = old_mode is not None and (old_mode == Mode.FOLDER) == is_folder
        ignored = now and not tracked and await self._is_ignored(place, is_folder)
        if ignored and not await self._is_staged(path, is_folder):
            self._leave(path + b"/" * is_folder, "ignored")
            now, mode, is_folder = None, None, False
            if was is None:
                return
        if self._excluded.verdict(path, Mode.FOLDER in (mode, old_mode)):
            return self._leave(path + b"/" * is_folder, "excluded")
        if Mode.FOLDER in (mode, old_mode):
            old_folder = was if old_mode == Mode.FOLDER else None
            await self._folder(place, old_folder, now if is_folder else None)
        await self._file(path, None if old_mode == Mode.FOLDER else was, None if is_folder else now, mode)

    async def _settle_kind(self, path: bytes, was: int | None, now: Item, mode: Mode) -> Mode:
        """Any folder where a submodule was is still that submodule, and what it holds is not ours."""
        if was is not None and self.view.manifest.modes[was] == Mode.SUBMODULE:
            mode = Mode.SUBMODULE
        if mode == Mode.SUBMODULE and self.view.children(now):
            self._leave(path + b"/", "submodule")
        return mode

    async def _same(self, was: int | None, now: Item | None, mode: Mode | None) -> bool:
        if was is None or now is None or mode != self.view.manifest.modes[was]:
            return False
        if mode == Mode.FOLDER:
            return now.base == was and now.key is None
        return mode == Mode.SUBMODULE or await self._same_content(was, now)

    async def _same_content(self, was: int, now: Item) -> bool:
        manifest = self.view.manifest
        return now.size == manifest.sizes[was] and await self.view.oid(now) == manifest.oid(was).hex()

    async def _file(self, path: bytes, was: int | None, now: Item | None, mode: Mode | None) -> None:
        manifest = self.view.manifest
        if now is not None and mode is not None:
            self.items[path] = now
            change = Change(path, "added" if was is None else "modified", mode, "", now.size)
            if mode == Mode.SUBMODULE or self.view.manifest_index(now) is not None:
                change = change._replace(
                    oid=await self.view.oid(now), size=now.size * (mode != Mode.SUBMODULE)
                )
            if was is not None and await self._same_content(was, now):
                change = change._replace(oid=manifest.oid(was).hex(), size=0)
            self.changes.append(change)
        elif was is not None:
            self._old_modes[path] = manifest.modes[was]
            self._deleted_sizes.add(manifest.sizes[was])
            self.changes.append(Change(path, "deleted", 0, manifest.oid(was).hex(), 0))

    async def _is_ignored(self, place: _Place, is_folder: bool) -> bool:
        above = place.above
        assert above is not None
        if above.ignored is None:
            above.ignored = await self._is_ignored(above, True)
        return above.ignored or await self._ignores(place, is_folder)

    async def _ignores(self, place: _Place, is_folder: bool) -> bool:
        rules = place.ignores
        while rules is not None:
            if rules.globs is None:
                usable = rules.item is not None and rules.item.size <= _LARGEST_IGNORE_FILE
                rules.globs = Globs.from_ignore_file(
                    await self.view.read(rules.item) if rules.item and usable else b""
                )
            verdict = rules.globs.verdict(place.path[len(rules.folder) :].removeprefix(b"/"), is_folder)
            if verdict is not None:
                return verdict
            rules = rules.above
        return False

    async def _is_staged(self, path: bytes, is_folder: bool) -> bool:
        """Whether `git add --force` took it, or a file inside it."""
        if self._staged is None:
            self._staged = await staged_paths(self.view)
        start = path + b"/" * is_folder
        first = bisect_left(self._staged, start)
        nearest = self._staged[first] if first < len(self._staged) else b""
        return nearest.startswith(start) if is_folder else nearest == path

    async def _git_folder(self, path: bytes, item: Item | None) -> None:
        if item is None:
            return
        if path != b".git":
            return self._leave(path, "repository")
        self._leave(path, "git")
        if stat.S_ISDIR(item.mode):
            for ref in await unexported_refs(self.view, item):
                self._leave(b".git/" + ref, "stash" if ref == b"refs/stash" else "branch")

    def _leave(self, path: bytes, reason: Reason) -> None:
        self.left_out.append(LeftOut(path=path, reason=reason))
