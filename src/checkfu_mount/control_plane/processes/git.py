"""Running `git` on a store, free of the machine's configuration.

A Connection's token reaches `git` through a pipe, only when the Connection's own host asks for it,
and no redirect is followed. It is in no argument, variable or file, and is struck from errors.
"""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ...core.git import ISOLATED_ENVIRONMENT, config_variables
from ...wire.errors import CheckfuError, Code
from ...wire.identity import Provider
from ..access.reach import Reach
from . import children
from .children import Finished

_CONFIG = {
    "core.hooksPath": "/dev/null",
    "gc.auto": "0",
    "maintenance.auto": "false",
    # These three keep memory bounded, however large a file or a pack is.
    "core.bigFileThreshold": "16m",
    "core.packedGitWindowSize": "16m",
    "core.packedGitLimit": "128m",
    "fetch.unpackLimit": "1",
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}


@dataclass(frozen=True)
class Remote:
    """A repository, as one Connection reaches it."""

    url: str
    """On the Connection's host; or, for a local repository, the path of its Git folder."""
    base_url: str
    provider: Provider
    token: str | None = field(default=None, repr=False)
    reach: Reach = field(default_factory=Reach)

    @property
    def is_local(self) -> bool:
        return self.url.startswith("/")

    @property
    def user(self) -> str:
        """The name that goes with the token. Bitbucket insists on its own; other hosts take GitHub's."""
        return "x-token-auth" if self.provider == "bitbucket" else "x-access-token"


def environment(store: Path, config: Mapping[str, str] = {}) -> dict[str, str]:
    variables = ISOLATED_ENVIRONMENT | {
        "GIT_DIR": str(store),
        "GIT_ALLOW_PROTOCOL": "",
        "GIT_NO_REPLACE_OBJECTS": "1",
    }
    # Git's TLS library may not look at this variable, which the rest of the server does.
    if "SSL_CERT_FILE" in os.environ:
        variables["GIT_SSL_CAINFO"] = os.environ.get("GIT_SSL_CAINFO", os.environ["SSL_CERT_FILE"])
    return variables | config_variables({**_CONFIG, **config})


async def run(
    store: Path,
    *arguments: str,
    remote: Remote | None = None,
    feed: bytes = b"",
    variables: Mapping[str, str] = {},
) -> Finished:
    """Run one command. It can reach no other repository unless `remote` is given."""
    config: dict[str, str] = {}
    descriptors = []
    with ExitStack() as stack:
        if remote:
            address = urlsplit(remote.url)
            variables = {**variables, "GIT_ALLOW_PROTOCOL": address.scheme or "file"}
        if remote and not remote.is_local:
            config |= await remote.reach.git_config(remote.url)
        if remote and remote.token:
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            with os.fdopen(writer, "w") as pipe:
                pipe.write(f"username={remote.user}\npassword={remote.token}\n")
            helper = f'!answer() {{ test "$1" != get || cat /dev/fd/{reader}; }}; answer'
            config[f"credential.{address.scheme}://{address.netloc}.helper"] = helper
            descriptors.append(reader)
        try:
            done = await children.run(
                ["git", *arguments], {**environment(store, config), **variables}, feed, descriptors
            )
        except FileNotFoundError as error:
            raise CheckfuError(
                Code.INTERNAL, "git is not installed on the control plane's machine"
            ) from error
    if remote and remote.token:
        return Finished(
            done.status,
            done.output.replace(remote.token.encode(), b"***") if done.status else done.output,
            done.errors.replace(remote.token, "***"),
        )
    return done
