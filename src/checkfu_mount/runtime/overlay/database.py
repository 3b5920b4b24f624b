"""The overlay's SQLite file: its format, and transactions that outlive a full disk.

Changes gather in one open transaction, always between whole operations, so a crash loses a recent
suffix of them and never half of one. They stay in memory until `commit`; if that fails they are
applied again, so what the kernel was told remains true.
"""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...core.limits import MIB
from ...wire import durable
from ...wire.errors import CheckfuError, Code
from ..refusals import NoSpace

FORMAT = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE nodes (
    number INTEGER PRIMARY KEY, parent, name, mode, uid, gid, links, size, atime, mtime, ctime,
    lower, checked, allocated, device, target, aliased
);
-- A row overrides the frozen entry of that name. A null node is a whiteout. `position` orders listings.
CREATE TABLE entries (
    folder INTEGER, name BLOB, node INTEGER, position INTEGER, PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE INDEX listing ON entries (folder, position, node);
CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_BALLAST_BYTES = 2 * MIB


class Database:
    def __init__(self, folder: Path | None) -> None:
        """Without a folder it lives in memory, for a binding that cannot be written."""
        self.full = False
        """The last commit found the disk full."""
        self._folder = folder
        self._redo: list[tuple[str, Sequence[object]]] = []
        self._sql = sqlite3.connect(folder / "overlay.db" if folder else ":memory:", isolation_level=None)
        self.query = self._sql.execute
        for pragma in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL", "cache_spill=OFF"):
            self.query(f"PRAGMA {pragma}")
        (version,) = self.query("PRAGMA user_version").fetchone()
        if version == 0:
            self._sql.executescript(_SCHEMA)
        elif version != FORMAT:
            raise CheckfuError(Code.CONFLICT, f"the overlay in {folder} was written by a newer checkfu-mount")
        self._lay_ballast()

    def change(self, statement: str, parameters: Sequence[object]) -> None:
        if not self._redo:
            self.query("BEGIN")
        self._redo.append((statement, parameters))
        self.query(statement, parameters)

    def commit(self) -> None:
        if self._redo and not self._try_commit():
            # The room that was set aside lets a deletion be recorded, which then frees more.
            assert self._folder is not None
            (self._folder / "ballast").unlink(missing_ok=True)
            if not self._try_commit():
                self.full = True
                raise NoSpace("the disk that holds the state folder is full")
            self.full = True
        elif self.full:
            self._lay_ballast()

    def sync(self) -> None:
        """Make what was committed survive a power cut. Safe to call from a thread."""
        assert self._folder is not None
        for path in (self._folder / "overlay.db-wal", self._folder / "files", self._folder):
            durable.sync(path, missing_ok=True)

    def close(self) -> None:
        self._sql.close()

    def _try_commit(self) -> bool:
        try:
            self.query("COMMIT")
        except sqlite3.OperationalError:
            self._sql.rollback()
            self.query("BEGIN")
            for statement, parameters in self._redo:
                self.query(statement, parameters)
            return False
        self._redo.clear()
        return True

    def _lay_ballast(self) -> None:
        if self._folder is not None:
            self.full = True
            with suppress(OSError), open(self._folder / "ballast", "wb") as ballast:
                try:
                    os.posix_fallocate(ballast.fileno(), 0, _BALLAST_BYTES)
                    self.full = False
                except OSError:
                    ballast.truncate(0)
