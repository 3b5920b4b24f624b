"""The overlay's nodes and folder entries, with a bounded cache in front and the quota counted.

A content file is deleted only after the commit that forgets it, so a crash can leave a file too
many, which recovery removes, but never one too few.
"""

import logging
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio

from ..refusals import NoSpace
from ..tree.frozen import FIRST_NEW, FrozenTree
from .database import Database
from .files import Files
from .node import COLUMNS, Node, row

log = logging.getLogger(__name__)

_COMMIT_AFTER = 0.02
_CACHED_NODES = 20_000
_NANOSECONDS = 10**9
_SELECT = f"SELECT {', '.join(COLUMNS)} FROM nodes WHERE number = ?"
_SAVE = f"REPLACE INTO nodes ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})"


@dataclass
class Quota:
    """Shared by the overlays of one mount, since `df` shows one figure for it."""

    bytes: int
    inodes: int
    """Counted as names, so that hard links are bounded too."""
    stores: list["Store"] = field(default_factory=list)

    @property
    def used_bytes(self) -> int:
        return sum([store.used_bytes for store in self.stores])

    @property
    def used_inodes(self) -> int:
        return sum([store.used_inodes for store in self.stores])


class Store:
    def __init__(self, tree: FrozenTree, folder: Path | None, quota: Quota) -> None:
        self.quota = quota
        self.database = Database(folder)
        self._tree = tree
        self._files = Files(folder / "files") if folder else None
        self._nodes: dict[int, Node] = {}
        self._dirty: dict[int, Node] = {}
        self._doomed: list[int] = []
        self._chores = trio.Event()
        self._upkeep = trio.CancelScope()
        self._stopped = trio.Event()
        query = self.database.query
        facts = dict(query("SELECT name, value FROM facts"))
        self._next: int = facts.get("next", FIRST_NEW)
        if self._files:
            if facts.get("open"):
                self._recover(self._files)
            self._set_fact("open", True)
            quota.stores.append(self)
            self.commit()
        self.saved_frozen = {n for (n,) in query("SELECT number FROM nodes WHERE number < ?", (FIRST_NEW,))}
        self.used_bytes = int(query("SELECT total(allocated) FROM nodes").fetchone()[0])
        self.used_inodes: int = query("SELECT count(node) FROM entries").fetchone()[0]

    @property
    def files(self) -> Files:
        assert self._files is not None
        return self._files

    def node(self, number: int) -> Node:
        node = self._nodes.get(number)
        if node is None:
            if number >= FIRST_NEW or number in self.saved_frozen:
                node = Node(*self.database.query(_SELECT, (number,)).fetchone())
                node.saved = True
            else:
                parent, name, mode, size, links, age, checked = self._tree.entry(number)
                uid, gid, seconds, _ = self._tree.stamp
                time = (seconds + age) * _NANOSECONDS
                node = Node(
                    number, parent, name, mode, uid, gid, links, size, time, time, time, True, checked
                )
            self._nodes[number] = node
            if len(self._nodes) > _CACHED_NODES:
                self._chores.set()
        return node

    def maybe_node(self, number: int) -> Node | None:
        """`node`, for a number that may belong to a folder which is gone."""
        gone = number >= FIRST_NEW and number not in self._nodes
        return None if gone and not self.database.query(_SELECT, (number,)).fetchone() else self.node(number)

    def is_untouched(self) -> bool:
        """Any change saves a frozen node, if only the folder that it was made in."""
        return not self.saved_frozen

    def saved_folders(self, limit: int) -> set[int]:
        statement = "SELECT number FROM nodes WHERE mode >> 12 = ? LIMIT ?"
        stored = {number for (number,) in self.database.query(statement, (stat.S_IFDIR >> 12, limit))}
        return stored | {number for number, node in self._dirty.items() if stat.S_ISDIR(node.mode)}

    def take_number(self) -> int:
        """Numbers inodes and orders entries. None is given twice."""
        self._next += 1
        return self._next - 1

    def save(self, node: Node) -> None:
        if not self._dirty:
            self._chores.set()
        self._dirty[node.number] = node
        if not node.saved:
            node.saved = True
            self._nodes[node.number] = node
            if node.number < FIRST_NEW:
                self.saved_frozen.add(node.number)

    def forget(self, number: int) -> None:
        """The kernel no longer refers to this node. If no folder does either, it goes."""
        if number < FIRST_NEW and number not in self.saved_frozen:
            return
        node = self.node(number)
        if node.links == 0:
            self.used_bytes -= node.allocated
            self._nodes.pop(number)
            self._dirty.pop(number, None)
            self.saved_frozen.discard(number)
            self._delete_rows(number, stat.S_ISDIR(node.mode))
            if stat.S_ISREG(node.mode) and not node.lower:
                self.files.let_go(number)
                self._doomed.append(number)
            self._chores.set()

    def entry(self, folder: int, name: bytes) -> tuple[int | None] | None:
        """None if the overlay says nothing of this name; `(None,)` if it is a whiteout."""
        statement = "SELECT node FROM entries WHERE folder = ? AND name = ?"
        found: tuple[int | None] | None = self.database.query(statement, (folder, name)).fetchone()
        return found

    def entries(self, folder: int, after: int = 0, limit: int = -1) -> list[tuple[bytes, int | None, int]]:
        """Name, node and position, oldest first."""
        statement = (
            "SELECT name, node, position FROM entries WHERE folder = ? AND position > ? ORDER BY 3 LIMIT ?"
        )
        return self.database.query(statement, (folder, after, limit)).fetchall()

    def count_entries(self, folder: int) -> tuple[int, int]:
        """How many are whiteouts, and whether any is not."""
        live = "SELECT 1 FROM entries WHERE folder = ? AND position > 0 LIMIT 1"
        if self.database.query(live, (folder,)).fetchone():
            return 0, True
        (whiteouts,) = self.database.query(
            "SELECT count(*) FROM entries WHERE folder = ?", (folder,)
        ).fetchone()
        return whiteouts, False

    def put_entry(self, folder: int, name: bytes, node: int | None) -> None:
        # Whiteouts have position 0, so that a listing never has to step over them.
        position = 0 if node is None else self.take_number()
        self.database.change("REPLACE INTO entries VALUES (?, ?, ?, ?)", (folder, name, node, position))

    def repoint_entry(self, folder: int, name: bytes, node: int) -> None:
        self.database.change(
            "UPDATE entries SET node = ? WHERE folder = ? AND name = ?", (node, folder, name)
        )

    def delete_entry(self, folder: int, name: bytes) -> None:
        self.database.change("DELETE FROM entries WHERE folder = ? AND name = ?", (folder, name))

    def require_room(self, size: int = 0, inodes: int = 0) -> None:
        if size > 0 and self.quota.used_bytes + size > self.quota.bytes:
            raise NoSpace("the overlay's byte quota is used up")
        if inodes and self.quota.used_inodes + inodes > self.quota.inodes:
            raise NoSpace("the overlay's inode quota is used up")
        if self.database.full:
            self.commit()
            self._delete_doomed()
            self.commit()
            if self.database.full:
                raise NoSpace("the disk that holds the state folder is full")

    def charge(self, node: Node, allocated: int) -> None:
        self.used_bytes += allocated - node.allocated
        node.allocated = allocated

    def commit(self) -> None:
        if self._dirty:
            for node in self._dirty.values():
                self.database.change(_SAVE, row(node))
            self._dirty.clear()
            self._set_fact("next", self._next)
        self.database.commit()

    async def run(self) -> None:
        """Commit soon after each change, and trim the cache: both only between operations."""
        try:
            with self._upkeep:
                while True:
                    await self._chores.wait()
                    await trio.sleep(_COMMIT_AFTER)
                    self._chores = trio.Event()
                    await self._do_chores()
        finally:
            self._close()
            self._stopped.set()

    async def close(self) -> None:
        self._upkeep.cancel()
        await self._stopped.wait()

    async def _do_chores(self) -> None:
        try:
            self.commit()
        except NoSpace as error:
            log.warning("the overlay's latest changes are not stored yet", extra={"reason": str(error)})
            self._chores.set()
            await trio.sleep(1)
            return
        if len(self._nodes) > _CACHED_NODES:
            older = list(self._nodes.values())[: -_CACHED_NODES // 2]
            for node in older:
                if not node.pins:
                    del self._nodes[node.number]
        if self._doomed:
            doomed, self._doomed = self._doomed, []
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self.files.delete, doomed)

    def _close(self) -> None:
        if self._files:
            self.quota.stores.remove(self)
            # On a full disk the overlay stays marked open, and the next mount recovers it.
            with suppress(NoSpace):
                self._sweep_unlinked()
                self.commit()
                self._delete_doomed()
                self._set_fact("open", False)
                self.commit()
            self._files.close()
        self.database.close()

    def _sweep_unlinked(self) -> None:
        self.commit()
        for number, mode in self.database.query("SELECT number, mode FROM nodes WHERE links = 0").fetchall():
            self._delete_rows(number, stat.S_ISDIR(mode))
            self._doomed.append(number)

    def _recover(self, files: Files) -> None:
        """After a crash: content files are the truth about sizes, and those of no node are removed."""
        self._sweep_unlinked()
        strays = set(os.listdir(files.folder))
        for number, size, allocated in self._written_files():
            found = files.path(number).stat() if str(number) in strays else None
            strays.discard(str(number))
            actual = (found.st_size, found.st_blocks * 512) if found else (0, 0)
            if actual != (size, allocated):
                statement = (
                    "UPDATE nodes SET size = ?, allocated = ?, mtime = ifnull(?, mtime) WHERE number = ?"
                )
                self.database.change(statement, (*actual, found and found.st_mtime_ns, number))
        self.commit()
        self._doomed.clear()
        for name in strays:
            (files.folder / name).unlink()

    def _written_files(self) -> Iterator[tuple[int, int, int]]:
        statement = "SELECT number, size, allocated FROM nodes WHERE NOT lower AND mode >> 12 = ?"
        return iter(self.database.query(statement, (stat.S_IFREG >> 12,)).fetchall())

    def _delete_rows(self, number: int, is_folder: bool) -> None:
        self.database.change("DELETE FROM nodes WHERE number = ?", (number,))
        if is_folder:
            self.database.change("DELETE FROM entries WHERE folder = ?", (number,))

    def _delete_doomed(self) -> None:
        self.files.delete(self._doomed)
        self._doomed.clear()

    def _set_fact(self, name: str, value: object) -> None:
        self.database.change("REPLACE INTO facts VALUES (?, ?)", (name, value))
