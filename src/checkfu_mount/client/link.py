"""A WebSocket whose calls never wait, so that a check costs two system calls and no change of task.

httpx opens it, with the TLS, proxy and headers of every other request, and `websockets` frames it.
Any failure is an `OSError`, after which the link is of no more use.
"""

import select
import socket
import ssl
from collections import deque
from collections.abc import Iterator

import httpx
from websockets.frames import Frame, Opcode
from websockets.protocol import OPEN, Event, Protocol, Side
from websockets.utils import generate_key

from ..core.limits import KIB, MIB

_READ_BYTES = 64 * KIB


def upgrade_headers() -> dict[str, str]:
    return {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Key": generate_key(),
        "Sec-WebSocket-Version": "13",
    }


class Link:
    def __init__(self, upgraded: httpx.Response, patience: float) -> None:
        """Blocks until the server has begun to speak, since httpx may hold its first bytes already."""
        stream = upgraded.extensions["network_stream"]
        self.socket: socket.socket = stream.get_extra_info("socket")
        if getattr(self.socket, "server_hostname", None) not in (None, upgraded.url.raw_host.decode()):
            raise ConnectionError("a proxy for the authority channel must be named as http://")
        self._protocol = Protocol(Side.CLIENT, state=OPEN, max_size=4 * MIB)
        self._protocol.receive_data(stream.read(MIB, patience))
        self._frames: deque[Event] = deque()
        self._message = b""
        self.socket.setblocking(False)
        self.poller = select.poll()
        self.poller.register(self.socket, select.POLLIN)

    def send(self, text: bytes) -> None:
        """A server that lets the socket's buffer fill is not answering, so that is a failure too."""
        if self._protocol.state is not OPEN:
            raise ConnectionError("the connection was closed")
        self._protocol.send_text(text)
        self._flush()

    def receive(self) -> Iterator[bytes]:
        """The whole messages that have arrived. Those that are not taken stay for the next call."""
        protocol = self._protocol
        try:
            data = self.socket.recv(_READ_BYTES)
        except (BlockingIOError, ssl.SSLWantReadError):
            data = None
        if data:
            protocol.receive_data(data)
        self._frames += protocol.events_received()
        while self._frames:
            frame = self._frames.popleft()
            assert isinstance(frame, Frame)
            if frame.opcode is Opcode.PING:
                self._flush()
            elif frame.opcode in (Opcode.TEXT, Opcode.CONT):
                self._message += frame.data
                if frame.fin:
                    message, self._message = self._message, b""
                    yield message
        if data == b"" or protocol.state is not OPEN:
            raise ConnectionError("the connection was closed")

    def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            self.socket.sendall(data)
