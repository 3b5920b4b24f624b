"""Accepting an export: check it, store it, and claim the binding's one settlement.

Everything is built aside. The claim is one transaction, which looks once more at
authority and at earlier claims, so a refusal, a crash or a lost race leaves nothing behind.
"""

import asyncio
import mimetypes
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from functools import partial
from itertools import accumulate
from pathlib import Path

from ...core import bounds, series
from ...core.changes import Change
from ...core.errors import Malformed
from ...core.manifest import Manifest
from ...core.names import printable, to_text
from ...core.policy import Policy
from ...core.series import Commit
from ...wire.errors import CheckfuError, Code
from ...wire.identity import BRANCH_ONLY
from ...wire.repository import without_credential
from ...wire.resources import GitSource, PullRequestPolicy, TreeBindingCreate
from ...wire.settlement import CapturedOutput, Export, PullRequestText
from ..access import connections, git_hosts, submodule_urls
from ..authority.standing import evaluate
from ..database.content import VersionRecord
from ..database.runs import Holding
from ..database.transaction import Transaction
from ..plane import Plane
from ..resources import files
from ..resources.content import new_owners, pack_files, unless_recorded
from . import checks, claims, commit
from .claims import Claim, Proposal, Writeback
from .states import Effect
from .upload import Upload
from .wording import default_body

_Keep = Callable[[Transaction, Claim], None]
"""Notes what was stored in the claim, inside the claim's transaction."""


async def writable(plane: Plane, run_id: str, binding_id: str) -> Holding:
    holding = await plane.authority.holding(run_id, binding_id)
    if holding.binding.access != "read_write":
        raise CheckfuError(Code.FORBIDDEN, "a read_only binding has nothing to settle")
    return holding


async def accept(
    plane: Plane, run_id: str, binding_id: str, body: AsyncIterator[bytes], attempt: int | None
) -> Claim:
    def claim_it(tx: Transaction) -> Claim:
        evaluate(tx.runs.basis(run_id), time.time()).holding(binding_id)
        if earlier := _earlier(binding_id, export.digest, tx):
            return earlier
        claims.require_current(tx, binding_id, attempt)
        claim = Claim(binding_id=binding_id, digest=export.digest, run_id=run_id)
        keep(tx, claim)
        claims.save(plane, tx, claim)
        return claim

    async def pieces() -> AsyncIterator[bytes]:
        """Only the wait for the sender is cut short by an erasure. The rest of the work ends by itself."""
        subjects = (holding.binding.session_id, holding.binding.file_tree_id, holding.resolution.version_id)
        while True:
            async with job.resting_on(*filter(None, subjects)):
                piece = await anext(body, b"")
            yield piece

    authorized = partial(writable, plane, run_id, binding_id)
    with plane.under_way.job() as job:
        holding = await authorized()
        upload = Upload(pieces(), authorized)
        async with plane.storage.staging() as folder, AsyncExitStack() as stack:
            try:
                export, changes = await upload.export()
                if earlier := await plane.db.read(partial(_earlier, binding_id, export.digest)):
                    return earlier
                keep = await _stage(plane, holding, folder, changes, export, upload, stack)
            except Malformed as refusal:
                raise CheckfuError(Code.EXPORT_REFUSED, str(refusal)) from refusal
            finally:
                # Also if staging failed: after an erasure or a revocation, this is the error to give.
                await authorized()
            return await plane.db.write(claim_it)


def _version(holding: Holding) -> VersionRecord:
    assert holding.version
    return holding.version


def _earlier(binding_id: str, digest: str, tx: Transaction) -> Claim | None:
    claim = claims.load(tx, binding_id)
    if claim and claim.digest != digest:
        raise CheckfuError(
            Code.EXPORT_CONFLICT, f"the binding was already settled with another diff, {claim.digest}"
        )
    return claim


async def _stage(
    plane: Plane,
    holding: Holding,
    folder: Path,
    changes: list[Change],
    export: Export,
    upload: Upload,
    stack: AsyncExitStack,
) -> _Keep:
    request = holding.binding.terms
    if changes and not isinstance(request, TreeBindingCreate):
        await asyncio.to_thread(checks.outputs, changes, bounds.OUTPUTS)
        ids = await stack.enter_async_context(new_owners(plane, "file", len(changes)))
        return await _stage_outputs(plane, holding, folder, changes, upload, ids)
    if changes and isinstance(request, TreeBindingCreate) and (request.writeback or request.hide):
        encoded = await plane.content.manifest(_version(holding).id)
        base = await asyncio.to_thread(Manifest, encoded, trusted=True)
        commits = await asyncio.to_thread(lambda: [record.commit() for record in export.commits])
        await asyncio.to_thread(_check_tree, plane, base, request, changes, commits)
        if policy := request.writeback:
            objects = await plane.content.git_objects(_version(holding).id)
            carried = [*changes, *series.further_content(changes, commits)]
            await commit.receive(folder, objects, _version(holding).commit_id or "", carried, upload)
            return await _stage_commits(
                plane, stack, holding, folder, base, changes, commits, policy, export.pull_request
            )
    await upload.end()
    return lambda _tx, _claim: None


