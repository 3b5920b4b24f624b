"""The daemon's life: greet the control plane, open the bindings, mount, serve, and undo it all in reverse.

Each step puts its undo on one stack, so the order of shutdown is this file read from the bottom up.
"""

import logging
import os
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import trio

from ..client.mount import MountClient
from ..core.names import below_mount_root
from ..core.retention import Order
from ..host import processes
from ..wire.mount import Hello, RunGrant
from . import adoption, descriptors
from .assembly import Assembly
from .authority.channel import Channel
from .authority.dialer import Dialer
from .authority.enforcer import Enforcer
from .checkpoints import Checkpoints
from .control import Control, explain
from .disposal import Disposal
from .eraser import Eraser
from .fuse.adapter import Adapter
from .fuse.caches import KernelCaches
from .fuse.memory import Memory
from .fuse.mounting import mounted
from .fuse.origins import Origins
from .fuse.pump import Pump
from .fuse.xattrs import AdapterWithXattrs
from .layout import Layout
from .records import Record
from .session import Session
from .settings import Settings
from .state import StateFolder, cache_folder
from .tree import cache

log = logging.getLogger(__name__)

Undo = Callable[[], Awaitable[None]]


class Daemon:
    """Serves one Run as one mount, from the start or in place of a daemon that died."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._state = StateFolder(Path(settings.state))
        self._record = self._state.read() or Record()
        self._disposal = Disposal(self._state)
        self._caches = KernelCaches(Memory(settings.memory_fd))
        self._stack = AsyncExitStack()
        self._stop = trio.Event()
        self._is_replaceable = settings.takes_over
        self._eraser = Eraser(self._state)

    async def run(self, ready: Callable[[], None]) -> None:
        async with self._stack:
            with self._dying_on_failure():
                await self._start()
                self._is_replaceable = True
                ready()
                await self._stop.wait()
            self._is_replaceable = False

    async def _start(self) -> None:
        settings, stack = self._settings, self._stack
        stack.callback(self._disposal.remove_folder)
        stack.callback(self._state.control.unlink, missing_ok=True)
        if settings.plane_fds:
            stack.callback(_end_embedded_plane, *settings.plane_fds)
        # Before any erasure is confirmed: a daemon that crashed may have left erased content there.
        cache.sweep(cache_folder())
        client = MountClient(
            settings.base_url, settings.token, allow_clear_text=settings.options.allow_clear_text
        )
        await stack.enter_async_context(client)
        hello, channel, enforcer = await self._connect(client)
        run = adoption.adopt(self._state, self._record, hello, settings, self._disposal)
        stack.callback(adoption.outline(self._state).unlink, missing_ok=True)
        descriptors.raise_limit(len(run.bindings))
        session, layout = await self._open(hello.session_id, run, client, channel, enforcer)
        await session.restore(hello.exports)
        checkpoints = Checkpoints(session.members, self._caches, self._state.path)
        await checkpoints.finish_fork()
        adapter = await self._mount(session, layout, enforcer)
        await checkpoints.finish_rollback()
        commands = await self._background()
        commands.start_soon(session.resolve_doubts)
        commands.start_soon(session.settle_when, enforcer.settling)
        for member in session.members:
            commands.start_soon(session.leave_cache, member, enforcer.cleared)
        await commands.start(Control(settings, session, checkpoints, adapter, self._unmount).run)
        log.info("mounted", extra={"mountpoint": settings.mountpoint, "run": run.run_id})
        self._disposal.was_used = True

    async def _connect(self, client: MountClient) -> tuple[Hello, Channel, Enforcer]:
        """The first connection is not retried: its failure is the mount's."""
        tasks = await self._background()
        await tasks.start(self._obey_signals)
        dialer = Dialer(client, self._record.mount_id)
        link, hello = await dialer.dial()
        if self._settings.takes_over:
            adoption.recall_run(self._state, hello)
        channel = Channel(dialer, hello, self._settings.options.deadline)
        specs = hello.run.bindings if hello.run else []
        enforcer = Enforcer(channel, specs, tasks, self._caches.evict, self._eraser.erase)
        enforcer.close(hello.closed)
        await tasks.start(channel.run, link, enforcer)

        async def say_goodbye() -> None:
            # The control plane takes it as proof, so what it says is gone has to go first.
            try:
                await enforcer.cleared()
                self._disposal.obey_order()
            finally:
                with trio.CancelScope(shield=True):
                    await channel.goodbye(self._disposal.goodbye())

        self._stack.push_async_callback(say_goodbye)
        return hello, channel, enforcer

    async def _open(
        self, session_id: str, run: RunGrant, client: MountClient, channel: Channel, enforcer: Enforcer
    ) -> tuple[Session, Layout]:
        async def dispose() -> None:
            await enforcer.cleared()  # an erasure that is under way works on the same folders
            self._disposal.delete_or_keep()

        self._unless_failed(dispose)
        parts = await self._background()
        assembly = Assembly(self._settings, self._record.frozen_at, client, channel, self._caches, parts)
        async with self._eraser.held_off() as before_erasing:
            members, layout = await assembly.build(run, enforcer.gates)
            session = Session(session_id, run, members, channel, self._state)
            before_erasing(session.release)
        return session, layout

    async def _mount(self, session: Session, layout: Layout, enforcer: Enforcer) -> Adapter:
        settings = self._settings
        pump = Pump(settings.keeper.take() if settings.takes_over else None, session.channel)
        covered = [member for member in session.members if member.kernel_overlay]
        places = {member.binding: below_mount_root(member.spec.mount_path) for member in covered}
        origins = Origins(settings.mountpoint, places, await self._background())
        own = [member for member in session.members if member.settler and not member.kernel_overlay]
        kind = AdapterWithXattrs if settings.options.xattrs and own else Adapter
        late_pages = {member.binding: member.late_pages for member in session.members}
        adapter = kind(layout, self._caches, pump, origins, late_pages)
        self._stack.callback(log.info, "unmounted")
        await self._stack.enter_async_context(mounted(adapter, settings, self._stop))
        self._stack.enter_context(self._caches.connected())
        (await self._background()).start_soon(enforcer.watch)
        if settings.takes_over:
            for member in session.members:
                self._caches.sweep_unlinked(member.binding)
            await adapter.once.outdate_failed(member.binding for member in own)
        await enforcer.cleared()

        async def close_gates() -> None:
            self._disposal.end_retention()
            # The kernel's overlays are compared with their exports while their trees can still be read.
            works = await session.appraise(in_kernel=True)
            enforcer.close_all("the mount is being unmounted")
            await enforcer.cleared()
            self._disposal.decide(works | await session.appraise(in_kernel=False))
            for member in session.members:
                if member.spec.id in self._disposal.to_delete:
                    member.binding.store.discard()

        self._unless_failed(close_gates)
        for member in session.members:
            if member.kernel_overlay:
                self._stack.push_async_callback(_shielded, member.kernel_overlay.unmount)
                if member.binding.gate.denial is None:
                    await member.kernel_overlay.mount()
        return adapter

    async def _background(self) -> trio.Nursery:
        """A place for tasks, which are cancelled when the shutdown gets back to this step."""

        async def host(task_status: trio.TaskStatus[trio.Nursery]) -> None:
            with self._dying_on_failure():
                async with trio.open_nursery() as tasks:
                    task_status.started(tasks)
                    await trio.sleep_forever()

        outer = await self._stack.enter_async_context(trio.open_nursery())
        self._stack.callback(outer.cancel_scope.cancel)
        tasks: trio.Nursery = await outer.start(host)
        return tasks

    @contextmanager
    def _dying_on_failure(self) -> Iterator[None]:
        """While programs use the mount, a failure undoes nothing: the keeper starts a daemon that goes on."""
        try:
            yield
        except Exception as failure:
            if self._is_replaceable:
                self._settings.keeper.failed(explain(failure))
                os._exit(os.EX_SOFTWARE)
            raise

    def _unless_failed(self, undo: Undo) -> None:
        """For an undo that leads to deleting work, which a failing daemon is in no state to judge."""

        async def on_exit(failure: type[BaseException] | None, *_: object) -> None:
            if failure is None:
                await undo()

        self._stack.push_async_exit(on_exit)

    def _unmount(self, discard: bool) -> None:
        if discard:
            self._disposal.order = Order.DISCARD
        self._stop.set()

    async def _obey_signals(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async def stop_with(owner: int) -> None:
            await trio.lowlevel.wait_readable(owner)
            self._stop.set()

        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with trio.open_nursery() as tasks:
                if self._settings.owner_fd is not None:
                    tasks.start_soon(stop_with, self._settings.owner_fd)
                task_status.started()
                async for _ in signals:
                    self._stop.set()


async def _shielded(undo: Undo) -> None:
    with trio.CancelScope(shield=True):
        await undo()


def _end_embedded_plane(lifeline: int, process: int) -> None:
    os.close(lifeline)
    processes.has_ended(process, within=10)
