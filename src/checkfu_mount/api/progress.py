"""How long steps report on themselves."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], object]
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]
"""Given a step's name and its size, if that is known, gives a function to call as parts are done."""


@contextmanager
def silent(step: str, total: int | None) -> Iterator[Advance]:
    yield lambda done: None
