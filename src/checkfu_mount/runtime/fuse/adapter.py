"""The pyfuse3 handlers. They translate numbers, flags and attributes, and decide nothing.

Handlers that are left out answer ENOSYS once, after which the kernel stops asking: extended
attributes, `flush` and `access`. The kernel does locks by itself.
"""

import functools
import os
import stat
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import EntryAttributes, FileHandleT, FileInfo, InodeT, ModeT, RequestContext

from ...core.limits import NAME_BYTES
from ..binding import Attributes, Binding, Handle
from ..late_pages import LatePages
from ..layout import Layout
from ..overlay.node import DISK_BLOCK, Node
from ..refusals import AcrossBindings, Denied, InDoubt, Unsupported
from .attributes import attributes_of, storable
from .boundary import translate
from .caches import KernelCaches
from .once import Once
from .origins import Origins
from .pump import Pump

P = ParamSpec("P")
R = TypeVar("R")
Handler = Callable[Concatenate["Adapter", P], Coroutine[Any, Any, R]]

_BY_HANDLE = {"read", "write", "readdir", "fsync"}


def handler(method: Handler[P, R]) -> Handler[P, R]:
    name = method.__name__

    @functools.wraps(method)
    async def guarded(self: "Adapter", /, *arguments: P.args, **options: P.kwargs) -> R:
        self.calls[name] += 1
        try:
            return await method(self, *arguments, **options)
        except Exception as error:
            raise self.failure(name, error, arguments) from None

    return guarded


