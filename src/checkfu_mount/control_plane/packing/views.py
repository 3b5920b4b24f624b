"""A version as one binding sees it: checked out with a clone's own settings, with its submodules filled,
less its hidden paths, and with its working files."""

import hashlib
import json

from ...core import manifest
from ...core.manifest import Entry, Kind, Manifest
from . import MANIFESTS, VIEW, WORKING, Packed, checkout, hiding, submodules
from .working.laying import lay_over
from .writer import Writer


def pack_view(writer: Writer, hide: list[str], settings: dict[str, str], working: bool = False) -> Packed:
    return writer.finish(_view(writer, hide, settings, None, working))


def pack_filled(
    writer: Writer, hide: list[str], settings: dict[str, str], working: bool = False
) -> tuple[str, str]:
    """Bindings differ in which submodules they can have, so this view is named for what was found."""
    filling = submodules.find(writer, writer.manifest())
    facts = json.dumps([hide, settings, filling.described, filling.missing], sort_keys=True)
    name = f"{VIEW}{hashlib.sha256(facts.encode()).hexdigest()}"
    if (stored := writer.shelf.folder / MANIFESTS / f"{writer.owner}.{name}").exists():
        digest = hashlib.sha256(stored.read_bytes()).hexdigest()
    else:
        digest = writer.finish(_view(writer, hide, settings, filling, working), name=name).manifest_digest
    return name, digest


def _view(
    writer: Writer,
    hide: list[str],
    settings: dict[str, str],
    filling: submodules.Filling | None,
    working: bool,
) -> bytes:
    tree, encoded = writer.manifest(), b""
    if settings and tree.commit:
        # LFS content does not depend on the settings, and the import has already looked for it.
        changes: dict[bytes, Entry | None] = {
            path: tree.entry(index)._replace(checkout=None)
            for index, path in enumerate(tree.paths())
            if tree.kinds[index] == Kind.BLOB
        }
        # A view with working files holds more than a checkout would make.
        known = {} if working else _converted_before(writer, tree, changes)
        changes = {path: entry for path, entry in changes.items() if path not in known}
        checkout.convert(writer, tree, changes, settings=settings, with_lfs=False)
        changes |= known
        tree = Manifest(encoded := manifest.amend(tree, changes, tree.commit, tree.extras, tree.notes))
    if filling:
        tree = Manifest(encoded := filling.into(tree))
    if hide:
        tree = Manifest(encoded := hiding.hide(writer, tree, hide))
    return lay_over(tree, writer.manifest(name=WORKING), hide) if working else encoded


def _converted_before(writer: Writer, tree: Manifest, files: dict[bytes, Entry | None]) -> dict[bytes, Entry]:
    """Those of `files` that the same view of another version has, if its attributes are the same."""
    earlier = next(writer.shelf.manifests(writer.name), None) if writer.name else None

    def rules(of: Manifest) -> list[tuple[bytes, int, bytes]]:
        return [(of.path(index), of.modes[index], of.oid(index)) for index in of.named(checkout.ATTRIBUTES)]

    if earlier is None or rules(earlier) != rules(tree):
        return {}
    entries = ((path, earlier.entry(index)) for index, path in enumerate(earlier.paths()))
    return {path: entry for path, entry in entries if files.get(path) == entry._replace(checkout=None)}
