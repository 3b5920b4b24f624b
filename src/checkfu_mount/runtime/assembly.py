"""Builds each binding of a Run from its parts, on whatever the state folder already holds of it."""

import os
import pwd
import shutil
import stat
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from ..client.mount import MountClient
from ..core.bounds import LOCAL_PATCH, PULL_REQUEST, Bounds
from ..core.git import Mode
from ..core.manifest import Entry
from ..core.names import below_mount_root, check_disjoint
from ..core.policy import Policy
from ..host import durable
from ..wire.errors import CheckfuError, Code
from ..wire.mount import RunBinding, RunGrant
from . import state
from .audit import Trail
from .audit_courier import Courier
from .audit_file import TrailFile
from .authority.channel import Channel
from .authority.gate import Gate
from .authority.table import Checks, Event, State
from .binding import Binding, Watcher
from .fuse.caches import KernelCaches
from .late_pages import LatePages
from .layout import Layout, first_inode
from .overlay import kernel
from .overlay.kernel import KernelOverlay
from .overlay.private import PrivateOverlay
from .overlay.store import Quota, Store
from .repository.history import History
from .repository.layout import lay_out
from .settings import Settings
from .settlement.settler import Settler
from .tree.frozen import FrozenTree, Stamp
from .tree.opening import Opener


@dataclass
class Member:
    """One binding of the mounted Run."""

    spec: RunBinding
    binding: Binding
    late_pages: LatePages
    settler: Settler | None = None
    kernel_overlay: KernelOverlay | None = None
    overlay_note: str | None = None
    history: History | None = None


