"""The overlay's nodes as objects, its quota, and the end of each operation.

An operation changes nodes and entries, and then calls `record`, or `save` for a single node, which
writes all of its changes to the journal as one record. The daemon has one thread, so an operation
is atomic as long as it does not await between its first change and `record`. For that reason
nothing that changes a node or an entry, here or in `Namespace`, is a coroutine.
"""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from ..refusals import NoSpace, NotFound
from ..tree.frozen import FIRST_NEW, FrozenTree
from . import recovery
from .database import Database, Entry, EntryChange, NodeChange
from .files import Files
from .history import Released
from .node import Node, Row, row
from .storage import Storage
from .tables import Instant, Tables

_CACHED_NODES = 20_000
_NANOSECONDS = 10**9


@dataclass
class Quota:
    """Shared by the overlays of one mount, since `df` shows one figure for it."""

    bytes: int
    inodes: int
    """Counted as names, so that hard links are bounded too."""
    stores: list["Store"] = field(default_factory=list)

    @property
    def used_bytes(self) -> int:
        used = 0
        for store in self.stores:  # a plain loop, since each write asks
            used += store.live_bytes + store.storage.retained_bytes
        return used

    @property
    def used_inodes(self) -> int:
        return sum([store.used_inodes for store in self.stores])


class Store:
    """Gives out one `Node` for each number, frozen or saved, and records what is done to them."""

    def __init__(self, tree: FrozenTree, folder: Path | None, quota: Quota, successor: bool = False) -> None:
        """Without a folder it cannot be written.

        A `successor` serves the same kernel connection as the daemon before it, so processes may
        still have unlinked files open.
        """
        self.quota = quota
        self._tree = tree
        self._nodes: dict[int, Node] = {}
        self._evicted = WeakValueDictionary[int, Node]()
        """Nodes that left the cache while a handle or a waiting operation still refers to them."""
        self._changed_nodes: dict[int, Node | None] = {}
        self._changed_entries: list[EntryChange] = []
        self._released: list[Released] = []
        self._upkeep, self._stopped = trio.CancelScope(), trio.Event()
        self.tables = Tables(Database(folder))
        self.entry = self.tables.entry
        self._storage = Storage(folder, self.tables) if folder else None
        if self._storage:
            self._storage.open()
        self._count()
        if self._storage:
            quota.stores.append(self)
            if not successor:
                self._delete_unlinked()

    @property
    def storage(self) -> Storage:
        assert self._storage is not None
        return self._storage

    @property
    def files(self) -> Files:
        return self.storage.files

    @property
    def used_bytes(self) -> int:
        """Content that the present and checkpoints share counts once."""
        return self.live_bytes + (self._storage.retained_bytes if self._storage else 0)

    def node(self, number: int) -> Node:
        node = self._nodes.get(number)
        if node is None:
            node = self._evicted.pop(number, None) if self._evicted else None
            if node is None:
                is_saved = number >= FIRST_NEW or number in self.saved_frozen
                node = self.load(number, self.tables.node(number) if is_saved else None)
            self._cache(node)
        return node

    def maybe_node(self, number: int) -> Node | None:
        """`node`, for a number that may belong to a folder which is gone."""
        try:
            return self.node(number)
        except NotFound:
            return None

    def load(self, number: int, saved: Row | None) -> Node:
        """A new object for a row, or for the frozen entry if there is no row."""
        if saved:
            node = Node(*saved)
            node.saved = True
            if node.lower and stat.S_ISREG(node.mode):
                # Some files of `.git` are generated, and their length depends on the release and the path.
                node.size = self._tree.entry(number).size
            return node
        if number >= FIRST_NEW:
            raise NotFound
        parent, name, mode, size, links, age, checked = self._tree.entry(number)
        uid, gid, seconds, _ = self._tree.stamp
        time = (seconds + age) * _NANOSECONDS
        return Node(number, parent, name, mode, uid, gid, links, size, time, time, time, True, checked)

    def is_untouched(self) -> bool:
        """Any change saves a frozen node, if only the folder that it was made in."""
        in_checkpoints = "SELECT 1 FROM main.old_nodes WHERE mode NOT NULL"
        return not self.saved_frozen and not self.tables.database.query(in_checkpoints).fetchone()

    def saved_folders(self, limit: int) -> set[int]:
        statement = "SELECT number FROM all_nodes WHERE mode >> 12 = ? LIMIT ?"
        stored = {number for (number,) in self.tables.database.query(statement, (stat.S_IFDIR >> 12, limit))}
        changed = self.tables.uncommitted()[0]
        folders = {number for number, saved in changed if saved and stat.S_ISDIR(Node(*saved).mode)}
        return stored - {number for number, _ in changed} | folders

    def unlinked(self) -> list[int]:
        """The nodes that have no name, and are kept because the kernel still refers to them."""
        return recovery.unlinked(self._storage) if self._storage else []

    def take_number(self) -> int:
        storage = self.storage
        storage.next += 1
        return storage.next - 1

    def is_shared(self, content: int) -> bool:
        """Whether a checkpoint, a fork or an open instant may need this content file to stay as it is."""
        instants = self.tables.instants
        return content < self.storage.shared_below or (bool(instants) and content < instants[-1].next)

    def may_regain_tree_bytes(self, node: Node) -> bool:
        """Whether a rollback might give an emptied file of the tree the bytes that it had."""
        return node.number < FIRST_NEW and not node.lower and self.storage.checkpointed_below > 0

    @contextmanager
    def instant(self) -> Iterator[Instant]:
        """The overlay as it is now, which stays readable while the sandbox goes on writing."""
        instant = Instant(self.tables, self.storage.next, set(self.saved_frozen))
        self.tables.instants.append(instant)
        try:
            yield instant
        finally:
            self.tables.instants.remove(instant)
            self.storage.delete_later(())

    def require_room(self, size: int = 0, inodes: int = 0) -> None:
        if size > 0 and self.quota.used_bytes + size > self.quota.bytes:
            raise NoSpace("the overlay's byte quota is used up")
        if inodes and self.quota.used_inodes + inodes > self.quota.inodes:
            raise NoSpace("the overlay's inode quota is used up")
        self.storage.require_room(for_deletion=False)

    def charge(self, node: Node, allocated: int) -> None:
        self.live_bytes += allocated - node.allocated
        node.allocated = allocated

    def mark(self, node: Node) -> None:
        """Have the next `record` include this node."""
        self._changed_nodes[node.number] = node
        if not node.saved:
            node.saved = True
            if node.number < FIRST_NEW:
                self.saved_frozen.add(node.number)
            self._cache(node)

    def delete(self, node: Node) -> None:
        """Have the next `record` delete this node's row."""
        self.release_content(node)
        self.live_bytes -= len(node.xattrs)
        self._changed_nodes[node.number] = None
        self.saved_frozen.discard(node.number)
        node.saved = False

    def release_content(self, node: Node) -> None:
        if node.content:
            self._released.append(Released(node.content, node.number, node.allocated))
            node.content = 0
        self.charge(node, 0)

    def put_entry(self, folder: int, name: bytes, entry: Entry | None) -> None:
        self.tables.put_entry(folder, name, entry)
        self._changed_entries.append((folder, name, entry))

    def record(self) -> None:
        """End an operation. From here on it survives the daemon's death."""
        nodes: list[NodeChange] = []
        for number, node in self._changed_nodes.items():
            saved = None if node is None else row(node)
            self.tables.put_node(number, saved)
            nodes.append((number, saved))
        self.storage.record(nodes, self._changed_entries)
        self._changed_nodes.clear()
        self._changed_entries.clear()
        while self._released:
            self.storage.release(self._released.pop())

    def save(self, node: Node) -> None:
        if self._changed_nodes or self._released or not node.saved:
            self.mark(node)
            return self.record()
        # Most operations change one saved node and nothing else.
        saved = row(node)
        self.tables.put_node(node.number, saved)
        self.storage.record([(node.number, saved)], [])

    def forget(self, number: int) -> None:
        """The kernel no longer refers to this node. If no folder does either, it goes."""
        if number < FIRST_NEW and number not in self.saved_frozen:
            return
        node = self.maybe_node(number)
        if node is not None and node.links == 0:
            if stat.S_ISDIR(node.mode) and number < FIRST_NEW:
                for name in self.tables.whiteouts(number):
                    self.put_entry(number, name, None)
            self.delete(node)
            del self._nodes[number]
            self.record()

    async def run(self) -> None:
        """Keep the overlay on the disk until it is closed, or this task is cancelled."""
        try:
            with self._upkeep:
                if self._storage:
                    await self._storage.run()
                await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await self._close()

    def discard(self) -> None:
        """The overlay is about to be deleted, so closing it need not wait for the disk."""
        if self._storage:
            self._storage.interrupt()

    async def close(self) -> None:
        self._upkeep.cancel()
        await self._stopped.wait()

    async def _close(self) -> None:
        try:
            if self._storage:
                self.quota.stores.remove(self)
                self._delete_unlinked()
                await self._storage.close()
        finally:
            self.tables.database.close()
            self._stopped.set()

    def _cache(self, node: Node) -> None:
        if len(self._nodes) >= _CACHED_NODES:
            for number in list(islice(self._nodes, _CACHED_NODES // 10)):
                self._evicted[number] = self._nodes.pop(number)
        self._nodes[node.number] = node

    def _count(self) -> None:
        """Add up the database, then correct for the changes that recovery has replayed."""
        database = self.tables.database
        query = database.query
        self.saved_frozen = {
            n for (n,) in query("SELECT number FROM all_nodes WHERE number < ?", (FIRST_NEW,))
        }
        self.live_bytes = int(query("SELECT total(allocated + length(xattrs)) FROM all_nodes").fetchone()[0])
        self.used_inodes: int = query("SELECT count(node) FROM all_entries").fetchone()[0]
        nodes, entries = self.tables.uncommitted()
        for number, saved in nodes:
            self.live_bytes += _bytes_of(saved) - _bytes_of(database.node(number))
            if number < FIRST_NEW:
                (self.saved_frozen.add if saved else self.saved_frozen.discard)(number)
        for folder, name, entry in entries:
            self.used_inodes += names_node(entry) - names_node(database.entry(folder, name))

    def _delete_unlinked(self) -> None:
        """Call it when no process can have a file open."""
        for number in self.unlinked():
            self.forget(number)


def names_node(entry: Entry | None) -> bool:
    """Whether it counts against the inode quota: a whiteout does not."""
    return entry is not None and entry[0] is not None


def _bytes_of(saved: Row | None) -> int:
    return (node := Node(*saved)).allocated + len(node.xattrs) if saved else 0
