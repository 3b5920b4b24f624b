"""A bad network between a mount and its control plane: it can go dark, hold a reply back, or spoil one."""

import re
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

_MOUNT_REQUEST = re.compile(rb"(?:GET|POST) /v1/mount/(channel|bindings/\w+/(?:content|manifest|audit))\S*")
_PIECE = 1 << 16


class FaultProxy:
    """`with FaultProxy(server.url) as proxy:`, then mount from `proxy.url`."""

    def __init__(self, upstream):
        self.spoil = {}
        """By a part of the request's path: a function from the response's head and body to what is sent.
        For `channel`: a function from each piece that the server sends after its greeting."""
        self.holding = threading.Semaphore(0)
        """Released for each response that is being held back."""
        self._held, self._released = (), threading.Event()
        self._era, self._dark = 0, False
        self._upstream = (urlsplit(upstream).hostname, urlsplit(upstream).port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self._sockets, self._threads = [], []
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def cut(self):
        """Swallow everything and close nothing. The connections that this touches never recover."""
        self._dark = True
        self._era += 1

    def hold(self, *binding_ids):
        """Let the server send these bindings' content, and keep it from the mount until `mend`."""
        self._held = binding_ids

    def mend(self):
        self._dark, self._held, self.spoil = False, (), {}
        released, self._released = self._released, threading.Event()
        released.set()

    def reset(self):
        """End every connection, so that nobody has to find out slowly that it is dead."""
        _hang_up(*self._sockets)

    def __enter__(self):
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self.mend()
        _hang_up(self._listener)
        self._acceptor.join()
        self.reset()
        for thread in self._threads:
            thread.join()
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.socket()
                self._sockets += [client, server]
                if server.connect_ex(self._upstream):
                    _hang_up(client)
                    continue
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                link = _Link(client, server, None if self._dark else self._era)
                for pump in (self._up, self._down):
                    self._threads.append(threading.Thread(target=self._pump, args=(pump, link), daemon=True))
                    self._threads[-1].start()

    def _pump(self, direction, link):
        with suppress(OSError):
            direction(link)
        if link.era == self._era:
            _hang_up(link.client, link.server)

    def _up(self, link):
        while piece := link.client.recv(_PIECE):
            if request := _MOUNT_REQUEST.match(piece):
                link.kind, link.path = request[1].decode().rpartition("/")[2], request[0].decode()
            elif link.kind != "channel" and not piece.startswith((b'{"objects"', b'{"id"')):
                link.kind = link.path = ""
            if link.era == self._era:
                link.server.sendall(piece)

    def _down(self, link):
        while piece := link.server.recv(_PIECE):
            spoil = next((spoil for part, spoil in list(self.spoil.items()) if part in link.path), None)
            released = self._released
            if link.kind == "channel":
                piece = spoil(piece) if spoil and link.greeted else piece
                link.greeted |= b'"hello"' in piece
            elif link.kind == "content" and any(binding in link.path for binding in self._held):
                piece = b"".join(_whole_response(link.server, piece))
                self.holding.release()
                released.wait()
            elif spoil:
                return link.client.sendall(spoil(*_whole_response(link.server, piece)))
            if link.era == self._era:
                link.client.sendall(piece)


class _Link:
    def __init__(self, client, server, era):
        self.client, self.server, self.era = client, server, era
        self.kind = self.path = ""
        self.greeted = False


def _whole_response(server, received):
    while True:
        head, gap, body = received.partition(b"\r\n\r\n")
        if gap and len(body) >= int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
            return head + gap, body
        if not (more := server.recv(_PIECE)):
            raise ConnectionResetError
        received += more


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
