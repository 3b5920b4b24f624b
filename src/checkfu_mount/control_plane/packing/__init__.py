"""The jobs that write and read a shelf. They run in a child process, and import nothing but `core`.

This module is what the child and the server both know: their messages, and the names on a shelf.
"""

import enum
import re
import struct
from typing import NamedTuple

OBJECTS = "objects"
"""A Git object folder, of packs: every small object, and the large ones that came from Git."""
SMALL_PACK, MOST_PACKS = 16 << 20, 24
"""More packs than this, of under so many bytes, are merged."""
BLOCKS = "blocks"
"""A file for each large object that is cut: an `OFFSET` for each block and the end, then the blocks."""
LFS = "lfs"
"""LFS content as a local repository had it."""
MANIFESTS = "manifests"
"""Each is named `OWNER.NAME`."""
EPOCHS = "epochs"
TREE = "tree"
"""The name of an owner's own manifest, as against its views and parts."""
WORKING = "working"
"""The name of the manifest of a version's working files, if it has any."""
STATS = "stats"
"""The name of a manifest whose notes say what each working file's status was when it was read."""
VIEW = "view-"
"""Starts the name of each manifest that shows a version as some binding sees it."""
OFFSET = struct.Struct("<Q")

CONVERTING_WORDS = re.compile(rb"crlf|ident|working-tree-encoding|filter")
"""Attributes without any of these leave every checkout on Linux as it is."""

FRAME = struct.Struct("<BQ")
"""Before each message, either way: a `Reply`, and the size of what follows."""


class Reply(enum.IntEnum):
    JSON = 0
    BYTES = 1
    QUESTION = 2
    REFUSED = 3
    """The source breaks a rule."""
    FAILED = 4


class Packed(NamedTuple):
    owner: str
    manifest_digest: str
    files: int
    size: int
    content_digest: str = ""
    """For a File, the SHA-256 of its bytes."""
    huge: tuple[int, ...] | list[int] = ()
    """The objects, not yet cut, that are too large to keep a first reader waiting for."""
