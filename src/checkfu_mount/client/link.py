"""A WebSocket whose calls never wait, so that a check costs two system calls and no change of task.

httpx opens it, with the TLS, proxy and headers of every other request, and this is the only module that takes
the socket from under it: `tests/client/test_link.py` fails if httpx or httpcore stop allowing that.
Any failure is an `OSError` or `Malformed`, after which the link is of no more use.
"""

import base64
import os
import socket
import ssl
from collections.abc import Iterator

import httpx

from ..core.limits import KIB, MIB
from . import frames

_READ_BYTES = 64 * KIB


def upgrade_headers() -> dict[str, str]:
    return {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        "Sec-WebSocket-Version": "13",
    }


class Link:
    """One open connection of the authority channel."""

    def __init__(self, upgraded: httpx.Response, patience: float) -> None:
        """Blocks until the server has begun to speak, since httpx may hold its first bytes already."""
        stream = upgraded.extensions["network_stream"]
        self.socket: socket.socket = stream.get_extra_info("socket")
        if getattr(self.socket, "server_hostname", None) not in (None, upgraded.url.raw_host.decode()):
            raise ConnectionError("a proxy for the authority channel must be named as http://")
        self._decoder = frames.Decoder()
        self._decoder.feed(stream.read(MIB, patience))
        self.socket.setblocking(False)

    def send(self, text: bytes) -> None:
        """A server that lets the socket's buffer fill is not answering, so that is a failure too."""
        self.socket.sendall(frames.encode(frames.TEXT, text))

    def receive(self) -> Iterator[bytes]:
        """The whole messages that have arrived. Those that are not taken stay for the next call."""
        try:
            data = self.socket.recv(_READ_BYTES)
        except (BlockingIOError, ssl.SSLWantReadError):
            data = None
        if data:
            self._decoder.feed(data)
        is_closed = data == b""
        while frame := self._decoder.take():
            opcode, payload = frame
            if opcode == frames.TEXT:
                yield payload
            elif opcode == frames.PING:
                self.socket.sendall(frames.encode(frames.PONG, payload))
            elif opcode == frames.CLOSE:
                is_closed = True
                break
        if is_closed:
            raise ConnectionError("the connection was closed")
