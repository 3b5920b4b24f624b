"""FileTrees and their versions. A version is on disk before it is recorded, and never changes."""

import asyncio
import hashlib
import json
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...core.errors import Malformed
from ...wire.errors import CheckfuError, Code
from ...wire.identity import Key
from ...wire.resources import (
    FileTree,
    FileTreeCreate,
    GitSource,
    Latest,
    Pinned,
    PublishedRef,
    RevisionCreate,
    Source,
    TreeBindingCreate,
    TreeVersion,
)
from ..access import connections, identity
from ..database.content import TreeRecord, VersionRecord
from ..database.store import new_id
from ..database.transaction import Transaction
from ..packing import CONVERTING_WORDS, VIEW, Packed
from ..plane import Plane
from ..store import working_tree
from ..store.git_import import Importer
from ..store.reading import Outline, Reader
from ..store.workers import Answer
from . import content, page_sources, store_limit

Request = FileTreeCreate | RevisionCreate


@dataclass(frozen=True)
class Staged:
    tree: TreeRecord
    is_new: bool
    packed: Packed | None = None
    """None if the tree's newest version will do."""
    commit: str | None = None
    branch: str | None = None
    ref: str | None = None


def describe(tx: Transaction, tree: TreeRecord) -> FileTree:
    versions = [TreeVersion(**vars(each), commit=each.commit_id) for each in tx.versions.retained(tree.id)]
    return FileTree(id=tree.id, name=tree.name or "", source=tree.origin, versions=versions)


@asynccontextmanager
async def stage(plane: Plane, key: Key, request: Request, tree_id: str = "") -> AsyncIterator[Staged]:
    """Get a version of a new tree, or of the tree `tree_id`, ready for the block to `publish`."""
    if isinstance(request, FileTreeCreate):
        request = await page_sources.resolved(plane, key, request)

    def begin(tx: Transaction) -> tuple[TreeRecord, str]:
        if isinstance(request, FileTreeCreate):
            tree = _new_tree(key, request)
        else:
            tree = tx.trees.find(key.workspace_id, tree_id)
        _authorize(tx, key, tree.origin, request.acted_as)
        return tree, content.shelf_of(tx, key.workspace_id, tree.id, tree.origin)

    def look(tx: Transaction) -> tuple[Staged, VersionRecord | None]:
        may_reuse = isinstance(request, FileTreeCreate) and request.reuse
        known = tx.trees.like(tree) if may_reuse else None
        found = Staged(known, is_new=False) if known else staged
        return found, tx.versions.newest(found.tree.id)

    with plane.under_way.job() as job:
        tree, shelf = await plane.db.read(begin)
        staged = Staged(tree, is_new=isinstance(request, FileTreeCreate))
        async with plane.imports(shelf), content.new_owners(plane, "ver") as [version_id]:
            if isinstance(tree.origin, GitSource):
                staged, newest = await plane.db.read(look)
                async with job.resting_on(staged.tree.id):
                    staged = await _import(plane, key, request, staged, newest, shelf, version_id)
            elif request.files is None or (isinstance(request, RevisionCreate) and request.ref is not None):
                raise Malformed("an uploaded tree takes files, and no ref")
            else:
                store_limit.spare(plane, version_id)
                async with job.resting_on(tree.id):
                    packed = await content.pack_upload(plane, shelf, version_id, request.files)
                staged = replace(staged, packed=packed)
            yield staged


def publish(plane: Plane, tx: Transaction, key: Key, request: Request, staged: Staged) -> FileTree:
    # The tree and the authority may both have gone while the content was staged.
    tree = tx.trees.add(staged.tree) if staged.is_new else tx.trees.find(key.workspace_id, staged.tree.id)
    _authorize(tx, key, tree.origin, request.acted_as)
    if packed := staged.packed:
        version = VersionRecord(
            id=packed.owner,
            tree_id=tree.id,
            version=tx.versions.next_number(tree.id),
            files=packed.files,
            size=packed.size,
            commit_id=staged.commit,
            ref=staged.ref,
            branch=staged.branch,
            manifest_digest=packed.manifest_digest,
            expires_at=plane.deadline(tx, request.retention_seconds),
        )
        tx.versions.add(version)
        tx.after_commit.append(partial(_after_publishing, plane, packed))
    reused = isinstance(request, FileTreeCreate) and not staged.is_new
    return describe(tx, tree).model_copy(update={"reused": reused})


def _after_publishing(plane: Plane, packed: Packed) -> None:
    for number in packed.huge:
        Reader(plane.content, packed.owner).cut(number)
    plane.content.later(packed.owner, "tidy", partial(plane.content.tidy, packed.owner))
    store_limit.enforce_soon(plane)


def _new_tree(key: Key, request: FileTreeCreate) -> TreeRecord:
    return TreeRecord(
        id=new_id("ftree"),
        workspace_id=key.workspace_id,
        name=request.name,
        source=request.source.model_dump_json(),
        owner_id=request.acted_as or key.principal_id,
        repository=request.source.repository if isinstance(request.source, GitSource) else None,
        connection_id=request.source.connection_id if isinstance(request.source, GitSource) else None,
    )


