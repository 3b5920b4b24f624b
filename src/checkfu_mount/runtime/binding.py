"""One binding as a filesystem: each operation takes the gate, then the tree or the overlay.

This is the only caller of the namespace and the contents on the sandbox's behalf, so this file
shows which operations are checked, which are recorded, and which a settlement pauses.
"""

import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, Protocol

from ..core.manifest import ROOT
from .audit import Trail
from .authority.gate import Gate
from .authority.table import Need
from .overlay import xattrs
from .overlay.contents import Contents
from .overlay.namespace import Listed, Namespace
from .overlay.node import SET_ID, Node
from .overlay.store import Store
from .pause import Pause
from .refusals import Exists, ReadOnly
from .tree.frozen import FIRST_NEW, FrozenTree


class Caller(Protocol):
    """The thread that made a request, and its user."""

    @property
    def pid(self) -> int: ...
    @property
    def uid(self) -> int: ...
    @property
    def gid(self) -> int: ...


class Watcher(Protocol):
    """Hears of every change, and answers questions about them: each name in its folder is one."""

    folder: int

    def changed(self, path: bytes | None) -> None:
        """`path` is None if anything may have changed."""

    def answer(self, question: bytes, names: Namespace, root: Node) -> int | None:
        """The number of a new file that holds the answer."""


class Attributes(NamedTuple):
    """What to change; None leaves a field alone."""

    size: int | None = None
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    atime: int | None = None
    mtime: int | None = None


@dataclass(slots=True, eq=False)
class Handle:
    """An open file or folder."""

    binding: "Binding"
    node: Node
    caller: Caller
    writes: bool
    has_written: bool = False
    syncs: bool = False
    """Each write is to be durable, and the kernel will not follow it with an fsync of its own."""


