"""Names and paths: which are safe, and how they are written as text.

A path is relative, separated by `/`, and made of bytes that are never normalised.
"""

import re
from collections.abc import Iterable, Iterator

from . import limits
from .errors import Malformed

MOUNT_ROOT = "/mnt/session"

_ESCAPE = re.compile(rb"\\(?:x([0-9a-f]{2})|\\)")


def to_text(raw: bytes) -> str:
    r"""Printable, reversible text: `\` doubles, and each unprintable byte becomes `\xNN`."""
    return printable(raw.replace(b"\\", b"\\\\").decode(errors="surrogateescape"))


def from_text(text: str) -> bytes:
    """The inverse of `to_text`."""
    return _ESCAPE.sub(lambda m: bytes([int(m[1], 16)]) if m[1] else b"\\", text.encode())


def printable(text: str) -> str:
    """One line that cannot move a terminal's cursor or reorder what is around it."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _hex(char) for char in text)


def _hex(char: str) -> str:
    stands_for_a_byte = "\udc80" <= char <= "\udcff"
    raw = char.encode(errors="surrogateescape" if stands_for_a_byte else "surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in raw)


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def ancestors(path: bytes) -> Iterator[bytes]:
    """The folders above `path`, outermost first, without the root."""
    end = path.find(b"/")
    while end != -1:
        yield path[:end]
        end = path.find(b"/", end + 1)


def check_path(path: bytes) -> None:
    """Refuse a path that could leave its tree or that Linux could not hold."""
    shown = to_text(path[:200])
    parts = path.split(b"/")
    if len(path) > limits.PATH_BYTES:
        raise Malformed(f"path '{shown}…' is longer than {limits.PATH_BYTES} bytes")
    if len(parts) > limits.TREE_DEPTH:
        raise Malformed(f"path '{shown}' is nested deeper than {limits.TREE_DEPTH} levels")
    if b"\0" in path or any(part in (b"", b".", b"..") for part in parts):
        raise Malformed(f"path '{shown}' must be relative, with no empty, '.' or '..' part and no NUL")
    if any(len(part) > limits.NAME_BYTES for part in parts):
        raise Malformed(f"path '{shown}' has a name longer than {limits.NAME_BYTES} bytes")


def check_disjoint(paths: Iterable[bytes]) -> None:
    """Refuse paths that are unsafe, that repeat, or of which one lies inside another."""
    seen: set[bytes] = set()
    for path in paths:
        check_path(path)
        if path in seen:
            raise Malformed(f"path '{to_text(path)}' appears twice")
        seen.add(path)
    for path in seen:
        for folder in ancestors(path):
            if folder in seen:
                raise Malformed(f"path '{to_text(path)}' lies inside '{to_text(folder)}'")


def below_mount_root(mount_path: str) -> bytes:
    """The part of a binding's mount path that follows `/mnt/session/`."""
    if not mount_path.startswith(MOUNT_ROOT + "/"):
        raise Malformed(f"mount path '{printable(mount_path)}' is not under {MOUNT_ROOT}/")
    path = mount_path.removeprefix(MOUNT_ROOT + "/").encode()
    check_path(path)
    return path
