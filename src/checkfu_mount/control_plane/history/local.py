"""Reading a local repository's history. The source is only read, and may change once `Pinned` is made."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from ...core.git import alternates
from ..access import git_hosts
from ..processes import git
from .refs import HEADS, ORIGIN, TAGS, Listing
from .scratch import Scratch, output

_LOOSE_FOLDER = re.compile("[0-9a-f]{2}")
_DEEPEST_ALTERNATE = 5  # as in Git


class Survey(NamedTuple):
    listing: Listing
    objects: Path
    shallow: str
    """The commits at which the source's own history is cut off, one to a line."""
    is_partial: bool


async def survey(source: Path, local_repos: Sequence[Path]) -> Survey:
    fields = "%(objectname) %(refname) %(symref) %(HEAD)"
    facts, refs = await asyncio.gather(
        git.run(source, "rev-parse", "--is-bare-repository", "--git-path", "objects"),
        git.run(source, "for-each-ref", f"--format={fields}", HEADS, TAGS, ORIGIN),
    )
    is_bare, _, path = output(facts).removesuffix("\n").partition("\n")
    objects = git_hosts.permitted(path, local_repos)
    ids, targets = {}, {}
    for line in output(refs).split("\n")[:-1]:
        oid, name, target, mark = line.split(" ", 3)
        ids[name] = oid
        if target:
            targets[name] = target
        if mark == "*":
            targets["HEAD"] = name
    shallow = Path(path).with_name("shallow")
    cuts = re.findall("^[0-9a-f]{40}$", _text(shallow), re.M)
    is_partial = any(objects.glob("pack/*.promisor"))
    return Survey(
        Listing(ids, targets, is_bare == "true"), objects, "".join(f"{cut}\n" for cut in cuts), is_partial
    )


class Pinned:
    """Keeps a repository's objects within reach, at the cost of a hard link for each of its files."""

    def __init__(self, scratch: Scratch) -> None:
        self._into = scratch.objects
        self._uncopied: dict[Path, IO[bytes]] = {}

    def take(self, objects: Path, local_repos: Sequence[Path]) -> None:
        """A pack that cannot be linked is only opened, so that copying it does not delay the start."""
        for folder in _with_alternates(objects, local_repos):
            # If a file goes meanwhile, Git has already written the pack that holds its objects.
            while not all(self._take(path, folder) for path in _object_files(folder)):
                continue

    def finish(self) -> None:
        for path, file in self._uncopied.items():
            with path.open("wb") as copy:
                shutil.copyfileobj(file, copy)

    def close(self) -> None:
        for file in self._uncopied.values():
            file.close()

    def _take(self, name: str, folder: Path) -> bool:
        source, target = f"{folder}/{name}", self._into / name
        try:
            target.parent.mkdir(exist_ok=True)
            os.link(source, target, follow_symlinks=False)
        except FileExistsError:
            pass
        except FileNotFoundError:
            return False
        except OSError:
            return self._open(source, target)
        return True

    def _open(self, source: str, target: Path) -> bool:
        try:
            if target.parent.name != "pack":
                shutil.copyfile(source, target)
            elif target not in self._uncopied:
                self._uncopied[target] = open(source, "rb")  # noqa: SIM115
        except FileNotFoundError:
            return False
        return True


def _object_files(objects: Path) -> Iterator[str]:
    """Loose ones first. No symlink is followed, for one could lead out of the places that are permitted."""
    folders = [entry.name for entry in os.scandir(objects) if entry.is_dir(follow_symlinks=False)]
    for folder in sorted(name for name in folders if name == "pack" or _LOOSE_FOLDER.fullmatch(name)):
        with suppress(FileNotFoundError):
            for entry in list(os.scandir(objects / folder)):
                wanted = entry.name.endswith((".pack", ".idx")) if folder == "pack" else len(entry.name) == 38
                if wanted and entry.is_file(follow_symlinks=False):
                    yield f"{folder}/{entry.name}"


def _with_alternates(objects: Path, local_repos: Sequence[Path], depth: int = 0) -> Iterator[Path]:
    yield objects
    text = _text(objects / "info/alternates") if depth < _DEEPEST_ALTERNATE else ""
    for path in alternates(os.fsencode(text)):
        if (other := objects / os.fsdecode(path)).is_dir():
            yield from _with_alternates(git_hosts.permitted(other, local_repos), local_repos, depth + 1)


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""
