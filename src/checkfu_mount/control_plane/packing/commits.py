"""Packing a Git commit, from the repository that the environment names.

Every name is checked, and the tree is measured, before any content is read.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ...core import git, manifest, names
from ...core.blocks import BLOCK_SIZE
from ...core.errors import Malformed
from ...core.git import Mode
from ...core.manifest import Entry
from .pack import Packed, Writer, is_metadata


def pack_commit(folder: Path, commit: str) -> list[Packed]:
    entries = _list(commit)
    stored = [path for path, entry in entries.items() if entry.mode != Mode.SUBMODULE]
    stored.sort(key=lambda path: not is_metadata(path, entries[path].mode))
    commit_id = bytes.fromhex(commit)
    writer = Writer(folder)
    places = dict(_copy([commit_id, *(entries[path].oid for path in stored)], writer, folder))
    for path in stored:
        mode, _, _, oid = entries[path]
        entries[path] = Entry(mode, *places[oid], oid)
    return [writer.finish(entries, Entry(0, *places[commit_id], commit_id))]


def _list(commit: str) -> dict[bytes, Entry]:
    """Every entry of the commit's tree, depth first."""
    root = subprocess.run(["git", "rev-parse", "--verify", f"{commit}^{{tree}}"], capture_output=True)
    if root.returncode:
        raise _incomplete(commit)
    entries = {b"": Entry(Mode.FOLDER, oid=bytes.fromhex(root.stdout.decode()))}
    distinct: set[bytes] = set()
    total = 0
    with subprocess.Popen(["git", "ls-tree", "-rtlz", commit], stdout=subprocess.PIPE) as listing:
        assert listing.stdout
        for record in _records(listing.stdout):
            details, _, path = record.partition(b"\t")
            mode, _, oid, size = details.split()
            entry = Entry(int(mode, 8), oid=bytes.fromhex(oid.decode()))
            names.check_path(path)
            parent = entries.get(path.rpartition(b"/")[0])
            if path in entries or not parent or parent.mode != Mode.FOLDER or git.refuses(path, entry.mode):
                raise Malformed(f"the commit holds the unsafe path '{names.to_text(path)}'")
            entries[path] = entry
            if size.isdigit() and entry.oid not in distinct:
                distinct.add(entry.oid)
                total += int(size)
            manifest.check_size(len(entries), total)
    if listing.returncode:
        raise _incomplete(commit)
    return entries


def _records(stream: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while piece := stream.read(BLOCK_SIZE):
        *records, rest = (rest + piece).split(b"\0")
        yield from records


def _copy(oids: list[bytes], writer: Writer, scratch: Path) -> Iterator[tuple[bytes, tuple[int, int]]]:
    """Add each object to the pack, and yield its id with its size and offset."""
    oids = list(dict.fromkeys(oids))
    with tempfile.TemporaryFile("w+", dir=scratch) as wanted:
        wanted.writelines(f"{oid.hex()}\n" for oid in oids)
        wanted.seek(0)
        command = ["git", "cat-file", "--batch=%(objectsize) %(objecttype)", "--buffer"]
        with subprocess.Popen(command, stdin=wanted, stdout=subprocess.PIPE, bufsize=BLOCK_SIZE) as objects:
            assert objects.stdout
            for oid in oids:
                header = objects.stdout.readline().split()
                if header[1:] not in ([b"blob"], [b"tree"], [b"commit"]):
                    raise _incomplete(oid.hex())
                size = int(header[0])
                pieces = (objects.stdout.read(min(left, BLOCK_SIZE)) for left in range(size, 0, -BLOCK_SIZE))
                offset = writer.add(oid, pieces)
                if objects.stdout.read(1) != b"\n":
                    raise _incomplete(oid.hex())
                yield oid, (size, offset)


def _incomplete(oid: str) -> Malformed:
    return Malformed(f"the repository cannot supply all of {oid}: it is damaged, or a partial clone")