async def _import(
    plane: Plane,
    key: Key,
    request: Request,
    staged: Staged,
    newest: VersionRecord | None,
    shelf: str,
    version_id: str,
) -> Staged:
    source = staged.tree.origin
    assert isinstance(source, GitSource)
    if request.files is not None:
        raise Malformed("a Git tree takes no files")

    async def authorize() -> None:
        await plane.db.read(lambda tx: _authorize(tx, key, source, request.acted_as))

    if newest:
        store_limit.spare(plane, newest.id)
    store_limit.spare(plane, version_id)
    ref = (request.ref if isinstance(request, RevisionCreate) else None) or source.ref
    remote = await connections.remote(plane, source)
    more_objects = request.more_objects if isinstance(request, FileTreeCreate) else None
    settings = plane.settings
    importer = Importer(remote, ref, authorize, settings.local_repos, settings.fetch_limit, more_objects)
    resolved = await importer.resolve()
    wanted = (resolved.commit, resolved.branch, ref or resolved.branch)
    same = newest if newest and wanted == (newest.commit_id, newest.branch, newest.ref) else None
    # In the user's store, working files are deleted with their work, so no other work may count on them.
    if same and (not _lasts(plane, same, request) or (source.working_tree and settings.is_users_store)):
        same = None
    # A version that lacked something is imported again, since that may be there by now.
    if same and not source.working_tree and await Reader(plane.content, same.id).is_complete():
        return staged
    earlier = (newest.id, newest.commit_id) if newest and newest.commit_id else None
    if source.working_tree:
        packed = await working_tree.pack(plane.content, shelf, version_id, importer, source, resolved)
    else:
        resolved, packed = await importer.pack(plane.content, shelf, version_id, resolved, earlier)
    if same and same.manifest_digest == packed.manifest_digest:
        return staged
    return replace(staged, packed=packed, commit=resolved.commit, branch=resolved.branch, ref=wanted[2])


def _lasts(plane: Plane, version: VersionRecord, request: Request) -> bool:
    """Whether its deadline, which never moves, is no later than asked for, and at most a tenth sooner."""
    seconds = min(filter(None, (request.retention_seconds, plane.settings.retention)), default=None)
    if seconds is None or version.expires_at is None:
        return seconds is None and version.expires_at is None
    return 0.9 * seconds <= version.expires_at - time.time() <= seconds


def select(tx: Transaction, tree_id: str, policy: Latest | Pinned | PublishedRef) -> VersionRecord:
    """The newest version that `policy` allows, of those published and within retention."""
    versions = tx.versions.retained(tree_id)
    wanted = "version"
    if isinstance(policy, Pinned):
        versions = [each for each in versions if each.version == policy.version]
        wanted = f"version {policy.version}"
    elif isinstance(policy, PublishedRef):
        branch = policy.ref.removeprefix("refs/heads/")
        versions = [
            each for each in versions if policy.ref in (each.ref, each.commit_id) or each.branch == branch
        ]
        wanted = f"version published from {policy.ref!r}"
    if not versions:
        raise CheckfuError(Code.NOT_FOUND, f"{tree_id} has no {wanted} within retention")
    return versions[-1]


def view_terms(version: VersionRecord, terms: TreeBindingCreate, source: Source) -> dict[str, Any]:
    """What makes a binding's manifest differ from its version's. Empty if nothing does."""
    settings: dict[str, str] = {}
    if (given := terms.git_settings) and version.commit_id:
        rules = {"attributes": given.attributes, "global_attributes": given.global_attributes}
        converts = (
            given.autocrlf == "true"
            or given.eol == "crlf"
            or CONVERTING_WORDS.search(given.global_attributes)
        )
        # A clone's own attributes outrank the repository's, so they may also undo a conversion.
        if converts or given.attributes:
            settings = {name: os.fsdecode(text) for name, text in rules.items()}
            settings |= {"autocrlf": given.autocrlf, "eol": given.eol}
    if isinstance(source, GitSource) and source.working_tree:
        if source.working_tree.uncommitted and terms.writeback:
            raise Malformed(
                "a pull request starts from a commit, so its tree cannot have uncommitted changes"
            )
        return {"hide": terms.hide, "settings": settings, "working": True}
    return {"hide": terms.hide, "settings": settings} if terms.hide or settings else {}


async def view(
    plane: Plane, version: VersionRecord, terms: dict[str, Any], submodules: Mapping[str, Answer]
) -> tuple[str, str, Outline]:
    """What a binding sees of a version, made at first use: its name, digest and outline."""
    store = plane.content

    async def made(name: str) -> bytes:
        try:
            return await store.manifest(version.id, name)
        except FileNotFoundError:
            await store.add(None, version.id, name, "views.pack_view", **terms)
            return await store.manifest(version.id, name)

    def require_unerased(tx: Transaction) -> None:
        if tx.versions.get(version.id).erased:
            raise CheckfuError(Code.NOT_FOUND, f"{version.tree_id} was erased or has expired")

    try:
        whole = await Reader(store, version.id).outline() if version.commit_id else Outline(False, [], [])
        if whole.has_gitlinks:
            arguments = {"owner": version.id, "hide": [], "settings": {}} | terms
            with plane.under_way.job() as job:
                async with job.resting_on(version.id, version.tree_id):
                    name, digest = await store.run(
                        None, [version.id], [], "views.pack_filled", arguments, answers=submodules
                    )
        elif terms:
            name = f"{VIEW}{hashlib.sha256(json.dumps(terms).encode()).hexdigest()}"
            encoded = await asyncio.shield(store.later(version.id, name, partial(made, name)))
            digest = hashlib.sha256(encoded).hexdigest()
        else:
            return version.id, version.manifest_digest or "", whole
        return f"{version.id}/{name}", digest, await Reader(store, version.id, name).outline()
    except BaseException:
        # If it failed or was cancelled because of an erasure, this is the error to give.
        await plane.db.read(require_unerased)
        raise


def _authorize(tx: Transaction, key: Key, source: Source, acted_as: str | None) -> None:
    if isinstance(source, GitSource):
        identity.permission(tx, key, acted_as, source.connection_id, source.repository)
    else:
        identity.delegation(tx, key, acted_as)
