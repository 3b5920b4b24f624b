"""WebSocket framing (RFC 6455, section 5) for both ends of the channel, with no extensions and no I/O.

For every checked read each end sends one small frame and parses another, and a general library's framing
costs three times as much. The tests hold this to the `websockets` library's.
"""

import random

from ..core.errors import Malformed
from ..core.limits import MIB

CONTINUATION, TEXT, CLOSE, PING, PONG = 0, 1, 8, 9, 10
LARGEST_MESSAGE = 4 * MIB

_FINAL = _MASKED = 0x80
_TWO_BYTES, _EIGHT_BYTES = 126, 127
_KEY_BYTES = 4


def encode(opcode: int, payload: bytes, masked: bool = True) -> bytes:
    """A client masks its frames, and a server does not.

    A mask keeps a stranger's payload from fooling a proxy. All of ours are the daemon's own.
    """
    size, first, mark = len(payload), _FINAL | opcode, _MASKED * masked
    if size < _TWO_BYTES:
        head = b"%c%c" % (first, mark | size)
    elif size < 1 << 16:
        head = bytes((first, mark | _TWO_BYTES)) + size.to_bytes(2)
    else:
        head = bytes((first, mark | _EIGHT_BYTES)) + size.to_bytes(8)
    if not masked:
        return head + payload
    key = random.getrandbits(8 * _KEY_BYTES).to_bytes(_KEY_BYTES)
    return head + key + _mask(payload, key)


def _mask(payload: bytes, key: bytes) -> bytes:
    """Masking twice gives the payload back."""
    size = len(payload)
    return (int.from_bytes(payload) ^ int.from_bytes((key * (size // _KEY_BYTES + 1))[:size])).to_bytes(size)


class Decoder:
    """Turns the bytes that the other end sends, however they are cut, into messages."""

    def __init__(self, masked: bool = False, largest: int = LARGEST_MESSAGE) -> None:
        self._mark, self._key_bytes, self._largest = _MASKED * masked, _KEY_BYTES * masked, largest
        self._received = b""
        self._fragments: bytes | None = None

    def feed(self, data: bytes) -> None:
        self._received += data

    def take(self) -> tuple[int, bytes] | None:
        """The next whole text message or control frame, with its opcode."""
        while len(received := self._received) >= 2:
            first, size, start = received[0], received[1] ^ self._mark, 2
            if size >= _TWO_BYTES:
                if size & _MASKED:
                    raise Malformed("a client's frames must be masked, and a server's must not")
                start = 4 if size == _TWO_BYTES else 10
                size = int.from_bytes(received[2:start])
            fragments = self._fragments
            if size + (len(fragments) if fragments else 0) > self._largest:
                raise Malformed("a message is too large")
            # The reserved bits count as part of the opcode, so that a frame which sets one is refused.
            opcode, is_final = first & ~_FINAL, first & _FINAL
            is_control = opcode != (TEXT if fragments is None else CONTINUATION)
            if is_control and not (opcode in (CLOSE, PING, PONG) and is_final and start == 2):
                raise Malformed("a frame is of an unexpected kind")
            body = start + self._key_bytes
            if len(received) < body + size:
                break
            payload, self._received = received[body : body + size], received[body + size :]
            if body > start:
                payload = _mask(payload, received[start:body])
            if is_control:
                return opcode, payload
            if fragments:
                payload = fragments + payload
            self._fragments = None if is_final else payload
            if is_final:
                return TEXT, payload
        return None
