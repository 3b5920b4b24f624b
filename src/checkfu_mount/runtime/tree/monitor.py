"""Answers Git's fsmonitor question, "what changed since this token?". No I/O.

An answer may name too much, never too little: when in doubt it is `/`, and Git looks at everything.

Git takes `/` to heart only for tracked files. Its untracked cache is doubted for that one command,
and if that was `git add`, say, the next `git status` trusts it again. So the token that comes with
`/` is marked, and the answer to a marked token names something in every folder that may be stale.
"""

import secrets
from collections.abc import Callable, Iterable

from ...core.names import join

FROZEN = b"frozen"
"""The token of the untouched tree."""
EVERYTHING = b"/"
MOST_PATHS = 20_000

_MARK = b"-all"
_ANY_NAME = b"-"


class Monitor:
    def __init__(self, changed_folders: Callable[[], Iterable[bytes] | None]) -> None:
        """`changed_folders` gives those that may ever have listed other names; None if it cannot."""
        self._changed_folders = changed_folders
        self._epoch = secrets.token_hex(4).encode()
        self._clock = 0
        self._known_since = 0
        self._changed: dict[bytes, int] = {}

    def changed(self, path: bytes | None) -> None:
        if path is not None and path.startswith(b".git/"):
            return
        self._clock += 1
        if path is None or len(self._changed) >= MOST_PATHS:
            self._changed.clear()
            self._known_since = self._clock
        else:
            self._changed[path] = self._clock

    def since(self, token: bytes) -> tuple[bytes, list[bytes]]:
        """The token for now, and the paths to look at again."""
        now = b"%s-%d" % (self._epoch, self._clock) if self._clock else FROZEN
        if not self._known_since <= (asked := self._clock_of(token.removesuffix(_MARK))) <= self._clock:
            return now + _MARK, [EVERYTHING]
        folders = self._changed_folders() if token.endswith(_MARK) else ()
        if folders is None:
            return now + _MARK, [EVERYTHING]
        paths = [path for path, when in self._changed.items() if when > asked]
        paths += [join(folder, _ANY_NAME) for folder in folders if not (folder + b"/").startswith(b".git/")]
        return now, list(dict.fromkeys(map(_heeded, paths)))

    def _clock_of(self, token: bytes) -> int:
        epoch, _, clock = token.partition(b"-")
        return 0 if token == FROZEN else int(clock) if epoch == self._epoch and clock.isdigit() else -1


def _heeded(path: bytes) -> bytes:
    """Git ignores a path through `.git`, though one appearing makes its folder a repository."""
    folder, inner_repository, _ = (path + b"/").partition(b"/.git/")
    return join(folder, _ANY_NAME) if inner_repository else path
