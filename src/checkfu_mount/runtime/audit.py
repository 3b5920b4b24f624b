"""The audit trail of one binding: who listed, read or changed which path, and who was denied.

JSON lines with no content in them. Each binding has its own files, so erasing a trail is deleting them.
An event is in its file before the operation returns, so it survives the daemon's death.
"""

import json
import logging
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from json.encoder import encode_basestring_ascii as quoted

import trio

from ..core.names import to_text
from .audit_courier import Courier
from .audit_file import TrailFile

log = logging.getLogger(__name__)

# Within one period a repeated event is left out, and a thread is taken to be what it was.
_PERIODS_A_SECOND = 2


class Trail:
    """Turns events into lines."""

    def __init__(
        self, file: TrailFile | None, facts: Mapping[str, object], courier: Courier | None = None
    ) -> None:
        """`facts` end every line, and begin with `mount_path`. Without a file nothing is recorded."""
        self._file, self._courier = file, courier
        self._facts = json.dumps(facts, separators=(",", ":"))[1:]
        self._period, self._second = 0, ""
        self._last: tuple[int, str, bytes] | None = None
        self._processes: dict[int, str] = {}
        self._has_warned = self._is_erased = False

    def record(self, thread: int, action: str, path: bytes, reason: str | None = None) -> None:
        if self._file is None:
            return
        now, key = time.time(), (thread, action, path)
        if int(now * _PERIODS_A_SECOND) != self._period:
            self._begin_period(now)
        elif key == self._last and reason is None:
            return
        self._last = key
        process = self._processes.get(thread) or self._processes.setdefault(thread, _describe(thread))
        why = f'"reason":{quoted(reason)},' if reason else ""
        line = (
            f'{{"time":"{self._second}.{int(now % 1 * 1e6):06}Z","action":"{action}",'
            f'"path":{quoted(to_text(path))},{why}{process},{self._facts}\n'
        ).encode()
        try:
            self._file.append(line)
        except OSError as error:
            self._note_unwritten(line, error)
        if self._is_erased:
            self._file.close()

    async def run(self) -> None:
        try:
            if self._courier:
                await self._courier.run()
            await trio.sleep_forever()
        finally:
            if self._file:
                self._file.close()
            if self._courier:
                await self._courier.finish()

    def forget(self) -> None:
        """The files are about to be deleted. From now on none is held open, which would keep its blocks."""
        self._is_erased = True
        if self._file:
            self._file.close()
        if self._courier:
            self._courier.stop()

    def _begin_period(self, now: float) -> None:
        self._period, self._has_warned = int(now * _PERIODS_A_SECOND), False
        self._second = datetime.fromtimestamp(int(now), UTC).strftime("%Y-%m-%dT%H:%M:%S")
        self._processes.clear()
        if self._courier:
            self._courier.wake()

    def _note_unwritten(self, line: bytes, error: OSError) -> None:
        if self._courier:
            self._courier.take_unwritten(line)
        if not self._has_warned:
            self._has_warned = True
            log.warning("audit events could not be written", extra={"reason": str(error)})


def _describe(thread: int) -> str:
    """The kernel names a thread; people know processes."""
    try:
        with open(f"/proc/{thread}/status", "rb", buffering=0) as file:
            fields = dict(line.split(b":\t", 1) for line in file.read(512).split(b"\n")[:4])
        process, name = int(fields[b"Tgid"]), to_text(fields[b"Name"])
    except (OSError, ValueError):
        process, name = thread, ""
    return f'"pid":{process},"process":{json.dumps(name)}'
