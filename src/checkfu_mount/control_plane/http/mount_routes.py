"""What a mount token reads. Authority is checked again after each piece is read and before it is sent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.responses import Response, StreamingResponse

from ...core.blocks import BLOCKS_PER_REQUEST
from ...core.errors import Malformed
from ...core.limits import MIB
from ...wire.content import Batch
from ...wire.errors import CheckfuError, Code
from ...wire.mount import RunGrant
from ...wire.repository import HISTORY_PART
from ..database.runs import Holding
from ..packing import TREE
from ..resources import histories, large_files, runs
from ..store.reading import Reader
from .calls import MountCall, MountCaller

router = APIRouter(prefix="/v1/mount", tags=["mount"])

_BYTES = "application/octet-stream"
_NOT_READY: dict[int | str, dict[str, Any]] = {202: {"description": "It is being made. Ask again."}}
# Short, so that a mount can tell a server that is working from a connection that is dead.
_WAIT_SECONDS = 0.25
_PIECE = 2 * MIB

Part = Annotated[str | None, Query(max_length=64, description="A further manifest of the binding.")]


@router.get("/run")
async def get_grant(call: MountCaller) -> RunGrant:
    standing = await call.plane.authority.standing(call.run_id)
    standing.require_alive()
    return runs.grant(call.plane, standing.basis)


@router.get("/bindings/{binding_id}/manifest", response_class=Response, responses=_NOT_READY)
async def get_manifest(binding_id: str, call: MountCaller, part: Part = None) -> Response:
    holding = await call.plane.authority.holding(call.run_id, binding_id)
    if holding.resolution.pack is None:
        return Response(runs.EMPTY_MANIFEST, media_type=_BYTES)
    if _is_history(holding, part) and not await histories.is_made(
        call.plane, call.run_id, holding, _WAIT_SECONDS
    ):
        return Response(status_code=202)
    async with _reading(call, binding_id, part) as reader:
        encoded = await reader.manifest()
    return _sliced(call, binding_id, encoded)


@router.post("/bindings/{binding_id}/content", response_class=Response)
async def get_batch(binding_id: str, body: Batch, call: MountCaller, part: Part = None) -> Response:
    """Small objects, end to end, in one Zstandard frame. It changes nothing."""
    async with _reading(call, binding_id, part) as reader:
        frame = await reader.batch(body.objects)
    return _sliced(call, binding_id, frame)


@router.get("/bindings/{binding_id}/content", response_class=Response, responses=_NOT_READY)
async def get_blocks(
    binding_id: str,
    number: Annotated[int, Query(alias="object", ge=0, lt=2**32)],
    first: Annotated[int, Query(ge=0, lt=2**32)],
    count: Annotated[int, Query(ge=1, le=BLOCKS_PER_REQUEST)],
    call: MountCaller,
    part: Part = None,
) -> Response:
    """`count` blocks of a large object, each after its stored size and its digest."""
    async with _reading(call, binding_id, part) as reader:
        if (span := await reader.span(number, range(first, first + count))) is None:
            cutting = reader.cut(number, partial(large_files.fetch, call.plane, call.run_id, binding_id))
            await asyncio.wait([cutting], timeout=_WAIT_SECONDS)
            if cutting.done():
                cutting.result()
                span = await reader.span(number, range(first, first + count))
    if span is None:
        return Response(status_code=202)
    name, start, end = span

    async def pieces() -> AsyncIterator[bytes]:
        for offset in range(start, end, _PIECE):
            async with _reading(call, binding_id, part):
                piece = await asyncio.to_thread(
                    call.plane.content.blobs.get, name, offset, min(_PIECE, end - offset)
                )
            yield piece

    return StreamingResponse(pieces(), media_type=_BYTES, headers={"Content-Length": str(end - start)})


@asynccontextmanager
async def _reading(call: MountCall, binding_id: str, part: str | None) -> AsyncIterator[Reader]:
    holding = await call.plane.authority.holding(call.run_id, binding_id)
    if (pack := holding.resolution.pack) is None:
        raise Malformed("an outputs folder has no content")
    owner, _, name = pack.partition("/")
    if _is_history(holding, part) and not (name := await histories.name_of(call.plane, holding) or ""):
        raise CheckfuError(Code.NOT_FOUND, "the binding's history has not been made yet")
    try:
        yield Reader(call.plane.content, owner, name or TREE)
    finally:
        # Also if the read failed: after an erasure, this is the error to give.
        await call.plane.authority.holding(call.run_id, binding_id)


def _is_history(holding: Holding, part: str | None) -> bool:
    """Whether `part` names the binding's history, and not its own manifest. Any other name is refused."""
    if part is not None and not (part == HISTORY_PART and histories.has_history(holding)):
        raise CheckfuError(Code.NOT_FOUND, "the binding has no such part")
    return part is not None


def _sliced(call: MountCall, binding_id: str, body: bytes | memoryview) -> Response:
    if len(body) <= MIB:
        return Response(body, media_type=_BYTES)

    async def pieces() -> AsyncIterator[bytes | memoryview]:
        for offset in range(0, len(body), MIB):
            await call.plane.authority.holding(call.run_id, binding_id)
            yield body[offset : offset + MIB]

    return StreamingResponse(pieces(), media_type=_BYTES, headers={"Content-Length": str(len(body))})
