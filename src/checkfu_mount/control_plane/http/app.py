"""The application: its routes, its background work, and its description."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response

from ... import __version__
from ...wire.base import API_VERSION, VERSION_HEADER, ErrorEnvelope
from ...wire.errors import CheckfuError
from ..authority import withdrawal
from ..plane import Plane
from ..resources import events
from ..writeback import routes as settlement_routes
from ..writeback.reconciler import Reconciler
from . import (
    calls,
    content_routes,
    embedded_routes,
    identity_routes,
    inventory_routes,
    mount_routes,
    session_routes,
)
from .calls import Replay
from .errors import response_for
from .gateway import Gateway


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the two headers that the gateway demands."""
        schema = super().openapi()
        schema["security"] = [{"bearer": [], "version": []}]
        schema["components"]["securitySchemes"] = {
            "bearer": {"type": "http", "scheme": "bearer", "description": "An API key, or a mount token."},
            "version": {"type": "apiKey", "in": "header", "name": VERSION_HEADER, "description": API_VERSION},
        }
        return schema


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    plane: Plane = app.state.plane
    async with asyncio.TaskGroup() as group:
        chores = [
            *(group.create_task(chore()) for chore in plane.chores),
            group.create_task(plane.mounts.save_forever()),
            group.create_task(plane.mounts.tell_forever()),
            group.create_task(withdrawal.expire_forever(plane)),
            group.create_task(events.expire_forever(plane)),
            group.create_task(calls.forget_old_replies_forever(plane)),
            group.create_task(app.state.reconciler.run_forever()),
        ]
        await plane.node.ready()
        yield
        plane.mounts.hang_up_all()
        # One turn of the loop, in which each channel notes its end.
        await asyncio.sleep(0)
        with suppress(CheckfuError):
            await plane.mounts.save()
        for chore in chores:
            chore.cancel()


async def _answer(_: Request, error: Exception) -> Response:
    return error.response if isinstance(error, Replay) else response_for(error)


def create_app(plane: Plane) -> FastAPI:
    app = _App(
        title="checkfu-mount control plane",
        version=__version__,
        lifespan=_lifespan,
        # Both pages would load scripts from other hosts.
        docs_url=None,
        openapi_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"default": {"model": ErrorEnvelope}},
        exception_handlers=dict.fromkeys((Replay, HTTPException, RequestValidationError), _answer),
    )
    app.state.plane, app.state.statuses = plane, Counter[int]()
    app.state.reconciler = Reconciler(plane)
    app.add_middleware(Gateway, plane, app.state.statuses)
    for routes in (
        mount_routes,
        settlement_routes,
        content_routes,
        session_routes,
        identity_routes,
        inventory_routes,
        *[embedded_routes] * bool(plane.settings.embedding),
    ):
        app.include_router(routes.router)

    # These three routes need no key, so however many ask, they take one thread at most.
    one_at_a_time = asyncio.Lock()
    description = cache(lambda: json.dumps(app.openapi()).encode())

    @app.get("/openapi.json", include_in_schema=False)
    async def describe() -> Response:
        async with one_at_a_time:
            return Response(await asyncio.to_thread(description), media_type="application/json")

    @app.get("/healthz", include_in_schema=False)
    async def health() -> dict[str, str]:
        plane.node.require_in_touch()
        async with one_at_a_time:
            await plane.db.read(lambda tx: tx.workspaces.first())
        return {"status": "ok", "version": __version__, "node": plane.node.id}

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        from .metrics import render

        async with one_at_a_time:
            return PlainTextResponse(
                await render(plane, app.state.statuses), media_type="text/plain; version=0.0.4"
            )

    return app
