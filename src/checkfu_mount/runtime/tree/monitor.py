"""Answers Git's fsmonitor question, "what changed since this token?". No I/O.

An answer may name too much, never too little: when in doubt it is `/`, and Git looks at everything.
"""

import secrets

FROZEN = b"frozen"
"""The token of the untouched tree."""

_MOST_PATHS = 20_000


class Monitor:
    def __init__(self) -> None:
        self._epoch = secrets.token_hex(4).encode()
        self._clock = 0
        self._known_since = 0
        self._changed: dict[bytes, int] = {}

    def changed(self, path: bytes | None) -> None:
        if path is not None and path.startswith(b".git/"):
            return
        self._clock += 1
        if path is None or len(self._changed) >= _MOST_PATHS:
            self._changed.clear()
            self._known_since = self._clock
        else:
            self._changed[path] = self._clock

    def since(self, token: bytes) -> tuple[bytes, list[bytes]]:
        """The token for now, and the paths to look at again."""
        epoch, _, clock = token.partition(b"-")
        asked = 0 if token == FROZEN else int(clock) if epoch == self._epoch and clock.isdigit() else -1
        known = self._known_since <= asked <= self._clock
        paths = [path for path, when in self._changed.items() if when > asked] if known else [b"/"]
        return b"%s-%d" % (self._epoch, self._clock) if self._clock else FROZEN, paths
