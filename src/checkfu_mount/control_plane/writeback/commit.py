"""Makes an export into commits on its base, in a repository of its own.

The repository borrows the base's objects and adds nothing to their store, so deleting its folder
deletes everything that the Session wrote. The same base, commits and time give the same ids.
"""

import asyncio
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from ...core.changes import Change, renames_apply
from ...core.errors import Malformed
from ...core.git import patch_options, quote
from ...core.lfs import Pointer
from ...core.manifest import Manifest
from ...core.series import Commit, import_commands
from ...wire.durable import sync
from ...wire.errors import CheckfuError, Code
from ...wire.settlement import ChangeRecord
from ..processes import git
from .upload import Upload

_PACK, _CHANGES = "push.pack", "changes.json"
_RECORDS = TypeAdapter(list[ChangeRecord])


async def receive(folder: Path, objects: Path, base: str, carried: Sequence[Change], upload: Upload) -> None:
    """Make the empty `folder` a repository that holds the `carried` content. `objects` holds `base`."""
    for name in ("objects/info", "objects/pack", "refs", "incoming"):
        (folder / name).mkdir(parents=True)
    (folder / "HEAD").write_text("ref: refs/heads/settlement\n")
    (folder / "shallow").write_text(f"{base}\n")
    # Relative, so that the data folder can be moved.
    (folder / "objects/info/alternates").write_text(os.path.relpath(objects, folder / "objects"))
    blobs = []
    for number, change in enumerate(change for change in carried if change.size):
        with (path := folder / "incoming" / str(number)).open("wb") as file:
            pointer = await upload.save(change, file)
        if pointer:
            (folder / pointer.path).parent.mkdir(parents=True, exist_ok=True)
            path.rename(folder / pointer.path)
            path.write_bytes(pointer.encode())
        blobs.append(quote(os.fsencode(path)) + b"\n")
    await upload.end()
    await _git(folder, "hash-object", "-w", "--no-filters", "--stdin-paths", feed=b"".join(blobs))
    await asyncio.to_thread(shutil.rmtree, folder / "incoming")


async def build(folder: Path, base: Manifest, commits: Sequence[Commit], when: int) -> str:
    """Make the commits from what `receive` stored, durably, and return the last one's id."""
    base_id = _base_of(folder)
    commands = await asyncio.to_thread(b"".join, import_commands(commits, base, base_id, when))
    tip = await _git(folder, "fast-import", "--quiet", "--done", feed=commands)
    new_objects = f"{tip}\n^{base_id}\n".encode()
    name = await _git(folder, "pack-objects", "--quiet", "--revs", str(folder / "new"), feed=new_objects)
    (folder / f"new-{name}.pack").rename(folder / _PACK)
    # The rules of `git fsck --strict`, over exactly what will be sent.
    checked = await git.run(folder, "index-pack", "--strict", str(folder / _PACK))
    if checked.status:
        raise Malformed(f"Git refuses the result: {' '.join(checked.errors.split())[:500]}")
    (folder / _CHANGES).write_bytes(_RECORDS.dump_json(list(map(ChangeRecord.of, commits[-1].changes))))
    # Content that only squashed commits named must not be uploaded.
    named = {change.oid for commit in commits for change in commit.changes}
    for pointer, path in lfs_files(folder).items():
        if pointer.oid not in named:
            path.unlink()
    await asyncio.to_thread(_sync_all, folder)
    return tip


def lfs_files(folder: Path) -> dict[Pointer, Path]:
    return {Pointer(path.name, path.stat().st_size): path for path in folder.glob("lfs/objects/*/*/*")}


async def lfs_addresses(folder: Path, commit: str) -> list[str]:
    """Those at which the commit's `.lfsconfig` has a clone look for LFS content."""
    keys = r"^(lfs\.url|remote\.origin\.lfsurl)$"
    options = ("--no-includes", "--blob", f"{commit}:.lfsconfig", "-z", "--get-regexp", keys)
    settings = os.fsdecode((await git.run(folder, "config", *options)).output).split("\0")
    return [value for setting in settings if (value := setting.partition("\n")[2])]


def changes_of(folder: Path) -> list[Change]:
    return [record.change() for record in _RECORDS.validate_json((folder / _CHANGES).read_bytes())]


async def pack_of(folder: Path) -> bytes:
    """The commits and what they add to their base, and nothing else."""
    return await asyncio.to_thread((folder / _PACK).read_bytes)


async def write_patch(folder: Path, commit: str, into: Path) -> None:
    options = patch_options(renames_apply(changes_of(folder)))
    await _git(folder, "diff-tree", *options, f"--output={into}", _base_of(folder), commit)


def _base_of(folder: Path) -> str:
    return (folder / "shallow").read_text().strip()


def _sync_all(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        sync(path)


async def _git(folder: Path, *arguments: str, feed: bytes = b"") -> str:
    done = await git.run(folder, *arguments, feed=feed)
    if done.status:
        raise CheckfuError(Code.INTERNAL, f"git {arguments[0]} failed on the control plane: {done.complaint}")
    return done.output.decode().strip()