class Binding:
    """The filesystem operations of one binding, by the numbers of its nodes."""

    def __init__(
        self, tree: FrozenTree, store: Store, gate: Gate, trail: Trail, watcher: Watcher | None = None
    ) -> None:
        self.tree, self.store, self.gate, self.trail = tree, store, gate, trail
        self.first_inode = tree.stamp.first_inode
        self.pause = Pause()
        self.refused_writes = 0
        """Writes through handles that were opened before the binding turned read-only."""
        self.names = Namespace(tree, store)
        self._contents = Contents(tree, store)
        self.root = store.node(ROOT)
        self._content, self._version_entries = tree.content, len(tree.manifest)
        self._watcher = watcher
        self._questions = watcher.folder if watcher else None
        if not store.is_untouched():
            self._tell_watcher(None)

    async def node(self, number: int) -> Node:
        await self.gate.admit(_names_of(number))
        return self.store.node(number)

    async def lookup(self, folder: int, name: bytes) -> Node | None:
        await self.gate.admit(_names_of(folder))
        if self._watcher and folder == self._questions:
            answer = self._watcher.answer(name, self.names, self.root)
            return None if answer is None else self.store.node(answer)
        if self._version_entries <= folder < FIRST_NEW:
            await self._prepare(folder, name)
        found = self.names.find(self.store.node(folder), name)
        if found is not None and found.number < FIRST_NEW <= folder:
            await self.gate.admit(Need.TREE_NAMES)
            found = self.names.find(self.store.node(folder), name)
        return found

    async def open(self, number: int, caller: Caller, reads: bool, writes: bool, truncates: bool) -> Handle:
        await self.gate.admit(_names_of(number))
        if writes or truncates:
            await self._may_change()
        node = self.store.node(number)
        if truncates:
            _clear_set_id_unless_root(node, caller)
            self._contents.truncate(node, 0)
            self._changed(caller, "write", node)
        elif reads and not self.is_answer(node):
            self.trail.record(caller.pid, "list" if stat.S_ISDIR(node.mode) else "read", self.path(node))
        return Handle(self, node, caller, writes)

    def forget(self, number: int) -> None:
        if not self.gate.erased:
            self.store.forget(number)

    async def read(self, handle: Handle, offset: int, size: int) -> bytes:
        node = handle.node
        await self.gate.admit(Need.OWN_BYTES)
        checked = node.checked
        if node.lower and node.number < self._version_entries and offset < node.size:
            size = min(size, node.size - offset)
            data = await self._content.read(node.number, offset, size)
        else:
            data = await self._contents.read(node, offset, size)
        await self.gate.admit(Need.TREE_BYTES if data and checked else Need.OWN_BYTES)
        return data

    async def readlink(self, number: int, caller: Caller) -> bytes:
        node = await self.node(number)
        self.trail.record(caller.pid, "read", self.path(node))
        if not node.lower:
            return node.target
        target = await self.tree.read(number, 0, node.size)
        await self.gate.admit(Need.TREE_BYTES)
        return target

    async def listing(self, handle: Handle, after: int) -> Iterator[Listed]:
        """The caller uses it up without awaiting. Its names are made ready before the check."""
        folder = handle.node
        await self.gate.admit(Need.OWN_NAMES)
        if self._version_entries <= folder.number < FIRST_NEW:
            await self._prepare(folder.number, None)
        entries = self.names.listing(folder, after)
        if not folder.checked or after >= FIRST_NEW:
            return entries
        first = list(islice(entries, 3))
        if not any(2 < entry.position < FIRST_NEW for entry in first):
            return chain(first, entries)
        await self.gate.admit(Need.TREE_BYTES)
        return self.names.listing(folder, after)

    async def write(self, handle: Handle, offset: int, data: bytes) -> int:
        node = handle.node
        await self._may_write()
        if self._contents.needs_copy(node):
            await self._contents.copy_up(node, node.size, self._may_write)
        if node.mode & SET_ID:
            _clear_set_id_unless_root(node, handle.caller)
        self._changed(None if handle.has_written else handle.caller, "write", node)
        handle.has_written = True
        written = self._contents.write(node, offset, data)
        if handle.syncs:
            await self._contents.sync(node)
        return written

    async def sync(self, handle: Handle) -> None:
        await self.gate.admit(Need.OWN_NAMES)
        if handle.node.saved:
            await self._contents.sync(handle.node)

    async def change(self, number: int, wanted: Attributes, caller: Caller) -> Node:
        await self._may_change()
        node = self.store.node(number)
        size, mode, uid, gid, atime, mtime = wanted
        if size is not None:
            if size and self._contents.needs_copy(node):
                await self._contents.copy_up(node, size, self._may_change)
            _clear_set_id_unless_root(node, caller)
            self._contents.truncate(node, size)
        elif node.mode & SET_ID and _is_change_of_owner(node, wanted, caller):
            _clear_set_id(node)
        if mode is not None:
            node.mode = stat.S_IFMT(node.mode) | stat.S_IMODE(mode)
        if uid is not None:
            node.uid = uid
        if gid is not None:
            node.gid = gid
        if atime is not None:
            node.atime = atime
        if mtime is not None:
            node.mtime = mtime
        node.ctime = time.time_ns()
        self.store.save(node)
        self._changed(caller, "write", node)
        return node

    async def change_xattr(self, number: int, name: bytes, value: bytes | None, caller: Caller) -> None:
        await self._may_change()
        node = self.store.node(number)
        xattrs.change(self.store, node, name, value)
        self._changed(caller, "write", node)

    async def make(
        self, folder: int, name: bytes, mode: int, caller: Caller, device: int = 0, target: bytes = b""
    ) -> Node:
        await self._may_change()
        node = self.names.make(self.store.node(folder), name, mode, caller.uid, caller.gid, device, target)
        self._changed(caller, "write", node)
        return node

    async def link(self, number: int, folder: int, name: bytes, caller: Caller) -> Node:
        await self._may_change()
        node = self.store.node(number)
        self.names.link(node, self.store.node(folder), name)
        self._changed(caller, "write", node)
        return node

    async def remove(self, folder: int, name: bytes, caller: Caller) -> None:
        await self._may_change()
        self.names.remove(self.store.node(folder), name)
        self._note(caller, "delete", self.names.path(folder, name))

    async def rename(
        self, old: tuple[int, bytes], new: tuple[int, bytes], caller: Caller, replace: bool, exchange: bool
    ) -> None:
        await self._may_change()
        old_path, new_path = self.names.path(*old), self.names.path(*new)
        places = (self.store.node(old[0]), old[1], self.store.node(new[0]), new[1])
        if not replace and self.names.find(*places[2:]):
            raise Exists
        moved = self.names.exchange(*places) if exchange else (self.names.rename(*places),)
        self._note(caller, "rename_from", old_path)
        self._note(caller, "rename_to", new_path)
        if any(stat.S_ISDIR(node.mode) for node in moved):
            self._tell_watcher(None)

    def rolled_back(self) -> None:
        """Any name may now lead elsewhere."""
        self.names.forget_paths()
        self._tell_watcher(None)

    def is_answer(self, node: Node) -> bool:
        """Whether it is the watcher's. Its name leads to another file next time, so must not be cached."""
        return node.parent == self._questions

    def path(self, node: Node) -> bytes:
        return self.names.path(node.parent, node.name)

    async def _prepare(self, folder: int, name: bytes | None) -> None:
        """A subtree may have to fetch its names first, and access may be withdrawn meanwhile."""
        await self.tree.prepare(folder, name)
        await self.gate.admit(Need.TREE_NAMES)

    async def _may_change(self, need: Need = Need.CHANGE) -> None:
        await self.gate.admit(need)
        while self.pause:
            with self.gate.guard(need):
                await self.pause.over()
            await self.gate.admit(need)

    async def _may_write(self) -> None:
        try:
            await self._may_change(Need.WRITE)
        except ReadOnly:
            self.refused_writes += 1
            raise

    def _changed(self, caller: Caller | None, action: str, node: Node) -> None:
        self._note(caller, action, self.names.path(node.parent, node.name))
        if node.aliased and not stat.S_ISDIR(node.mode):
            self._tell_watcher(None)

    def _note(self, caller: Caller | None, action: str, path: bytes) -> None:
        self._tell_watcher(path)
        if caller is not None:
            self.trail.record(caller.pid, action, path)

    def _tell_watcher(self, path: bytes | None) -> None:
        if self._watcher:
            self._watcher.changed(path)


def _clear_set_id_unless_root(node: Node, caller: Caller) -> None:
    if caller.uid != 0:
        _clear_set_id(node)


def _clear_set_id(node: Node) -> None:
    """The kernel leaves this to the filesystem, at a write, a truncation and a change of owner."""
    if not stat.S_ISDIR(node.mode):
        node.mode &= ~(SET_ID if node.mode & stat.S_IXGRP else stat.S_ISUID)


def _is_change_of_owner(node: Node, wanted: Attributes, caller: Caller) -> bool:
    """`chown` with -1 for both ids changes nothing else, and the kernel lets anybody ask for it."""
    if wanted == Attributes():
        return caller.uid in (0, node.uid)
    return wanted.uid is not None or wanted.gid is not None


def _names_of(number: int) -> Need:
    return Need.TREE_NAMES if number < FIRST_NEW else Need.OWN_NAMES
