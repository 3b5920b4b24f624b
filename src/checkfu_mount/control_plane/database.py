"""The server's SQLite file. A commit is on disk before anything is acknowledged.

It is used only from the event loop, and no transaction spans an `await`, so what a handler reads
stays true until it next waits.
"""

import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.names import printable
from ..wire.errors import CheckfuError, Code

Row = dict[str, Any]

_FORMAT = 1
_NOUNS = {
    "keys": "API key", "principals": "Principal", "connections": "Connection", "grants": "grant",
    "files": "File", "trees": "tree", "sessions": "Session", "bindings": "binding", "runs": "Run",
}  # fmt: skip


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


def not_found(table: str, row_id: str) -> CheckfuError:
    return CheckfuError(Code.NOT_FOUND, f"there is no {_NOUNS[table]} {printable(row_id[:64])}")


def erasure_of(row: Row) -> str | None:
    """Why a row's content is gone. A deadline counts from its instant, not from the clean-up after it."""
    expires_at = row.get("expires_at")
    return row.get("erased") or ("expired" if expires_at is not None and expires_at <= time.time() else None)


class Database:
    def __init__(self, path: Path) -> None:
        self._sqlite = sqlite3.connect(path, isolation_level=None)
        self._sqlite.row_factory = sqlite3.Row
        found = self.value("PRAGMA user_version")
        if found > _FORMAT:
            self.close()
            raise CheckfuError(Code.MACHINE, f"{path} is in the newer format {found}; upgrade checkfu-mount")
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON", "foreign_keys = ON"):
            self.execute(f"PRAGMA {pragma}")
        if found == 0:
            self.define(
                Path(__file__).with_name("schema.sql").read_text() + f"PRAGMA user_version = {_FORMAT};"
            )

    def close(self) -> None:
        self._sqlite.close()

    def define(self, schema: str) -> None:
        self._sqlite.executescript(f"BEGIN; {schema} COMMIT;")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Whole or nothing. One opened inside another is part of the outer one."""
        if self._sqlite.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE")
        with self._sqlite:
            yield

    def execute(self, sql: str, *values: object) -> None:
        self._sqlite.execute(sql, values).fetchall()

    def execute_unsynced(self, sql: str, *values: object) -> None:
        """For a fact that is safe to lose in a power cut, and so not worth a wait for the disk."""
        self.execute("PRAGMA synchronous = NORMAL")
        try:
            self.execute(sql, *values)
        finally:
            self.execute("PRAGMA synchronous = FULL")

    def rows(self, sql: str, *values: object) -> list[Row]:
        return [dict(row) for row in self._sqlite.execute(sql, values)]

    def row(self, sql: str, *values: object) -> Row | None:
        return next(iter(self.rows(sql, *values)), None)

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self._sqlite.execute(sql, values)]

    def value(self, sql: str, *values: object) -> Any:
        return next(iter(self.column(sql, *values)), None)

    def insert(self, table: str, **fields: object) -> Row:
        marks = ", ".join("?" * len(fields))
        sql = f"INSERT INTO {table} ({', '.join(fields)}) VALUES ({marks}) RETURNING *"
        return self.rows(sql, *fields.values())[0]

    def create(self, table: str, row_id: str, **fields: object) -> Row:
        return self.insert(table, id=row_id, created_at=time.time(), **fields)

    def find(self, table: str, workspace_id: str, row_id: str, *, or_erased: bool = False) -> Row:
        """The one way to look up an id that a caller gave: another Workspace's is simply not there."""
        row = self.row(f"SELECT * FROM {table} WHERE id = ? AND workspace_id = ?", row_id, workspace_id)
        if row is None or (erasure_of(row) and not or_erased):
            raise not_found(table, row_id)
        return row

    def forget_history(self) -> None:
        """Empty the write-ahead log, which still holds the pages that an erasure overwrote."""
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
