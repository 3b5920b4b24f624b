"""Finds a file of the tree by its number, so that its copy under overlayfs keeps that inode number.

overlayfs notes on each copy a file handle of the original. When the kernel has forgotten the original, it
asks for it by a lookup of "." in that number. A plain answer would give the kernel a dentry without a parent,
which Linux 6.16 and later never revalidate, so each further use of the copy would give ESTALE. The original
is therefore first looked up by its path, and the kernel then uses the dentry that it has.

A child process does that. A thread that waited for its own daemon could not be killed, and the keeper would
wait for that daemon's end for ever.
"""

import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import trio

from ...core.names import join
from ..binding import Binding
from ..overlay.node import Node
from . import origin_holder


class Origins:
    """Starts its child at the first question, which most mounts never ask."""

    def __init__(self, mountpoint: str, places: Mapping[Binding, bytes], tasks: trio.Nursery) -> None:
        """`places` has the path in the mount of each binding that overlayfs covers."""
        self.places = places
        self._mountpoint, self._tasks = mountpoint, tasks
        self._turn = trio.Lock()
        self._holder: trio.socket.SocketType | None = None

    async def find(self, binding: Binding, number: int) -> Node | None:
        """If there is none, overlayfs goes on with a number of the copy's own."""
        if binding not in self.places:
            return None
        try:
            node = await binding.node(number)
        except LookupError:  # a file of `.git` that this mount no longer has
            return None
        async with self._turn:
            is_held = await self._hold(join(self.places[binding], binding.path(node)))
        # Access may have been withdrawn meanwhile.
        return await binding.node(number) if is_held else None

    async def _hold(self, path: bytes) -> bool:
        for _ in range(2):  # once more if somebody has killed the child
            holder = self._holder = self._holder or await self._start_holder()
            with suppress(ConnectionError):
                await holder.send(path)
                if answer := await holder.recv(1):
                    return answer == origin_holder.HELD
            holder.close()
            self._holder = None
        return False

    async def _start_holder(self) -> trio.socket.SocketType:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-IS", origin_holder.__file__, self._mountpoint]
        with theirs:
            await self._tasks.start(partial(trio.run_process, command, stdin=theirs, check=False))
        return trio.socket.from_stdlib_socket(ours)
