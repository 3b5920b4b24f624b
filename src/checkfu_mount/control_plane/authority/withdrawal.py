"""Taking things back: revocation, erasure and expiry.

Each commits first, with the news that tells every node, and only then waits at the barrier. Repeating
one is safe, and reports again on the mounts that have not confirmed.
"""

import asyncio
import logging
import time
from functools import partial
from typing import Any, Literal

from ...core.errors import Malformed
from ...wire.errors import CheckfuError, Code
from ...wire.identity import Key
from ...wire.inventory import EventKind
from ...wire.mount import Cause
from ...wire.relatives import Repetition
from ...wire.resources import Withdrawal
from ..access import identity
from ..database.access import RevocableStore
from ..database.content import VersionRecord
from ..database.store import Store
from ..database.transaction import Transaction
from ..node import News
from ..plane import Plane
from ..resources import events
from .barrier import Barrier
from .waiting import wait_for

log = logging.getLogger(__name__)

Kind = Literal["file", "tree", "session"]

_KINDS: dict[str, Kind] = {"file": "file", "ftree": "tree", "sess": "session"}
_CAUSES = {"file": Cause.FILE_DELETED, "tree": Cause.TREE_ERASED, "session": Cause.SESSION_ERASED}
# The wall clock can be set forward under a sleeping timer, and another node's deadlines are not announced.
_LONGEST_SLEEP = 30.0
# Few, so that a revocation never waits long for its turn to write.
_EXPIRED_AT_ONCE = 16


async def revoke(plane: Plane, key: Key, subject: str) -> Withdrawal:
    return await _spread(plane, Repetition(id=subject, erases=False), await _revoke(plane, key, subject))


async def erase(
    plane: Plane, key: Key, kind: Kind, subject: str, keep_forks: bool = False, if_unused: bool = False
) -> Withdrawal:
    done = await _erase(plane, key, kind, subject, keep_forks, if_unused)
    # What is unused here may be in use on a copy.
    asked = Repetition(id=subject, erases=True, keep_forks=keep_forks)
    return done if if_unused else await _spread(plane, asked, done)


async def repeat(plane: Plane, key: Key, asked: Repetition) -> Withdrawal:
    """For another embedded control plane, which reaches all the others itself."""
    if not asked.erases:
        return await _revoke(plane, key, asked.id)
    if (kind := _KINDS.get(asked.id.partition("_")[0])) is None:
        raise Malformed("only a File, a tree or a Session is erased")
    return await _erase(plane, key, kind, asked.id, asked.keep_forks)


async def _spread(plane: Plane, asked: Repetition, done: Withdrawal) -> Withdrawal:
    embedding = plane.settings.embedding
    return await asyncio.to_thread(embedding.spread, asked, done) if embedding else done


async def _revoke(plane: Plane, key: Key, subject: str) -> Withdrawal:
    def commit(tx: Transaction) -> list[str]:
        identity.require_live_key(tx, key)
        stores: dict[str, RevocableStore[Any]] = {
            "key": tx.keys, "conn": tx.connections, "prin": tx.principals,
            "perm": tx.grants, "dlg": tx.grants, "sess": tx.sessions,
        }  # fmt: skip
        if (store := stores.get(subject.partition("_")[0])) is None:
            raise Malformed("only a key, Connection, Principal, permission, delegation or Session is revoked")
        if store is not tx.sessions and subject != key.id:
            identity.require_admin(key)
        subjects = tx.sessions.with_forks(subject)
        for each in subjects:
            if store.revoke(key.workspace_id, each):
                events.by_key(tx, key, EventKind.REVOKED, each)
            plane.node.announce(tx, News.WITHDRAWN, each)
        return subjects

    subjects = await plane.db.write(commit, urgent=True)
    return _logged("revoked", await _passed([Barrier(plane, each, erases=False) for each in subjects]))


async def _erase(
    plane: Plane, key: Key, kind: Kind, subject: str, keep_forks: bool, if_unused: bool = False
) -> Withdrawal:
    def commit(tx: Transaction) -> tuple[list[str], list[str]]:
        identity.require_live_key(tx, key)
        store = tx.files if kind == "file" else tx.trees if kind == "tree" else tx.sessions
        store.find(key.workspace_id, subject, or_erased=True)
        if if_unused and tx.bindings.any_on(subject):
            raise CheckfuError(Code.CONFLICT, f"a Session has bound {subject}")
        subjects = [subject] if keep_forks else tx.sessions.with_forks(subject)
        return subjects, erase_records(plane, subjects, _CAUSES[kind], tx, key)

    subjects, owners = await plane.db.write(commit, urgent=True)
    barriers = [Barrier(plane, each, erases=True) for each in subjects]
    await delete_content(plane, owners)
    await drop_working_files(plane)
    withdrawal = await _passed(barriers)
    await plane.under_way.stopped()
    await plane.node.pruned_everywhere()
    return _logged("erased", withdrawal)


async def _passed(barriers: list[Barrier]) -> Withdrawal:
    """The first is the subject's own, and any others are those of its forks."""
    own, *forks = [await barrier.wait() for barrier in barriers]
    for fork in forks:
        own.confirmed += fork.confirmed
        own.unconfirmed += fork.unconfirmed
    return own


