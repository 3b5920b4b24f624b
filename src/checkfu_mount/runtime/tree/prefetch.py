"""Which blocks to fetch before they are read. No I/O.

Reading earns the right to fetch ahead, so what is fetched stays within a fixed multiple of what
was used, and the first read fetches only its own block.
"""

from collections.abc import Callable, Iterator

_CREDIT_PER_BLOCK = 8
_GROUP = 16


class Prefetch:
    def __init__(self, blocks: int, cache_blocks: int) -> None:
        self._blocks = blocks
        # Four groups are in play around each reader; several readers must fit in the cache.
        self._group = min(_GROUP, cache_blocks // 16)
        self._credit = -_CREDIT_PER_BLOCK

    def after_first_use(self, block: int, missing: Callable[[int], bool]) -> Iterator[range]:
        """Runs of blocks around `block`, nearest first. Scans go backwards as well as forwards."""
        self._credit += _CREDIT_PER_BLOCK
        if not self._group:
            return
        start = block - block % self._group
        around = [
            range(block + 1, start + self._group),
            range(start + self._group, start + 2 * self._group),
            range(block - 1, start - 1, -1),
            range(start + 2 * self._group, start + 3 * self._group),
            range(start - 1, start - self._group - 1, -1),
        ]
        for span in around:
            chosen = [number for number in span if 0 <= number < self._blocks and missing(number)]
            chosen = sorted(chosen[: self._credit])
            self._credit -= len(chosen)
            yield from runs(chosen)


def runs(numbers: list[int]) -> Iterator[range]:
    """Sorted numbers as ranges."""
    start = 0
    for end in range(1, len(numbers) + 1):
        if end == len(numbers) or numbers[end] != numbers[end - 1] + 1:
            yield range(numbers[start], numbers[end - 1] + 1)
            start = end
