"""Reaching the control plane that the environment names."""

import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from ..wire.errors import CheckfuError, Code
from .options import allows_clear_text

if TYPE_CHECKING:
    from ..client.control_plane import ControlPlane

R = TypeVar("R")


def base_url() -> str:
    return _required("CHECKFU_BASE_URL", "the control plane's URL, such as http://127.0.0.1:8420")


def call(work: Callable[["ControlPlane"], Awaitable[R]], url: str | None = None, key: str | None = None) -> R:
    url = url or base_url()
    key = key or _required("CHECKFU_API_KEY", "an API key, such as the one in the server's DATA/api.key")
    import asyncio

    from ..client.control_plane import ControlPlane

    async def connected() -> R:
        async with ControlPlane(url, key, allow_clear_text=allows_clear_text()) as plane:
            return await work(plane)

    return asyncio.run(connected())


def read_secret(path: str) -> str:
    """A token as an editor saves it: with a byte-order mark or a line ending, perhaps."""
    with click.open_file(path, encoding="utf-8-sig", errors="replace") as file:
        secret: str = file.read(8192).strip()
    if not (secret and secret.isascii() and secret.isprintable() and " " not in secret):
        raise CheckfuError(Code.USAGE, f"{path} must hold one token and nothing else, as UTF-8 text")
    return secret


def _required(name: str, meaning: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise CheckfuError(Code.USAGE, f"set {name} to {meaning}")
