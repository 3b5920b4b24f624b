"""Filling a tree's submodules, recursively. The server says where each may be read, and fetches it.

A submodule's commit is imported like any other and kept as a manifest of its own, which later versions that
pin the same commit take as it is. Nothing in `.gitmodules` is ever run.
"""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core import git, limits, manifest, names
from ...core.errors import Malformed
from ...core.git import Mode
from ...core.manifest import ROOT, Entry, Manifest
from . import commits
from .writer import Writer

_GITMODULES_BYTES = limits.MIB


@dataclass
class Filling:
    """The submodules found so far, each after the one that it lies in."""

    described: list[dict[str, Any]] = field(default_factory=list)
    trees: list[Manifest] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def into(self, tree: Manifest) -> bytes:
        changes: dict[bytes, Entry | None] = {}
        for described, inner in zip(self.described, self.trees, strict=True):
            assert inner.commit is not None
            top = names.from_text(described["path"])
            changes |= {
                top + b"/" + path: inner.entry(n) for n, path in enumerate(inner.paths()) if n != ROOT
            }
            changes[top] = Entry(Mode.SUBMODULE, inner.commit.size, inner.commit.oid, inner.object(ROOT))
        notes = tree.notes | {
            "submodules": self.described,
            "missing": tree.notes.get("missing", []) + self.missing,
        }
        return manifest.amend(tree, changes, tree.commit, tree.extras, notes)


def find(writer: Writer, tree: Manifest) -> Filling:
    """Import what the shelf lacks of each submodule that may be had."""
    filling = Filling()
    entries = len(tree)
    waiting: list[tuple[Manifest, dict[str, Any] | None]] = [(tree, None)]
    for outer_tree, outer in waiting:
        for path, declared, commit in _declared(writer, outer_tree):
            whole_path = names.join(names.from_text(outer["path"]) if outer else b"", path)
            try:
                if len(filling.trees) >= limits.SUBMODULES:
                    raise Malformed(f"a mount fills at most {limits.SUBMODULES} submodules")
                described = _describe(whole_path, declared, outer, filling) | {"commit": commit}
                inner, place = _import(writer, described, outer, commit)
                manifest.check_size(entries + len(inner), 0)
            except Malformed as error:
                filling.missing.append(f"a submodule is left empty: {names.to_text(whole_path)} ({error})")
                continue
            entries += len(inner)
            filling.described.append(described | place)
            filling.trees.append(inner)
            filling.missing += [f"{each} (in {described['path']})" for each in inner.notes.get("missing", ())]
            waiting.append((inner, described | place))
    return filling


def _declared(writer: Writer, tree: Manifest) -> Iterator[tuple[bytes, tuple[bytes, bytes] | None, str]]:
    """The path of each gitlink, its name and URL if `.gitmodules` gives them, and its commit."""
    gitlinks = [index for index, mode in enumerate(tree.modes) if mode == Mode.SUBMODULE]
    values = _gitmodules(writer, tree) if gitlinks else {}
    by_path = {value: name for (name, key), value in values.items() if key == b"path"}
    for index in gitlinks:
        name = by_path.get(path := tree.path(index))
        # Git itself leaves such a submodule empty, so nothing is missing.
        if name is None or values.get((name, b"update")) != b"none":
            yield (
                path,
                None if name is None else (name, values.get((name, b"url"), b"")),
                tree.oid(index).hex(),
            )


def _gitmodules(writer: Writer, tree: Manifest) -> dict[tuple[bytes, bytes], bytes]:
    index = tree.child(ROOT, b".gitmodules")
    if index is None or tree.sizes[index] > _GITMODULES_BYTES:
        return {}
    writer.flush()
    try:
        listing = writer.git("config", "--no-includes", "--blob", tree.oid(index).hex(), "--list", "-z")
    except Malformed:
        return {}
    values = {}
    for setting in listing.split(b"\0"):
        key, _, value = setting.partition(b"\n")
        section, _, key = key.partition(b".")
        name, _, key = key.rpartition(b".")
        if section == b"submodule" and name:
            values[name, key] = value
    return values


def _describe(
    path: bytes, declared: tuple[bytes, bytes] | None, outer: dict[str, Any] | None, filling: Filling
) -> dict[str, Any]:
    if declared is None:
        raise Malformed(".gitmodules does not name it")
    name, url = declared
    names.check_path(name)
    if git.refuses(name, Mode.FOLDER):
        raise Malformed("its name is unsafe")
    git_folder = names.join(names.from_text(outer["git_folder"]) if outer else b"", b"modules/" + name)
    # Git refuses a name that would put one submodule's Git folder inside another's.
    siblings = (each for each in filling.described if each["outer"] == (outer and outer["path"]))
    names.check_disjoint([name, *(names.from_text(each["name"]) for each in siblings)])
    texts = {"path": path, "name": name, "git_folder": git_folder}
    described = {key: names.to_text(value) for key, value in texts.items()}
    return described | {"outer": outer and outer["path"], "url": names.printable(os.fsdecode(url))}


def _import(
    writer: Writer, described: dict[str, Any], outer: dict[str, Any] | None, commit: str
) -> tuple[Manifest, dict[str, Any]]:
    """The submodule's own manifest, and the place that it was read from."""
    places, problem = writer.ask("submodule_places", described, outer)
    for place in places:
        # Only a binding that may read that very place gets what an earlier one read there.
        key = hashlib.sha256(f"{place['connection_id']} {place['repository']!a}".encode()).hexdigest()[:16]
        part = f"module-{key}-{commit}"
        if (kept := next(writer.shelf.manifests(part), None)) is not None:
            return kept, place
        objects, lfs_store, problem = writer.ask(
            "submodule_objects", place, commit, str(writer.scratch / part)
        )
        if objects is not None:
            inner = Manifest(encoded := commits.commit_manifest(writer, Path(objects), commit, lfs_store))
            if not inner.notes.get("missing"):
                writer.finish(encoded, name=part)
            return inner, place
    raise Malformed(problem)
