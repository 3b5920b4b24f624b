"""Files whose checkout differs from their Git object: `eol`, `ident`, `working-tree-encoding` and LFS.

Git decides which they are and converts them. It is given no filter, so none of a repository's is run.
"""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ...core.git import Mode
from ...core.limits import MIB
from ...core.manifest import Entry, Manifest
from ...core.names import to_text
from . import CONVERTING_WORDS, lfs
from .writer import Writer

ATTRIBUTES = b".gitattributes"

_LFS_CONFIG = b".lfsconfig"
_ASKED = ("eol", "ident", "working-tree-encoding", "filter")
_FILES = (Mode.FILE, Mode.EXECUTABLE)
_NAMED_PATHS = 5
_LARGEST_SEARCHED = MIB  # A larger attribute file is left to Git, as if it named a filter.


def convert(
    writer: Writer,
    base: Manifest,
    changes: dict[bytes, Entry | None],
    git_folder: str | None = None,
    settings: Mapping[str, str] = {},
    with_lfs: bool = True,
) -> list[str]:
    """Give each file among `changes` to `base` its checkout. Returns a sentence for what cannot be had.

    `settings` may hold a clone's own `autocrlf`, `eol`, `attributes` and `global_attributes`.
    """
    rules = {base.path(index): base.entry(index) for index in base.named(ATTRIBUTES)}
    rules |= {p: entry for p, entry in changes.items() if p.endswith(ATTRIBUTES) and entry}
    rules = {p: e for p, e in rules.items() if e.mode in _FILES and p.rpartition(b"/")[2] == ATTRIBUTES}
    texts = [writer.read(e.oid) if e.size < _LARGEST_SEARCHED else b"filter" for e in rules.values()]
    everything = settings.get("autocrlf") == "true" or settings.get("eol") == "crlf"
    if not (everything or any(map(CONVERTING_WORDS.search, [*texts, *map(os.fsencode, settings.values())]))):
        return []
    files = {path: entry for path, entry in changes.items() if entry and entry.mode in _FILES}
    tree = _WorkTree(writer, settings)
    tree.stage(rules)
    converted, pointers, filtered = {}, {}, []
    for path, (eol, ident, encoding, driver) in tree.attributes(list(files)).items():
        if driver == b"lfs":
            pointers[path] = files[path]
        elif everything or eol == b"crlf" or ident == b"set" or encoding not in (b"unspecified", b"unset"):
            converted[path] = files[path]
        if driver not in (b"lfs", b"unspecified", b"unset", b"set"):
            filtered.append(path)
    for path, file in tree.check_out(converted).items():
        made = writer.add_file(file)
        changes[path] = files[path]._replace(checkout=made if made.oid != files[path].oid else None)
    filled, absent = lfs.fill(writer, pointers if with_lfs else {}, git_folder)
    changes.update(filled)
    has_config = changes[_LFS_CONFIG] if _LFS_CONFIG in changes else base.find(_LFS_CONFIG)
    why = " (.lfsconfig is not followed)" if has_config and not git_folder else ""
    problems = {
        f"LFS content that could not be had{why} shows as its pointer": absent,
        "files with a filter, which is never run, show as Git stores them": filtered,
    }
    return [f"{problem}: {_some(paths)}" for problem, paths in problems.items() if paths]


def _some(paths: list[bytes]) -> str:
    more = f" and {len(paths) - _NAMED_PATHS:,} more" if len(paths) > _NAMED_PATHS else ""
    return ", ".join(to_text(path) for path in sorted(paths)[:_NAMED_PATHS]) + more


class _WorkTree:
    """A scratch work tree, whose index holds only the attribute files and what is to be converted."""

    def __init__(self, writer: Writer, settings: Mapping[str, str]) -> None:
        self._writer = writer
        folder = Path(tempfile.mkdtemp(dir=writer.scratch))
        self._root = folder / "tree"
        self._root.mkdir()
        (writer.staged / "info").mkdir(exist_ok=True)
        (writer.staged / "info/attributes").write_bytes(os.fsencode(settings.get("attributes", "")))
        (folder / "attributes").write_bytes(os.fsencode(settings.get("global_attributes", "")))
        self._options = ["-C", str(self._root), "-c", f"core.attributesFile={folder / 'attributes'}"]
        for name in settings.keys() & {"autocrlf", "eol"}:
            self._options += ["-c", f"core.{name}={settings[name]}"]
        self._variables = {"GIT_INDEX_FILE": str(folder / "index"), "GIT_WORK_TREE": str(self._root)}

    def stage(self, entries: Mapping[bytes, Entry]) -> None:
        lines = [
            b"%o %s\t%s" % (entry.mode, entry.oid.hex().encode(), path) for path, entry in entries.items()
        ]
        self._git(["update-index", "-z", "--index-info"], lines)

    def attributes(self, paths: list[bytes]) -> dict[bytes, list[bytes]]:
        """The values of `_ASKED` for each path."""
        values = self._git(["check-attr", "--cached", "--stdin", "-z", *_ASKED], paths).split(b"\0")[2::3]
        return {path: values[at * len(_ASKED) : (at + 1) * len(_ASKED)] for at, path in enumerate(paths)}

    def check_out(self, entries: Mapping[bytes, Entry]) -> dict[bytes, Path]:
        self.stage(entries)
        # Under names of Git's choosing, so that no path of the repository's reaches this machine's disk.
        records = self._git(["checkout-index", "--temp", "--stdin", "-z"], list(entries)).split(b"\0")[:-1]
        pairs = (record.split(b"\t", 1) for record in records)
        return {path: self._root / os.fsdecode(name) for name, path in pairs}

    def _git(self, arguments: list[str], records: list[bytes]) -> bytes:
        if not records:
            return b""
        feed = b"\0".join([*records, b""])
        return self._writer.git(*self._options, *arguments, feed=feed, variables=self._variables)
