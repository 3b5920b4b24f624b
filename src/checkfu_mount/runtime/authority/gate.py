"""The gate of one binding. Every name and byte of its tree leaves through `release`.

A caller must not await between the return of `enter` or `release` and its reply: both end by
testing the gate, and a closure cannot slip in while the event loop is held.
"""

from ...wire.mount import Cause
from ..refusals import Denied, InDoubt
from .channel import Channel, now

# A closure does not wait for this, because it tells the kernel to forget.
_CACHE_SECONDS = 600.0
# The kernel starts a cache entry's life when it sees the reply, and rounds it up to its tick.
_LEASE_MARGIN = 0.05


class Gate:
    def __init__(self, channel: Channel, lease: float | None = None) -> None:
        self.lease = lease
        self.cause: Cause | None = None
        self.denial: str | None = None
        """Why the gate is closed. A closed gate never opens again."""
        self.flushing = False
        """The kernel is handing over dirty mapped pages, which are accepted whatever else is true."""
        self.dropping = False
        """The kernel is dropping pages, and would block behind a read or write that waited."""
        self.wait = channel.changed.park
        self.wake = channel.changed.unpark_all
        self._channel = channel

    def close(self, denial: str, cause: Cause | None = None) -> None:
        # From this instant, or a dirty page that the kernel is already writing would be lost.
        self.flushing |= self.denial is None
        self.denial, self.cause = denial, cause
        self.wake()

    async def enter(self, of_tree: bool) -> None:
        """For an operation that takes no round trip of its own."""
        if self.denial is not None or (of_tree and self._channel.silent):
            self.test()
        if self.lease is not None and self.lease_left() <= 0:
            await self._renewed(holds_pages=False)

    async def enter_pages(self) -> None:
        """For a read or write of the sandbox's own bytes."""
        if self.denial is not None:
            self.test()
        if self.lease is not None and self.lease_left() <= 0:
            await self._renewed(holds_pages=True)

    async def release(self) -> None:
        """For a reply that holds names or bytes of the tree. Call it once they are ready."""
        if self.lease is not None:
            self.test()
            await self.enter_pages()
        else:
            await self.check()

    async def check(self) -> None:
        """Wait for the answer to a question sent after this call."""
        self.test()
        question = self._channel.ask()
        self.test()
        while self._channel.answered < question:
            await self.wait()
            self.test()

    def test(self) -> None:
        if self.denial is not None:
            raise Denied(self.denial)
        if self._channel.silent:
            raise InDoubt(self.doubt())

    def test_pages(self) -> None:
        """`test`, for an operation that is about to wait while the kernel holds pages locked for it."""
        self.test()
        if self.dropping and self.lease is not None and self.lease_left() <= 0:
            raise InDoubt(self.doubt())

    def doubt(self) -> str | None:
        """Why the tree cannot be read now although nothing was revoked."""
        if self._channel.silent:
            what = f"the control plane has been silent for more than {self._channel.deadline:g} s"
        elif self.lease is not None and self.lease_left() <= 0:
            what = "the lease has run out and the control plane has not renewed it"
        else:
            return None
        return f"{what} ({self._channel.trouble})" if self._channel.trouble else what

    def lease_left(self) -> float:
        assert self.lease is not None
        return self._channel.asked_at + self.lease - min(_LEASE_MARGIN * 4, self.lease / 4) - now()

    def cache_seconds(self) -> float:
        """How long the kernel may trust a name or attributes that it is given now."""
        if self.denial is not None or self._channel.silent:
            return 0
        if self.lease is None:
            return _CACHE_SECONDS
        return max(self.lease_left() - _LEASE_MARGIN, 0)

    async def _renewed(self, holds_pages: bool) -> None:
        while self.lease_left() <= 0:
            self.test_pages() if holds_pages else self.test()
            await self.wait()
        self.test()


class OpenGate(Gate):
    """For the folders that only lead to bindings. They hold nothing of any tree."""

    async def enter(self, of_tree: bool) -> None:
        pass

    async def release(self) -> None:
        pass

    def cache_seconds(self) -> float:
        return _CACHE_SECONDS
