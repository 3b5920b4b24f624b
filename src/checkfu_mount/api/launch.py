"""Starts a daemon, with an embedded control plane if there are sources. A failure leaves nothing behind.

The daemon is a process of its own: one process can hold one mount, and must never touch it itself.
"""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ..core.names import MOUNT_ROOT
from ..core.retention import Work, may_delete
from ..runtime import mounts
from ..runtime.settings import MountOptions
from ..runtime.state import StateFolder
from ..wire.errors import CheckfuError, Code
from . import children, circumstances, embedded, helper, mountpoints, names
from . import sources as source_list
from .control import Mount
from .notes import Notes
from .progress import Progress, silent
from .sources import Source
from .starting import Starting
from .store import Store, StoreOptions
from .terms import Terms

if TYPE_CHECKING:
    from ..runtime.orders import Descriptor, Orders
    from ..runtime.records import Record
    from .forks import Fork, Seeding
    from .origin import Origin


@contextmanager
def mount(
    mountpoint: str | os.PathLike[str] = MOUNT_ROOT,
    *,
    base_url: str | None = None,
    token: str | None = None,
    sources: source_list.Given = (),
    terms: Terms | None = None,
    state: str | os.PathLike[str] | None = None,
    options: MountOptions | None = None,
    store: StoreOptions | None = None,
    name: str | None = None,
    keep: bool = False,
) -> Iterator[Mount]:
    """Mount a Run (`base_url` and `token`) or `sources` for the length of the block.

    Leaving the block, or dying, unmounts. Unsettled changes stay in the state folder, and with `keep` the
    work does even if nothing was changed.
    """
    terms = terms or Terms()
    place = mounts.canonical(mountpoint)
    folder = StateFolder(Path(state)) if state else StateFolder.default_for(place)
    parsed = source_list.parse(sources, terms.as_folder)
    launch = Launch(place, folder, options or MountOptions(), base_url, token, parsed, terms, name)
    launch.store = store or launch.store
    with launch.owned() as mounted:
        if keep:
            folder.hold.touch()
        yield mounted


