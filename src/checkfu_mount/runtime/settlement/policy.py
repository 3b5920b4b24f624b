"""Whether a diff may be exported. A refusal names the paths, and the `--exclude` that avoids them."""

from collections.abc import Sequence

from ...core import git
from ...core.bounds import Bounds, breach, exclude_options, leaving_out
from ...core.changes import Change
from ...core.globs import Globs
from ...core.names import to_text
from ...wire.mount import RunBinding
from ..reports import Budget

_NAMED = 8


def budget(changes: Sequence[Change], bounds: Bounds) -> Budget:
    sizes = [change.size for change in changes]
    used = Bounds(len(changes), max(sizes, default=0), sum(sizes))
    fits = all(amount <= bound for amount, bound in zip(used, bounds, strict=True))
    return Budget(
        files=used.files, bytes=used.total_bytes, largest_file_bytes=used.file_bytes, bounds=bounds, fits=fits
    )


def refusal(changes: Sequence[Change], bounds: Bounds, spec: RunBinding) -> str | None:
    hidden = Globs(pattern.encode() for pattern in spec.hide)
    protected = Globs(pattern.encode() for pattern in spec.protected_paths)
    paths = [path for change in changes for path in change.paths]
    in_git = [change for change in changes if change.mode and spec.kind != "outputs"]
    offences = {
        "Git refuses to hold": [change.path for change in in_git if git.refuses(change.path, change.mode)],
        "the binding hides": [path for path in paths if hidden.covers(path)] if spec.hide else [],
        "the policy protects": [path for path in paths if protected.covers(path)]
        if spec.pull_request
        else [],
    }
    reasons = [_blame(what, blamed, changes) for what, blamed in offences.items() if blamed]
    if broken := breach(changes, bounds):
        reasons.append(str(broken))
    return "; ".join(reasons) or None


def _blame(what: str, paths: list[bytes], changes: Sequence[Change]) -> str:
    more = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
    options = exclude_options(leaving_out(changes, paths[:_NAMED]))
    return f"{what} {', '.join(map(to_text, paths[:_NAMED]))}{more} (leave out with: {options})"
