"""Facts about Git's formats that both programs need."""

import codecs
import enum
import hashlib
import re
from collections.abc import Iterable, Mapping

NO_OID = bytes(20)

# Makes a `git` child independent of the machine's and the user's configuration.
ISOLATED_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}

LACKS_OBJECTS = re.compile(
    r"lacks objects of (?P<commit>[0-9a-f]{40})(?: that are new since (?P<base>[0-9a-f]{40}))?"
)
"""In the refusal of an import. Whoever can fetch them for a partial clone learns from it which they are."""


class Mode(enum.IntEnum):
    FOLDER = 0o040000
    FILE = 0o100644
    EXECUTABLE = 0o100755
    SYMLINK = 0o120000
    SUBMODULE = 0o160000


def config_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """The environment that gives Git these settings. Unlike `-c`, it keeps them off the command line."""
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (name, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def patch_options(renames: bool) -> list[str]:
    """How `git diff-tree` prints a patch that `git apply` rebuilds exactly."""
    return ["-r", "--patch", "--binary", "--full-index", "--find-renames=100%" if renames else "--no-renames"]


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


_QUOTED = re.compile(rb'"((?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*)"')


def alternates(text: bytes) -> list[bytes]:
    """The object folders that an `objects/info/alternates` file names. Each may be relative to `objects`."""
    paths = []
    for line in text.partition(b"\0")[0].split(b"\n"):
        if quoted := _QUOTED.fullmatch(line):
            paths.append(codecs.decode(quoted[1], "unicode_escape").encode("latin-1").partition(b"\0")[0])
        elif not line.startswith(b"#"):
            paths.append(line)
    return list(filter(None, paths))


# HFS+ drops these code points from names.
_HFS_IGNORED = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
# NTFS drops trailing dots, spaces and streams, splits at `\`, and gives names 8-character aliases.
_NTFS_GIT = re.compile(rb"(?:^|[/\\])(?:\.git|git~1)[. ]*(?:\Z|[/\\:])")
_ALIASES = b"|".join(rb"%s~[1-9]\d{%d}" % (b"gi7eba"[:kept], 6 - kept) for kept in range(7))
_NTFS_MODULES = re.compile(rb"(?:^|[/\\])(?:\.gitmodules|gitmod~[1-4]|%s)[. ]*(?::[^/]*)?/" % _ALIASES)


def refuses(path: bytes, mode: int) -> bool:
    """Whether Git would refuse to hold `path`, because some filesystem reads it as one of Git's own."""
    # With a last `/`, a folder or symlink is matched like the folders above it.
    path = path.lower() + b"/" * (mode not in (Mode.FILE, Mode.EXECUTABLE))
    on_hfs = _HFS_IGNORED.sub(b"", path).split(b"/")
    if b".git" in on_hfs or b".gitmodules" in on_hfs[:-1]:
        return True
    return bool(_NTFS_GIT.search(path) or _NTFS_MODULES.search(path))
