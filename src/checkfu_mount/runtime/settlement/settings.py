"""The few Git settings that change what `git add -A` stages, read from the sandbox as data."""

from typing import NamedTuple

from ...core.limits import MIB
from ...wire.repository import GitSettings
from .scratch import ChildFailed, Repository, Scratch
from .view import View

_KEYS = r"^(core\.(autocrlf|filemode|sparsecheckout|sparsecheckoutcone)|index\.sparse)$"
_SPARSE_KEYS = ("core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse")


class Staging(NamedTuple):
    autocrlf: bool
    """Whether line endings are normalised in files for which no attribute says."""
    file_mode: bool
    """Whether the executable bit counts."""
    sparse: dict[str, str]
    """What Git must be told to read a sparse index. Empty without a sparse checkout."""


async def staging_of(view: View, scratch: Scratch, carried: GitSettings) -> Staging:
    found: dict[str, str] = {"core.autocrlf": carried.autocrlf, "core.filemode": "true"}
    for path in (b".git/config", b".git/config.worktree"):
        if (item := view.written(path)) and item.size <= MIB:
            arguments = (
                "config",
                "-z",
                "--file=-",
                "--no-includes",
                "--type=bool-or-str",
                "--get-regexp",
                _KEYS,
            )
            try:
                said = await Repository(scratch).ask(*arguments, feed=await view.read(item), succeeds=(0, 1))
            except ChildFailed:  # A damaged file must not keep the work from going out.
                continue
            found |= dict(each.partition("\n")[::2] for each in said.decode(errors="replace").split("\0"))
    sparse = {key: "true" for key in _SPARSE_KEYS if found.get(key) == "true"}
    return Staging(
        autocrlf=found["core.autocrlf"].lower() in ("true", "input"),
        file_mode=found["core.filemode"] != "false",
        sparse=sparse if "core.sparsecheckout" in sparse else {},
    )
