"""What `git ls-remote` says of a repository. No I/O."""

import re
from typing import NamedTuple, Self

# A name may hold any space but ASCII's, and any line break but the newline.
_LINE = re.compile(r"^(?:([0-9a-f]+)|ref: ([^\t\n]+))\t([^\t\n]+)$", re.MULTILINE)
_PEELED = "^{}"


class RemoteRefs(NamedTuple):
    ids: dict[str, str]
    """By full name. An annotated tag has the id of the tag itself."""
    peeled: dict[str, str]
    """What each annotated tag leads to."""
    targets: dict[str, str]
    """With `--symref`, what each symbolic ref points to."""

    @classmethod
    def parse(cls, listing: str) -> Self:
        refs = cls({}, {}, {})
        for oid, target, name in _LINE.findall(listing):
            if target:
                refs.targets[name] = target
            elif name.endswith(_PEELED):
                refs.peeled[name.removesuffix(_PEELED)] = oid
            else:
                refs.ids[name] = oid
        return refs