async def expire_forever(plane: Plane) -> None:
    """Delete content at its deadline. Access to it ends then whether or not this has run."""
    while True:
        plane.new_deadline.clear()
        try:
            pause = await _expire(plane)
        except Exception:
            log.exception("expired content could not be deleted")
            pause = _LONGEST_SLEEP
        await wait_for(plane.new_deadline, pause)


def erase_records(
    plane: Plane, subjects: list[str], cause: Cause, tx: Transaction, by: Key | None = None
) -> list[str]:
    """Erase Files, trees, versions or Sessions, and return the ids to give to `delete_content`."""
    for subject in subjects:
        plane.node.announce(tx, News.WITHDRAWN, subject)
        _record_event(tx, subject, by)
    return [owner for subject in subjects for owner in _empty(tx, subject, cause)]


async def delete_content(plane: Plane, owners: list[str]) -> None:
    await plane.storage.remove(owners)
    await plane.content.remove(owners)
    await asyncio.to_thread(plane.db.scrub)


async def drop_working_files(plane: Plane, is_idle: bool = False) -> None:
    """In the user's store, delete what `--uncommitted` and `--include` brought for work that has gone.

    One version of each commit stays without them, since the next import builds on it and on its history.
    Unless the server `is_idle`, a version that no Run has had yet may be about to get one.
    """

    def erase_all_but_newest(tx: Transaction) -> tuple[list[str], list[str]]:
        unneeded = tx.resolutions.unneeded_versions(or_never_used=is_idle)
        versions = [tx.versions.get(each) for each in unneeded if each in having]
        newest = {(each.tree_id, each.commit_id): each.id for each in versions}
        older = {
            each.id
            for (tree_id, commit), kept in newest.items()
            for each in tx.versions.retained(tree_id)
            if each.commit_id == commit and each.id != kept
        }
        return [*newest.values()], erase_records(plane, [*older.intersection(unneeded)], Cause.EXPIRED, tx)

    if not plane.settings.is_users_store:
        return
    # One at a time, or an erasure that is repeated could return while the first is still deleting.
    async with plane.imports("working files"):
        if having := await plane.content.with_working_files():
            kept, owners = await plane.db.write(erase_all_but_newest)
            await delete_content(plane, owners)
            await plane.content.remove_working_files(kept)


async def _expire(plane: Plane) -> float:
    """Erase some of what is due, and return the seconds until more may be."""
    soonest = await plane.db.read(_next_to_expire)
    if due := [subject for deadline, subject in soonest if deadline <= time.time()]:
        await delete_content(plane, await plane.db.write(partial(erase_records, plane, due, Cause.EXPIRED)))
        log.info("expired", extra={"ids": due})
        return 0
    return min([_LONGEST_SLEEP, *(deadline - time.time() for deadline, _ in soonest)])


def _next_to_expire(tx: Transaction) -> list[tuple[float, str]]:
    stores = (tx.sessions, tx.versions, tx.files)
    return [each for store in stores for each in store.next_to_expire(_EXPIRED_AT_ONCE)]


def _record_event(tx: Transaction, subject: str, by: Key | None) -> None:
    """Unless it was erased before."""
    stores: dict[str, Store[Any]] = {
        "sess": tx.sessions,
        "ftree": tx.trees,
        "ver": tx.versions,
        "file": tx.files,
    }
    record = stores[subject.partition("_")[0]].get(subject)
    if record.erased is None and by:
        events.by_key(tx, by, EventKind.ERASED, subject)
    elif record.erased is None:
        owned = tx.trees.get(record.tree_id) if isinstance(record, VersionRecord) else record
        events.by_server(tx, owned.workspace_id, EventKind.EXPIRED, subject)


def _empty(tx: Transaction, subject: str, cause: Cause) -> list[str]:
    """Empty a record and its parts, and return the ids of all that had content of their own."""
    tx.replays.remove_those_naming(subject)
    tx.events.remove_trails_of(subject)
    # What a writable binding exported holds bytes of its tree, and is its Session's product too.
    parts, exporters = [], []
    match subject.partition("_")[0]:
        case "sess":
            tx.sessions.erase(subject, cause)
            tx.bindings.erase_those_of(subject)
            parts = [file.id for file in tx.files.captured_by(subject)]
            exporters = [each.id for each in tx.bindings.of_session(subject) if each.access == "read_write"]
        case "ftree":
            tx.trees.erase(subject, cause)
            parts = [version.id for version in tx.versions.of_tree(subject)]
        case "ver":
            tx.versions.erase(subject, cause)
            exporters = tx.resolutions.writable_bindings_on(subject)
        case "file":
            tx.files.erase(subject, cause)
        case _:
            raise ValueError(f"{subject} is nothing that can be erased")
    return [subject, *exporters, *(owner for part in parts for owner in _empty(tx, part, cause))]


def _logged(event: str, withdrawal: Withdrawal) -> Withdrawal:
    unconfirmed = [mount.mount_id for mount in withdrawal.unconfirmed]
    log.info(event, extra={"id": withdrawal.id, "unconfirmed": unconfirmed})
    return withdrawal
