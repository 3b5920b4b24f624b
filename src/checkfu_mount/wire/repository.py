"""What Git in a mount is told beside the commit: the user's own settings, its remote, and its submodules."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ..core.limits import KIB
from .base import Model, RawPath, Request

RULES_BYTES = 128 * KIB
HISTORY_PART = "history"
"""The name under which a mount asks for the manifest of a binding's history."""

Line = Annotated[str, Field(max_length=1024, pattern=r"^[^\x00-\x1f\x7f]*$")]


def _bounded(rules: bytes) -> bytes:
    if len(rules) > RULES_BYTES:
        raise ValueError(f"a file of rules holds at most {RULES_BYTES} bytes")
    return rules


Rules = Annotated[RawPath, AfterValidator(_bounded)]


def without_credential(address: str) -> str:
    """A remote's address less its password and query, and less its user unless SSH needs that."""
    url = re.fullmatch(r"((?:[\w+.-]+::)?[\w+.-]+://)(?:(.*)@)?([^?#]*).*", address, re.DOTALL)
    if url is None:
        # `user@host:path` and plain paths hold no secret. A helper's own syntax (`ext::…`) may.
        return "" if "::" in address.partition("[")[0] else address
    scheme, user, rest = url.groups()
    return f"{scheme}{user.partition(':')[0]}@{rest}" if user and "ssh" in scheme else scheme + rest


Address = Annotated[Line, AfterValidator(without_credential)]


class GitSettings(Request):
    """The settings of the user's own clone that decide what Git stages, and under whose name.

    They are data: none of them names a program to run or a file to read.
    """

    user_name: Line | None = None
    user_email: Line | None = None
    global_excludes: Rules = Field(default=b"", description="The content of `core.excludesFile`.")
    excludes: Rules = Field(default=b"", description="The content of `.git/info/exclude`.")
    global_attributes: Rules = Field(default=b"", description="The content of `core.attributesFile`.")
    attributes: Rules = Field(default=b"", description="The content of `.git/info/attributes`.")
    autocrlf: Literal["true", "false", "input"] = "false"
    eol: Literal["lf", "crlf", "native"] = "native"
    abbrev: int | None = Field(
        default=None, ge=4, le=64, description="The length of short ids, which Git takes from a clone's size."
    )
    origin: Address | None = Field(
        default=None, description="The clone's own `origin`, for history. Default: the source itself."
    )
    upstream: Line | None = Field(
        default=None, description="The branch of that `origin` that the mounted branch follows."
    )

    def upstream_of(self, branch: str | None) -> str | None:
        """In a clone of the source itself, the mounted branch follows its namesake."""
        return branch if self.origin is None else self.upstream


class Submodule(Model):
    """One that is filled, as a manifest's notes describe it."""

    path: RawPath
    name: RawPath
    git_folder: RawPath
    """Its Git folder's path within `.git`."""
    url: str


class WorkingTree(Request):
    """What a version of a local repository takes from its working tree, beside the commit."""

    uncommitted: bool = Field(default=False, description="Its staged, unstaged and untracked changes.")
    include: list[Line] = Field(
        default=[],
        max_length=256,
        description="Patterns of files that Git does not track. They never go out.",
    )
    settings: GitSettings = Field(default=GitSettings(), description="These decide what is ignored.")
