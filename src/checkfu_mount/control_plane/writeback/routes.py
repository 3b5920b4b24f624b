"""The settlement routes: those that a mount token opens, and the patch, which an API key does."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import StreamingResponse

from ...core.limits import MIB
from ...wire.errors import CheckfuError, Code
from ...wire.identity import Key
from ...wire.mount import ExportState, WithdrawExport
from ...wire.resources import GitSource
from ...wire.settlement import Receipt, Retry
from ..access import connections, identity
from ..authority.standing import evaluate
from ..database.runs import Holding
from ..database.transaction import Transaction
from ..http.calls import Caller, MountCall, MountCaller
from ..plane import Plane
from ..resources import runs, sessions
from . import claims, commit, intake
from .reconciler import Reconciler

router = APIRouter(prefix="/v1", tags=["settlement"])

_SETTLEMENT = "/mount/bindings/{binding_id}/settlement"
_LONGEST_WAIT = 300
_BODY = {
    "description": "One line of JSON, `{digest, changes, pull_request}`, then each change's `size` bytes.",
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


def _reconciler(request: Request) -> Reconciler:
    reconciler: Reconciler = request.app.state.reconciler
    return reconciler


@router.put(_SETTLEMENT, openapi_extra={"requestBody": _BODY})
async def settle(binding_id: str, call: MountCaller, request: Request, attempt: int | None = None) -> Receipt:
    """Claim the binding's one settlement. Answered once the diff is durable, before any Git effect."""
    claim = await intake.accept(call.plane, call.run_id, binding_id, request.stream(), attempt)
    return claim.receipt


@router.get(_SETTLEMENT)
async def get_receipt(
    binding_id: str, call: MountCaller, request: Request, wait: Annotated[float, Query(ge=0)] = 0
) -> Receipt:
    """The receipt, after up to `wait` seconds (at most 300) if it is pending."""
    await _may_hear(call, binding_id)
    try:
        return await _reconciler(request).receipt(binding_id, min(wait, _LONGEST_WAIT))
    finally:
        await _may_hear(call, binding_id)


@router.post(_SETTLEMENT + "/retry")
async def retry(binding_id: str, call: MountCaller, body: Retry | None = None) -> Receipt:
    """Allow a failed or uncertain effect to be sent again if it is not found, under this Run's authority."""
    plane, request = call.plane, body or Retry()
    await _check_base(plane, await intake.writable(plane, call.run_id, binding_id), request)
    return (
        await plane.db.write(lambda tx: claims.retry(plane, tx, binding_id, call.run_id, request))
    ).receipt


@router.post("/resource-bindings/{binding_id}/retry")
async def retry_with_key(
    binding_id: str,
    call: Caller,
    request: Request,
    body: Retry | None = None,
    wait: Annotated[float, Query(ge=0)] = 0,
) -> Receipt:
    """The same under this key's authority, with the receipt after up to `wait` seconds if it is pending."""
    plane, changes = call.plane, body or Retry()

    def settled(tx: Transaction) -> Holding:
        _may_read(call.key, binding_id, tx)
        claims.require(tx, binding_id)
        resolution = tx.resolutions.latest(binding_id)
        assert resolution
        return tx.resolutions.holding(resolution)

    def admit_and_retry(tx: Transaction) -> Receipt:
        """A writeback acts under a Run, so that every revocation reaches it. Its token is never given out."""
        run_id = runs.admit(plane, tx, call.key, session_id, resolutions).run_id
        evaluate(tx.runs.basis(run_id), time.time()).holding(binding_id)
        return claims.retry(plane, tx, binding_id, run_id, changes).receipt

    holding = await call.read(settled)
    await _check_base(plane, holding, changes)
    resolutions = await runs.resolve(plane, call.key, session_id := holding.binding.session_id)
    await call.commit(admit_and_retry)
    return await _reconciler(request).receipt(binding_id, min(wait, _LONGEST_WAIT))


@router.post(_SETTLEMENT + "/withdraw")
async def withdraw(binding_id: str, body: WithdrawExport, call: MountCaller) -> ExportState:
    """End an attempt to export. With no receipt in the answer, the binding is unsettled and stays so."""
    await intake.writable(call.plane, call.run_id, binding_id)
    return await call.plane.db.write(lambda tx: claims.withdraw(tx, binding_id, body))


@router.get("/resource-bindings/{binding_id}/patch", response_class=StreamingResponse)
async def get_patch(binding_id: str, call: Caller) -> StreamingResponse:
    """What a binding with a pull-request policy exported, for `git apply`, whatever became of it."""
    may_read = partial(_may_read, call.key, binding_id)
    await call.read(may_read)
    claim = await call.read(lambda tx: claims.require(tx, binding_id))
    if not (writeback := claim.writeback):
        raise CheckfuError(Code.NOT_FOUND, "there is no patch: the binding has no policy, or had no changes")
    async with call.plane.storage.staging() as folder:
        try:
            # The commits borrow their base's objects, which this node may not have had yet.
            resolution = await call.read(lambda tx: tx.resolutions.latest(binding_id))
            assert resolution
            await call.plane.content.git_objects(resolution.version_id or "")
            await commit.write_patch(
                await claims.folder_of(call.plane, claim), writeback.commit, folder / "patch"
            )
        finally:
            await call.read(may_read)
        size, patch = (folder / "patch").stat().st_size, (folder / "patch").open("rb")

    async def pieces() -> AsyncIterator[bytes]:
        with patch:
            while piece := await asyncio.to_thread(patch.read, MIB):
                await call.read(may_read)
                yield piece

    return StreamingResponse(pieces(), media_type="text/x-diff", headers={"Content-Length": str(size)})


async def _check_base(plane: Plane, holding: Holding, request: Retry) -> None:
    if request.base and holding.tree and isinstance(holding.tree.origin, GitSource):
        # Here, so that a server that never writes back starts without an HTTP client.
        from .providers import check_base

        await check_base(await connections.remote(plane, holding.tree.origin), request.base)


async def _may_hear(call: MountCall, binding_id: str) -> None:
    """A live Run may still learn how far its writeback got when its Connection was taken away."""
    standing = await call.plane.authority.standing(call.run_id)
    cause = standing.closed.get(binding_id)
    if standing.dead or cause is None or cause.erases:
        standing.holding(binding_id)


def _may_read(key: Key, binding_id: str, tx: Transaction) -> None:
    """A patch holds bytes of the tree, so it takes the authority that a new Run would."""
    session = sessions.usable(tx, key, tx.bindings.find(key.workspace_id, binding_id).session_id)
    if (resolution := tx.resolutions.latest(binding_id)) is None:
        return
    holding = tx.resolutions.holding(resolution)
    if holding.erasure():
        raise CheckfuError(Code.NOT_FOUND, "there is no patch: its tree was erased or has expired")
    if holding.connection and holding.tree:
        identity.permission(tx, key, session.acted_as, holding.connection.id, holding.tree.repository or "")
