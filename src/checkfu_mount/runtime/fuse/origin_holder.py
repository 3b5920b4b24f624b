"""A child of the daemon that looks paths up in the mount, beneath its overlays. `origins.py` says why.

It is run as a script, with the mountpoint as its argument and a socket as its standard input. Each message
is a path, and each answer says whether that file is now held. It ends when the daemon does.
"""

import ctypes
import os
import select
import socket
import sys
from collections import deque
from contextlib import suppress

HELD, NOT_HELD = b"1", b"0"

_OPEN_TREE, _AT_FDCWD, _OPEN_TREE_CLONE = 428, -100, 1
_LONGEST_PATH = 1 << 16
# The kernel needs a file held only until it has read the daemon's reply. Longer would keep the mount busy.
_MOST_HELD, _IDLE_SECONDS = 64, 1.0

_libc = ctypes.CDLL(None, use_errno=True)


def _hold(mountpoint: bytes, path: bytes) -> int:
    # A detached copy of the mount has nothing mounted on it, so paths in it lead to the frozen tree.
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC
    place: int = _libc.syscall(*map(ctypes.c_long, (_OPEN_TREE, _AT_FDCWD)), mountpoint, ctypes.c_long(flags))
    if place < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    # Name by name, since a tree's paths can be longer than the kernel takes.
    for name in path.split(b"/"):
        folder = place
        try:
            place = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        finally:
            os.close(folder)
    return place


def _serve(daemon: socket.socket, mountpoint: bytes) -> None:
    held: deque[int] = deque()
    while True:
        is_idle = not select.select([daemon], [], [], _IDLE_SECONDS if held else None)[0]
        while len(held) > (0 if is_idle else _MOST_HELD):
            os.close(held.popleft())
        if is_idle:
            continue
        if not (path := daemon.recv(_LONGEST_PATH)):
            return
        try:
            held.append(_hold(mountpoint, path))
        except OSError:
            daemon.send(NOT_HELD)
        else:
            daemon.send(HELD)


if __name__ == "__main__":
    with suppress(ConnectionError):
        _serve(socket.socket(fileno=0), os.fsencode(sys.argv[1]))
