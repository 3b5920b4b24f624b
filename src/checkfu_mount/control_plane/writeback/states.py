"""The life of a writeback, as a table. No I/O.

A writeback is one or two effects, and each goes through the same phases. A request leaves only on
`INTENT`, and no event but `LAPSED` or `RETRY` leads from a lost request to a phase that accepts
`INTENT`: a blind second request is a transition that does not exist.
"""

import enum
from typing import NamedTuple

from ...wire.settlement import Outcome


class Effect(enum.StrEnum):
    PUSH = "push"
    PULL_REQUEST = "pull_request"


class Phase(enum.StrEnum):
    READY = "ready"
    """Every earlier request, if there was one, is known to have had no effect."""
    SENT = "sent"
    """The intent is stored, so the request may have left."""
    LOST = "lost"
    """No answer came, and the provider has not been asked about it yet."""
    UNCERTAIN = "uncertain"
    RELEASED = "released"
    """A person allows another request, though an earlier one is unaccounted for."""
    RESENT = "resent"
    FAILED = "failed"
    DONE = "done"


class Event(enum.Enum):
    INTENT = enum.auto()
    """A look at the provider found nothing, and the request is about to leave."""
    CONFIRMED = enum.auto()
    """The provider's answer, or its state, shows the effect."""
    REFUSED = enum.auto()
    """Policy, authority or the provider said no."""
    DEFERRED = enum.auto()
    """This attempt had no effect, and a later one may work."""
    UNANSWERED = enum.auto()
    UNSEEN = enum.auto()
    """A look did not find the effect, which proves nothing yet."""
    LAPSED = enum.auto()
    """A look begun after the provider's time limit did not find it."""
    RETRY = enum.auto()


TABLE: dict[Phase, dict[Event, Phase]] = {
    Phase.READY: {
        Event.INTENT: Phase.SENT,
        Event.CONFIRMED: Phase.DONE,
        Event.REFUSED: Phase.FAILED,
        Event.DEFERRED: Phase.READY,
    },
    Phase.SENT: {
        Event.CONFIRMED: Phase.DONE,
        Event.REFUSED: Phase.FAILED,
        Event.DEFERRED: Phase.READY,
        Event.UNANSWERED: Phase.LOST,
    },
    Phase.LOST: {
        Event.CONFIRMED: Phase.DONE,
        Event.UNSEEN: Phase.UNCERTAIN,
        Event.LAPSED: Phase.READY,
    },
    Phase.UNCERTAIN: {
        Event.CONFIRMED: Phase.DONE,
        Event.UNSEEN: Phase.UNCERTAIN,
        Event.LAPSED: Phase.READY,
        Event.RETRY: Phase.RELEASED,
    },
    # A refusal of the second request says nothing about the first, so neither of these can fail.
    Phase.RELEASED: {
        Event.INTENT: Phase.RESENT,
        Event.CONFIRMED: Phase.DONE,
        Event.REFUSED: Phase.UNCERTAIN,
        Event.DEFERRED: Phase.RELEASED,
        # The person may speak while a look is under way.
        Event.UNSEEN: Phase.RELEASED,
        Event.LAPSED: Phase.READY,
    },
    Phase.RESENT: {
        Event.CONFIRMED: Phase.DONE,
        Event.REFUSED: Phase.UNCERTAIN,
        Event.DEFERRED: Phase.RELEASED,
        Event.UNANSWERED: Phase.LOST,
    },
    Phase.FAILED: {Event.RETRY: Phase.READY},
    Phase.DONE: {},
}


class State(NamedTuple):
    effect: Effect
    phase: Phase

    def accepts(self, event: Event) -> bool:
        return event in TABLE[self.phase]

    def after(self, event: Event, last: Effect) -> "State":
        """The next state of a writeback that ends with `last`. KeyError if `event` cannot happen here."""
        phase = TABLE[self.phase][event]
        if phase is Phase.DONE and self.effect is not last:
            return State(last, Phase.READY)
        return State(self.effect, phase)

    @property
    def at_rest(self) -> bool:
        """Whether the server has nothing more to do unasked."""
        return self.phase in (Phase.FAILED, Phase.DONE)

    @property
    def pushed(self) -> bool:
        return self.effect is Effect.PULL_REQUEST or self.phase is Phase.DONE

    @property
    def outcome(self) -> Outcome:
        if self.phase is Phase.DONE:
            return Outcome.BRANCH_PUSHED if self.effect is Effect.PUSH else Outcome.PULL_REQUEST_OPENED
        stopped = {Phase.FAILED: Outcome.FAILED, Phase.UNCERTAIN: Outcome.UNCERTAIN}
        return stopped.get(self.phase, Outcome.PENDING)


START = State(Effect.PUSH, Phase.READY)
