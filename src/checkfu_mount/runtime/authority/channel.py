"""The one connection on which a mount asks the control plane whether it may still read.

Questions are numbered and answered in order, across reconnections. `answered >= ask()` therefore
proves an answer to a question that was sent after `ask` was called. Anything unexpected on the
connection ends it; nothing but a well-formed answer to the oldest open question counts as one.
"""

import logging
import math
import select
import time
import types
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Protocol

import trio

from ...client.link import Link
from ...core.errors import Malformed
from ...wire.mount import Answer, Cause, Close, Confirm, FromServer, Goodbye, Hello
from ..spin import Spinner
from .dialer import Dialer, parse

log = logging.getLogger(__name__)

# A server that answers within this many seconds is waited for in place, without the event loop.
_NEAR = 0.001
_CHECK, _HEARTBEAT = b'{"t":"ask","n":%d,"check":true}', b'{"t":"ask","n":%d,"check":false}'


def now() -> float:
    """A clock that runs through suspend, as a lease must."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@types.coroutine
def _yield_to_pump(question: int) -> Generator[int, None, None]:
    """It serves other requests, and comes back once the answer is in or is overdue."""
    yield question


class Listener(Protocol):
    """Whoever acts on what the control plane says."""

    def close(self, closed: dict[str, Cause]) -> None:
        """Stop serving these bindings, before anything else runs."""

    def heard(self) -> None:
        """The control plane has answered."""

    async def cleared(self) -> None:
        """Return once all that was closed has left the kernel's caches, and the disk if it was erased."""

    def settle_requested(self) -> None: ...


@dataclass
class _Connection:
    """What lasts only as long as one link does."""

    link: Link
    listener: Listener
    tasks: trio.Nursery
    unanswered: deque[tuple[int, float]] = field(default_factory=deque)
    """The number of each open question, and when it was sent."""
    unconfirmed: int = 0
    poller: "select.poll | None" = None
    failure: Exception | None = None


