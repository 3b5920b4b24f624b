"""Downloading a hosted tree's LFS content, so that what a Run reads stops depending on the host.

It starts when a Run is admitted and does not hold that up. A read of a file that has not come yet fetches it.
"""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from functools import partial

from ...wire.errors import CheckfuError
from ...wire.resources import GitSource
from ..access import connections, git_hosts
from ..packing import TREE
from ..plane import Plane
from ..store.reading import Reader

log = logging.getLogger(__name__)

_PAUSES = (0.5, 1, 2, 5, 15, 30, 60, 120, 300)
"""Seconds after each failure in a row. After the last, only a read or a further Run tries again."""


def begin(plane: Plane, run_id: str, binding_id: str) -> None:
    async def unless_closed() -> None:
        with suppress(CheckfuError, FileNotFoundError):
            await _download_all(plane, run_id, binding_id)

    plane.content.later("", f"LFS of {run_id} {binding_id}", unless_closed)


async def fetch(plane: Plane, run_id: str, binding_id: str, digest: str, size: int, path: str) -> None:
    """Through the tree's Connection, which the binding's being open shows that the Principal may use."""
    # Here, so that a server that meets no LFS starts without an HTTP client.
    from ..store import git_lfs

    tree = (await plane.authority.holding(run_id, binding_id)).tree
    source = tree and tree.origin
    assert isinstance(source, GitSource)
    await git_lfs.download(await connections.remote(plane, source), digest, size, path)


async def _download_all(plane: Plane, run_id: str, binding_id: str) -> None:
    """One at a time, which leaves room for the files that the mount is waiting for."""
    holding = await plane.authority.holding(run_id, binding_id)
    if not holding.connection or holding.connection.base_url == git_hosts.LOCAL:
        return
    owner, _, name = (holding.resolution.pack or "").partition("/")
    reader = Reader(plane.content, owner, name or TREE)
    waiting, pauses = deque(await reader.undownloaded()), iter(_PAUSES)
    while waiting:
        await plane.authority.holding(run_id, binding_id)
        cutting = reader.cut(waiting[0], partial(fetch, plane, run_id, binding_id))
        await asyncio.wait([cutting])
        if cutting.cancelled():  # The version has been erased.
            return
        if not (failure := cutting.exception()):
            waiting.popleft()
            pauses = iter(_PAUSES)
        elif pause := next(pauses, None):
            # To the back, so that an object which the host has lost holds up no other.
            waiting.rotate(-1)
            await asyncio.sleep(pause)
        else:
            log.warning("LFS content could not be downloaded", extra={"reason": str(failure)})
            return
