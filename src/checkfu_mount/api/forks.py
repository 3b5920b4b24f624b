"""Forks: new work that starts from the overlay of other work, and shares its content until written.

The parent's side comes first, and leaves each overlay in `seeds/` under the parent's id for its
binding. Once the fork's Run is admitted, each is moved to the fork's own id.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..host import durable
from ..host.removal import remove_tree
from ..runtime.state import StateFolder
from ..wire.errors import CheckfuError, Code
from . import embedded
from .control import Mount
from .helper import Admitted, ForkRequest
from .sources import Source
from .terms import Terms

if TYPE_CHECKING:
    from ..runtime.reports import ForkPoint

_PATIENCE = 60


@dataclass
class Fork:
    """Where new work starts from."""

    parent: Mount
    checkpoint: str | None = None
    """None is the parent as it is now."""
    ignored_only: bool = False
    """The fork has sources of its own, and takes only the files that Git ignores."""
    admitted: Admitted | None = None
    """Its Run, if that is on a control plane that is not embedded."""

    @classmethod
    def parse(cls, text: str, ignored_only: bool) -> "Fork":
        """`WORK` or `WORK@CHECKPOINT`. A checkpoint's name holds neither `@` nor `/`, and a path may."""
        work, _, checkpoint = text.rpartition("@")
        if not work or "/" in checkpoint or os.path.lexists(text):
            return cls.of(text, None, ignored_only)
        return cls.of(work, checkpoint, ignored_only)

    @classmethod
    def of(cls, work: str | os.PathLike[str], checkpoint: str | None, ignored_only: bool) -> "Fork":
        if not work or checkpoint == "":
            raise CheckfuError(Code.USAGE, "name the work to fork as WORK or WORK@CHECKPOINT")
        parent = Mount.find(work)
        if not parent.state.holds_work():
            raise CheckfuError(
                Code.NOT_FOUND, f"{parent.label} has no overlay to fork; see `checkfu-mount list`"
            )
        return cls(parent, checkpoint, ignored_only)

    @property
    def ancestors(self) -> list[str]:
        record = self.parent.record
        return [*filter(None, [record.session_id]), *record.forked_from]

    def held_to_retention(self, terms: Terms) -> Terms:
        """For a fork with sources of its own, whose control plane may not know its parent's retention."""
        record = self.parent.record
        left = record.expires_at and max(record.expires_at - time.time(), 1)
        return replace(
            terms,
            zero_retention=terms.zero_retention or record.zero_retention,
            retention=min(filter(None, (terms.retention, left)), default=None),
        )

    def request(self, in_store: bool) -> ForkRequest | None:
        """For the fork's embedded control plane. None if that one does not know the parent."""
        record = self.parent.record
        if record.session_id is None or (self.ignored_only and not (in_store and record.in_store)):
            return None
        return ForkRequest(record.session_id, same_bindings=not self.ignored_only)

    def admit_on_server(self, base_url: str | None, api_key: str | None) -> str:
        """For a parent that was mounted by a token. Returns the fork's."""
        from ..client.control_plane import ControlPlane

        request = self.request(in_store=False)
        if not (base_url and api_key and request):
            raise CheckfuError(
                Code.USAGE,
                f"{self.parent.label} belongs to a control plane, on which its fork needs a Session: "
                "give that one's address and an API key (CHECKFU_BASE_URL and CHECKFU_API_KEY)",
            )

        async def admit() -> Admitted:
            async with ControlPlane(base_url, api_key) as plane:
                parent = await plane.session(request.parent_session)
                return embedded.admitted(
                    await plane.admit_run(await embedded.fork_session(plane, request)), parent
                )

        self.admitted = embedded.run_calls(admit())
        return self.admitted.mount_token

    def begin(self, state: StateFolder, sources: list[Source], terms: Terms) -> "Seeding":
        """Call it with the fork's state folder locked, before a private control plane is started there."""
        if self.ignored_only and (terms.kernel_overlay or not (terms.read_write or terms.pull_request)):
            raise CheckfuError(
                Code.USAGE, "a fork needs the default overlay: not --kernel-overlay or --read-only"
            )
        if sources and not (self.ignored_only or self.parent.record.in_store):
            from ..control_plane.copying import copy_data

            copy_data(self.parent.state.plane, state.plane)
        return Seeding(self, state, sources)


