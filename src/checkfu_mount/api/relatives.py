"""Carries a revocation or an erasure from one embedded control plane to the forks that are on others.

Work with a control plane of its own gives its fork a copy, so that either can be deleted alone. And a fork
with a source of its own may be on any embedded control plane, which need not know its parent.
"""

import asyncio
import os
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from ..client.control_plane import ControlPlane
from ..host import sockets, waiting
from ..runtime.state import StateFolder
from ..wire.errors import CheckfuError, Code
from ..wire.relatives import REPEAT_PATH, Repetition
from ..wire.resources import Withdrawal
from . import embedded
from .store import Store

_AT_ONCE = 4
_PASSING = (Code.BUSY, Code.UNREACHABLE, Code.MACHINE)
"""The folder is locked, or its server went away before or while it was asked."""
_PATIENCE = waiting.PATIENCE_TICKS * waiting.TICK


def spread(data: Path, asked: Repetition, done: Withdrawal) -> Withdrawal:
    """Repeat what the server of the folder `data` has `done`, and add the other servers' mounts. Blocks."""
    seen: set[Path] = set()
    failures = []
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        # A relative may be forked just before its own turn comes.
        while found := [each for each in _relatives(data, asked) if each.state.path not in seen]:
            seen.update(each.state.path for each in found)
            # Mounted work comes first, since only that can be reading.
            found.sort(key=lambda each: not each.state.control.exists())
            for relative, reply in [(each, threads.submit(each.withdraw)) for each in found]:
                try:
                    relative.report(reply.result(), done)
                except CheckfuError as error:
                    failures.append(f"{relative.state.id} ({error.message})")
    if failures:
        message = f"it is withdrawn here, but not yet from the work {', '.join(failures)}: do it again"
        raise CheckfuError(Code.CONFLICT, message)
    return done


def _relatives(data: Path, asked: Repetition) -> Iterator["_Relative"]:
    own_key = _vault_key(data)
    for state in StateFolder.all():
        if not state.problem() and (record := state.read()) and not record.finished:
            is_copy = own_key is not None and state.plane != data and _vault_key(state.plane) == own_key
            descends = asked.id in record.forked_from and not asked.keep_forks
            if is_copy or descends:
                yield _Relative(state, asked, is_copy, descends)


def _vault_key(data: Path) -> bytes | None:
    """It is made once for a control plane, so only its copies have the same."""
    with suppress(FileNotFoundError):
        return (data / "vault.key").read_bytes()
    return None


class _Relative:
    """Other work that a withdrawal has to reach."""

    def __init__(self, state: StateFolder, asked: Repetition, is_copy: bool, descends: bool) -> None:
        self.state, self._asked, self._is_copy, self._descends = state, asked, is_copy, descends
        self._session_id: str | None = None

    def withdraw(self) -> Withdrawal | None:
        """None if there is nothing to withdraw. The work may be starting, ending or being deleted."""
        give_up = time.monotonic() + _PATIENCE
        while True:
            try:
                with self._served() as is_there:
                    return asyncio.run(self._ask()) if is_there else None
            except CheckfuError as error:
                if error.code not in _PASSING or time.monotonic() > give_up:
                    raise
            time.sleep(0.05)

    def report(self, theirs: Withdrawal | None, into: Withdrawal) -> None:
        """Only a Session's own server knows about its mounts. A copy remembers them as they once were."""
        if theirs:
            for ours, more in ((into.confirmed, theirs.confirmed), (into.unconfirmed, theirs.unconfirmed)):
                ours[:] = [each for each in ours if each.session_id != self._session_id]
                ours += [each for each in more if each.session_id == self._session_id]

    async def _ask(self) -> Withdrawal | None:
        assert self._session_id
        subjects = [self._session_id] * self._descends + [self._asked.id] * self._is_copy
        replies = []
        await embedded.started(folder := embedded.folder_of(self.state))
        async with ControlPlane(embedded.url(folder), embedded.key(folder)) as plane:
            for subject in subjects:
                request = self._asked.model_copy(update={"id": subject})
                try:
                    replies.append(await plane.call(Withdrawal, "POST", REPEAT_PATH, request))
                except CheckfuError as error:
                    # This copy does not know what was made on another after the two parted.
                    if error.code != Code.NOT_FOUND:
                        raise
        return next(iter(replies), None)

    @contextmanager
    def _served(self) -> Iterator[bool]:
        """Keeps its control plane running for the block, and says whether the work is there at all."""
        state = self.state
        if line := self._running():
            with line:
                yield True
            return
        lock = state.lock()
        try:
            if not (record := state.read()):
                # Locking has made the deleted folder again.
                state.remove()
            self._session_id = record.session_id if record else None
            if not (self._session_id and state.plane.exists()):
                yield False
                return
            server = embedded.PrivateServer(state.path)
            try:
                yield True
            finally:
                server.let_go()
                server.stop()
        finally:
            os.close(lock)

    def _running(self) -> socket.socket | None:
        """A connection to its server. Work that is still starting has no Session to name yet."""
        if not ((record := self.state.read()) and record.session_id):
            return None
        self._session_id = record.session_id
        if record.in_store:
            return Store.of(self.state).wake()
        return sockets.connect(self.state.path / "plane.sock")
