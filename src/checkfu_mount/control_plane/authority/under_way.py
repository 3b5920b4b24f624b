"""Requests that stage content before they record it, which an erasure has to stop and wait for."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from ...wire.errors import CheckfuError, Code
from ..node import News, Node


class Job:
    """One request, from before it looks at its records until it has deleted what it staged."""

    def __init__(self) -> None:
        self.ended = asyncio.Event()
        self._subjects: set[str] = set()
        self._withdrawn: set[str] = set()
        self._scope: asyncio.Timeout | None = None

    @property
    def lost(self) -> set[str]:
        """Those of its subjects that were withdrawn since it began."""
        return self._subjects & self._withdrawn

    @asynccontextmanager
    async def resting_on(self, *subjects: str) -> AsyncIterator[None]:
        """Cancel the block if one of these records is withdrawn. The clean-up belongs outside it."""
        self._subjects.update(subjects)
        if not self.lost:
            try:
                async with asyncio.timeout(None) as self._scope:
                    yield
                return
            except TimeoutError:
                if not self.lost:
                    raise
            finally:
                self._scope = None
        raise CheckfuError(Code.NOT_FOUND, f"{min(self.lost)} was erased or has expired")

    def hear(self, subject: str) -> None:
        self._withdrawn.add(subject)
        if self.lost and self._scope and not self._scope.expired():
            self._scope.reschedule(0)


class UnderWay:
    """The jobs of this node."""

    def __init__(self, node: Node) -> None:
        self._jobs: set[Job] = set()
        node.subscribe(News.WITHDRAWN, self._hear)

    @contextmanager
    def job(self) -> Iterator[Job]:
        self._jobs.add(job := Job())
        try:
            yield job
        finally:
            self._jobs.remove(job)
            job.ended.set()

    async def stopped(self) -> None:
        """Return once each job that a withdrawal has hit so far has cleaned up."""
        for job in [each for each in self._jobs if each.lost]:
            await job.ended.wait()

    def _hear(self, subject: str) -> None:
        for job in self._jobs:
            job.hear(subject)
