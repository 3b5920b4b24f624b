"""Opening a server's data: one node's own folder, or the database and bucket that several share."""

import asyncio
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from ..wire.errors import CheckfuError, Code
from .access import identity
from .access.vault import Vault
from .authority import withdrawal
from .database.engine import Mode
from .database.sqlite import Sqlite
from .database.transaction import Transaction
from .node import Node
from .plane import Plane
from .resources import content
from .settings import Settings
from .storage import Storage
from .store.blobs import FolderBlobs
from .store.store import ContentStore, Locks

MOVED = "moved"
# Long enough for a server that was just told to stop.
_LOCK_WAIT = 5.0


@contextmanager
def open_plane(settings: Settings, moving: bool = False) -> Iterator[Plane]:
    """Only one process at a time can hold a data folder."""
    data = settings.data
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        _lock(folder, data)
        if (data / MOVED).exists() and not moving:
            raise CheckfuError(Code.CONFLICT, f"{data} was moved to PostgreSQL: give each node a new --data")
        if (data / "restoring").exists():
            raise CheckfuError(
                Code.CONFLICT, f"a restore into {data} did not finish: empty it and restore again"
            )
        plane = _open_as_one_of_several(settings, stack) if settings.cluster else _open_alone(settings, stack)
        yield plane


def _open_alone(settings: Settings, stack: ExitStack) -> Plane:
    data = settings.data
    db = stack.enter_context(closing(Sqlite(data / "plane.db")))
    # The last server may have been killed in the middle of an erasure.
    db.scrub()
    storage = Storage(data, db.run(Mode.NOTE, _take_over))
    store = ContentStore(FolderBlobs(data / "content"), storage.staging)
    stack.callback(store.workers.close)
    plane = Plane(settings, db, Node(), Vault(data / "vault.key"), storage, store, Locks())
    content.recover(plane)
    if settings.is_users_store:
        # For an admission that was given up after its import.
        stack.callback(lambda: asyncio.run(withdrawal.drop_working_files(plane, is_idle=True)))
    if not (data / MOVED).exists():
        db.run(Mode.SETUP, partial(identity.bootstrap, data / "api.key"))
    return plane


def _open_as_one_of_several(settings: Settings, stack: ExitStack) -> Plane:
    # Only here, because one node needs neither driver.
    with drivers_required():
        from .cluster.opening import open_node

    return open_node(settings, stack)


@contextmanager
def drivers_required() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"several nodes need {error.name}: pip install 'checkfu-mount[nodes]'"
        raise CheckfuError(Code.MACHINE, message) from error


def _take_over(tx: Transaction) -> set[str]:
    """Free whatever the last process held, and return the ids of all that may have a stored folder."""
    tx.mounts.disconnect_all()
    tx.bindings.release_writebacks(except_of=[])
    return {*tx.files.unerased_ids(), *tx.versions.unerased_ids(), *tx.resolutions.bindings_with_exports()}


def _lock(descriptor: int, folder: Path) -> None:
    give_up = time.monotonic() + _LOCK_WAIT
    while time.monotonic() < give_up:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    raise CheckfuError(Code.BUSY, f"another server is using {folder}")