class Adapter(pyfuse3.Operations):
    """Finds the binding that a request is for, calls it, and turns the result into a reply."""

    def __init__(
        self,
        layout: Layout,
        caches: KernelCaches,
        pump: Pump,
        origins: Origins,
        late_pages: Mapping[Binding, LatePages],
    ) -> None:
        self.pump, self._late_pages = pump, late_pages
        self.supports_dot_lookup, self._origins = bool(origins.places), origins
        self.calls: Counter[str] = Counter()
        self.errors: Counter[int] = Counter()
        self.layout, self._caches = layout, caches
        self.once = Once(caches, pump)
        self._locate = layout.locate
        self._handles, self._open = caches.handles, caches.handles.open
        self._looked_up = caches.looked_up

    def failure(self, operation: str, error: Exception, arguments: Sequence[Any]) -> pyfuse3.FUSEError:
        if isinstance(error, Denied | InDoubt):
            inode, caller = (
                self._handles.describe(arguments[0])
                if operation in _BY_HANDLE
                else (arguments[0], arguments[-1])
            )
            binding, number = self._locate(inode)
            path = binding.path(node) if (node := _node_if_any(binding, number)) else b""
            binding.trail.record(caller.pid, "denied", path, f"{operation}: {error}")
            if operation == "write" and binding.gate.awaits_last_pages:
                self._late_pages[binding].keep(number, *arguments[1:])
        translated = translate(operation, error)
        self.errors[translated.errno] += 1
        return translated

    @handler
    async def lookup(self, parent_inode: InodeT, name: bytes, ctx: RequestContext) -> EntryAttributes:
        binding, folder = self._locate(parent_inode)
        node = await (self._origins.find(binding, folder) if name == b"." else binding.lookup(folder, name))
        if node is None:
            missing = EntryAttributes()
            missing.entry_timeout = binding.gate.cache_seconds()
            return missing
        if binding is self.layout.top:
            binding, node = self.layout.cross(node)
        entry = self._entry(binding, node)
        if binding.is_answer(node):
            entry.entry_timeout = 0
        return entry

    @handler
    async def forget(self, inode_list: Sequence[tuple[InodeT, int]]) -> None:
        for inode, lookups in inode_list:
            try:
                if self._caches.forget(inode, lookups):
                    binding, number = self._locate(inode)
                    binding.forget(number)
            except Exception as error:
                # There is no reply to put an errno in.
                translate("forget", error)

    @handler
    async def getattr(self, inode: InodeT, ctx: RequestContext) -> EntryAttributes:
        binding, number = self._locate(inode)
        return attributes_of(binding, await binding.node(number))

    @handler
    async def setattr(
        self,
        inode: InodeT,
        attr: EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: FileHandleT | None,
        ctx: RequestContext,
    ) -> EntryAttributes:
        binding, number = self._locate(inode)
        wanted = Attributes(
            attr.st_size if fields.update_size else None,
            attr.st_mode if fields.update_mode else None,
            attr.st_uid if fields.update_uid else None,
            attr.st_gid if fields.update_gid else None,
            storable(attr.st_atime_ns) if fields.update_atime else None,
            storable(attr.st_mtime_ns) if fields.update_mtime else None,
        )
        return attributes_of(binding, await binding.change(number, wanted, ctx))

    @handler
    async def readlink(self, inode: InodeT, ctx: RequestContext) -> bytes:
        binding, number = self._locate(inode)
        return await binding.readlink(number, ctx)

    @handler
    async def open(self, inode: InodeT, flags: int, ctx: RequestContext) -> FileInfo:
        binding, number = self._locate(inode)
        access = flags & os.O_ACCMODE
        reads, writes = access != os.O_WRONLY, access != os.O_RDONLY
        handle = await binding.open(number, ctx, reads, writes, bool(flags & os.O_TRUNC))
        # The page cache could show a reader zeros where a direct writer has just extended the file.
        return self._file_info(handle, flags, direct=inode in self._handles.direct_writers)

    @handler
    async def create(
        self, parent_inode: InodeT, name: bytes, mode: ModeT, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        binding, folder = self._locate(parent_inode)
        node = await self.once.make(binding, folder, name, mode, ctx)
        # The kernel drops written pages at the next `stat`, so filling them only costs time and requests.
        direct = flags & os.O_ACCMODE == os.O_WRONLY and self.pump.handshake.maps_direct_files
        return self._file_info(Handle(binding, node, ctx, True), flags, direct), self._entry(binding, node)

    @handler
    async def read(self, fh: FileHandleT, off: int, size: int) -> bytes:
        handle = self._open.get(fh) or await self._inherit(fh)
        return await handle.binding.read(handle, off, size)

    @handler
    async def write(self, fh: FileHandleT, off: int, buf: bytes) -> int:
        handle = self._open.get(fh) or await self._inherit(fh)
        return await handle.binding.write(handle, off, buf)

    @handler
    async def fsync(self, fh: FileHandleT, datasync: bool) -> None:
        handle = self._open.get(fh) or await self._inherit(fh)
        await handle.binding.sync(handle)

    @handler
    async def release(self, fh: FileHandleT) -> None:
        self._handles.remove(fh)

    fsyncdir = fsync
    releasedir = release

    @handler
    async def opendir(self, inode: InodeT, ctx: RequestContext) -> FileHandleT:
        binding, number = self._locate(inode)
        return FileHandleT(self._handles.add(await binding.open(number, ctx, True, False, False)))

    @handler
    async def readdir(self, fh: FileHandleT, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        handle = self._open.get(fh) or await self._inherit(fh)
        binding = handle.binding
        for name, node, position in await binding.listing(handle, start_id):
            owner, node = self.layout.cross(node) if binding is self.layout.top else (binding, node)
            if not pyfuse3.readdir_reply(token, name, attributes_of(owner, node), position):
                break
            # The kernel does not count `.` and `..`.
            if position > 2:
                self._looked_up(owner.first_inode + node.number)

    @handler
    async def mkdir(
        self, parent_inode: InodeT, name: bytes, mode: ModeT, ctx: RequestContext
    ) -> EntryAttributes:
        binding, folder = self._locate(parent_inode)
        return self._entry(binding, await self.once.make(binding, folder, name, stat.S_IFDIR | mode, ctx))

    @handler
    async def mknod(
        self, parent_inode: InodeT, name: bytes, mode: ModeT, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        binding, folder = self._locate(parent_inode)
        return self._entry(binding, await self.once.make(binding, folder, name, mode, ctx, device=rdev))

    @handler
    async def symlink(
        self, parent_inode: InodeT, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        binding, folder = self._locate(parent_inode)
        return self._entry(
            binding, await self.once.make(binding, folder, name, stat.S_IFLNK | 0o777, ctx, target=target)
        )

    @handler
    async def link(
        self, inode: InodeT, new_parent_inode: InodeT, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        binding, number, folder = self._together(inode, new_parent_inode)
        return self._entry(binding, await self.once.link(binding, number, folder, new_name, ctx))

    @handler
    async def unlink(self, parent_inode: InodeT, name: bytes, ctx: RequestContext) -> None:
        binding, folder = self._locate(parent_inode)
        await self.once.remove(binding, folder, name, ctx)

    rmdir = unlink

    @handler
    async def rename(
        self,
        parent_inode_old: InodeT,
        name_old: bytes,
        parent_inode_new: InodeT,
        name_new: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        binding, old, new = self._together(parent_inode_old, parent_inode_new)
        if flags & ~(pyfuse3.RENAME_NOREPLACE | pyfuse3.RENAME_EXCHANGE):
            raise Unsupported
        replace, exchange = not flags & pyfuse3.RENAME_NOREPLACE, bool(flags & pyfuse3.RENAME_EXCHANGE)
        await self.once.rename(binding, (old, name_old), (new, name_new), ctx, replace, exchange)

    @handler
    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        quota, found = self.layout.quota, pyfuse3.StatvfsData()
        found.f_bsize = found.f_frsize = DISK_BLOCK
        found.f_blocks, found.f_files = quota.bytes // DISK_BLOCK, quota.inodes
        found.f_bfree = found.f_bavail = max(quota.bytes - quota.used_bytes, 0) // DISK_BLOCK
        found.f_ffree = found.f_favail = max(quota.inodes - quota.used_inodes, 0)
        found.f_namemax = NAME_BYTES
        return found

    def _together(self, one: int, other: int) -> tuple[Binding, int, int]:
        (binding, first), (second_binding, second) = self._locate(one), self._locate(other)
        if binding is not second_binding:
            raise AcrossBindings
        return binding, first, second

    def _entry(self, binding: Binding, node: Node) -> EntryAttributes:
        self._looked_up(binding.first_inode + node.number)
        return attributes_of(binding, node)

    def _file_info(self, handle: Handle, flags: int, direct: bool) -> FileInfo:
        # Past the page cache, each read(2) comes here to be checked. That cannot be asked for later.
        node, binding = handle.node, handle.binding
        if not direct and binding.gate.lease is None:
            direct = node.checked or binding.store.may_regain_tree_bytes(node)
        # The kernel honours O_SYNC only for writes that go through its page cache.
        handle.syncs = direct and bool(flags & os.O_DSYNC)
        return FileInfo(FileHandleT(self._handles.add(handle, direct)), direct, not direct)

    async def _inherit(self, fh: int) -> Handle:
        """A handle of an earlier daemon's, at its first use. Each operation then passes the gate as usual."""
        inode, opener, writes, syncs = self._handles.inherited[fh]
        binding, number = self._locate(inode)
        # Not through the gate if it can be helped: a closing binding still takes dirty pages.
        node = _node_if_any(binding, number) or await binding.node(number)
        return self._open.setdefault(fh, Handle(binding, node, opener, writes, syncs=syncs))


def _node_if_any(binding: Binding, number: int) -> Node | None:
    """A binding that was closed before this daemon began has no tree, though the kernel has its inodes."""
    with suppress(LookupError):
        return None if binding.gate.erased else binding.store.maybe_node(number)
    return None
