"""Options that several commands share, and the objects that they turn into."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ..api.store import StoreOptions
from ..api.terms import Terms
from ..runtime.settings import MountOptions
from ..wire.errors import CheckfuError, Code
from .units import DURATION, SIZE

F = TypeVar("F", bound=Callable[..., Any])
_COUNT = click.IntRange(min=1)


def _group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


class Place(click.Path):
    """A path that is completed in the shell but not looked at, since a stopped daemon may be serving it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
target_argument = click.argument("target", metavar="[WORK]", required=False, type=Place())
name_option = click.option("--name", metavar="NAME", help="Name the work, for later commands.")
exclude_option = click.option(
    "--exclude", multiple=True, metavar="GLOB", help="Leave these paths out, as in .gitignore. Repeatable."
)
retry_option = click.option("--retry", is_flag=True, help="Send a failed or uncertain writeback again.")
base_option = click.option("--base", metavar="BRANCH", help="With --retry: merge into this branch instead.")
patch_option = click.option("--patch", type=click.Path(dir_okay=False), help="Save the patch here.")
pull_request_text_options = _group(
    click.option("--title", help="The pull request's title."),
    click.option("--body", help="Its description."),
    click.option("--draft/--ready", default=None, help="Open it as a draft, or not."),
)
text_options = _group(
    pull_request_text_options,
    click.option("--squash", is_flag=True, default=None, help="One commit, whatever the agent committed."),
)
binding_options = _group(
    click.option("--ref", help="The branch, tag or commit of a Git source."),
    click.option("--uncommitted", is_flag=True, help="Start from a local repository's working tree."),
    click.option(
        "--include", multiple=True, metavar="GLOB", help="Bring these ignored files too. Repeatable."
    ),
    click.option("--as-folder", is_flag=True, help="Upload a folder as it is, even if it is a repository."),
    click.option(
        "--hide", multiple=True, metavar="GLOB", help="Keep these paths from the sandbox. Repeatable."
    ),
    click.option(
        "--history/--no-history",
        default=None,
        help="Git history and tags in the mount.  [default: on, but off for admit]",
    ),
    click.option("--leased", is_flag=True, help="Faster: a short lease instead of a check on every read."),
    click.option(
        "--kernel-overlay", is_flag=True, help="Faster: the sandbox's files on overlayfs. Needs root."
    ),
    click.option("--pull-request", is_flag=True, help="Settle into a pull request."),
    click.option("--update", metavar="BRANCH", help="Mount this branch, and settle by fast-forwarding it."),
    text_options,
    click.option(
        "--base", metavar="BRANCH", help="The branch that it merges into.  [default: the one mounted]"
    ),
    click.option("--branch-prefix", help="How its own branch's name starts.  [default: checkfu/]"),
    click.option("--protect", multiple=True, metavar="GLOB", help="Paths that it may not touch. Repeatable."),
)
mount_options = _group(
    click.option("--deadline", type=DURATION, help="How long to wait for the control plane.  [default: 30s]"),
    click.option("--overlay-size", "overlay_bytes", type=SIZE, help="The overlay's quota.  [default: 8GiB]"),
    click.option(
        "--overlay-inodes", type=_COUNT, metavar="N", help="Its quota of names.  [default: 1000000]"
    ),
    click.option(
        "--cache-size", "cache_bytes", type=SIZE, help="The content cache's bound.  [default: 1GiB]"
    ),
    click.option(
        "--max-files",
        type=_COUNT,
        metavar="N",
        help="Files in an export.  [default: 10000; 64 in a pull request]",
    ),
    click.option(
        "--max-file-size", "max_file_bytes", type=SIZE, help="The largest of them.  [default: 1GiB; 10MiB]"
    ),
    click.option(
        "--max-total-size", "max_total_bytes", type=SIZE, help="All of them.  [default: 1GiB; 20MiB]"
    ),
    click.option("--xattrs/--no-xattrs", default=None, help="Store user xattrs.  [default: xattrs]"),
    click.option("--audit/--no-audit", default=None, help="Keep an audit trail.  [default: audit]"),
)


def require_writable(path: str | None) -> None:
    """Before the work is done, not after."""
    if path is not None and not os.access(path if os.path.exists(path) else Path(path).parent, os.W_OK):
        raise CheckfuError(Code.USAGE, f"cannot write {path}: its folder is missing or not writable")


def allows_clear_text() -> bool:
    return os.environ.get("CHECKFU_ALLOW_CLEAR_TEXT", "").strip() == "1"


def store_options() -> StoreOptions:
    chosen = StoreOptions()
    try:
        if size := os.environ.get("CHECKFU_STORE_SIZE", "").strip():
            chosen = chosen._replace(size=SIZE(size))
        if linger := os.environ.get("CHECKFU_LINGER", "").strip():
            chosen = chosen._replace(linger=0 if linger == "0" else DURATION(linger))
    except click.BadParameter as error:
        raise click.UsageError(f"CHECKFU_STORE_SIZE or CHECKFU_LINGER: {error.message}") from error
    return chosen


def to_terms(given: dict[str, Any], **more: Any) -> Terms:
    return Terms(**_fields(Terms, given | more))


def to_mount_options(given: dict[str, Any], **more: Any) -> MountOptions:
    return MountOptions(**_fields(MountOptions, given | more), allow_clear_text=allows_clear_text())


def _fields(kind: type[Terms | MountOptions], given: dict[str, Any]) -> dict[str, Any]:
    names = {field.name for field in dataclasses.fields(kind)}
    return {name: value for name, value in given.items() if name in names and value is not None}
