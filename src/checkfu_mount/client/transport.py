"""How a request reaches the control plane: headers, retries, and errors as `CheckfuError`.

A token never travels in clear text beyond this machine unless the caller says so. Every POST carries
one `Idempotency-Key` through all its attempts, so a retry cannot repeat an effect.
"""

import ipaddress
import os
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar

import anyio
import httpx
from pydantic import ValidationError

from ..core.names import printable
from ..wire.base import API_VERSION, VERSION_HEADER, ErrorEnvelope, Model
from ..wire.errors import CheckfuError, Code
from . import tls

M = TypeVar("M", bound=Model)
T = TypeVar("T")

# Seconds to wait before each further attempt. A 429 clears only when its limit does.
BACKOFF = {429: (5.0, 15.0, 45.0), 503: (0.25, 1.0, 4.0)}
_LONGEST_WAIT = 120.0
# Content is compressed already, and a proxy that recoded it would break its size and digest.
_AS_STORED = {"Accept-Encoding": "identity"}
# With a ceiling, one binding's stalled fetches would hold up every other's, and the channel's return.
_POOL = httpx.Limits(max_connections=None, max_keepalive_connections=20)


class Transport:
    def __init__(self, base_url: str, token: str, *, allow_clear_text: bool = False) -> None:
        """`base_url` is `http(s)://…`, or `unix:PATH` for a socket on this machine."""
        if not token or not (token.isascii() and token.isprintable()) or " " in token:
            raise CheckfuError(Code.USAGE, "the key or token is empty, or is not one word of plain ASCII")
        self._folder: int | None = None
        base_url = base_url.strip()
        self._socket_path: str | None = None
        if base_url.startswith("unix:"):
            folder, name = os.path.split(os.path.abspath(base_url.removeprefix("unix:")))
            # Through a descriptor, because a socket's address holds only 107 bytes.
            self._folder = os.open(folder, os.O_PATH)
            self._socket_path = f"/proc/self/fd/{self._folder}/{name}"
            url = httpx.URL("http://localhost")
        else:
            url = _checked(base_url, allow_clear_text)
        self.address = printable(base_url)
        self._settings: dict[str, Any] = {
            "base_url": url,
            "headers": {"Authorization": f"Bearer {token}", VERSION_HEADER: API_VERSION} | _AS_STORED,
            # Imports and writebacks are answered when they finish, which can take minutes.
            "timeout": httpx.Timeout(900, connect=10),
            "limits": _POOL,
            **tls.settings_for(str(url)),
        }
        self.http = httpx.AsyncClient(transport=self._local(httpx.AsyncHTTPTransport), **self._settings)

    def blocking_client(self) -> httpx.Client:
        """Like `http`, for a thread."""
        return httpx.Client(transport=self._local(httpx.HTTPTransport), **self._settings)

    def _local(self, transport: Callable[..., T]) -> T | None:
        return transport(uds=self._socket_path, verify=False, limits=_POOL) if self._socket_path else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.http.aclose()
        if self._folder is not None:
            os.close(self._folder)

    async def call(
        self, reply: type[M], method: str, path: str, body: Model | None = None, **options: Any
    ) -> M:
        if body is not None:
            options["json"] = body.model_dump(mode="json", exclude_none=True)
        async with self.stream(method, path, **options) as response:
            content = await response.aread()
        try:
            return reply.model_validate_json(content)
        except ValidationError as error:
            raise self.not_a_control_plane(response) from error

    @asynccontextmanager
    async def stream(
        self, method: str, path: str, upload: Callable[[], AsyncIterable[bytes]] | None = None, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        """A successful response, its body unread. `upload` makes a fresh request body for each attempt."""
        headers = {"Idempotency-Key": secrets.token_hex(16)} if method == "POST" else {}
        waits = {status: iter(seconds) for status, seconds in BACKOFF.items()}
        try:
            while True:
                content = upload() if upload else None
                async with self.http.stream(method, path, headers=headers, content=content, **options) as got:
                    if got.is_success:
                        yield got
                        return
                    await got.aread()
                wait = next(waits.get(got.status_code, iter(())), None)
                if wait is None:
                    raise self.refusal(got)
                asked = got.headers.get("Retry-After", "")
                await anyio.sleep(min(max(wait, int(asked) if asked.isdecimal() else 0), _LONGEST_WAIT))
        except httpx.RequestError as error:
            raise self.unreachable(error) from error

    def refusal(self, response: httpx.Response) -> CheckfuError:
        try:
            error = ErrorEnvelope.model_validate_json(response.content).error
        except ValidationError:
            return self.not_a_control_plane(response)
        return CheckfuError(error.code, printable(error.message))

    def unreachable(self, cause: BaseException) -> CheckfuError:
        # Under trio, a TLS failure has its words only at the bottom of the chain.
        while not str(cause) and (deeper := cause.__cause__ or cause.__context__):
            cause = deeper
        reason = printable(str(cause) or type(cause).__name__)
        return CheckfuError(Code.UNREACHABLE, f"cannot reach the control plane at {self.address}: {reason}")

    def not_a_control_plane(self, response: httpx.Response) -> CheckfuError:
        return CheckfuError(
            Code.UNREACHABLE,
            f"{self.address} gave an answer (HTTP {response.status_code}) that is not the control plane's",
        )


def _checked(base_url: str, allow_clear_text: bool) -> httpx.URL:
    try:
        url = httpx.URL(base_url)
    except httpx.InvalidURL as error:
        raise CheckfuError(Code.USAGE, f"the control plane's URL is not valid: {error}") from error
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise CheckfuError(
            Code.USAGE, "the control plane's URL must start with https:// or http:// and hold no password"
        )
    if url.scheme == "http" and not (allow_clear_text or is_loopback(url.host)):
        raise CheckfuError(
            Code.USAGE,
            f"refusing to send a token in clear text to {url.host}: "
            "use https://, or set CHECKFU_ALLOW_CLEAR_TEXT=1",
        )
    return url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
