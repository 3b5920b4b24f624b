"""The job that imports a commit together with its working tree."""

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ....core import git, manifest
from ....core.bounds import first_few
from ....core.git import Mode
from ....core.globs import Globs
from ....core.manifest import Entry, Kind, Manifest, Object
from ....core.names import ancestors, to_text
from ....core.working import Working
from .. import WORKING, Packed, checkout, commits
from ..writer import Writer
from . import submodules
from .listing import Listing, Settings, Staged
from .reading import Reader


class _Asked(NamedTuple):
    uncommitted: bool
    include: list[str]
    settings: Settings


def pack(
    writer: Writer, objects: str, commit: str, top: str, git_folder: str, wanted: dict[str, Any]
) -> Packed:
    """The digest that it returns is of both manifests, so that it tells whether anything has changed."""
    asked = _Asked(wanted["uncommitted"], wanted["include"], Settings(**wanted["settings"]))
    common = Path(objects).parent
    encoded = commits.commit_manifest(writer, Path(objects), commit, str(common))
    packed = writer.finish(encoded)
    listing = Listing(writer, Path(top), Path(git_folder), common, asked.settings)
    taking = _Taking(writer, Manifest(encoded, trusted=True), Path(top), listing, asked)
    changed = writer.finish(taking.take(commit), name=WORKING)
    if asked.uncommitted:
        submodules.require_unchanged(writer, Path(top), listing, asked.settings)
    digest = hashlib.sha256((packed.manifest_digest + changed.manifest_digest).encode()).hexdigest()
    return packed._replace(manifest_digest=digest)


