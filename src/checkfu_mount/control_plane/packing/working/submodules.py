"""Finding the submodules that have uncommitted changes, which `--uncommitted` cannot bring."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pygit2

from ....core.bounds import first_few
from ....core.errors import Malformed
from ....core.names import to_text
from ..writer import Writer
from .listing import Listing, Settings


def require_unchanged(writer: Writer, top: Path, listing: Listing, settings: Settings) -> None:
    """It replaces the ignore rules that `listing` goes by, so it must be that one's last use."""
    if changed := list(map(to_text, _changed(writer, top, listing, settings))):
        raise Malformed(
            f"--uncommitted cannot bring the changes inside a submodule: {first_few(changed)}. Commit or "
            "stash them there, or go on without them after `git config submodule.NAME.ignore dirty`"
        )


def _changed(writer: Writer, top: Path, outer: Listing, settings: Settings) -> Iterator[bytes]:
    """The paths of those that `git status` in `top` would call modified inside, at any depth."""
    if not (top / ".gitmodules").is_file():
        return
    ignores = _ignore_settings(top, outer.common)
    for path in outer.gitlinks():
        inside, ignore = top / os.fsdecode(path), ignores.get(path)
        # A symlink could lead out of the places that the operator has opened.
        if ignore in ("dirty", "all") or inside.resolve() != inside or not (inside / ".git").exists():
            continue
        questions = ("--path-format=absolute", "--git-dir", "--git-common-dir", "HEAD")
        said = writer.git("rev-parse", *questions, variables={"GIT_DIR": str(inside / ".git")})
        *folders, commit = os.fsdecode(said).splitlines()
        git_folder, common = map(Path, folders)
        writer.borrow(common / "objects")
        own = {"excludes": _text(common / "info/exclude"), "attributes": _text(common / "info/attributes")}
        listing = Listing(writer, inside, git_folder, common, settings._replace(**own))
        if listing.differs_from(commit) or (ignore != "untracked" and listing.untracked()):
            yield path
        yield from (path + b"/" + inner for inner in _changed(writer, inside, listing, settings))


def _ignore_settings(top: Path, common: Path) -> dict[bytes, str | None]:
    """`submodule.NAME.ignore`, by path. The clone's own setting outranks that of `.gitmodules`."""
    values: dict[str, str | None] = {}
    for file in (top / ".gitmodules", common / "config"):
        with suppress(OSError, ValueError, pygit2.GitError):
            values |= {entry.name: entry.value for entry in pygit2.Config(str(file))}
    return {
        os.fsencode(path): values.get(name.removesuffix("path") + "ignore")
        for name, path in values.items()
        if path and name.startswith("submodule.") and name.endswith(".path")
    }


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""
