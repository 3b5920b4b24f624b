"""What a SOURCE names: a Git repository, a folder, a file, or something already published."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from ..core.names import MOUNT_ROOT, check_disjoint
from ..wire.errors import CheckfuError, Code

_ID = re.compile(r"(ftree|file)_[0-9a-f]{32}")
_SSH = re.compile(r"(ssh|git)://|[\w.-]+@[\w.-]+:")


class Source(NamedTuple):
    kind: Literal["url", "repository", "folder", "file", "id"]
    location: str
    name: str
    """Where it appears under the mountpoint. Empty for an id that was given no name."""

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


def git_token(sources: Iterable[Source]) -> str | None:
    """The token that the environment offers for the first URL among `sources`."""
    host = next((source.host for source in sources if source.kind == "url"), None)
    fallback = os.environ.get("GITHUB_TOKEN", "") if host == "https://github.com" else ""
    return (host and (os.environ.get("CHECKFU_GIT_TOKEN", "").strip() or fallback.strip())) or None


def _parse(text: str, as_folder: bool) -> Source:
    name, equals, location = text.partition("=")
    if not equals or "://" in name or os.path.lexists(text):
        name, location = "", text
    if re.match(r"https?://", location, re.IGNORECASE):
        try:
            url = urlsplit(location.strip())
        except ValueError as error:
            raise CheckfuError(Code.USAGE, "a source's URL is not valid: check its host") from error
        if "@" in url.netloc:
            raise CheckfuError(
                Code.USAGE, "a URL must hold no user or password: set CHECKFU_GIT_TOKEN instead"
            )
        path = url.path.rstrip("/")
        base = unquote(path.rpartition("/")[2]).removesuffix(".git")
        return Source("url", f"{url.scheme}://{url.netloc.lower()}{path}", name or base or "repository")
    if location.startswith("file://"):
        location = unquote(urlsplit(location).path)
    if not os.path.lexists(location):
        if _ID.fullmatch(location):
            return Source("id", location, name)
        if _SSH.match(location):
            raise CheckfuError(Code.USAGE, f"{location}: Git sources are fetched over HTTPS; use that URL")
    return _local(Path(os.path.abspath(os.path.expanduser(location))) if location else None, name, as_folder)


def _local(path: Path | None, name: str, as_folder: bool) -> Source:
    if path is None or not path.exists():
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