@dataclass
class Launch:
    mountpoint: Path
    state: StateFolder
    options: MountOptions
    base_url: str | None = None
    token: str | None = field(default=None, repr=False)
    sources: list[Source] = field(default_factory=list)
    terms: Terms = field(default_factory=Terms)
    name: str | None = None
    """None leaves the work the name that it has."""
    notes: Notes | None = None
    """Kept with the work, for whoever takes it up again. None leaves those that it has."""
    progress: Progress = silent
    store: StoreOptions = field(default_factory=StoreOptions)
    fork: "Fork | None" = None
    meanwhile: Callable[[], object] = bool
    """Called while the daemon starts, when this process would only wait."""
    _seeding: "Seeding | None" = None
    _plane: embedded.Plane | None = None
    _keeper: Starting | None = None
    _helper: helper.Helper | None = None
    _new_session: str | None = None

    @contextmanager
    def owned(self) -> Iterator[Mount]:
        """A mount that cannot outlive the block or this process."""
        theirs, ours = os.pipe()
        with ExitStack() as ending:
            ending.callback(self._reap)
            ending.callback(os.close, ours)
            with open(theirs):
                mounted = self.start(owner_fd=theirs)
            try:
                yield mounted
            finally:
                # Asked for, since a child that was forked meanwhile would keep the pipe open.
                if mounted.is_mounted():
                    mounted.unmount()
                ending.close()
                # A daemon that was killed has left its mounts behind.
                if mounts.is_dead(self.mountpoint):
                    mounted.unmount()

    def _reap(self) -> None:
        if self._keeper:
            self._keeper.wait()
        if isinstance(self._plane, embedded.PrivatePlane):
            self._plane.stop()

    def start(self, owner_fd: int | None = None) -> Mount:
        """Return once the mount is usable."""
        with self._prepared() as lock, self.state.log.open("ab") as log:
            if self._helper:
                self._keeper = Starting(self._helper.ask(helper.KEEP))
            else:
                blank = children.BlankDaemon.take()
                self._keeper = Starting(blank.line, blank.process)
            self._keeper.order(self._orders(lock, log.fileno(), owner_fd), self.state.log, self.meanwhile)
        if owner_fd is None:
            self._keeper.detach()
            if isinstance(self._plane, embedded.PrivatePlane):
                children.reap_later(self._plane.process)
        return Mount(self.state)

    def become_daemon(self) -> NoReturn:
        """Replace this process with the keeper, so that what its environment held is gone too."""
        with self._prepared() as lock:
            ours, theirs = socket.socketpair()
            self._orders(lock).send(ours)
            theirs.set_inheritable(True)
            command = children.command(children.DAEMON, theirs.fileno())
            os.execve(command[0], command, children.environment("NOTIFY_SOCKET"))

    @contextmanager
    def _prepared(self) -> Iterator[int]:
        """Gives the state folder's lock, with the records written and the control plane on its way."""
        if bool(self.sources) == bool(self.token) or (self.token and not self.base_url):
            raise CheckfuError(Code.USAGE, "give either sources, or a control plane's URL and a mount token")
        mountpoints.require_fuse()
        state = self.state
        is_own = self.mountpoint == state.own_mountpoint
        if not is_own and (
            state.path.is_relative_to(self.mountpoint) or state.path in self.mountpoint.parents
        ):
            raise CheckfuError(Code.USAGE, "the state folder and the mountpoint must not lie in one another")
        with ExitStack() as on_failure:
            if not is_own and mountpoints.prepare(self.mountpoint):
                on_failure.callback(_remove_folder, self.mountpoint)
            # A daemon that was killed a moment ago may not have let go yet.
            lock = state.lock(patience=1)
            had_work = state.holds_work()
            try:
                self._begin()
                if is_own:
                    mountpoints.prepare(self.mountpoint)
                yield lock
                self._let_go_of_plane()
            except BaseException:
                self._undo(had_work)
                raise
            finally:
                os.close(lock)
            on_failure.pop_all()

    def _begin(self) -> None:
        if self.fork and self.fork.ignored_only:
            self.terms = self.fork.held_to_retention(self.terms)
        earlier = self._earlier_record()
        session_id = earlier.session_id if earlier else None
        # The store's server is asked first, since writing a record means loading pydantic.
        if earlier and session_id:
            if earlier.in_store:
                self._join_store(session_id, insist=True)
        elif self.fork and not self.fork.ignored_only:
            if self.fork.parent.record.in_store:
                self._join_store(None, insist=True)
        elif self.sources and embedded.may_share(self.state, self.sources, self.terms):
            self._join_store(None)
        with names.claimed(self.name, self.state):
            self._write_records(earlier)
        if self.fork:
            self._seeding = self.fork.begin(self.state, self.sources, self.terms)
        if self.sources and not self._plane:
            self._plane = embedded.PrivatePlane(self._admission(self.state.path, session_id))

    def _join_store(self, session_id: str | None, insist: bool = False) -> None:
        store, (for_server, for_helper) = Store.of(self.state), circumstances.digests()
        if lease := store.lease(for_server, self.store, insist=insist):
            self._helper = helper.Helper(store.home, for_helper, self.store.linger)
            admission = self._admission(store.folder, session_id)
            self._plane = embedded.SharedPlane(store, lease, self._helper, admission)

    def _admission(self, folder: Path, session_id: str | None) -> helper.Admission:
        # The store holds no Git token, even if one has been set since the work began.
        terms = replace(self.terms, git_token=None) if folder != self.state.path else self.terms
        fork = self.fork.request(in_store=folder != self.state.path) if self.fork else None
        return helper.Admission(
            folder=folder, sources=self.sources, terms=terms, session_id=session_id, fork=fork
        )

    def _let_go_of_plane(self) -> None:
        if self._plane:
            self._plane.let_go()

    def _undo(self, had_work: bool) -> None:
        self._let_go_of_plane()
        if self._seeding:
            self._seeding.close()
        if self._keeper:
            self._keeper.cancel()
            mounts.clear_dead(self.mountpoint)
        self._reap()
        if may_delete(Work(touched=had_work)) and self.state.path.exists():
            self.state.remove(keep_audit=True)
        if self._new_session and not had_work:
            self.state.end_session(self._new_session)

    def _origin(self) -> "Origin":
        from .origin import Origin

        terms = self.terms if self.sources else Terms()
        return Origin(sources=self.sources, terms=terms, options=self.options)

    def _earlier_record(self) -> "Record | None":
        """That of the work which this launch takes up. Other work is refused, and remains are deleted."""
        state = self.state
        if not state.record.exists():
            return None
        if self._origin().binds_like(Mount(state).origin):
            return state.read()
        if state.holds_work():
            raise CheckfuError(
                Code.CONFLICT,
                f"{state.path} holds unsettled work on other sources or terms: mount it as before, "
                f"or drop it with `checkfu-mount unmount --discard {state.id}`",
            )
        state.clear()
        return None

    def _write_records(self, earlier: "Record | None") -> None:
        from ..runtime.records import Record

        state, record, origin = self.state, earlier or Record(), self._origin()
        origin.notes = self.notes or (Mount(state).origin if earlier else origin).notes
        record.mountpoint, record.name = str(self.mountpoint), self.name or record.name
        if self.fork:
            record.forked_from = self.fork.ancestors
        if self.fork and not self.fork.ignored_only:
            # Git's index and make both go by the times of the tree's files.
            record.frozen_at = self.fork.parent.record.frozen_at
        record.in_store = self._helper is not None
        # A new folder is known for a state folder by its record, so that comes first. An old record may
        # hold the only copy of the origin, so there it comes last.
        writes = [(record, state.record), (origin, state.origin)]
        for stored, path in reversed(writes) if earlier else writes:
            stored.save(path)
        state.register()

    def _orders(self, lock: int, log: int | None = None, owner: int | None = None) -> "Orders":
        from ..runtime.orders import Orders

        base_url, token = self.base_url, self.token
        descriptors: dict[Descriptor, int | None] = {"lock": lock, "log": log, "owner": owner}
        admitted = self.fork.admitted if self.fork else None
        if self._plane:
            admitted = self._plane.admitted(self.progress)
            token, self._new_session = admitted.mount_token, admitted.session_id if self._helper else None
            base_url = self._plane.base_url
            descriptors.update(self._plane.descriptors)
        if self._seeding and admitted:
            self._seeding.finish(admitted)
        assert base_url is not None
        assert token is not None
        return Orders(
            mountpoint=str(self.mountpoint),
            state=str(self.state.path),
            base_url=base_url,
            token=token,
            options=self.options,
            descriptors={name: number for name, number in descriptors.items() if number is not None},
        )


def _remove_folder(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()
