"""Making and ending the one FUSE mount that a process can hold."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import pyfuse3
import trio

from ...wire.errors import CheckfuError, Code
from ..mounts import SUBTYPE
from .adapter import Adapter


@asynccontextmanager
async def mounted(
    adapter: Adapter, mountpoint: str, allow_other: bool, ended: trio.Event
) -> AsyncIterator[None]:
    """Serve inside the block. `ended` is set if somebody else unmounts."""

    async def serve() -> None:
        await adapter.pump.run()
        ended.set()

    options = {"default_permissions", "nosuid", "nodev", "noatime", f"fsname={SUBTYPE}", f"subtype={SUBTYPE}"}
    _mount(adapter, mountpoint, options | ({"allow_other"} if allow_other else set()))
    try:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(serve)
            await adapter.pump.ready.wait()
            yield
            tasks.cancel_scope.cancel()
    finally:
        pyfuse3.close(unmount=True)


def _mount(adapter: Adapter, mountpoint: str, options: set[str]) -> None:
    # libfuse and fusermount3 give their reasons on standard error only.
    with tempfile.TemporaryFile() as said:
        log = os.dup(2)
        os.dup2(said.fileno(), 2)
        try:
            pyfuse3.init(adapter, mountpoint, options)
        except RuntimeError as error:
            said.seek(0)
            reason = said.read().decode(errors="replace").strip().replace("\n", "; ") or error
            advice = "`checkfu-mount doctor` says how to mend it"
            raise CheckfuError(Code.MACHINE, f"cannot mount at {mountpoint}: {reason}; {advice}") from error
        finally:
            os.dup2(log, 2)
            os.close(log)
