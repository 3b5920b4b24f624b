"""Makes each change of names take effect once, although the kernel sends again what a dead daemon had taken.

Other requests are safe to repeat. The kernel has a folder locked from its own check of a name to the reply.
So a folder has at most one change in flight, and a look at the name shows whether that change was made.
An exchange leaves no such sign, so what its first name led to is noted in `Memory` until the reply is sent.

A kernel before 6.9 fails the request instead, and goes on believing that nothing changed. There each change
is noted in `Memory` until its reply, so that the next daemon can have the kernel forget those names.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial

from ..binding import Binding, Caller
from ..keeper.device import can_resend
from ..overlay.node import Node
from .caches import KernelCaches
from .memory import CHANGE, EXCHANGE
from .pump import Pump

# SYMLINK, MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK, CREATE and RENAME2 of `linux/fuse.h`.
_CHANGES_NAMES = (6, 8, 9, 10, 11, 12, 13, 35, 45)

_NO_NOTE = nullcontext()

Place = tuple[int, bytes]


class Once:
    """Its methods are those of `Binding`, with the binding first."""

    def __init__(self, caches: KernelCaches, pump: Pump) -> None:
        memory, resent = caches.memory, pump.takeover.resent if pump.takeover else ()
        self._caches, self._memory, self._pump = caches, memory, pump
        self._after_reply = pump.after_reply.append
        self._unanswered = {row: folder for row, folder, _, _ in memory.rows(CHANGE)}
        changes = {each.inode: each for each in resent if each.taken and each.opcode in _CHANGES_NAMES}
        self._folders = set(changes)
        """Those whose next change an earlier daemon may have made."""
        self._exchanges: dict[int, int] = {}
        """For each of them where it is an exchange that was begun, its row."""
        for row, folder, _, unique in memory.rows(EXCHANGE):
            # From now on the row names its request, in case this daemon dies before that comes.
            if (request := changes.get(folder)) and unique in (0, request.unique):
                memory.cells[row + 2] = request.unique
                self._exchanges[folder] = row
            else:
                memory.remove(row)

    async def make(
        self,
        binding: Binding,
        folder: int,
        name: bytes,
        mode: int,
        caller: Caller,
        device: int = 0,
        target: bytes = b"",
    ) -> Node:
        if (
            self._folders
            and self._is_resent(binding, folder)
            and (made := await binding.lookup(folder, name))
        ):
            return made
        with self._noted(binding, folder):
            return await binding.make(folder, name, mode, caller, device, target)

    async def link(self, binding: Binding, number: int, folder: int, name: bytes, caller: Caller) -> Node:
        if self._is_resent(binding, folder) and (made := await binding.lookup(folder, name)):
            return made
        with self._noted(binding, folder):
            return await binding.link(number, folder, name, caller)

    async def remove(self, binding: Binding, folder: int, name: bytes, caller: Caller) -> None:
        if not (self._folders and self._is_resent(binding, folder)) or await binding.lookup(folder, name):
            with self._noted(binding, folder):
                await binding.remove(folder, name, caller)

    async def rename(
        self, binding: Binding, old: Place, new: Place, caller: Caller, replace: bool, exchange: bool
    ) -> None:
        is_resent = self._is_resent(binding, old[0])
        if not exchange:
            if not is_resent or await binding.lookup(*old):
                with self._noted(binding, old[0]):
                    await binding.rename(old, new, caller, replace, exchange)
            return
        inode = binding.first_inode + old[0]
        number = node.number if (node := await binding.lookup(*old)) else 0
        row = self._exchanges.pop(inode, None) or self._memory.add(EXCHANGE | inode, number)
        try:
            if self._memory.cells[row + 1] == number:
                with self._noted(binding, old[0]):
                    await binding.rename(old, new, caller, replace, exchange)
        finally:
            self._after_reply(partial(self._memory.remove, row))

    async def outdate_failed(self, bindings: Iterable[Binding]) -> None:
        """Have the kernel forget what an earlier daemon changed for a request that then failed."""
        for binding in () if self._kernel_resends else bindings:
            if last := binding.store.storage.last_recovered:
                names = [(folder, name) for folder, name, _ in last[1]]
                # Not if it was answered: a process that stands in a forgotten folder loses its `getcwd`.
                folders = {binding.first_inode + folder for folder, _ in names}
                has_failed = not folders.isdisjoint(self._unanswered.values())
                await self._caches.outdate(binding, [number for number, _ in last[0]], names * has_failed)
        while self._unanswered:
            self._memory.remove(self._unanswered.popitem()[0])

    @cached_property
    def _kernel_resends(self) -> bool:
        return can_resend(self._pump.handshake.request)

    def _noted(self, binding: Binding, folder: int) -> AbstractContextManager[None]:
        return _NO_NOTE if self._kernel_resends else self._noted_until_reply(binding.first_inode + folder)

    @contextmanager
    def _noted_until_reply(self, folder: int) -> Iterator[None]:
        row = self._memory.add(CHANGE | folder, 0)
        try:
            yield
        finally:
            self._after_reply(partial(self._memory.remove, row))

    def _is_resent(self, binding: Binding, folder: int) -> bool:
        inode = binding.first_inode + folder
        is_resent = inode in self._folders
        self._folders.discard(inode)
        return is_resent
