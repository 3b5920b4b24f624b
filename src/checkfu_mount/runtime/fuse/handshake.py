"""Asks the kernel for features that pyfuse3 has no way to ask for, by amending libfuse's INIT reply.

For the one exchange, a socket stands in for the session's descriptor. Only flags that the kernel
offered are set. A daemon that takes over replays the saved request to libfuse, and drops the reply.
The layouts are `fuse_init_in` and `fuse_init_out` of `linux/fuse.h`.
"""

import os
import socket
import struct

from ..keeper.device import BUFFER, IN_FLAGS, INIT_EXT

_OUT_FLAGS = 16 + 12  # after fuse_out_header, major, minor and max_readahead; max_background follows
_OUT_FLAGS2 = 16 + 32

# A lookup does not queue behind a listing of the same folder that waits for its check.
_PARALLEL_DIROPS = 1 << 18
# The daemon clears set-id bits itself, so the kernel need not ask for the mode before each chown. With the
# second version of the flag, it does not ask for a file's capabilities before each write either.
_HANDLE_KILLPRIV = 1 << 19 | 1 << 28
# A path through a symlink takes no request. It holds for the whole mount.
_CACHE_SYMLINKS = 1 << 23
# Linux 6.6: shared mappings of files whose reads bypass the page cache.
_DIRECT_IO_ALLOW_MMAP = 1 << 4
# The kernel's default of 12 would let one binding's waiting readahead stall every other's.
_MAX_BACKGROUND = 1024


class Handshake:
    """Stands between the kernel and libfuse for the first request of a connection."""

    def __init__(self, session: int, replayed: bytes | None = None) -> None:
        """Take the kernel's INIT, and leave it where libfuse will read it next."""
        self.session, self._is_replay = session, replayed is not None
        self.request = replayed or os.read(session, BUFFER)
        self._offered, offered2 = struct.unpack_from("II", self.request.ljust(IN_FLAGS + 8), IN_FLAGS)
        self.maps_direct_files = bool(self._offered & INIT_EXT and offered2 & _DIRECT_IO_ALLOW_MMAP)
        """Such a kernel also keeps its pages right when a file is written past them."""
        self._kernel = os.dup(session)
        self._relay, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            os.dup2(theirs.fileno(), session, inheritable=False)
        self._relay.send(self.request)

    def finish(self, cache_symlinks: bool) -> None:
        """Call once libfuse has replied."""
        with self._relay:
            reply = bytearray(self._relay.recv(4096))
        os.dup2(self._kernel, self.session, inheritable=False)
        os.close(self._kernel)
        if self._is_replay:
            return
        (flags,) = struct.unpack_from("I", reply, _OUT_FLAGS)
        wanted = _PARALLEL_DIROPS | _HANDLE_KILLPRIV | INIT_EXT | _CACHE_SYMLINKS * cache_symlinks
        flags |= self._offered & wanted
        struct.pack_into("IHH", reply, _OUT_FLAGS, flags, _MAX_BACKGROUND, _MAX_BACKGROUND * 3 // 4)
        if self.maps_direct_files:
            (flags2,) = struct.unpack_from("I", reply, _OUT_FLAGS2)
            struct.pack_into("I", reply, _OUT_FLAGS2, flags2 | _DIRECT_IO_ALLOW_MMAP)
        os.write(self.session, reply)
