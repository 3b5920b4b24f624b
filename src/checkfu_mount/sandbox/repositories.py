"""The other places on the host that hold a local source's files: Git folders and work trees.

They are found from Git's own pointer files (see gitrepository-layout), which spares `run` a process.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from ..core.git import alternates


def other_copies(source: Path) -> set[Path]:
    """For a plain folder inside a repository, that is the repository's Git folder and other work trees."""
    top = next((folder for folder in (source, *source.parents) if _git_folder(folder)), None)
    if top is None or not (own := _git_folder(top)):
        return set()
    common = _pointed_at(own / "commondir") or own
    found = {own, common, *_object_folders(common / "objects", set())}
    if common.name == ".git":
        found.add(common.parent)
    for pointer in common.glob("worktrees/*/gitdir"):
        # The folder of a work tree that was deleted by hand may have been put to another use.
        if (link := _pointed_at(pointer)) and _git_folder(link.parent) == pointer.parent:
            found.add(link.parent)
    return found - {top}


def _git_folder(folder: Path) -> Path | None:
    candidates = (_pointed_at(folder / ".git", b"gitdir: "), folder / ".git", folder)
    return next((each.resolve() for each in candidates if each and _is_git_folder(each)), None)


def _is_git_folder(folder: Path) -> bool:
    return os.path.isfile(folder / "HEAD") and any(os.path.exists(folder / n) for n in ("refs", "commondir"))


def _object_folders(objects: Path, seen: set[Path]) -> Iterator[Path]:
    """`objects`, and those that it borrows from, as after `git clone --shared` or `--reference`."""
    if (objects := objects.resolve()) not in seen:
        seen.add(objects)
        yield objects
        for path in alternates(_read(objects / "info/alternates")):
            yield from _object_folders(objects / os.fsdecode(path), seen)


def _pointed_at(pointer: Path, prefix: bytes = b"") -> Path | None:
    text = _read(pointer).removeprefix(prefix).rstrip(b"\r\n")
    return (pointer.parent / os.fsdecode(text)).resolve() if text else None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