class Seeding:
    """Makes a fork's overlays in a thread, while its Run is being admitted."""

    def __init__(self, fork: Fork, state: StateFolder, sources: list[Source]) -> None:
        self._fork, self._state, self._sources = fork, state, sources
        self._seeds = state.path / "seeds"
        self._paths: dict[str, str] = {}
        """For each of the parent's bindings, the mount path of the fork's that takes its ignored files."""
        self._thread = ThreadPoolExecutor(1)
        # Not in the thread: kept work is mounted for this, which an interruption has to be able to undo.
        points = _patiently(self._ignored_files) if fork.ignored_only else None
        if points is None and fork.parent.state.holds_late_pages():
            points = _patiently(lambda: fork.parent.fork_points(fork.checkpoint))
        self._seeded: Future[list[ForkPoint]] = self._thread.submit(self._seed, points)

    def finish(self, admitted: Admitted) -> None:
        for point in self._seeded.result():
            path = self._paths.get(point.binding_id) or admitted.parent_paths[point.binding_id]
            (binding_id, digest), seed = admitted.bindings[path], self._seeds / point.binding_id
            if not self._fork.ignored_only:
                was = (self._fork.parent.state.bindings / point.binding_id / "version").read_text()
                if was != digest:
                    raise CheckfuError(
                        Code.CONFLICT, f"the version under {path} is not the parent's any more"
                    )
            durable.write(seed / "version", digest.encode())
            self._state.bindings.mkdir(exist_ok=True)
            seed.rename(self._state.bindings / binding_id)
            durable.sync(self._state.bindings)
        self.close()

    def close(self) -> None:
        self._thread.shutdown()
        if self._seeds.exists():
            remove_tree(self._seeds)

    def _seed(self, points: "list[ForkPoint] | None") -> "list[ForkPoint]":
        from ..runtime import forking

        points = _patiently(self._whole_overlays) if points is None else points
        for point in points:
            forking.seed(self._seeds / point.binding_id, self._fork.parent.state, point)
        return points

    def _whole_overlays(self) -> "list[ForkPoint]":
        from ..runtime import forking

        parent, checkpoint = self._fork.parent, self._fork.checkpoint
        if parent.is_mounted():
            return parent.fork_points(checkpoint)
        lock = parent.state.lock(patience=0.2)
        try:
            return forking.kept_fork_points(parent.state, checkpoint)
        finally:
            os.close(lock)

    def _ignored_files(self) -> "list[ForkPoint]":
        parent = self._fork.parent
        if not (parent.origin.sources or parent.is_mounted()):
            raise CheckfuError(Code.CONFLICT, f"{parent.label} belongs to a control plane: mount it first")
        trees = {source.mount_path: source for source in self._sources if source.kind != "file"}
        locations = {source.mount_path: source.location for source in parent.origin.sources}
        with parent.opened():
            writable = [
                each for each in parent.status().bindings if each.overlay and each.kind == "file_tree"
            ]
            wanted = {}
            for binding in writable:
                source = next(iter(trees.values())) if len(writable) == len(trees) == 1 else None
                if source := source or trees.get(binding.mount_path):
                    self._paths[binding.id] = source.mount_path
                    # Bytes of one tree do not go into work on another, where its erasure would miss them.
                    wanted[binding.id] = locations.get(binding.mount_path) == source.location
            if not wanted:
                raise CheckfuError(
                    Code.USAGE, f"{parent.label} has no source of the same name: give one as NAME=SOURCE"
                )
            return parent.fork_points(self._fork.checkpoint, wanted, self._seeds)


def _patiently(attempt: "Callable[[], list[ForkPoint]]") -> "list[ForkPoint]":
    """Other forks and commands may be locking the parent, or mounting and unmounting it, just now."""
    give_up = time.monotonic() + _PATIENCE
    while True:
        try:
            return attempt()
        except CheckfuError as error:
            if error.code not in (Code.BUSY, Code.NOT_MOUNTED) or time.monotonic() > give_up:
                raise
        time.sleep(0.05)
