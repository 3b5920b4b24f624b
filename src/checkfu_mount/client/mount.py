"""The routes that a mount token opens, one method each."""

from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
import httpx_ws

from ..core.limits import MANIFEST_BYTES
from ..wire.errors import CheckfuError, Code
from ..wire.mount import RunGrant
from ..wire.settlement import Export, Receipt
from .transport import Transport


class MountClient(Transport):
    def channel(self, mount_id: str) -> AbstractAsyncContextManager[httpx_ws.AsyncWebSocketSession]:
        """The authority channel. `mount_id` names one state folder, across reconnections and Runs."""
        return httpx_ws.aconnect_ws(
            "/v1/mount/channel",
            self.http,
            keepalive_ping_interval_seconds=None,
            params={"mount_id": mount_id},
        )

    async def grant(self) -> RunGrant:
        return await self.call(RunGrant, "GET", "/v1/mount/run")

    async def manifest(self, binding_id: str) -> bytes:
        return await self._fetch(f"/v1/mount/bindings/{binding_id}/manifest", MANIFEST_BYTES)

    async def blocks(self, binding_id: str, first: int, count: int, size: int, patience: float) -> bytes:
        """Blocks as they are stored, end to end. The manifest says that they come to `size` bytes.

        A connection that carries nothing for `patience` seconds is given up, so that another can be tried.
        """
        path = f"/v1/mount/bindings/{binding_id}/content"
        return await self._fetch(path, size, params={"first": first, "count": count}, timeout=patience)

    async def settle(
        self, binding_id: str, export: Export, content: Callable[[], AsyncIterable[bytes]]
    ) -> Receipt:
        """Claim the binding's one settlement. Returns once the diff is durable, before any Git effect."""

        async def body() -> AsyncIterator[bytes]:
            yield export.model_dump_json().encode() + b"\n"
            async for piece in content():
                yield piece

        return await self.call(Receipt, "PUT", f"/v1/mount/bindings/{binding_id}/settlement", upload=body)

    async def receipt(self, binding_id: str, wait: float = 0) -> Receipt:
        """The receipt, after waiting up to `wait` seconds for it to stop being pending."""
        path = f"/v1/mount/bindings/{binding_id}/settlement"
        return await self.call(Receipt, "GET", path, params={"wait": wait})

    async def retry(self, binding_id: str) -> Receipt:
        """A person's word that a failed or uncertain effect may be sent again, if it is not found."""
        return await self.call(Receipt, "POST", f"/v1/mount/bindings/{binding_id}/settlement/retry")

    async def _fetch(self, path: str, at_most: int, **options: Any) -> bytes:
        pieces = []
        async with self.stream("GET", path, **options) as response:
            # Cancelling unwinds httpx's nested generators; an exception raised here would abandon them.
            with anyio.CancelScope() as reading:
                async for piece in response.aiter_raw():
                    pieces.append(piece)
                    at_most -= len(piece)
                    if at_most < 0:
                        reading.cancel()
        if at_most < 0:
            raise CheckfuError(Code.UNREACHABLE, "the control plane sent more than was asked for")
        return b"".join(pieces)
