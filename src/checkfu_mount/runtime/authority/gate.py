"""The gate of one binding: it holds the state of its authority and carries out the verdicts of `table.py`.

Operations have two verbs. `admit` passes the gate once, and `guard` stays under it for a stretch of work.
`admit` ends by looking at the state, so a reply that is sent without a further `await` cannot be overtaken
by a closure.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import trio

from ...wire.mount import Cause
from ..refusals import Denied, InDoubt, ReadOnly, Refusal
from .channel import Channel, now
from .table import Access, Checks, Event, Need, State, Verdict, after, decide

# It can be long, because a closure tells the kernel to forget and does not wait for this to run out.
_CACHE_SECONDS = 600.0
# The kernel starts a cache entry's life when it sees the reply, and rounds it up to its tick.
_LEASE_MARGIN = 0.05
_ALLOW, _ASK = Verdict.ALLOW, Verdict.ASK


@dataclass(eq=False)
class _Guard:
    """A block of work that is cancelled if its need comes to be refused."""

    need: Need
    scope: trio.CancelScope
    refusal: Refusal | None = None


class Gate:
    """Lets a binding's operations through, holds them back, or refuses them."""

    def __init__(self, channel: Channel, state: State, lease: float | None = None) -> None:
        """`lease` is its length in seconds, and `state` says whether there is one."""
        self.lease = lease
        self._trusted_for = lease - min(_LEASE_MARGIN * 4, lease / 4) if lease else 0.0
        self.cause: Cause | None = None
        self.denial: str | None = None
        """Why the gate is closed. A closed gate never opens again."""
        self.closed = trio.Event()
        self._channel = channel
        self._guards: set[_Guard] = set()
        self._enter(state)

    async def admit(self, need: Need) -> None:
        """Return once the need is allowed, or raise the `Refusal` that says why it is not."""
        question = None
        while True:
            if self.lease is not None:
                self._follow_lease()
            verdict = self._verdicts[need]
            if verdict is _ALLOW:
                return
            if verdict is _ASK and question is None:
                question = await self._channel.ask()
            elif verdict is _ASK and question is not None and self._channel.answered >= question:
                return
            else:
                with self.guard(need):
                    await self._channel.answer_to(question or self._channel.answered + 1)

    @contextmanager
    def guard(self, need: Need) -> Iterator[None]:
        """Cancel the block as soon as the need would be refused, and raise that `Refusal` in its place."""
        self._follow_lease()
        if refusal := self._refusal(need):
            raise refusal
        guard = _Guard(need, trio.CancelScope())
        self._guards.add(guard)
        try:
            with guard.scope:
                yield
        finally:
            self._guards.remove(guard)
        if guard.refusal and guard.scope.cancelled_caught:
            raise guard.refusal

    def apply(self, event: Event) -> None:
        self._enter(after(self._state, event))

    def close(self, denial: str, cause: Cause | None = None) -> None:
        """`Event.CLOSE`, with its reason."""
        self.denial, self.cause = denial, cause
        self.apply(Event.CLOSE)
        self.closed.set()

    @property
    def erased(self) -> bool:
        return self._state.access is Access.ERASED

    @property
    def awaits_last_pages(self) -> bool:
        """It is closed, and the kernel has yet to hand over all that mappings made dirty."""
        return self.denial is not None and self._verdicts[Need.WRITE] is not Verdict.DENY

    def doubt(self) -> str | None:
        """Why the tree cannot be read now although nothing was revoked."""
        self._follow_lease()
        return self._doubt()

    def lease_left(self) -> float:
        return self._channel.asked_at + self._trusted_for - now()

    def cache_seconds(self) -> float:
        """How long the kernel may trust a name or attributes that it is given now."""
        if self.denial is not None or self._state.silent:
            return 0
        if self.lease is None:
            return _CACHE_SECONDS
        return max(self.lease_left() - _LEASE_MARGIN, 0)

    def _enter(self, state: State) -> None:
        self._state = state
        self._lapsed = state.checks is Checks.LEASE_LAPSED
        self._verdicts = [decide(state, need) for need in Need]
        for guard in self._guards:
            guard.refusal = guard.refusal or self._refusal(guard.need)
            if guard.refusal:
                guard.scope.cancel()

    def _follow_lease(self) -> None:
        """A lease ends by the clock, which is read here because a timer could fire late."""
        if self.lease is not None and (self.lease_left() <= 0) != self._lapsed:
            self.apply(Event.RENEW if self._lapsed else Event.LAPSE)

    def _refusal(self, need: Need) -> Refusal | None:
        match self._verdicts[need]:
            case Verdict.DENY:
                return Denied(self.denial)
            case Verdict.DOUBT:
                return InDoubt(self._doubt())
            case Verdict.READ_ONLY:
                return ReadOnly()
        return None

    def _doubt(self) -> str | None:
        if self._state.silent:
            what = f"the control plane has been silent for more than {self._channel.deadline:g} s"
        elif self._lapsed:
            what = "the lease has run out and the control plane has not renewed it"
        else:
            return None
        return f"{what} ({self._channel.trouble})" if self._channel.trouble else what
