"""Carrying a binding's audit trail to the control plane, so that it outlives this host.

No operation waits for it. It reads the trail's own files, and notes how far it has got in a bookmark, from
which the next daemon of the same Run goes on. The server keeps one batch of each id. An id is the digest
of its batch, and the bookmark says which lines are on their way, so none is kept twice or left out.
"""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

import trio

from ..client.transport import Transport
from ..core.limits import MIB
from ..wire.errors import CheckfuError, Code
from ..wire.inventory import AUDIT_ENTRIES, AuditReceipt
from .audit_file import Place, TrailFile

log = logging.getLogger(__name__)

_MOST_UNWRITTEN = 100_000
# Half of a line is not sent, which keeps most batches under the size at which the server makes one wait.
_BATCH_BYTES = 2 * MIB // 5
_BETWEEN_SENDINGS, _LAST_CHANCE = 1.0, 2.0
_PASSING = (Code.UNREACHABLE, Code.UNAVAILABLE, Code.INTERNAL)
_BOOKMARK_BYTES = 256
# From here on a line holds only what the server knows already.
_FACTS = b',"mount_path":'


class Courier:
    """Sends the lines of one trail, in order."""

    def __init__(
        self, client: Transport, run_id: str, binding_id: str, file: TrailFile, folder: Path
    ) -> None:
        """Make it before this daemon records anything. The bookmark is kept in `folder`."""
        self._client, self._path = client, f"/v1/mount/bindings/{binding_id}/audit"
        self._run_id, self._file, self._bookmark = run_id, file, folder / f"{binding_id}.sent"
        self._unwritten: list[bytes] = []
        self._unwritten_on_their_way = 0
        self._due, self._stopped = trio.Event(), False
        self._move(*self._where_to_begin())
        self.wake()

    def wake(self) -> None:
        """Send, a second from now, all that the trail has by then."""
        self._due.set()

    def take_unwritten(self, line: bytes) -> None:
        """A line that the disk had no room for waits in memory, or filling the disk would hide an access."""
        if not self._stopped and len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten.append(line)

    def stop(self) -> None:
        self._stopped = True
        self._unwritten.clear()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due = trio.Event()
            await trio.sleep(_BETWEEN_SENDINGS)
            if not await self._send_all():
                self.wake()

    async def finish(self) -> None:
        with trio.CancelScope(deadline=trio.current_time() + _LAST_CHANCE, shield=True):
            await self._send_all()

    def _where_to_begin(self) -> tuple[Place, int]:
        end = self._file.end()
        with suppress(OSError, ValueError):
            run_id, *numbers = self._bookmark.read_text().split()
            file, offset, on_their_way = map(int, numbers)
            # The server would put another Run's lines down to this one. A power cut can shorten the trail.
            if run_id == self._run_id and not (file == end.file and offset > end.offset):
                return Place(file, offset), on_their_way
        return end, 0

    def _move(self, place: Place, on_their_way: int) -> None:
        """All before `place` has arrived, and so many lines after it may have."""
        self._place, self._on_their_way = place, on_their_way
        text = f"{self._run_id} {place.file} {place.offset} {on_their_way}".ljust(_BOOKMARK_BYTES)
        # One small write in place is whole or absent whenever the daemon dies.
        with suppress(OSError), open(os.open(self._bookmark, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(text)

    async def _send_all(self) -> bool:
        """Returns False if the control plane is out of reach."""
        # Only as far as the trail goes now, or a busy mount would send a stream of tiny batches.
        end = self._file.end()
        while not self._stopped and not (self._place.file == end.file and self._place.offset >= end.offset):
            start, lines = self._file.read(self._place, _BATCH_BYTES)
            if not (lines := lines[: self._on_their_way or AUDIT_ENTRIES]):
                break
            self._move(start, len(lines))
            if not await self._send(lines):
                return False
            self._move(Place(start.file, start.offset + sum(map(len, lines))), 0)
        while lines := self._unwritten[: self._unwritten_on_their_way or AUDIT_ENTRIES]:
            self._unwritten_on_their_way = len(lines)
            if not await self._send(lines):
                return False
            del self._unwritten[: len(lines)]
            self._unwritten_on_their_way = 0
        return True

    async def _send(self, lines: list[bytes]) -> bool:
        # A crash can leave a line with a hole in it, for which the server would refuse the whole batch.
        entries = b",".join(line.rpartition(_FACTS)[0] + b"}" for line in lines if _is_whole(line))
        if not entries:
            return True
        body = b'{"id":"%s","entries":[%s]}' % (hashlib.sha256(entries).hexdigest()[:32].encode(), entries)
        try:
            receipt = await self._client.call(AuditReceipt, "POST", self._path, json_text=body)
        except CheckfuError as error:
            if error.code in _PASSING:
                return False
            log.warning("the control plane refused audit events", extra={"reason": error.message})
        else:
            if not receipt.kept:
                self.stop()
        return True


def _is_whole(line: bytes) -> bool:
    return line.startswith(b'{"time":') and b"\0" not in line
