"""Keeping the content store in step with the records.

Content is filed before its record is committed, and deleted after its record is erased. So whatever a crash
interrupts, content that no unerased record owns can always be deleted.
"""

import asyncio
import logging
import os
import pickle
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

from ...host import durable
from ...host.processes import memory_file
from ...wire.errors import CheckfuError, Code
from ...wire.resources import GitSource, Source, UploadedFile
from ..authority import withdrawal
from ..database.engine import Mode
from ..database.store import new_id
from ..database.transaction import Transaction
from ..packing import TREE, Packed
from ..plane import Plane
from ..store.store import shelf_name, to_the_end
from . import store_limit

log = logging.getLogger(__name__)


def shelf_of(tx: Transaction, workspace_id: str, tree_id: str, source: Source) -> str:
    """All the trees of one repository in a Workspace share a shelf."""
    if not isinstance(source, GitSource):
        return shelf_name(tree_id)
    host = tx.connections.get(source.connection_id).base_url
    repository = source.repository.removeprefix(host).strip("/").removesuffix(".git")
    return shelf_name(workspace_id, host, repository)


@asynccontextmanager
async def new_owners(plane: Plane, prefix: str, count: int = 1) -> AsyncIterator[list[str]]:
    """Ids to file content under. The content of those that are not recorded by the end is deleted."""
    ids = [new_id(prefix) for _ in range(count)]
    async with unless_recorded(lambda: _remove_unowned(plane, ids)):
        yield ids


@asynccontextmanager
async def unless_recorded(clean_up: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """`clean_up` deletes what the block stored, if the database has no record of it.

    Not after a connection was lost, when the commit may still be on its way: then the sweep decides.
    """
    is_certain = True
    try:
        yield
    except CheckfuError as error:
        is_certain = error.code != Code.UNAVAILABLE
        raise
    finally:
        if is_certain:
            await clean_up()


async def _remove_unowned(plane: Plane, ids: Sequence[str]) -> None:
    await plane.content.remove(await plane.db.read(lambda tx: _unowned(tx, ids)))


async def pack_files(
    plane: Plane, ids: Sequence[str], source: IO[bytes], spans: Sequence[tuple[int, int]]
) -> list[Packed]:
    """File each `(offset, size)` of `source` as the content of a new File."""
    source.flush()
    arguments = {"spans": dict(zip(ids, spans, strict=True))}
    packs = await plane.content.run(
        shelf_name(ids[0]), ids, ids, "sources.pack_files", arguments, descriptors=[source.fileno()]
    )
    return [Packed(*fields) for fields in packs]


async def pack_upload(plane: Plane, shelf: str, version_id: str, files: Sequence[UploadedFile]) -> Packed:
    """File an uploaded tree as the content of a new version.

    The files reach the child in a file in memory. As JSON in its message, every byte would be scanned for
    escaping in one call, during which no check is answered. Pickling only copies them.
    """
    owners, arguments = [version_id], {"owner": version_id, "name": TREE}
    with memory_file() as pickled:
        await to_the_end(pickle.dump, [file.model_dump() for file in files], pickled)
        pickled.flush()
        fields = await plane.content.run(
            shelf, owners, owners, "sources.pack_upload", arguments, descriptors=[pickled.fileno()]
        )
    return Packed(*fields)


def recover(plane: Plane) -> None:
    """Before serving: finish what a crash interrupted, and move content of format 1 onto shelves.

    Only for a server that is alone with its store, where nothing can be filed but not yet recorded.
    """
    unowned = plane.db.run(Mode.READ, lambda tx: _unowned(tx, plane.content.owners()))
    old = [path.parent for path in plane.storage.root.glob("*/manifest")]

    async def repair() -> None:
        await plane.content.remove(unowned)
        for folder in old:
            await _migrate(plane, folder)
        await withdrawal.drop_working_files(plane, is_idle=True)
        await store_limit.enforce(plane)

    if unowned or old or plane.settings.store_limit is not None:
        asyncio.run(repair())


def _unowned(tx: Transaction, ids: Sequence[str]) -> set[str]:
    return set(ids) - tx.files.unerased_among(ids) - tx.versions.unerased_among(ids)


async def _migrate(plane: Plane, folder: Path) -> None:
    """The folder goes last, so that a migration which is interrupted begins again at the next start."""
    owner = folder.name

    def shelf(tx: Transaction) -> str:
        if not owner.startswith("ver_"):
            return shelf_name(owner)
        tree = tx.trees.get(tx.versions.get(owner).tree_id)
        return shelf_of(tx, tree.workspace_id, tree.id, tree.origin)

    try:
        await plane.content.add(
            plane.db.run(Mode.READ, shelf), owner, TREE, "migration.adopt", folder=str(folder)
        )
    except CheckfuError as error:
        # One damaged version must not keep all the others from being served.
        log.error("content could not be migrated", extra={"folder": str(folder), "reason": str(error)})
        return
    # Stored exports borrow their base commit's objects.
    objects = await plane.content.git_objects(owner)
    for alternates in plane.storage.root.glob("*/objects/info/alternates"):
        if owner in alternates.read_text():
            durable.write(alternates, os.fsencode(os.path.relpath(objects, alternates.parents[1])))
    async with plane.storage.staging() as away:
        folder.rename(away / "old")
