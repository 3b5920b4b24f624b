"""The one connection on which a mount asks the control plane whether it may still read.

Questions are numbered and answered in order, across reconnections. `answered >= ask()` therefore
proves an answer to a question that was sent after `ask` was called. Anything unexpected on the
connection ends it; nothing but a well-formed answer to the oldest open question counts as one.
"""

import logging
import math
import time
from collections import deque
from typing import Protocol

import httpx
import httpx_ws
import trio
from pydantic import TypeAdapter

from ...client.mount import MountClient
from ...core.errors import Malformed
from ...wire.errors import CheckfuError, Code
from ...wire.mount import Answer, Ask, Cause, Close, Confirm, FromServer, Goodbye, Hello

log = logging.getLogger(__name__)

parse = TypeAdapter[FromServer](FromServer).validate_json
_MOST_PATIENCE = 10


def now() -> float:
    """A clock that runs through suspend, as a lease must."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Listener(Protocol):
    def shut(self, closed: dict[str, Cause]) -> None:
        """Stop serving these bindings, before anything else runs."""

    async def drained(self) -> None:
        """Return once all that was shut has left the kernel's caches, and the disk if it was erased."""

    def settle_requested(self) -> None: ...


class Channel:
    def __init__(self, client: MountClient, mount_id: str, deadline: float, listener: Listener) -> None:
        self.deadline = deadline
        self.heartbeat = deadline / 10
        self.patience = min(deadline / 2, _MOST_PATIENCE)
        """How long one connection may say nothing before another is tried."""
        self.answered = 0
        self.asked_at = -math.inf
        """When the last answered question was sent. Leases count from here."""
        self.heard_at = now()
        self.silent = False
        self.checks = 0
        self.trouble = ""
        """Why there is no connection, while there is none."""
        self.changed = trio.lowlevel.ParkingLot()
        """Woken whenever something happens that a waiting operation may care about."""
        self._client, self._mount_id, self._listener = client, mount_id, listener
        self._sent = 0
        self._wanted = 0
        self._open: deque[tuple[int, float]] = deque()
        self._heartbeat_due = False
        self._confirming = 0
        self._sender = trio.lowlevel.ParkingLot()
        self._socket: httpx_ws.AsyncWebSocketSession | None = None
        self._leaving: trio.Event | None = None

    def ask(self) -> int:
        """The number of a question that has not been sent yet, and soon will be."""
        self._wanted = self._sent + 1
        self._sender.unpark_all()
        return self._wanted

    async def run(self, task_status: trio.TaskStatus[Hello] = trio.TASK_STATUS_IGNORED) -> None:
        """Stay connected. The first connection is not retried: its failure is the mount's."""
        first: list[trio.TaskStatus[Hello]] = [task_status]
        pause = 0.0
        while True:
            answered = self.answered
            try:
                await self._converse(first)
            except Exception as failure:
                error = self._explain(failure)
                if first:
                    raise error from failure
                if self._leaving is not None:
                    self._leaving.set()
                    return
                if error.message != self.trouble:
                    log.warning("the authority channel is down", extra={"reason": error.message})
                self.trouble = error.message
            pause = 0.02 if self.answered > answered else min(2 * pause + 0.02, self.heartbeat, 1)
            await trio.sleep(pause)

    async def goodbye(self, state_kept: bool) -> None:
        """Give up this mount's leases, if the control plane is there to hear it."""
        self._leaving = trio.Event()
        # What was closed before the greeting is announced ahead of the first answer.
        with trio.move_on_after(1):
            while self._socket is not None and (self._confirming or not self.answered):
                await self.changed.park()
        if self._socket is not None:
            with trio.move_on_after(1):
                try:
                    await self._socket.send_text(Goodbye(state_kept=state_kept).model_dump_json())
                except httpx_ws.HTTPXWSException:
                    return
                await self._leaving.wait()

    async def _converse(self, first: list[trio.TaskStatus[Hello]]) -> None:
        # The first connection has no second try, so a short deadline must not hurry it.
        with trio.fail_after(_MOST_PATIENCE if first else self.patience) as greeting:
            async with self._client.channel(self._mount_id) as socket, trio.open_nursery() as tasks:
                hello = parse(await socket.receive_text())
                if not isinstance(hello, Hello):
                    raise Malformed("the channel did not open with a greeting")
                greeting.deadline = math.inf
                self._listener.shut(hello.closed)
                self._open.clear()
                self._confirming = 0
                self._socket = socket
                try:
                    if first:
                        first.pop().started(hello)
                    tasks.start_soon(self._send, socket)
                    tasks.start_soon(self._beat)
                    await self._receive(socket, tasks)
                finally:
                    self._socket = None

    async def _send(self, socket: httpx_ws.AsyncWebSocketSession) -> None:
        # Whatever was unanswered on the last connection is asked again.
        if self._wanted > self.answered:
            self.ask()
        while True:
            check = self._wanted > self._sent
            if check or self._heartbeat_due:
                self._heartbeat_due = False
                self._sent += 1
                self.checks += check
                self._open.append((self._sent, now()))
                await socket.send_text(Ask(n=self._sent, check=check).model_dump_json())
            else:
                await self._sender.park()

    async def _beat(self) -> None:
        while True:
            if self._open and now() - self._open[0][1] > self.patience:
                raise trio.TooSlowError
            self._heartbeat_due = True
            self._sender.unpark_all()
            sent = now()
            # In steps, because a lease that shortens the heartbeat is learnt of after the first one.
            while (left := sent + self.heartbeat - now()) > 0:
                await trio.sleep(min(left, 0.25))

    async def _receive(self, socket: httpx_ws.AsyncWebSocketSession, tasks: trio.Nursery) -> None:
        while True:
            message = parse(await socket.receive_text())
            if isinstance(message, Answer):
                if not self._open or self._open[0][0] != message.n:
                    raise Malformed("an answer does not match the oldest open question")
                if message.closed:
                    self._listener.shut(message.closed)
                self.answered, self.asked_at = self._open.popleft()
                self.heard_at, self.silent, self.trouble = now(), False, ""
                self.changed.unpark_all()
            elif isinstance(message, Close):
                self._listener.shut(message.closed)
                self._confirming += 1
                tasks.start_soon(self._confirm, socket, message.n)
            elif isinstance(message, Hello):
                raise Malformed("the channel carried a second greeting")
            else:
                self._listener.settle_requested()

    async def _confirm(self, socket: httpx_ws.AsyncWebSocketSession, number: int) -> None:
        await self._listener.drained()
        await socket.send_text(Confirm(n=number).model_dump_json())
        self._confirming -= 1
        self.changed.unpark_all()

    def _explain(self, failure: BaseException) -> CheckfuError:
        while isinstance(failure, BaseExceptionGroup):
            failure = failure.exceptions[0]
        if isinstance(failure, httpx_ws.WebSocketUpgradeError):
            if failure.response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
                return CheckfuError(Code.INVALID_KEY, "the control plane does not know this mount token")
            return self._client.not_a_control_plane(failure.response)
        if isinstance(failure, trio.TooSlowError):
            failure = TimeoutError("it does not answer")
        elif isinstance(failure, ValueError):
            failure = Malformed("its answer is not well formed")
        elif isinstance(failure, httpx_ws.HTTPXWSException):
            failure = ConnectionError("the connection was closed")
        return self._client.unreachable(failure)