class Assembly:
    """Opens the bindings of one mount. Their background tasks run in `tasks`."""

    def __init__(
        self,
        settings: Settings,
        frozen_at: int,
        client: MountClient,
        channel: Channel,
        caches: KernelCaches,
        tasks: trio.Nursery,
    ) -> None:
        self._caches = caches
        self._settings, self._options = settings, settings.options
        self._state = state.StateFolder(Path(settings.state))
        self._client, self._channel, self._tasks = client, channel, tasks
        self._opener = Opener(client, self._options, channel.patience, tasks)
        self._quota = Quota(self._options.overlay_bytes, self._options.overlay_inodes)
        uid = os.getuid() if self._options.uid is None else self._options.uid
        gid = _group_of(self._options.uid) if self._options.gid is None else self._options.gid
        self._stamp = Stamp(uid, gid, frozen_at, 0)

    async def build(self, run: RunGrant, gates: dict[str, Gate]) -> tuple[list[Member], Layout]:
        specs = run.bindings
        check_disjoint(below_mount_root(spec.mount_path) for spec in specs)
        members: dict[str, Member] = {}

        async def add(spec: RunBinding) -> None:
            members[spec.id] = await self._member(run, spec, gates[spec.id])

        async with trio.open_nursery() as opening:
            for spec in specs:
                opening.start_soon(add, spec)
        ordered = [members[spec.id] for spec in specs]
        by_path = {member.spec.mount_path: member.binding for member in ordered}
        return ordered, Layout(await self._top(specs), by_path, self._quota)

    async def _member(self, run: RunGrant, spec: RunBinding, gate: Gate) -> Member:
        # The control plane gives no manifest for a closed binding, so it is served as an empty tree.
        closed = gate.denial is not None
        root = Entry(Mode.FILE if spec.kind == "file" else Mode.FOLDER)
        if closed:
            content = await self._opener.names_only({b"": root}, gate)
        else:
            content = await self._opener.open(spec, gate, run.zero_retention)
        manifest = content.manifest
        folder = self._state.bindings / spec.id
        writable = spec.access == "read_write" and not closed
        has_past = self._settings.takes_over or folder.exists()
        in_kernel, note = await self._choose_overlay(spec, folder) if writable else (False, None)
        path = below_mount_root(spec.mount_path)
        stamp = self._stamp._replace(first_inode=first_inode(spec.slot))
        worktree = os.fsencode(self._options.seen_at or self._settings.mountpoint).rstrip(b"/") + b"/" + path
        subtrees, monitor, history = lay_out(
            spec, manifest, content, stamp, worktree, monitored=not in_kernel
        )
        if history and has_past:
            await history.catch_up()
        tree = FrozenTree(manifest, content, stamp, subtrees)
        trail = self._trail(run, spec)
        self._tasks.start_soon(trail.run)
        binding = self._binding(tree, folder if writable and not in_kernel else None, gate, trail, monitor)
        member = Member(spec, binding, LatePages(folder, self._quota.bytes), history=history)
        # An earlier daemon's kernel overlay is still mounted, and has to be erased or unmounted in its turn.
        is_inherited = closed and self._settings.takes_over and kernel.is_used_in(folder)
        if is_inherited:
            await trio.to_thread.run_sync(kernel.prepare, folder, self._quota)
        if in_kernel or is_inherited:
            target = Path(self._settings.mountpoint, os.fsdecode(path))
            member.kernel_overlay = KernelOverlay(tree, folder, target)
        if writable:
            member.overlay_note = note
            upper = member.kernel_overlay or PrivateOverlay(
                binding, partial(self._caches.flush, binding), member.late_pages
            )
            member.settler = Settler(spec, binding, upper, folder, self._policy(spec), self._client)
        return member

    def _trail(self, run: RunGrant, spec: RunBinding) -> Trail:
        if not self._options.audit:
            return Trail(None, {})
        facts = {"mount_path": spec.mount_path, "version": spec.version, "commit": spec.commit}
        facts["run_id"] = run.run_id
        file = TrailFile(self._state.audit / f"{spec.id}.jsonl")
        # An embedded control plane is on this very host, and keeps nothing longer than the state folder does.
        if self._client.is_embedded or run.zero_retention:
            return Trail(file, facts)
        return Trail(file, facts, Courier(self._client, run.run_id, spec.id, file, self._state.path))

    def _binding(
        self, tree: FrozenTree, folder: Path | None, gate: Gate, trail: Trail, watcher: Watcher | None = None
    ) -> Binding:
        store = Store(tree, folder, self._quota, successor=self._settings.takes_over)
        self._tasks.start_soon(store.run)
        if folder is not None:
            gate.apply(Event.UNSEAL)
        return Binding(tree, store, gate, trail, watcher)

    async def _top(self, specs: list[RunBinding]) -> Binding:
        kinds = {spec.mount_path: Mode.FILE if spec.kind == "file" else Mode.FOLDER for spec in specs}
        entries = {below_mount_root(path): Entry(kind) for path, kind in kinds.items()}
        gate = Gate(self._channel, State(checks=Checks.NONE))
        content = await self._opener.names_only(entries, gate)
        tree = FrozenTree(content.manifest, content, self._stamp._replace(first_inode=first_inode(0)))
        top = self._binding(tree, None, gate, Trail(None, {}))
        # With `allow_other` the kernel lets everybody knock, so this mode is what keeps them out.
        top.root.mode = stat.S_IFDIR | (0o755 if self._options.allow_other else 0o700)
        return top

    async def _choose_overlay(self, spec: RunBinding, folder: Path) -> tuple[bool, str | None]:
        """Whether the kernel's overlay serves, and if not though asked for, why. Work decides first."""
        version = folder / "version"
        is_new = not version.exists()
        if is_new:
            folder.mkdir(parents=True, exist_ok=True)
            durable.write(version, spec.manifest_digest.encode())
        elif version.read_text() != spec.manifest_digest:
            raise CheckfuError(Code.CONFLICT, f"the overlay of {spec.mount_path} was made on another version")
        for scratch in folder.glob("patch-*"):
            shutil.rmtree(scratch)
        has_image = kernel.is_used_in(folder)
        if not (has_image or (spec.kernel_overlay and is_new)):
            return False, "its work so far is in the default overlay" if spec.kernel_overlay else None
        try:
            await trio.to_thread.run_sync(kernel.prepare, folder, self._quota)
        except (CheckfuError, OSError) as error:
            if has_image:
                raise
            return False, str(error)
        return True, None

    def _policy(self, spec: RunBinding) -> Policy:
        policy = Policy(spec.bounds or LOCAL_PATCH, spec.hide, spec.protected_paths, spec.kind != "outputs")
        if spec.bounds and not (spec.pull_request and self._client.is_embedded):
            return policy
        options = self._options
        chosen = (options.max_files, options.max_file_bytes, options.max_total_bytes)
        usual = PULL_REQUEST if spec.pull_request else LOCAL_PATCH
        wanted = [given or default for given, default in zip(chosen, usual, strict=True)]
        bounds = Bounds(*map(min, wanted, spec.bounds or wanted))
        return policy._replace(bounds=bounds, set_by_operator=False)


def _group_of(uid: int | None) -> int:
    if uid is None:
        return os.getgid()
    return next((user.pw_gid for user in pwd.getpwall() if user.pw_uid == uid), uid)
