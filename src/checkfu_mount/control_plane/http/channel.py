"""The authority channel of one mount. Every read waits on it, so it does as little as it can.

An answer is worked out after its question has arrived, from authority as it stands at that instant. It
is an asyncio protocol, which uvicorn hands the upgraded connection to, and not an ASGI application: a
question is then answered in the callback that received it, with no queue and no change of task. The
`websockets` library does the opening handshake, and `client/frames.py` the rest.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import cast
from urllib.parse import parse_qs, urlsplit

from pydantic import TypeAdapter
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from ...client import frames
from ...core.errors import Malformed
from ...core.limits import KIB, MIB
from ...wire.base import VERSION_HEADER, Model
from ...wire.errors import CheckfuError, Code
from ...wire.mount import Ask, Confirm, FromMount
from ..authority.mounts import Mount
from ..plane import Plane
from . import greeting
from .errors import response_for
from .gateway import bearer, check_version

log = logging.getLogger(__name__)

_parse = TypeAdapter[FromMount](FromMount).validator.validate_json
_MESSAGE_BYTES = 4 * KIB
# Parsed at one turn of the event loop, so that a mount that floods its channel delays no other.
_TURN_BYTES = 2 * KIB
_UNSENT_BYTES = 8 * MIB
_CLOSING_SECONDS = 5
_running: set[asyncio.Task[None]] = set()


class Channel(asyncio.Protocol):
    def __init__(self, plane: Plane) -> None:
        self._plane = plane
        self._opening = ServerProtocol()
        self._state = State.CONNECTING
        self._decoder = frames.Decoder(masked=True, largest=_MESSAGE_BYTES)
        self._unparsed = b""
        self._held_up: FromMount | None = None
        """A message that could not be handled without waiting."""
        self._mount: Mount | None = None
        self._interruption: asyncio.Future[Callable[[], Awaitable[object]] | None] | None = None
        """Awaited while messages are handled as they arrive. Its result is what the next must wait for."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_UNSENT_BYTES)

    def data_received(self, data: bytes) -> None:
        if self._interruption is not None:
            self._unparsed += data
            if wait := self._handle_arrivals():
                self._interrupt(wait)
        elif self._state is State.CONNECTING and self._mount is None:
            self._handshake(data)
        elif self._state is State.OPEN:
            self._unparsed += data

    def pause_writing(self) -> None:
        """The mount has stopped reading."""
        self._transport.abort()

    def connection_lost(self, _: Exception | None) -> None:
        self._interrupt(None)

    def push(self, message: Model) -> None:
        self._send(frames.TEXT, message.model_dump_json().encode())

    def hang_up(self, code: int = CloseCode.NORMAL_CLOSURE) -> None:
        self._send(frames.CLOSE, code.to_bytes(2))
        if self._state is State.OPEN:
            self._state = State.CLOSING
        self._interrupt(None)

    def _send(self, opcode: int, payload: bytes) -> None:
        if self._state is State.OPEN and not self._transport.is_closing():
            self._transport.write(frames.encode(opcode, payload, masked=False))

    def _handshake(self, data: bytes) -> None:
        self._opening.receive_data(data)
        request = next(iter(self._opening.events_received()), None)
        if not isinstance(request, Request):
            return self._transport.abort()
        self._transport.pause_reading()
        _running.add(task := asyncio.create_task(self._run(request)))
        task.add_done_callback(_running.discard)

    async def _run(self, request: Request) -> None:
        try:
            mount = self._mount = await self._authenticate(request)
            try:
                await self._plane.mounts.attach(mount)
                await greeting.greet(self._plane, mount, partial(self._accept, request))
                await self._converse(mount)
            finally:
                self._plane.mounts.detach(mount)
            self.hang_up()
        except Exception as error:
            refusal = response_for(error)
            if self._state is State.CONNECTING:
                self._respond(self._opening.reject(refusal.status_code, bytes(refusal.body).decode()))
            self.hang_up(CloseCode.TRY_AGAIN_LATER)
        finally:
            self._transport.close()
            asyncio.get_running_loop().call_later(_CLOSING_SECONDS, self._transport.abort)

    async def _authenticate(self, request: Request) -> Mount:
        target, headers = urlsplit(request.path), dict(request.headers.raw_items())
        headers = {name.lower(): value for name, value in headers.items()}
        run_id = await self._plane.authority.authenticate(bearer(headers.get("authorization")))
        check_version(headers.get(VERSION_HEADER.lower()))
        if target.path != "/v1/mount/channel":
            raise CheckfuError(Code.NOT_FOUND, "the only WebSocket is /v1/mount/channel")
        mount_id = parse_qs(target.query).get("mount_id", [""])[-1]
        if not re.fullmatch(r"[\w.:-]{1,128}", mount_id, re.ASCII):
            raise Malformed("mount_id must be 1 to 128 letters, digits or any of _.:-")
        return Mount(run_id, mount_id, self)

    def _accept(self, request: Request) -> None:
        self._respond(self._opening.accept(request))

    def _respond(self, response: Response) -> None:
        self._state = State.OPEN if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS else State.CLOSED
        if not self._transport.is_closing():
            self._transport.write(response.serialize())

    async def _converse(self, mount: Mount) -> None:
        """Does only the waiting. Whenever there is none to do, `data_received` answers by itself."""
        while self._is_open(mount):
            wait = self._handle_arrivals()
            if wait is None and self._is_open(mount):
                self._interruption = asyncio.get_running_loop().create_future()
                self._transport.resume_reading()
                wait = await self._interruption
            if wait is not None:
                await wait()

    def _is_open(self, mount: Mount) -> bool:
        return mount.state == "connected" and self._state is State.OPEN and not self._transport.is_closing()

    def _interrupt(self, wait: Callable[[], Awaitable[object]] | None) -> None:
        interruption, self._interruption = self._interruption, None
        if interruption is not None and not interruption.done():
            if not self._transport.is_closing():
                self._transport.pause_reading()
            interruption.set_result(wait)

    def _handle_arrivals(self) -> Callable[[], Awaitable[object]] | None:
        """Handle messages in order, and return what must be awaited before any more can be."""
        mount, authority, mounts = self._mount, self._plane.authority, self._plane.mounts
        assert mount is not None
        message, self._held_up = self._held_up, None
        if message is None:
            self._decoder.feed(self._unparsed[:_TURN_BYTES])
            self._unparsed = self._unparsed[_TURN_BYTES:]
        while message := message or self._next_message():
            if type(message) is Ask:
                if (standing := authority.cached(mount.run_id)) is None:
                    self._held_up = message
                    return partial(authority.standing, mount.run_id)
                answer = b'{"t":"answer","n":%d,"closed":%s}' % (message.n, standing.closed_json)
                self._send(frames.TEXT, answer)
                mount.checks += message.check
                mounts.checks += message.check
                mount.answered_at = time.monotonic()
            elif isinstance(message, Confirm):
                mounts.confirm(mount, message.n)
            elif message.t == "goodbye":
                return partial(mounts.depart, mount, message)
            message = None
        return partial(asyncio.sleep, 0) if self._unparsed else None

    def _next_message(self) -> FromMount | None:
        try:
            while self._state is State.OPEN and (frame := self._decoder.take()):
                opcode, payload = frame
                if opcode == frames.TEXT:
                    message: FromMount = _parse(payload)
                    return message
                if opcode == frames.PING:
                    self._send(frames.PONG, payload)
                elif opcode == frames.CLOSE:
                    self.hang_up()
        except ValueError:
            log.warning("a mount sent a malformed message")
            self.hang_up(CloseCode.POLICY_VIOLATION)
        return None
