"""The server of the user's store: `serve`, with a thread that counts its leases. See `api/store.py`.

`python -m checkfu_mount.cli.store_server SOCKET FD HTTP_FD SIZE`
"""

import logging
import os
import selectors
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from ..api import embedded, lingering
from ..api.store import HOLD, YIELD, Store
from ..host import waiting
from ..wire.errors import CheckfuError

log = logging.getLogger("checkfu_mount.store")


class _Leases:
    def __init__(self, store: Store, listener: lingering.Listener) -> None:
        self._store, self._listener = store, listener
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener.socket, selectors.EVENT_READ)
        self._holders: set[socket.socket] = set()
        self._askers: list[socket.socket] = []
        """Those who wait for this process to exit."""
        self._linger = self._used_at = 0.0

    def run(self) -> None:
        """Returns when the server should stop."""
        while True:
            ready = self._selector.select(0 if self._askers else waiting.TICK)
            for key, _ in ready:
                assert isinstance(key.fileobj, socket.socket)
                self._hear(key.fileobj)
            if ready:
                continue
            if self._listener.is_forgotten():
                return
            if self._holders:
                self._used_at = time.monotonic()
                self._refuse()
            self._erase_ended()
            is_idle = self._askers or time.monotonic() - self._used_at >= self._linger
            # A connection that has said nothing yet is about to become a lease.
            if is_idle and len(self._selector.get_map()) == 1 and self._listener.retire():
                return

    def _hear(self, line: socket.socket) -> None:
        if line is self._listener.socket:
            self._selector.register(line.accept()[0], selectors.EVENT_READ)
            return
        word = b""
        with suppress(ConnectionError):
            word = line.recv(64)
        if word.startswith(HOLD):
            self._holders.add(line)
            self._linger, self._used_at = float(word.removeprefix(HOLD) or self._linger), time.monotonic()
            return
        self._selector.unregister(line)
        self._holders.discard(line)
        self._askers.append(line) if word == YIELD else line.close()

    def _refuse(self) -> None:
        while self._askers:
            with self._askers.pop() as asker, suppress(ConnectionError):
                asker.sendall(b"in use")

    def _erase_ended(self) -> None:
        try:
            embedded.erase_ended(self._store)
        except (CheckfuError, OSError) as error:
            log.warning("a Session could not be erased yet", extra={"reason": str(error)})


def main() -> None:
    path, listening, http, size = sys.argv[1:]
    store = Store(Path(path).parents[1])
    leases = _Leases(store, lingering.Listener(Path(path), int(listening)))
    lifeline, held = os.pipe()

    def count() -> None:
        with open(held, "wb"):
            leases.run()

    threading.Thread(target=count, daemon=True).start()
    from .main import main as command_line

    sys.argv[1:] = [*embedded.serve_arguments(store.folder, int(http), lifeline), "--store-limit", size]
    command_line()


if __name__ == "__main__":
    main()
