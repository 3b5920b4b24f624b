"""Packing what is not a commit: an uploaded tree, Files, and a tree less its hidden paths.

None of these holds a Git tree object, since that would name what a view hides.
"""

import base64
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core import limits, names
from ...core.blocks import BLOCK_SIZE
from ...core.errors import Malformed
from ...core.git import Mode, blob_id
from ...core.globs import Globs
from ...core.manifest import ROOT, Entry
from .pack import Packed, Reader, Writer, is_metadata


def pack_upload(folder: Path, files: list[dict[str, Any]]) -> list[Packed]:
    uploads = [_decode(**file) for file in files]
    names.check_disjoint(path for path, _, _ in uploads)
    if sum(len(content) for _, _, content in uploads) > limits.UPLOAD_BYTES:
        raise Malformed(f"the files come to more than {limits.human_size(limits.UPLOAD_BYTES)}")
    uploads.sort(key=lambda upload: (not is_metadata(*upload[:2]), upload[0].split(b"/")))
    writer, entries = Writer(folder), {}
    for path, mode, content in uploads:
        oid = blob_id(len(content), [content])
        entries[path] = (
            Entry(mode) if mode == Mode.FOLDER else Entry(mode, len(content), writer.add(oid, [content]), oid)
        )
    return [writer.finish(entries)]


def _decode(path: str, content_base64: str, kind: str, path_escaped: bool) -> tuple[bytes, int, bytes]:
    shown, mode = names.printable(path[:200]), Mode[kind.upper()]
    try:
        raw_path = names.from_text(path) if path_escaped else path.encode()
        content = base64.b64decode(content_base64, validate=True)
    except ValueError as error:
        raise Malformed(f"'{shown}' needs a path in UTF-8 and content in base64") from error
    if len(content) > limits.UPLOAD_FILE_BYTES:
        raise Malformed(f"'{shown}' is larger than {limits.human_size(limits.UPLOAD_FILE_BYTES)}")
    if mode == Mode.FOLDER and content:
        raise Malformed(f"the folder '{shown}' cannot have content")
    if mode == Mode.SYMLINK and (b"\0" in content or not 0 < len(content) <= limits.PATH_BYTES):
        raise Malformed(f"the symlink '{shown}' needs a target of 1 to {limits.PATH_BYTES} bytes with no NUL")
    return raw_path, mode, content


def pack_files(folder: Path, descriptor: int, spans: list[tuple[int, int]]) -> list[Packed]:
    def pieces(offset: int, size: int) -> Iterator[bytes]:
        for start in range(0, size, BLOCK_SIZE):
            yield os.pread(descriptor, min(BLOCK_SIZE, size - start), offset + start)

    packs = []
    for number, (offset, size) in enumerate(spans):
        writer, oid, digest = (
            Writer(folder / str(number)),
            blob_id(size, pieces(offset, size)),
            hashlib.sha256(),
        )
        for piece in pieces(offset, size):
            digest.update(piece)
        packed = writer.finish({b"": Entry(Mode.FILE, size, writer.add(oid, pieces(offset, size)), oid)})
        packs.append(packed._replace(content_digest=digest.hexdigest()))
    return packs


def pack_view(folder: Path, whole: str, hide: list[str]) -> list[Packed]:
    reader, hidden = Reader(Path(whole)), Globs(pattern.encode() for pattern in hide)
    tree = reader.manifest
    visible = {ROOT: b""}
    for index in range(1, len(tree)):
        if (above := visible.get(tree.parents[index])) is not None:
            path = names.join(above, tree.names[index])
            if not hidden.verdict(path, tree.modes[index] in (Mode.FOLDER, Mode.SUBMODULE)):
                visible[index] = path
    writer, entries = Writer(folder), {}
    for index in sorted(visible, key=tree.offsets.__getitem__):
        mode, oid = tree.modes[index], tree.oid(index)
        entries[visible[index]] = (
            Entry(mode)
            if mode == Mode.FOLDER
            else Entry(mode, tree.sizes[index], writer.add(oid, reader.content(index)), oid)
        )
    return [writer.finish(entries)]