class Channel:
    """Asks, hears the answers, sends heartbeats, and reconnects."""

    def __init__(self, dialer: Dialer, hello: Hello, deadline: float) -> None:
        self.deadline = deadline
        self.patience = min(deadline / 2, dialer.most_patience)
        """How long one connection may say nothing before another is tried."""
        self.answered = 0
        self.asked_at = -math.inf
        """When the last answered question was sent. Leases count from here."""
        self.heard_at = now()
        self.checks = 0
        self.trouble = ""
        """Why there is no connection, while there is none."""
        self.is_near = False
        """Whether an answer can be expected so soon that it is worth waiting for in place."""
        self.is_pumping = False
        """Whether the code that is running is a handler which `fuse/pump.py` has resumed itself."""
        leases = [spec.lease_seconds for spec in hello.run.bindings] if hello.run else []
        self._heartbeat = min([deadline / 10, self.patience / 3, *(lease / 5 for lease in leases if lease)])
        self._dialer = dialer
        self._connection: _Connection | None = None
        self._sent = self._wanted = 0
        self._awaited: dict[int, trio.Event] = {}
        """For each question that operations wait for, the event that wakes them."""
        self._confirmed = trio.lowlevel.ParkingLot()
        self._spinner = Spinner()
        self._hung_up: trio.Event | None = None
        """Set by the first end of a connection after the goodbye."""

    async def ask(self) -> int:
        """Send a question, now or on reconnection, and return its number. It may be answered already.

        A handler must not call it under a cancel scope, since other handlers may run meanwhile in its task.
        """
        question = self._wanted = self._sent + 1
        if connection := self._connection:
            self._ask(connection, check=True)
            # A near server answers in less time than it takes to hand the wait to the event loop.
            if self.is_near and self.is_pumping:
                await _yield_to_pump(question)
        return question

    def hear_in_place(self, requests: int) -> bool:
        """Wait a moment for an answer. Returns True if the descriptor `requests` is readable first."""
        connection = self._connection
        if connection is None or now() - connection.unanswered[0][1] > _NEAR:
            self.is_near = False
            return False
        if (poller := connection.poller) is None:
            poller = connection.poller = select.poll()
            for descriptor in (connection.link.socket, requests):
                poller.register(descriptor, select.POLLIN)
        ready = self._spinner.ready_soon(poller) or poller.poll(_NEAR * 1000)
        if len(ready) == 1 and ready[0][0] == requests:
            return True
        self._hear(connection)
        return False

    async def answer_to(self, question: int) -> None:
        if question > self.answered:
            await self._awaited.setdefault(question, trio.Event()).wait()

    async def run(
        self,
        link: Link | None,
        listener: Listener,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Listen on a link that has been greeted, and on a new one whenever that fails."""
        task_status.started()
        pause = 0.0
        while True:
            answered = self.answered
            try:
                if link is None:
                    link, hello = await self._dialer.dial(self.patience)
                    listener.close(hello.closed)
                with link.socket:
                    await self._listen(link, listener)
            except Exception as failure:
                self._dialer.link_failed()
                if self._hung_up is not None:
                    return self._hung_up.set()
                if (trouble := self._dialer.explain(failure).message) != self.trouble:
                    log.warning("the authority channel is down", extra={"reason": trouble})
                self.trouble = trouble
            link = None
            pause = 0.02 if self.answered > answered else min(2 * pause + 0.02, self._heartbeat, 1)
            await trio.sleep(pause)

    async def goodbye(self, message: Goodbye) -> None:
        """Give up this mount's leases, if the control plane is there to hear it."""
        self._hung_up = trio.Event()
        # What was closed before the greeting is announced ahead of the first answer.
        with trio.move_on_after(1):
            if not self.trouble:
                await self.answer_to(1)
            while self._connection and self._connection.unconfirmed:
                await self._confirmed.park()
        if connection := self._connection:
            self._send(connection, message.model_dump_json().encode())
            with trio.move_on_after(1):
                await self._hung_up.wait()

    async def _listen(self, link: Link, listener: Listener) -> None:
        """It ends only by raising the connection's failure."""
        try:
            async with trio.open_nursery() as tasks:
                connection = self._connection = _Connection(link, listener, tasks)
                # Whatever was unanswered on the last connection is asked again.
                if self._wanted > self.answered:
                    self._ask(connection, check=True)
                tasks.start_soon(self._beat, connection)
                tasks.start_soon(self._move_back, connection)
                while True:
                    self._hear(connection)
                    await trio.lowlevel.wait_readable(link.socket)
        finally:
            self._connection = None
        raise connection.failure or ConnectionError()

    async def _move_back(self, connection: _Connection) -> None:
        await self._dialer.until_an_earlier_node_is_well()
        self._drop(connection, ConnectionError("moving back to an earlier node"))

    def _drop(self, connection: _Connection, failure: Exception) -> None:
        """End the connection, from whichever task found it at fault."""
        self._connection, connection.failure = None, failure
        connection.tasks.cancel_scope.cancel()

    def _ask(self, connection: _Connection, check: bool) -> None:
        self._sent += 1
        self.checks += check
        connection.unanswered.append((self._sent, now()))
        self._send(connection, (_CHECK if check else _HEARTBEAT) % self._sent)

    def _send(self, connection: _Connection, message: bytes) -> None:
        try:
            if not connection.failure:
                connection.link.send(message)
        except OSError as failure:
            self._drop(connection, failure)

    async def _beat(self, connection: _Connection) -> None:
        while True:
            if connection.unanswered and now() - connection.unanswered[0][1] > self.patience:
                raise trio.TooSlowError
            self._ask(connection, check=False)
            await trio.sleep(self._heartbeat)

    def _hear(self, connection: _Connection) -> None:
        try:
            for text in () if connection.failure else connection.link.receive():
                self._obey(connection, parse(text))
        except (OSError, ValueError) as failure:
            self._drop(connection, failure)

    def _obey(self, connection: _Connection, message: FromServer) -> None:
        listener = connection.listener
        if type(message) is Answer:
            if not connection.unanswered or connection.unanswered[0][0] != message.n:
                raise Malformed("an answer does not match the oldest open question")
            if message.closed:
                listener.close(message.closed)
            self.answered, self.asked_at = connection.unanswered.popleft()
            self.heard_at, self.trouble = now(), ""
            self.is_near = self.heard_at - self.asked_at < _NEAR
            listener.heard()
            if self._awaited:
                for question in [each for each in self._awaited if each <= self.answered]:
                    self._awaited.pop(question).set()
        elif isinstance(message, Close):
            listener.close(message.closed)
            connection.unconfirmed += 1
            connection.tasks.start_soon(self._confirm, connection, message.n)
        elif isinstance(message, Hello):
            raise Malformed("the channel carried a second greeting")
        else:
            listener.settle_requested()

    async def _confirm(self, connection: _Connection, number: int) -> None:
        await connection.listener.cleared()
        self._send(connection, Confirm(n=number).model_dump_json().encode())
        connection.unconfirmed -= 1
        self._confirmed.unpark_all()
