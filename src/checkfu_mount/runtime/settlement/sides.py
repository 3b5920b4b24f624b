"""The changed files, before and after, as they are checked out: what `apply` merges.

They are written for `git fast-import`, as two commits named `old` and `new`. A patch would not do,
since a merge needs the old files whole, and only the mount has those of a folder or of uncommitted work.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ...core.git import Mode, quote
from ...core.limits import human_size
from ...wire.errors import CheckfuError, Code
from ...wire.settlement import ChangeRecord
from ..authority.table import Need
from ..tree.frozen import FrozenTree
from .settler import Settler
from .view import View, git_mode

_COMMIT = b"commit refs/heads/%s\ncommitter - <-> 0 +0000\ndata 0\n"


async def sides_of(
    settler: Settler, tree: FrozenTree, changes: Sequence[ChangeRecord], scratch: Path
) -> IO[bytes]:
    """The caller closes it."""
    file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
    async with settler.releasing(file):
        with settler.gate.guard(Need.SLOW_WORK):
            async with settler.turn, settler.upper.snapshot() as snapshot:
                await _write(View(tree, snapshot), changes, file, settler.upper.usage().bytes_quota)
    return file


async def _write(view: View, changes: Sequence[ChangeRecord], file: IO[bytes], quota: int) -> None:
    written = [change for change in changes if change.mode]
    # Only sparse files and hard links can hold more than the quota, and copies of them would not.
    items = filter(None, (view.find(change.path) for change in written))
    if sum(item.size for item in items if item.base is None) > quota:
        raise CheckfuError(Code.EXPORT_REFUSED, f"the changed files hold more than {human_size(quota)}")
    file.write(_COMMIT % b"old")
    for change in changes:
        index = None if change.action == "added" else view.manifest.find(change.old_path or change.path)
        if index is not None and view.manifest.modes[index] == Mode.SUBMODULE:
            _write_submodule(view.manifest.path(index), view.manifest.oid(index).hex(), file)
        elif index is not None:
            await _write_file(view, view.manifest.path(index), file, at_start=True)
    file.write(_COMMIT % b"new")
    for change in written:
        if change.mode == Mode.SUBMODULE:
            _write_submodule(change.path, change.oid, file)
        else:
            await _write_file(view, change.path, file, at_start=False)
    file.write(b"done\n")


def _write_submodule(path: bytes, commit: str, file: IO[bytes]) -> None:
    file.write(b"M %o %s %s\n" % (Mode.SUBMODULE, commit.encode(), quote(path)))


async def _write_file(view: View, path: bytes, file: IO[bytes], at_start: bool) -> None:
    item = view.find(path, at_start)
    mode = item and git_mode(item)
    if item is None or mode is None or mode == Mode.FOLDER:
        raise CheckfuError(Code.BUSY, "the files changed while they were read: try again")
    file.write(b"M %o inline %s\ndata %d\n" % (mode, quote(path), item.size))
    async for piece in view.pieces(item):
        file.write(piece)