def _check_tree(
    plane: Plane, base: Manifest, request: TreeBindingCreate, changes: list[Change], commits: list[Commit]
) -> None:
    """The net change, and each commit on the way to it, must pass every check."""
    if request.writeback:
        limits, protected = plane.settings.pull_request_bounds, request.writeback.protected_paths
        checks.allowed(changes, limits, protected)
        checks.series(changes, commits, Policy(limits, protected=protected))
    trees = [changes, *(each.changes for each in commits)]
    # First, so that no later refusal can tell what a hidden path holds.
    for tree in trees:
        checks.clear_of_hidden(tree, base, request.hide)
    for tree in trees if request.writeback else ():
        checks.well_formed(tree)
        checks.against_base(tree, base)


def _proposal(holding: Holding, policy: PullRequestPolicy, title: str, body: str, draft: bool) -> Proposal:
    mounted = _version(holding).branch or ""
    return Proposal(
        branch=mounted if policy.update else claims.branch_name(policy, holding.binding.id),
        moves_from=_version(holding).commit_id if policy.update else None,
        base=policy.base or mounted,
        title=title,
        body=body,
        draft=draft,
    )


def _principal_name(session_id: str, tx: Transaction) -> str | None:
    acted_as = tx.sessions.get(session_id).acted_as
    return tx.principals.get(acted_as).name if acted_as else None


async def _stage_commits(
    plane: Plane,
    stack: AsyncExitStack,
    holding: Holding,
    folder: Path,
    base: Manifest,
    changes: list[Change],
    commits: list[Commit],
    policy: PullRequestPolicy,
    text: PullRequestText,
) -> _Keep:
    binding, when = holding.binding, int(holding.binding.created_at)
    fields = policy.model_dump(exclude_none=True) | text.model_dump(exclude_none=True)
    title = claims.one_line(fields.get("title", ""))
    body = fields.get("body", "").replace("\0", "")
    trailer = f"Checkfu-Session: {binding.session_id}\nCheckfu-Binding: {binding.id}"

    async def build(squash: bool, note: str = "") -> str:
        rest = series.paragraphs(body, note, trailer)
        return await commit.build(
            folder, base, series.to_make(commits, changes, squash, title, rest, when), when
        )

    squash = bool(policy.squash or text.squash)
    try:
        commit_id = await build(squash)
    except Malformed:
        if squash or not commits:
            raise
        commit_id = await build(True, "These are one commit because `git fsck --strict` refuses one of them.")
    if commit.lfs_files(folder):
        await _require_own_lfs(holding, folder, commit_id)
    if "body" not in fields:
        principal = await plane.db.read(partial(_principal_name, binding.session_id))
        body = default_body(commits, principal, binding.session_id)
    title = title or series.default_title(commits, len(changes))
    proposal = _proposal(holding, policy, title, body, fields.get("draft", False))
    source = holding.tree and holding.tree.origin
    assert isinstance(source, GitSource)
    last = Effect.PUSH if source.provider in BRANCH_ONLY or proposal.moves_from else Effect.PULL_REQUEST

    name = await plane.storage.keep(folder, binding.id)

    async def discard_unless_claimed() -> None:
        claim = await plane.db.read(lambda tx: claims.load(tx, binding.id))
        if claim is None or claim.folder != name:
            await plane.storage.discard(name)

    await stack.enter_async_context(unless_recorded(discard_unless_claimed))

    def keep(tx: Transaction, claim: Claim) -> None:
        claim.folder = name
        claim.writeback = Writeback(commit=commit_id, proposal=proposal, last=last, claimed_at=time.time())

    return keep


async def _require_own_lfs(holding: Holding, folder: Path, commit_id: str) -> None:
    """Content goes only to the repository's own address. Clones that look elsewhere would never find it."""
    assert holding.connection
    assert holding.tree
    host = holding.connection.base_url

    def name_at(url: str) -> str:
        name = submodule_urls.on_host(without_credential(url), host) or ""
        return name.rstrip("/").removesuffix("/info/lfs").removesuffix(".git").lower()

    own = name_at(connections.address(holding.connection, holding.tree.repository or ""))
    # A local repository gets the content in its own store, from where its user's Git sends it on.
    for url in [] if host == git_hosts.LOCAL else await commit.lfs_addresses(folder, commit_id):
        if name_at(url) != own:
            elsewhere = printable(without_credential(url))
            raise Malformed(
                f"the change has files for Git LFS, and .lfsconfig keeps those at {elsewhere}, "
                "where nothing is sent: take it out with `diff --patch`"
            )


async def _stage_outputs(
    plane: Plane, holding: Holding, folder: Path, changes: list[Change], upload: Upload, ids: list[str]
) -> _Keep:
    sizes = [change.size for change in changes]
    with tempfile.TemporaryFile(dir=folder) as content:
        for change in changes:
            await upload.save(change, content)
        await upload.end()
        packs = await pack_files(plane, ids, content, list(zip(accumulate([0, *sizes]), sizes, strict=False)))

    def keep(tx: Transaction, claim: Claim) -> None:
        session = tx.sessions.get(holding.binding.session_id)
        for change, packed in zip(changes, packs, strict=True):
            name = to_text(change.path)
            kind, encoding = mimetypes.guess_type(f"/{name}")
            mime_type = kind if kind and not encoding else "application/octet-stream"
            file = files.create(
                tx, session.workspace_id, packed, name, mime_type, session.expires_at, session.id
            )
            claim.outputs.append(CapturedOutput(path=change.path, file_id=file.id, size=file.size))

    return keep
