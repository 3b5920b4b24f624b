"""What Git says of a working tree.

It runs in a repository of ours, on a copy of the user's index. So none of the source's settings, hooks or
filters are run, and nothing of the source is written.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pygit2

from ....core.errors import Malformed
from ....core.git import Mode, quote
from ....core.names import to_text
from ..writer import Writer

Staged = tuple[int, bytes] | None
"""A mode and an id, or None where the index has nothing."""


class Settings(NamedTuple):
    """Those of the user's clone. The first four are the text of files."""

    excludes: str
    global_excludes: str
    attributes: str
    global_attributes: str
    autocrlf: str
    eol: str


class Listing:
    def __init__(self, writer: Writer, top: Path, git_folder: Path, common: Path, settings: Settings) -> None:
        self._writer, self._folder = writer, Path(tempfile.mkdtemp(dir=writer.scratch))
        self.common = common
        self.moved_submodules: list[bytes] = []
        self.objects = self._folder / "objects"
        """Where Git puts the files that it converts."""
        self.objects.mkdir()
        # With their times, by which Git tells whether it can trust an entry's stat data.
        for path in (*git_folder.glob("sharedindex.*"), *git_folder.glob("index")):
            if not path.is_symlink():
                shutil.copy2(path, self._folder)
        (writer.staged / "info").mkdir(exist_ok=True)
        (writer.staged / "info/exclude").write_bytes(os.fsencode(settings.excludes))
        (writer.staged / "info/attributes").write_bytes(os.fsencode(settings.attributes))
        (self._folder / "excludes").write_bytes(os.fsencode(settings.global_excludes))
        (self._folder / "attributes").write_bytes(os.fsencode(settings.global_attributes))
        self.trusts_modes = _trusts_modes(common / "config")
        chosen = {
            "excludesFile": self._folder / "excludes",
            "attributesFile": self._folder / "attributes",
            "autocrlf": settings.autocrlf,
            "eol": settings.eol,
            "safecrlf": "false",
            "fileMode": self.trusts_modes,
            "splitIndex": "false",
            "looseCompression": 0,
        }
        self._options = ["-C", str(top), *(w for k, v in chosen.items() for w in ("-c", f"core.{k}={v}"))]
        self._variables = {"GIT_WORK_TREE": str(top), "GIT_INDEX_FILE": str(self._folder / "index")}

    def staged(self, commit: str) -> dict[bytes, Staged]:
        """Where the index differs from the commit."""
        found: dict[bytes, Staged] = {}
        for path, mode, oid, status in self._raw(
            "diff-index", "--cached", "--ita-invisible-in-index", commit
        ):
            if status == b"U":
                raise Malformed(f"'{to_text(path)}' has a merge conflict: resolve it and `git add` it first")
            found[path] = (mode, oid) if mode else None
        return found

    def touched(self) -> list[bytes]:
        """The tracked files that may differ from the index, or are gone."""
        return [path for path, *_ in self._raw("diff-files", "--ignore-submodules=dirty")]

    def differs_from(self, commit: str) -> bool:
        """Whether the index or a tracked file does. What is inside a further submodule does not count."""
        options = ("-z", "--name-only", "--no-renames", "--ignore-submodules=dirty")
        return any(self._git("diff", *options, *against) for against in (["--cached", commit], []))

    def gitlinks(self) -> list[bytes]:
        start = b"%o " % Mode.SUBMODULE
        lines = self._git("ls-files", "-z", "--stage")
        return [line.partition(b"\t")[2] for line in lines if line.startswith(start)]

    def untracked(self) -> list[bytes]:
        """Those that are not ignored. A repository inside the tree is one path, which ends in `/`."""
        return self._git("ls-files", "-z", "--others", "--exclude-standard")

    def matching(self, patterns: Sequence[str]) -> list[bytes]:
        """The untracked files that the patterns select, in the same form."""
        options = (f"--exclude={pattern}" for pattern in patterns)
        return self._git("ls-files", "-z", "--others", "--ignored", *options) if patterns else []

    def as_stored(self, paths: Collection[bytes]) -> dict[bytes, bytes]:
        """The id that `git add` would give each file, after converting its line endings and the like."""
        feed = b"".join(path + b"\0" for path in paths)
        # Git would touch an object of the source's that it found it had already.
        alone = {"GIT_OBJECT_DIRECTORY": str(self.objects), "GIT_ALTERNATE_OBJECT_DIRECTORIES": self._ours()}
        self._git("update-index", "--add", "--replace", "-z", "--stdin", feed=feed, variables=alone)
        entries = (line.split(b"\t", 1) for line in self._git("ls-files", "-z", "--stage", variables=alone))
        return {path: bytes.fromhex(facts.split()[1].decode()) for facts, path in entries if path in paths}

    def _ours(self) -> str:
        folders = (self._writer.staged / "objects", self._writer.shelf.objects)
        return b":".join(quote(os.fsencode(folder)) for folder in folders if folder.is_dir()).decode()

    def _raw(self, *arguments: str) -> Iterator[tuple[bytes, int, bytes, bytes]]:
        words = self._git(arguments[0], "-z", "--raw", "--no-renames", *arguments[1:])
        for facts, path in zip(words[::2], words[1::2], strict=True):
            old, new, _, oid, status = facts.removeprefix(b":").split()
            if Mode.SUBMODULE in (int(old, 8), int(new, 8)):
                self.moved_submodules.append(path)
            else:
                yield path, int(new, 8), bytes.fromhex(oid.decode()), status

    def _git(self, *arguments: str, feed: bytes = b"", variables: Mapping[str, str] = {}) -> list[bytes]:
        said = self._writer.git(
            *self._options, *arguments, feed=feed, variables={**self._variables, **variables}
        )
        return said.split(b"\0")[:-1]


def _trusts_modes(config: Path) -> bool:
    """On a disk without modes, every file looks executable."""
    try:
        return pygit2.Config(str(config)).get_bool("core.filemode")
    except (KeyError, OSError, pygit2.GitError):
        return True
