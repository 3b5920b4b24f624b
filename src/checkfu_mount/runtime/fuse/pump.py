"""Runs pyfuse3's main loop without a trip through trio's scheduler for each request.

pyfuse3 reaches its event loop through one module attribute, which its own asyncio support replaces
as this does. Its stock loop changes task three times a request, which costs more than most of our handlers.

Here its workers are plain coroutines, and one task, the leader, resumes each in turn. A worker comes back to
the leader when it wants another request, or while a near control plane answers its question. If its handler
blocks on anything else, the task stays with that worker, and a new one leads.

That attribute is private, and no other module touches it. `pyproject.toml` caps the version, and
`tests/runtime/fuse/test_pump.py` fails if pyfuse3's loop changes.
"""

import os
import select
import types
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from contextlib import asynccontextmanager, nullcontext
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import pyfuse3
import trio

from ..authority.channel import Channel
from ..keeper.line import Takeover
from ..spin import Spinner
from .handshake import Handshake

# Timers and the authority channel get a turn at least this often.
_TURN = 2e-3
# A turn that is over this soon found no other task with work to do.
_EMPTY_TURN = 200e-6
_NAP_MS = 1
_IDLE_WORKERS = 16
# Each waiting operation holds a worker, so a low ceiling would let one binding stall the others.
_MOST_WORKERS = 1 << 20

Worker = Coroutine[Any, Any, None]
"""It yields None for another request, the number of a question for its answer, and anything else to trio."""


class Pump:
    """Feeds pyfuse3's workers with the requests of a new connection, or of one that is taken over."""

    handshake: Handshake

    def __init__(self, takeover: Takeover | None, channel: Channel) -> None:
        self.takeover = takeover
        self.after_reply: list[Callable[[], None]] = []
        """What a handler adds here as it ends is called after its reply, before another request is read."""
        self._channel = channel
        self._session = -1
        self._idle: list[Worker] = []
        self._asking: deque[tuple[int, Worker]] = deque()
        self._blocked = 0
        """How many workers wait in trio. While any does, the event loop has work."""
        self._poller = select.poll()
        self._spinner = Spinner()

    async def run(self, cache_symlinks: bool, task_status: trio.TaskStatus[None]) -> None:
        """It counts as started once the handshake is over, and ends when the mount does."""

        @asynccontextmanager
        async def open_nursery() -> AsyncIterator[SimpleNamespace]:
            yield SimpleNamespace(start_soon=self._add_worker)
            self.handshake = Handshake(self._session, self.takeover.init if self.takeover else None)
            self._idle[0].send(None)
            self.handshake.finish(cache_symlinks)
            # A request can be withdrawn between the poll and the read, which must then not block.
            os.set_blocking(self._session, False)
            self._poller.register(self._session, select.POLLIN)
            task_status.started()
            try:
                async with trio.open_nursery() as tasks:
                    await self._lead(tasks)
            finally:
                for worker in (*self._idle, *(worker for _, worker in self._asking)):
                    worker.close()

        vars(pyfuse3)["trio"] = SimpleNamespace(
            Lock=nullcontext,
            lowlevel=SimpleNamespace(**vars(trio.lowlevel) | {"wait_readable": self._wait_readable}),
            open_nursery=open_nursery,
            ClosedResourceError=trio.ClosedResourceError,
        )
        await pyfuse3.main(_IDLE_WORKERS, _MOST_WORKERS)

    def _add_worker(self, loop: Callable[..., Awaitable[None]], *arguments: Any, name: str) -> None:
        async def work() -> None:
            while True:
                try:
                    return await loop(*arguments)
                except BlockingIOError:
                    continue

        worker = work()
        try:
            worker.send(None)
        except StopIteration:  # the mount has ended
            return
        self._idle.append(worker)

    @types.coroutine
    def _wait_readable(self, session: int) -> Generator[None, None, None]:
        self._session = session
        yield

    async def _lead(self, tasks: trio.Nursery) -> None:
        idle, asking, after_reply = self._idle, self._asking, self.after_reply
        channel, poller, ready_soon = self._channel, self._poller, self._spinner.ready_soon
        turn_due, is_alone = 0.0, False
        while idle or asking:
            if (now := perf_counter()) > turn_due or self._blocked:
                await trio.lowlevel.checkpoint()
                later = perf_counter()
                is_alone, turn_due = later - now < _EMPTY_TURN, later + _TURN
            if asking:
                if channel.answered >= asking[0][0] or not channel.is_near:
                    worker = asking.popleft()[1]
                elif channel.hear_in_place(self._session) and idle:
                    worker = idle.pop()
                else:
                    continue
            else:
                # A program's next request usually follows its last reply at once. If spinning does not bring
                # it, a short sleep in place still costs far less than handing the wait to the event loop.
                if self._blocked:
                    is_ready = poller.poll(0)
                else:
                    is_ready = ready_soon(poller) or (poller.poll(_NAP_MS) if is_alone else [])
                if not is_ready:
                    await trio.lowlevel.wait_readable(self._session)
                    turn_due = perf_counter() + _TURN
                worker = idle.pop()
            channel.is_pumping = True
            try:
                awaited = worker.send(None)
            except StopIteration:
                continue
            finally:
                channel.is_pumping = False
                while after_reply:
                    after_reply.pop()()
            if awaited is None:
                idle.append(worker)
            elif type(awaited) is int:
                asking.append((awaited, worker))
            else:
                tasks.start_soon(self._lead, tasks)
                return await self._follow(worker, awaited)

    @types.coroutine
    def _follow(self, worker: Worker, awaited: object) -> Generator[object, object, None]:
        """Pass on what the worker and trio say to each other, until it has replied."""
        self._blocked += 1
        try:
            while awaited is not None:
                awaited = worker.send((yield awaited))
            self._idle.append(worker)
        except StopIteration:
            pass
        finally:
            self._blocked -= 1
        while self.after_reply:
            self.after_reply.pop()()
