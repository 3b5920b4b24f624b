"""The jobs that put a manifest's objects into the form in which a mount fetches them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pygit2

from ...core import blocks
from ...core.errors import Malformed
from ...core.git import Mode
from ...core.manifest import Kind, Manifest, Object
from . import lfs
from .shelf import Shelf
from .writer import Writer, pieces


def batch(shelf: Shelf, manifest: Manifest, numbers: list[int]) -> bytes:
    wanted = [_named(manifest, number) for number in numbers]
    if any(map(blocks.is_large, wanted)) or sum(item.size for item in wanted) > blocks.BATCH_BYTES:
        raise Malformed("a batch holds too much, or an object that travels in blocks")
    with _unverified():
        return blocks.encode_batch([shelf.odb.read(item.oid.hex())[1] for item in wanted])


def describe(shelf: Shelf, manifest: Manifest, number: int) -> tuple[int, str, int]:
    kind, oid, size = _named(manifest, number)
    return kind, oid.hex(), size


def is_complete(shelf: Shelf, manifest: Manifest) -> bool:
    """False if it lacks something, or was imported by a release that applied no attributes."""
    return bool(manifest.notes) and "missing" not in manifest.notes


def undownloaded(shelf: Shelf, manifest: Manifest) -> list[int]:
    if Kind.LFS not in manifest.kinds:
        return []
    numbers = {manifest.object(n).oid: n for n, kind in enumerate(manifest.kinds) if kind == Kind.LFS}
    return [number for oid, number in numbers.items() if not shelf.has_lfs(oid)]


def cut(writer: Writer, number: int) -> None:
    manifest = writer.manifest(name=writer.name)
    item = _named(manifest, number)
    if writer.shelf.has_blocks(item.oid):
        return
    if item.kind == Kind.LFS:
        with lfs.content(writer, item, manifest.lfs_digest(number)).open("rb") as file:
            return writer.add_blocks(item, pieces(file))
    with writer.started("cat-file", item.kind.git_name.decode(), item.oid.hex()) as output:
        writer.add_blocks(item, pieces(output))


def _named(manifest: Manifest, number: int) -> Object:
    if not 0 <= number < manifest.object_count or manifest.kinds[number] == Kind.NONE:
        raise Malformed(f"the manifest has no object {number}")
    return manifest.object(number)


@contextmanager
def _unverified() -> Iterator[None]:
    """The mount verifies each object, and libgit2's own check would double the time that reading takes."""
    pygit2.settings.enable_strict_hash_verification(False)
    try:
        yield
    finally:
        pygit2.settings.enable_strict_hash_verification(True)


def outline(shelf: Shelf, manifest: Manifest) -> tuple[bool, list[Any], list[str]]:
    notes = manifest.notes
    return int(Mode.SUBMODULE) in manifest.modes, notes.get("submodules", []), notes.get("missing", [])
