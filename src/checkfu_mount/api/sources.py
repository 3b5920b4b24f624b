"""What a SOURCE names: a Git repository, a folder, a file, or something already published."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from ..core import globs, pages
from ..core.names import MOUNT_ROOT, check_disjoint, printable
from ..wire.errors import CheckfuError, Code
from .git import Git

_ID = re.compile(r"(ftree|file)_[0-9a-f]{32}")
_SSH = re.compile(r"(ssh|git)://|[\w.-]+@[\w.-]+:")


class Source(NamedTuple):
    kind: Literal["url", "repository", "folder", "file", "id"]
    location: str
    name: str
    """Where it appears under the mountpoint. Empty for an id that was given no name."""
    start: str = ""
    """The folder inside it where `run` starts its command."""

    @property
    def is_git(self) -> bool:
        return self.kind in ("url", "repository")

    @property
    def is_local(self) -> bool:
        return self.kind in ("repository", "folder", "file")

    @property
    def host(self) -> str:
        """The base URL of its Connection."""
        url = urlsplit(self.location)
        return f"{url.scheme}://{url.netloc}" if self.kind == "url" else "file://"

    @property
    def mount_path(self) -> str:
        return f"{MOUNT_ROOT}/{self.name}"


Given = str | os.PathLike[str] | Iterable[str | os.PathLike[str] | Source]


def parse(given: Given, as_folder: bool = False) -> list[Source]:
    each = [given] if isinstance(given, str | os.PathLike) else given
    sources = [one if isinstance(one, Source) else _parse(os.fspath(one), as_folder) for one in each]
    names = [source.name for source in sources if source.name]
    for name in names:
        if names.count(name) > 1:
            raise CheckfuError(Code.USAGE, f"two sources would both appear as '{name}': use NAME=SOURCE")
        if not name.isprintable():
            raise CheckfuError(Code.USAGE, f"'{name}' cannot name a mount path: use NAME=SOURCE")
    check_disjoint(name.encode() for name in names)
    return sources


def parse_for_run(texts: Iterable[str], as_folder: bool, ref: str | None, uncommitted: bool) -> list[Source]:
    """As `parse`, but a folder that a repository tracks stands for that repository."""
    sources = []
    for text in texts:
        source = _parse(text, as_folder)
        if source.kind == "folder" and not as_folder:
            source = _widened(source, _name_and_location(text)[0], ref, uncommitted)
        sources.append(source)
    return parse(sources)


def _widened(folder: Source, name: str, ref: str | None, uncommitted: bool) -> Source:
    path = Path(folder.location)
    if not (top := next((above for above in path.parents if (above / ".git").exists()), None)):
        return folder
    # Git reads another user's repository only if it is named. Nothing may be fetched, since that would
    # run a program that its settings choose.
    git = Git.of_user(top, GIT_DIR=str(top / ".git"), GIT_ALLOW_PROTOCOL="", GIT_LITERAL_PATHSPECS="1")
    start = str(path.relative_to(top))
    if uncommitted:
        held = git("ls-files", "--cached", "--others", "--exclude-standard", "--", start)
    else:
        held = git("ls-tree", "-d", "--end-of-options", ref or "HEAD", start, statuses=(0, 128))
    return _local(top, name, as_folder=False)._replace(start=start) if held else folder


def from_start_too(patterns: Iterable[str], sources: Iterable[Source]) -> list[str]:
    """Somebody who names a folder may mean `/secret` from there, so it counts from there too."""
    given = globs.as_typed(patterns)
    starts = [os.fsdecode(globs.literal(os.fsencode(source.start))) for source in sources if source.start]
    found = []
    for pattern in given:
        is_anchored = "/" in pattern.rstrip("/") and not pattern.startswith("!")
        found += [pattern, *(f"{start}/{pattern.lstrip('/')}" for start in starts if is_anchored)]
    return found


def git_token(sources: Iterable[Source]) -> str | None:
    """The token that the environment offers for the first URL among `sources`."""
    host = next((source.host for source in sources if source.kind == "url"), None)
    fallback = os.environ.get("GITHUB_TOKEN", "") if host == "https://github.com" else ""
    return (host and (os.environ.get("CHECKFU_GIT_TOKEN", "").strip() or fallback.strip())) or None


def _name_and_location(text: str) -> tuple[str, str]:
    name, equals, location = text.partition("=")
    return ("", text) if not equals or "://" in name or os.path.lexists(text) else (name, location)


def _parse(text: str, as_folder: bool) -> Source:
    name, location = _name_and_location(text)
    if re.match(r"https?://", location, re.IGNORECASE):
        url = _split(location.strip())
        if "@" in url.netloc:
            raise CheckfuError(
                Code.USAGE, "a URL must hold no user or password: set CHECKFU_GIT_TOKEN instead"
            )
        location = f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"
        if not location.isprintable() or " " in url.netloc:
            raise CheckfuError(Code.USAGE, f"'{printable(location)}' holds a character that no URL can")
        path = urlsplit(pages.read(location).repository).path
        return Source(
            "url", location, name or unquote(path.rpartition("/")[2]).removesuffix(".git") or "repository"
        )
    if location.startswith("file://"):
        location = unquote(_split(location).path, errors="surrogateescape")
    if "\0" in location:
        raise CheckfuError(Code.USAGE, "a source's path cannot hold NUL")
    if not os.path.lexists(location):
        if _ID.fullmatch(location):
            return Source("id", location, name)
        if _SSH.match(location):
            raise CheckfuError(Code.USAGE, f"{location}: Git sources are fetched over HTTPS; use that URL")
    return _local(Path(os.path.abspath(os.path.expanduser(location))) if location else None, name, as_folder)


def _split(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError as error:
        raise CheckfuError(Code.USAGE, "a source's URL is not valid: check its host") from error


def _local(path: Path | None, name: str, as_folder: bool) -> Source:
    if path is None or not os.path.exists(path):
        raise CheckfuError(Code.BAD_SOURCE, f"the source '{path or ''}' does not exist")
    location = str(path.resolve())
    if path.is_file():
        return Source("file", location, name or path.name)
    if not path.is_dir():
        raise CheckfuError(Code.BAD_SOURCE, f"the source '{path}' is neither a file nor a folder")
    is_bare = (path / "HEAD").is_file() and (path / "objects").is_dir() and (path / "refs").is_dir()
    if as_folder or not (is_bare or (path / ".git").exists()):
        return Source("folder", location, name or path.name or "root")
    return Source("repository", location, name or path.name.removesuffix(".git") or path.parent.name)
