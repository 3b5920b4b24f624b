"""A local folder as an uploaded tree. One that is too large is refused before it has all been read."""

import base64
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from ..core import limits
from ..core.names import check_path, join, to_text
from ..wire.errors import CheckfuError, Code
from ..wire.resources import UploadedFile

_ADVICE = "commit it to a Git repository instead, which may be far larger"


def survey(folder: Path) -> list[tuple[bytes, os.stat_result]]:
    found, total = [], 0
    for path, status in _walk(os.fsencode(folder), b""):
        found.append((path, status))
        total += 0 if stat.S_ISDIR(status.st_mode) else status.st_size
        if len(found) > limits.UPLOAD_FILES:
            breach = f"more than {limits.UPLOAD_FILES:,} files"
        elif status.st_size > limits.UPLOAD_FILE_BYTES:
            breach = f"'{to_text(path)}', which is over {limits.human_size(limits.UPLOAD_FILE_BYTES)}"
        elif total > limits.UPLOAD_BYTES:
            breach = f"more than {limits.human_size(limits.UPLOAD_BYTES)}"
        else:
            continue
        raise CheckfuError(Code.TOO_LARGE, f"cannot upload {folder}: it holds {breach}; {_ADVICE}")
    return found


def read(
    folder: Path, found: list[tuple[bytes, os.stat_result]], advance: Callable[[int], object]
) -> Iterator[UploadedFile]:
    for path, status in found:
        local = folder / os.fsdecode(path)
        upload = UploadedFile(path=to_text(path), path_escaped=True)
        if stat.S_ISDIR(status.st_mode):
            upload.kind, content = "folder", b""
        elif stat.S_ISLNK(status.st_mode):
            upload.kind, content = "symlink", os.fsencode(os.readlink(local))
        elif stat.S_ISREG(status.st_mode):
            upload.kind, content = (
                "executable" if status.st_mode & stat.S_IXUSR else "file",
                local.read_bytes(),
            )
        else:
            raise CheckfuError(Code.BAD_SOURCE, f"cannot upload {local}: it is a socket, FIFO or device")
        upload.content_base64 = base64.b64encode(content).decode()
        advance(1)
        yield upload


def _walk(root: bytes, folder: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
    """Files, symlinks and empty folders. `.git` stays behind: it may hold credentials."""
    with os.scandir(os.path.join(root, folder)) as listing:
        entries = [entry for entry in listing if entry.name != b".git"]
    if folder and not entries:
        yield folder, os.lstat(os.path.join(root, folder))
    for entry in entries:
        path = join(folder, entry.name)
        check_path(path)
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(root, path)
        else:
            yield path, entry.stat(follow_symlinks=False)
