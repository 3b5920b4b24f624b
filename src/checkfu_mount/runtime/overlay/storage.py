"""Keeps the overlay on the disk: the journal at each operation, the database every few seconds.

The order of a commit is what protects against a power cut:

1. Content files are synced: all of them if anything old was replaced or deleted, and otherwise
   those that `fsync` was called on.
2. The database takes in the changed rows, in one transaction, and is synced.
3. Only then are the content files deleted that it no longer refers to.

So the database never gives up old content for new content that is not on the disk yet.
"""

import json
import logging
import math
from collections.abc import Callable, Iterable
from pathlib import Path

import trio

from ...core.limits import MIB
from ...host import durable
from ..refusals import Denied, NoSpace
from . import history, recovery
from .batches import in_batches
from .database import DISK_FULL, EntryChange, NodeChange
from .files import FOLDER, Files
from .history import Released
from .journal import Journal, Position, Record
from .node import Node
from .tables import Tables

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 5
_COMMIT_JOURNAL_BYTES = 2 * MIB
_COMMIT_RELEASED_BYTES = 64 * MIB
_DELETE_SECONDS = 0.1
_MOST_UNSYNCED = 100_000
Step = Callable[[int], Iterable[Released]]
"""Changes the checkpoints, given the commit's first free number. Returns the content that they let go of."""


