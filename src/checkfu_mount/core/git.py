"""Facts about Git's formats that both programs need."""

import enum
import hashlib
import re
from collections.abc import Iterable

NO_OID = bytes(20)

# Makes a `git` child independent of the machine's and the user's configuration.
ISOLATED_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}

# How `git diff-tree` prints a patch that `git apply` rebuilds exactly.
PATCH_OPTIONS = ("-r", "--patch", "--binary", "--full-index", "--find-renames=100%")


class Mode(enum.IntEnum):
    FOLDER = 0o040000
    FILE = 0o100644
    EXECUTABLE = 0o100755
    SYMLINK = 0o120000
    SUBMODULE = 0o160000


def object_header(kind: bytes, size: int) -> bytes:
    return b"%s %d\0" % (kind, size)


def blob_hasher(size: int) -> "hashlib._Hash":
    return hashlib.sha1(object_header(b"blob", size))


def blob_id(size: int, pieces: Iterable[bytes]) -> bytes:
    digest = blob_hasher(size)
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def quote(path: bytes) -> bytes:
    """A path as `git fast-import` reads it."""
    return b'"' + re.sub(rb'[^ -~]|["\\]', lambda m: b"\\%03o" % m[0][0], path) + b'"'


# HFS+ drops these code points from names, and NTFS drops trailing dots, spaces and streams.
_HFS_IGNORED = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
_DOT_GIT = re.compile(rb"(?:^|[/\\])(?:\.git|git~1)[. ]*(?:\Z|[/\\:])", re.IGNORECASE)
_DOT_GITMODULES = re.compile(
    rb"(?:^|[/\\])(?:\.gitmodules|gitmod~[1-4]|gi7eba~[1-9])[. ]*(?:\Z|:[^/]*\Z|(/))", re.IGNORECASE
)


def refuses(path: bytes, mode: int) -> bool:
    """Whether Git would refuse to hold `path`, because some filesystem reads it as one of Git's own."""
    path = _HFS_IGNORED.sub(b"", path)
    if _DOT_GIT.search(path):
        return True
    modules = _DOT_GITMODULES.search(path)
    return bool(modules and (modules[1] or mode not in (Mode.FILE, Mode.EXECUTABLE)))
