"""Making or taking over, and ending, the one FUSE mount that a process can hold."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import pyfuse3
import trio

from ...wire.errors import CheckfuError, Code
from ..mounts import SUBTYPE, detach
from ..settings import Settings
from .adapter import Adapter


@asynccontextmanager
async def mounted(adapter: Adapter, settings: Settings, ended: trio.Event) -> AsyncIterator[None]:
    """Serve inside the block. `ended` is set if somebody else unmounts."""
    is_attached = True

    async def serve(task_status: trio.TaskStatus[None]) -> None:
        nonlocal is_attached
        await adapter.pump.run(
            cache_symlinks=not adapter.layout.trees_have_symlinks(), task_status=task_status
        )
        is_attached = False
        ended.set()

    options = {"default_permissions", "nosuid", "nodev", "noatime", f"fsname={SUBTYPE}", f"subtype={SUBTYPE}"}
    if settings.options.allow_other or settings.options.uid not in (None, os.getuid()):
        options.add("allow_other")
    takeover = adapter.pump.takeover
    # Given such a path, libfuse serves that descriptor, and neither mounts nor unmounts.
    _mount(adapter, f"/dev/fd/{takeover.connection}" if takeover else settings.mountpoint, options)
    try:
        async with trio.open_nursery() as tasks:
            await tasks.start(serve)
            handshake = adapter.pump.handshake
            if not takeover:
                settings.keeper.hold(handshake.session, handshake.request)
            yield
            tasks.cancel_scope.cancel()
    finally:
        settings.keeper.release()
        pyfuse3.close(unmount=not takeover)
        if takeover and is_attached:
            detach(Path(settings.mountpoint))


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
