"""Where a Connection leads. No repository name can take its token, or the server, anywhere else."""

import ipaddress
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from ...core.errors import Malformed
from ...core.names import printable
from ...wire.errors import CheckfuError, Code
from ...wire.identity import Provider

LOCAL = "file://"

_PATH = r"(?:/(?!\.\.?(?:/|\Z))[\w.~+-]+)"
_BASE_URL = re.compile(
    rf"(https?://(?:[a-z0-9][a-z0-9._-]*|\[[0-9a-f:]+\])(?::\d{{1,5}})?)({_PATH}*)", re.A | re.I
)
_REPOSITORY = re.compile(f"{_PATH}+", re.A)


def normal_base_url(base_url: str) -> str:
    if base_url == LOCAL:
        return base_url
    if not (match := _BASE_URL.fullmatch(base_url.rstrip("/"))):
        raise Malformed("base_url must be file://, or an http(s) URL with no user, password or query")
    try:
        _ = urlsplit(base_url).port
        if re.fullmatch(r"(\d+\.){3}\d+", host := urlsplit(base_url).hostname or "") or ":" in host:
            ipaddress.ip_address(host)
    except ValueError as error:
        raise Malformed(f"base_url is not valid: {error}") from error
    return match[1].lower() + match[2]


def check_token_is_safe(base_url: str) -> None:
    import httpx

    from ...client.nodes import is_loopback

    if base_url == LOCAL:
        raise Malformed("a Connection to local paths takes no token")
    if base_url.startswith("http:") and not is_loopback(httpx.URL(base_url).host):
        raise Malformed(f"a token would travel to {base_url} in clear text: use https://")


def repository_url(base_url: str, provider: Provider, repository: str) -> str:
    path = "/" + repository.removeprefix(base_url + "/").rstrip("/")
    if not _REPOSITORY.fullmatch(path):
        # The name is not repeated: a URL may hold a password.
        raise Malformed(f"the repository must be a name such as owner/name, or a URL under {base_url}/")
    return base_url + (path if provider == "git" else path.removesuffix(".git") + ".git")


def local_git_folder(repository: str, allowed: Sequence[Path]) -> Path:
    path = repository.removeprefix(LOCAL)
    if not path.startswith("/") or "\0" in path:
        raise Malformed("a local repository must be given by its absolute path")
    folder = permitted(path, allowed)
    if not os.path.isdir(folder):
        raise CheckfuError(Code.BAD_SOURCE, f"there is no repository at {printable(path)}")
    return permitted(folder / ".git", allowed) if os.path.lexists(folder / ".git") else folder


def permitted(path: str | Path, allowed: Sequence[Path]) -> Path:
    """`path` with its symlinks resolved, if the operator has opened that place."""
    real = Path(os.path.realpath(path))
    if not any(real.is_relative_to(root) for root in allowed):
        raise CheckfuError(Code.FORBIDDEN, f"{printable(str(path))} is not under the server's --local-repos")
    return real