class Storage:
    """Owns the journal and the content files of a writable overlay, and commits to its database."""

    def __init__(self, folder: Path, tables: Tables) -> None:
        self.folder, self.tables, self.database = folder, tables, tables.database
        facts = self.database.facts
        self.files = Files(folder / FOLDER)
        self.journal = Journal(folder, Position(*json.loads(facts.get("journal", "[]"))))
        self.next: int = facts["next"]
        """Numbers nodes, positions and content files. None is given twice."""
        self.shared_below: int = facts["shared_below"]
        """Content files with lower numbers may belong to a checkpoint or a fork, so are never written."""
        self.checkpointed_below = self.database.newest_checkpoint()[1]
        """Content files with lower numbers may be held by a checkpoint, so releasing them frees nothing."""
        self.retained_bytes = history.retained_bytes(self.database)
        """What only checkpoints hold, with what they may turn out to hold at the next commit."""
        self.full = False
        """The last commit found the disk full."""
        self.replaced = False
        """Since the last commit, something old has been replaced or deleted."""
        self.released: list[Released] = []
        self._released_bytes = self._presumed_retained = 0
        self._known_below = self.next
        """The database may refer to content files with lower numbers."""
        self._synced_below = self.next
        """Content files with lower numbers may have been synced, and so count as old."""
        self._unused: list[int] = []
        self._unused_once_synced: list[int] = []
        self._is_folder_synced = self._is_closed = False
        self._changed, self._has_unused = trio.Event(), trio.Event()
        self._wait, self._committing = trio.CancelScope(), trio.CancelScope()
        self.lock = trio.StrictFIFOLock()
        """Held through each commit."""
        self.has_changes = False
        """There is something for the next commit to do."""
        self.last_recovered: Record | None = None
        """An earlier daemon's last operation, which is the only one that it may not have answered."""

    def open(self) -> None:
        """Take up whatever an earlier daemon left. Call it before anything else."""
        if self.journal.was_left_open or self.database.format_found == 1:
            recovery.recover(self)
        else:
            self.journal.start()

    def record(self, nodes: list[NodeChange], entries: list[EntryChange]) -> None:
        """Make one operation, which is in the tables already, survive the daemon's death."""
        self.journal.append((nodes, entries, self.next))
        if not self.has_changes or self.journal.uncommitted_bytes > _COMMIT_JOURNAL_BYTES:
            self.commit_soon(at_once=self.has_changes)

    def commit_soon(self, at_once: bool) -> None:
        self.has_changes = True
        self._changed.set()
        if at_once:
            self._wait.cancel()

    def note_deletion(self, node: Node) -> None:
        """If a file that is on the disk loses a name, whatever was written in its place has to be too."""
        self.replaced |= node.lower or 0 < node.content < self._synced_below

    def release(self, released: Released) -> None:
        """A node no longer refers to this content. Call it once the journal says so."""
        content, _, allocated = released
        self.files.close_file(content)
        if content >= self.shared_below:
            self.files.unsynced.discard(content)
        if content >= self._known_below:
            # The database has never heard of it, so no power cut can bring back a need for it.
            self.delete_later([content])
            return
        self.released.append(released)
        if content < self.checkpointed_below:
            self.retained_bytes += allocated
            self._presumed_retained += allocated
        self._released_bytes += allocated
        self.commit_soon(self.full or self._released_bytes > _COMMIT_RELEASED_BYTES)

    def delete_later(self, contents: Iterable[int]) -> None:
        self._unused += contents
        if self._unused:
            self._has_unused.set()

    async def commit(self, content: int = 0, also: Step | None = None, share: bool = False) -> None:
        """Make every name, and the bytes of `content`, survive a power cut.

        `also` changes the checkpoints, in the same transaction and after its rows. With `share` all
        content is synced first, and is never written in place afterwards.
        """
        async with self.lock:
            with trio.CancelScope() as self._committing:
                if not self._is_closed:
                    if self.has_changes or also or content in self.files.unsynced:
                        await self._commit(content, also, share)
                    return
        raise Denied("the overlay has been closed")

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._keep_deleting)
            while True:
                await self._changed.wait()
                with self._wait:
                    await trio.sleep(_COMMIT_SECONDS)
                self._changed, self._wait = trio.Event(), trio.CancelScope()
                try:
                    await self.commit()
                except Denied:
                    return
                except (NoSpace, OSError) as error:
                    log.warning("the overlay's database could not be written", extra={"reason": str(error)})
                    await trio.sleep(1)
                    self.commit_soon(at_once=True)

    def interrupt(self) -> None:
        """Refuse all further commits, and stop waiting for the disk in the one that is under way."""
        self._is_closed = True
        self._committing.cancel()

    async def close(self) -> None:
        """Commit everything, unless interrupted. If that fails, the journal stays for the next daemon."""
        is_saved = False
        async with self.lock:
            try:
                if not self._is_closed:
                    self.replaced = True
                    if self.has_changes or self.files.unsynced:
                        await self._commit()
                    await trio.to_thread.run_sync(self.files.delete, self._unused)
                    is_saved = True
            except (NoSpace, OSError) as error:
                log.warning("the overlay's last changes stay in its journal", extra={"reason": str(error)})
            finally:
                self._is_closed = True
                self.journal.close(delete=is_saved)
                self.files.close()

    async def _commit(self, content: int = 0, also: Step | None = None, share: bool = False) -> None:
        # No await comes before the `try`, so that all of these describe one instant between operations.
        nodes, entries = self.tables.uncommitted()
        position = self.journal.begin_commit()
        released, self.released = self.released, []
        presumed_retained, replaced = self._presumed_retained, self.replaced
        unsynced = self.files.unsynced
        syncs_all = replaced or share or len(unsynced) > _MOST_UNSYNCED
        syncing = set(unsynced) if syncs_all else unsynced & {content}
        unsynced -= syncing
        self.has_changes = self.replaced = False
        self._released_bytes = 0
        self._known_below = next_number = self.next
        if syncing:
            self._synced_below = self.next
        if share:
            self.shared_below = self.checkpointed_below = self.next
        facts = {
            "next": self.next,
            "shared_below": self.shared_below,
            "journal": json.dumps(position),
        }
        try:
            await trio.to_thread.run_sync(self._sync_content, syncing, abandon_on_cancel=True)
            with self.database.transaction(facts):
                async for some_nodes in in_batches(nodes):
                    self.database.write_nodes(some_nodes)
                async for some_entries in in_batches(entries):
                    self.database.write_entries(some_entries)
                unused = history.review(self.database, [*released, *(also(next_number) if also else ())])
        except BaseException as error:
            self.released += released
            self.replaced |= replaced
            unsynced |= syncing
            self.commit_soon(at_once=False)
            if isinstance(error, NoSpace):
                await self._make_room(released)
            raise
        self.full = False
        self.tables.committed(nodes, entries)
        self._presumed_retained -= presumed_retained
        if released or also:
            self.checkpointed_below = self.database.newest_checkpoint()[1]
            self.retained_bytes = history.retained_bytes(self.database) + self._presumed_retained
        self._unused_once_synced += unused
        try:
            await trio.to_thread.run_sync(self.database.sync, abandon_on_cancel=True)
        except BaseException:
            self.commit_soon(at_once=False)
            raise
        self.journal.end_commit()
        self.delete_later(self._unused_once_synced)
        self._unused_once_synced.clear()

    def _sync_content(self, contents: set[int]) -> None:
        self.files.sync(contents)
        if not self._is_folder_synced:
            # The journal's files tell the next daemon to recover, so their names must be on the disk too.
            for folder in (self.folder, *self.folder.parents[:2]):
                durable.sync(folder)
            self._is_folder_synced = True

    async def _make_room(self, released: list[Released]) -> None:
        """On a full disk the synced journal stands in for the database, or no deletion would free room."""
        self.full = True
        await trio.to_thread.run_sync(self.journal.sync)
        self.delete_later(each.content for each in released if each.content >= self.shared_below)

    async def _keep_deleting(self) -> None:
        while True:
            await self._has_unused.wait()
            await trio.sleep(_DELETE_SECONDS)
            self._has_unused = trio.Event()
            # Content that an open instant may still read has to wait for it.
            in_use_below = max((instant.next for instant in self.tables.instants), default=-math.inf)
            deleting = [content for content in self._unused if content >= in_use_below]
            self._unused = [content for content in self._unused if content < in_use_below]
            for content in deleting:
                self.files.close_file(content)
            await trio.to_thread.run_sync(self.files.delete, deleting)

    def require_room(self, for_deletion: bool) -> None:
        if (self.full and not for_deletion) or not self.journal.has_room(for_deletion):
            self.commit_soon(at_once=True)
            raise NoSpace(DISK_FULL)
