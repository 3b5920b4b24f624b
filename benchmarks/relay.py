"""Small servers on loopback, each a process that prints its port and lasts until its input ends.

`relay.py delay PORT SECONDS` adds a round trip to every exchange with PORT, and one to connecting.
`relay.py inetd COMMAND…` runs COMMAND on each connection.
"""

import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue


def start(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def carry(source, sink, one_way, not_before):
    def deliver():
        with suppress(OSError):
            while True:
                due, data = queue.get()
                time.sleep(max(due - time.monotonic(), 0))
                if not data:
                    return sink.shutdown(socket.SHUT_WR)
                sink.sendall(data)

    queue = SimpleQueue()
    start(deliver)
    with suppress(OSError):
        while data := source.recv(1 << 20):
            queue.put((max(time.monotonic(), not_before) + one_way, data))
    queue.put((time.monotonic() + one_way, b""))


def delay(client, port, seconds):
    server = socket.create_connection(("127.0.0.1", int(port)))
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    start(carry, client, server, float(seconds) / 2, time.monotonic() + float(seconds))
    start(carry, server, client, float(seconds) / 2, 0)


def inetd(client, *command):
    with client:
        subprocess.run(command, stdin=client, stdout=client)


def serve(listener, handle, arguments):
    while True:
        client, _ = listener.accept()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        start(handle, client, *arguments)


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0))
    start(serve, listening, {"delay": delay, "inetd": inetd}[sys.argv[1]], sys.argv[2:])
    print(listening.getsockname()[1], flush=True)
    sys.stdin.read()