class _Taking:
    """Makes the manifest of the files that differ from `base`, the commit's."""

    def __init__(self, writer: Writer, base: Manifest, top: Path, listing: Listing, asked: _Asked) -> None:
        self._writer, self._base, self._top, self._listing, self._asked = writer, base, top, listing, asked
        self._reader = Reader(writer, top)
        self._working = Working()
        self._entries: dict[bytes, Entry] = {}
        self._left_out: list[bytes] = []

    def take(self, commit: str) -> bytes:
        listing, working = self._listing, self._working
        included = listing.matching(self._asked.include)
        extras = self._take_uncommitted(commit, set(included)) if self._asked.uncommitted else []
        self._take_included(included)
        self._reader.remember()
        notes = working.notes()
        if left_out := sorted({*self._left_out, *listing.moved_submodules}):
            named = first_few(list(map(to_text, left_out)))
            notes["missing"] = [f"uncommitted submodules and inner repositories are left out: {named}"]
        return manifest.encode(self._entries, extras=extras, notes=notes)

    def _take_uncommitted(self, commit: str, included: set[bytes]) -> list[Object]:
        """Returns the staged objects."""
        listing, working = self._listing, self._working
        staged = listing.staged(commit)
        blobs = {entry[1] for entry in staged.values() if entry}
        with self._writer.copying(blobs):
            extras = [
                Object(Kind.BLOB, oid, self._writer.odb.read_header(oid.hex())[1]) for oid in sorted(blobs)
            ]
        untracked = [path for path in listing.untracked() if path not in included]
        self._left_out = [path for path in untracked if path.endswith(b"/")]
        # A file that was taken out of the index and is ignored now stays behind.
        on_disk = {*listing.touched(), *untracked, *(path for path, entry in staged.items() if entry)}
        files = self._as_stored(self._read(path for path in on_disk if not path.endswith(b"/")))
        for path in on_disk.difference(self._left_out) | staged.keys():
            was = self._committed(path)
            in_index = staged.get(path, was)
            if (entry := files.get(path)) and not listing.trusts_modes and entry.mode != Mode.SYMLINK:
                is_executable = in_index is not None and in_index[0] == Mode.EXECUTABLE
                entry = entry._replace(mode=Mode.EXECUTABLE if is_executable else Mode.FILE)
            now = (entry.mode, entry.oid) if entry else None
            if now != was:
                working.uncommitted.add(path)
                self._entries |= {path: entry} if entry else {}
            if now != in_index:
                working.staged[path] = in_index
        return extras

    def _take_included(self, listed: list[bytes]) -> None:
        selected, working = Globs(map(os.fsencode, self._asked.include)), self._working
        tracked = {folder for path in (*working.uncommitted, *working.staged) for folder in ancestors(path)}

        @functools.cache
        def is_whole(folder: bytes) -> bool:
            """What the agent adds to a folder that is included whole does not go out either."""
            return folder not in tracked and self._base.find(folder) is None and selected.covers(folder, True)

        def is_free(path: bytes) -> bool:
            """The commit may have what the index has not, and that is not for `--include` to replace."""
            return path in working.uncommitted or not self._committed(path)

        is_free_folder = functools.cache(lambda folder: all(map(is_free, (*ancestors(folder), folder))))
        paths = (
            path
            for each in listed
            for path in self._files_at(each)
            if self._base.find(path) is None and is_free_folder(path.rpartition(b"/")[0])
        )
        for path, entry in self._read(paths).items():
            self._entries[path] = entry
            working.included.add(next(filter(is_whole, ancestors(path)), path))

    def _files_at(self, path: bytes) -> Iterator[bytes]:
        """Git does not list what is in another repository, such as a dependency that was cloned."""
        if not path.endswith(b"/"):
            yield path
            return
        for entry in list(os.scandir(os.fsencode(self._top) + b"/" + path)):
            if entry.name != b".git":
                yield from self._files_at(path + entry.name + b"/" * entry.is_dir(follow_symlinks=False))

    def _read(self, paths: Iterable[bytes]) -> dict[bytes, Entry]:
        found, open_folders = {}, {b"": True}
        for path in sorted(paths):
            folder = path.rpartition(b"/")[0]
            if folder not in open_folders:
                open_folders[folder] = self._is_plain_folder(folder)
            entry = self._reader.read(path) if open_folders[folder] else None
            if entry and not git.refuses(path, entry.mode):
                found[path] = entry
                manifest.check_size(len(self._base) + len(found), 0)
        return found

    def _is_plain_folder(self, folder: bytes) -> bool:
        """To Git, a file behind a symlink is gone, and one in a submodule is not this repository's."""
        index = self._base.find(folder)
        place = os.fsencode(self._top) + b"/" + folder
        return not (os.path.islink(place) or (index and self._base.modes[index] == Mode.SUBMODULE)) and (
            b"/" not in folder or self._is_plain_folder(folder.rpartition(b"/")[0])
        )

    def _as_stored(self, files: dict[bytes, Entry]) -> dict[bytes, Entry]:
        """Each file with the object that Git would store for it. It still reads as it does on the disk."""
        regular = {path: entry for path, entry in files.items() if entry.mode != Mode.SYMLINK}
        for path, entry in list(regular.items()):
            if (index := self._base.find(path)) is not None and self._is_checkout_of(index, path, entry):
                files[path] = self._base.entry(index)._replace(mode=regular.pop(path).mode)
        if not (regular and self._may_convert(files)):
            return files
        stored = {p: oid for p, oid in self._listing.as_stored(regular).items() if oid != regular[p].oid}
        self._writer.copy(self._listing.objects, stored.values())
        for path, oid in stored.items():
            mode, size, raw, *_ = regular[path]
            stored_size = self._writer.odb.read_header(oid.hex())[1]
            files[path] = Entry(mode, stored_size, oid, Object(Kind.BLOB, raw, size))
        return files

    def _is_checkout_of(self, index: int, path: bytes, entry: Entry) -> bool:
        if self._base.sizes[index] != entry.size or not (digest := self._base.lfs_digest(index)):
            return self._base.object(index).oid == entry.oid
        with open(os.fsencode(self._top) + b"/" + path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest() == digest

    def _may_convert(self, files: dict[bytes, Entry]) -> bool:
        settings = self._asked.settings
        has_rules = (
            any(self._base.named(checkout.ATTRIBUTES)) or settings.attributes or settings.global_attributes
        )
        is_new = any(path.endswith(checkout.ATTRIBUTES) for path in files)
        return bool(has_rules or is_new or settings.autocrlf != "false")

    def _committed(self, path: bytes) -> Staged:
        index = self._base.find(path)
        if index is None or self._base.modes[index] == Mode.FOLDER:
            return None
        return self._base.modes[index], self._base.oid(index)
