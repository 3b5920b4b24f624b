"""A mounted Run as its owner sees it: status, diff, settlement, erasure, and what to keep at the end."""

import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import trio

from ..core.errors import Malformed
from ..core.retention import Copy, Work
from ..wire.errors import CheckfuError, Code
from ..wire.mount import ExportState, RunGrant
from ..wire.settlement import PullRequestText, Retry
from .assembly import Member
from .authority.channel import Channel
from .authority.table import Need
from .overlay import kernel
from .refusals import Denied, Refusal
from .reports import BindingStatus, Diff, OverlayStatus, Settlement, Status
from .settings import Settings
from .settlement.ledger import recorded
from .settlement.settler import Settler, settle_all
from .state import StateFolder

log = logging.getLogger(__name__)

_STATUS_PATIENCE = 5
_WRITEBACK_PATIENCE = 300
_ASK_AGAIN = 0.5


class Session:
    """Carries out the commands that concern all of a mount's bindings."""

    def __init__(
        self, session_id: str, run: RunGrant, members: list[Member], channel: Channel, state: StateFolder
    ) -> None:
        self.id, self.run, self.members, self.channel = session_id, run, members, channel
        self._state = state
        self._stalled: str | None = None
        self._exporting = trio.Lock()
        self._export_ended = trio.Event()

    async def restore(self, exports: dict[str, ExportState]) -> None:
        for settler in self._open_settlers():
            await settler.ledger.restore(exports.get(settler.spec.id, ExportState()))
        for member in self.members:
            if member.settler:
                await member.late_pages.write_back(member.binding)

    async def resolve_doubts(self) -> None:
        """A binding whose export got no answer is read-only, so keep asking what became of it."""
        while True:
            while any(settler.ledger.in_doubt for settler in self._open_settlers()):
                async with self._exporting:
                    for settler in self._open_settlers():
                        with suppress(CheckfuError, Refusal, OSError):
                            await settler.ledger.resolve()
                await trio.sleep(_ASK_AGAIN)
            await self._export_ended.wait()
            self._export_ended = trio.Event()

    async def reopen(self) -> bool:
        """Take back each export that reached no host. Returns whether all bindings are then writable."""
        async with self._exporting:
            return all([await settler.ledger.reopen() for settler in self.settlers()])

    def _open_settlers(self) -> list[Settler]:
        return [each.settler for each in self.members if each.settler and not each.binding.gate.denial]

    async def status(self, settings: Settings) -> Status:
        troubles = [
            self.channel.trouble,
            *(each.ledger.trouble for each in self._open_settlers()),
            self._stalled,
        ]
        return Status(
            pid=os.getpid(),
            mountpoint=settings.mountpoint,
            state=settings.state,
            control_plane=settings.base_url,
            session_id=self.id,
            run_id=self.run.run_id,
            zero_retention=self.run.zero_retention,
            checks=self.channel.checks,
            trouble=next(filter(None, troubles), None),
            bindings=[await _status(member) for member in self.members],
        )

    def settlers(self) -> list[Settler]:
        """Those of the open writable bindings. It is an error if all of them are closed."""
        writable = [member for member in self.members if member.spec.access == "read_write"]
        live = self._open_settlers()
        if writable and not live:
            raise Denied(writable[0].binding.gate.denial)
        return live

    def settler(self, binding_id: str) -> Settler:
        for member in self.members:
            if member.spec.id == binding_id and member.settler:
                return member.settler
        raise CheckfuError(Code.NOT_FOUND, f"this mount has no writable binding {binding_id}")

    async def diff(self, excluded: Sequence[bytes]) -> list[Diff]:
        return [await settler.diff(excluded) for settler in self.settlers()]

    async def settle(
        self, excluded: Sequence[bytes], text: PullRequestText, retry: Retry | None
    ) -> list[Settlement]:
        settlers = self.settlers()
        async with self._exporting:
            try:
                for settler in settlers:
                    await settler.ledger.resolve()
                await settle_all(settlers, excluded, text)
            finally:
                self._export_ended.set()
        settlements = [await settler.ledger.follow(_WRITEBACK_PATIENCE, retry) for settler in settlers]
        for settler in settlers:
            await settler.gate.admit(Need.EXPORT)
        return settlements

    def exported(self, binding_id: str, digest: str) -> Settler:
        """The settler of a binding whose export is the one that the caller means."""
        settler = self.settler(binding_id)
        if settler.settled is None or settler.settled.receipt.digest != digest:
            raise CheckfuError(Code.EXPORT_CONFLICT, f"that is not the export of {settler.spec.mount_path}")
        return settler

    def delivered(self, binding_id: str, digest: str) -> None:
        self.exported(binding_id, digest).ledger.amend(delivered_to=Copy.OWNER)

    async def settle_when(self, asked: trio.Event) -> None:
        """Once the control plane asks, keep trying: the sandbox may yet mend a refused diff."""
        await asked.wait()
        pause = 1.0
        while True:
            try:
                await self.settle([], PullRequestText(), retry=None)
            except (CheckfuError, Refusal, Malformed, OSError) as error:
                # The reason for a refusal names paths, which `diff` gives through the gate.
                code = error.code if isinstance(error, CheckfuError) else type(error).__name__
                self._stalled = f"the Session is settling, but its diff is not accepted ({code}); see `diff`"
                log.warning("settlement has stalled", extra={"code": code})
                await trio.sleep(pause := min(2 * pause, 60))
            else:
                self._stalled = None
                return

    async def leave_cache(self, member: Member, evicted: Callable[[], Awaitable[None]]) -> None:
        """Once a binding is closed, it keeps no content on the disk, where reading is not checked."""
        await member.binding.gate.closed.wait()
        # Until then the kernel may hand over a dirty mapped page, whose file has yet to be copied up.
        await evicted()
        await member.binding.tree.content.destroy()

    async def release(self, binding_id: str) -> None:
        """Let go of all that is held of a binding that is being erased, so that its folder can be deleted."""
        for member in self.members:
            if member.spec.id == binding_id:
                binding = member.binding
                binding.trail.forget()
                await binding.tree.content.destroy()
                async with member.settler.turn if member.settler else trio.Lock():
                    binding.store.discard()
                    await binding.store.close()
                    if member.kernel_overlay:
                        await member.kernel_overlay.erase()

    async def appraise(self, in_kernel: bool) -> dict[str, Work]:
        """The facts about each overlay of that kind. Call it once nothing can write to them any more."""
        return {
            member.spec.id: await self._appraise(member)
            for member in self.members
            if (member.kernel_overlay is not None) == in_kernel
            and not member.binding.gate.erased
            and (self._state.bindings / member.spec.id).exists()
        }

    async def _appraise(self, member: Member) -> Work:
        settler = member.settler
        if settler is None:  # it was closed before this mount began, so its overlay was not opened
            settled = recorded(self._state.bindings / member.spec.id)
            is_sealed = not kernel.is_used_in(self._state.bindings / member.spec.id)
            return settled.work if settled and is_sealed else Work()
        if settler.settled is None:
            return Work(touched=not settler.upper.is_untouched())
        with suppress(CheckfuError), trio.move_on_after(2):
            await settler.ledger.follow(0)
        # The kernel's overlay cannot always be sealed, so it is compared with the export once more.
        if member.kernel_overlay:
            try:
                async with settler.surveyed(settler.settled.excluded) as survey:
                    await settler.compare(survey)
            except (CheckfuError, Refusal, Malformed):
                return replace(settler.settled.work, beyond_export=True)
        return settler.settled.work


async def _status(member: Member) -> BindingStatus:
    spec, gate, content = member.spec, member.binding.gate, member.binding.tree.content
    doubt = gate.doubt() or content.trouble
    reason = (
        f"Access is denied because {gate.denial}."
        if gate.denial
        else doubt and f"Reads fail because {doubt}."
    )
    status = BindingStatus(
        **{name: value for name, value in spec if name in BindingStatus.model_fields},
        leased=spec.lease_seconds is not None,
        authority="closed" if gate.denial else "in_doubt" if doubt else "live",
        cause=gate.cause,
        reason=reason,
        fetched_bytes=content.fetched_bytes,
        cached_bytes=content.cache.size,
    )
    if member.history:
        status.missing = spec.missing + member.history.missing
    if (settler := member.settler) and not member.binding.gate.erased:
        usage = settler.upper.usage()._asdict()
        status.overlay = OverlayStatus(kind=settler.upper.kind, note=member.overlay_note, **usage)
        status.receipt = settler.settled.receipt if settler.settled else None
        with suppress(Refusal, Malformed, CheckfuError), trio.move_on_after(_STATUS_PATIENCE):
            status.budget = await settler.budget()
    return status
