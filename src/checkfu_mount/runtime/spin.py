"""Waiting without sleeping, for what usually comes sooner than a sleeping process can be woken.

On a busy host the process that is waited for may need the very core that spins. Spins then end in vain,
so a spinner keeps score, and rests for longer and longer while spinning does not pay.
"""

import select
from time import perf_counter

_SECONDS = 150e-6
# A spin in vain costs about as much time as this many good ones save.
_COST_OF_A_MISS = 4
_BEST_SCORE = 8 * _COST_OF_A_MISS
_SHORTEST_REST, _LONGEST_REST = 16, 2048


class Spinner:
    """For one kind of wait, since each has its own odds."""

    def __init__(self) -> None:
        self._score = _BEST_SCORE
        self._rest = _SHORTEST_REST
        self._resting = 0
        """For how many more waits it does not spin."""

    def ready_soon(self, poller: "select.poll") -> list[tuple[int, int]]:
        """What is ready, as `poll` gives it."""
        poll = poller.poll
        if ready := poll(0):
            return ready
        if self._resting:
            self._resting -= 1
            return ready
        give_up = perf_counter() + _SECONDS
        while True:
            ready = poll(0)
            # Whatever is seen later than that was seen after losing the core, and saved nothing.
            if perf_counter() > give_up:
                self._missed()
                return ready
            if ready:
                if self._score < _BEST_SCORE:
                    self._score += 1
                else:
                    self._rest = _SHORTEST_REST
                return ready

    def _missed(self) -> None:
        self._score -= _COST_OF_A_MISS
        if self._score < 0:
            self._score, self._resting = _COST_OF_A_MISS, self._rest
            self._rest = min(2 * self._rest, _LONGEST_REST)
