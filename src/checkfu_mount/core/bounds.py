"""How large an export may be, and whom to blame when one is larger. Nothing here trims a diff."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from . import globs
from .changes import Change
from .limits import FILE_BYTES, GIB, MIB, human_size
from .names import ancestors, to_text

_NAMED = 8


class Bounds(NamedTuple):
    files: int
    file_bytes: int
    total_bytes: int


PULL_REQUEST = Bounds(64, 10 * MIB, 20 * MIB)
LOCAL_PATCH = Bounds(10_000, GIB, GIB)
OUTPUTS = Bounds(256, FILE_BYTES, 256 * FILE_BYTES)


class Breach(NamedTuple):
    reasons: list[str]
    blamed: list[str]
    """The files and folders without which the rest would fit, each with its weight."""
    exclude: list[bytes]
    """The patterns that leave those out."""

    def __str__(self) -> str:
        blamed = ", ".join(self.blamed[:_NAMED])
        if len(self.blamed) > _NAMED:
            blamed += f" and {len(self.blamed) - _NAMED:,} more"
        advice = f". It would fit with: {exclude_options(self.exclude)}" if len(self.exclude) <= 64 else ""
        return f"{'; '.join(self.reasons)}. Mostly {blamed}{advice}"


def exclude_options(patterns: Sequence[bytes]) -> str:
    """`--exclude` options that can be pasted into a shell."""

    def quoted(pattern: bytes) -> str:
        text = pattern.decode(errors="surrogateescape")
        return shlex.quote(text) if text.isprintable() else "$'" + to_text(pattern).replace("'", r"\'") + "'"

    return " ".join(f"--exclude {quoted(pattern)}" for pattern in patterns)


def breach(changes: Sequence[Change], bounds: Bounds) -> Breach | None:
    total = sum(change.size for change in changes)
    oversized = [change for change in changes if change.size > bounds.file_bytes]
    reasons = []
    if len(changes) > bounds.files:
        reasons.append(f"{len(changes):,} files changed and the bound is {bounds.files:,}")
    if oversized:
        reasons.append(f"{len(oversized):,} over the bound of {human_size(bounds.file_bytes)} a file")
    if total > bounds.total_bytes:
        reasons.append(f"{human_size(total)} in all and the bound is {human_size(bounds.total_bytes)}")
    if not reasons:
        return None
    blamed = {change.path: human_size(change.size) for change in oversized}
    sizes = Counter({change.path: change.size for change in _remaining(changes, blamed)})
    blamed |= dict.fromkeys(_heaviest(sizes, bounds.total_bytes), "by size")
    counts = Counter(change.path for change in _remaining(changes, blamed))
    for path, weight in _heaviest(counts, bounds.files).items():
        blamed[path] = f"{weight:,} files" if weight > 1 else "1 file"
    return Breach(
        reasons,
        [f"{to_text(path)} ({weight})" for path, weight in blamed.items()],
        leaving_out(changes, blamed),
    )


def _covering(path: bytes, chosen: Collection[bytes]) -> bytes | None:
    return next((above for above in (*ancestors(path), path) if above in chosen), None)


def _remaining(changes: Sequence[Change], chosen: Collection[bytes]) -> list[Change]:
    return [change for change in changes if _covering(change.path, chosen) is None]


def leaving_out(changes: Sequence[Change], blamed: Collection[bytes]) -> list[bytes]:
    """Patterns for `blamed` and the other end of each rename in it: half of one would delete or add."""
    chosen = dict.fromkeys(blamed)
    renames = [change.paths for change in changes if change.old_path]
    size = 0
    while size != (size := len(chosen)):
        for one, other in (*renames, *(ends[::-1] for ends in renames)):
            if (above := _covering(one, chosen)) and not _covering(other, chosen):
                chosen[other.removesuffix(one[len(above) :])] = None
    return [globs.literal(path) for path in chosen]


def _heaviest(weights: Counter[bytes], allowed: int) -> dict[bytes, int]:
    """Few paths, each as narrow as can be, whose removal brings `weights` within `allowed`."""
    excess = weights.total() - allowed
    inside: dict[bytes, Counter[bytes]] = {b"": Counter()}
    for path, weight in weights.items():
        chain = [b"", *ancestors(path), path]
        for folder, child in pairwise(chain):
            inside.setdefault(folder, Counter())[child] += weight
    chosen = {}
    for path, weight in inside[b""].most_common():
        if excess <= 0:
            break
        # Go down only while one child is nearly all of its folder: a stray folder goes whole.
        while path in inside:
            child, child_weight = inside[path].most_common(1)[0]
            if child_weight < min(excess, weight) or child_weight < 0.8 * weight:
                break
            path, weight = child, child_weight
        chosen[path] = weight
        excess -= weight
    return chosen
