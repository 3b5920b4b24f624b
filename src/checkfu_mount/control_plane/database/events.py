"""The record of who did what. An event holds ids and codes; only a mount's audit trail holds paths."""

import time
from dataclasses import dataclass, field
from datetime import UTC

import sqlalchemy as sql
from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text

from ...wire.inventory import EventFilter, EventKind
from .store import Store, metadata


@dataclass(frozen=True, kw_only=True)
class EventRecord:
    number: int | None = None
    """Given by the database."""
    workspace_id: str
    created_at: float = field(default_factory=time.time)
    kind: str
    subject: str | None
    key_id: str | None = None
    principal_id: str | None = None
    session_id: str | None = None
    run_id: str | None = None
    detail: str = ""
    content_id: str | None = None
    """For a piece of an audit trail: the version or File whose paths it names."""
    trail: bytes | None = None
    """Its entries, as compressed JSON."""


class Events(Store[EventRecord]):
    record = EventRecord
    table = Table(
        "events",
        metadata,
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("workspace_id", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("kind", Text, nullable=False),
        Column("subject", Text),
        Column("key_id", Text),
        Column("principal_id", Text),
        Column("session_id", Text),
        Column("run_id", Text),
        Column("detail", Text, nullable=False),
        Column("content_id", Text),
        Column("trail", LargeBinary),
        sqlite_autoincrement=True,
    )
    Index("events_of_workspaces", table.c.workspace_id, table.c.number)
    Index("events_of_sessions", table.c.session_id)
    Index("events_by_content", table.c.content_id)
    Index("events_by_age", table.c.created_at)

    def add(self, record: EventRecord) -> EventRecord:
        self._connection.execute(
            self.table.insert(), {k: v for k, v in vars(record).items() if k != "number"}
        )
        return record

    def page(
        self, workspace_id: str, wanted: EventFilter, before: int | None, limit: int
    ) -> list[EventRecord]:
        """Newest first. Audit trails, which dwarf the rest, come only when a filter asks for something."""
        columns = self.table.c
        query = self.table.select().where(columns.workspace_id == workspace_id)
        if wanted.kind:
            query = query.where(columns.kind == wanted.kind.value)
        elif not (wanted.about or "").startswith(("sess_", "run_", "bind_")):
            query = query.where(columns.kind != EventKind.AUDIT.value)
        if wanted.about and wanted.about.startswith("sess_"):
            query = query.where(columns.session_id == wanted.about)
        elif wanted.about:
            named = [columns.subject, columns.run_id, columns.key_id, columns.principal_id]
            query = query.where(sql.literal(wanted.about).in_(named))
        if wanted.since:
            # A time without a zone must not mean something else on each node.
            since = wanted.since.replace(tzinfo=wanted.since.tzinfo or UTC)
            query = query.where(columns.created_at >= since.timestamp())
        if before is not None:
            query = query.where(columns.number < before)
        return self._read(query.order_by(columns.number.desc()).limit(limit))

    def trail_so_far(self, session_id: str, binding_id: str, batch_id: str) -> tuple[int, int, bool]:
        """How many batches and bytes a binding's trail has, and whether this batch is among them."""
        columns, total = self.table.c, sql.func.sum
        same = sql.case((columns.detail == batch_id, 1), else_=0)
        query = sql.select(sql.func.count(), total(sql.func.length(columns.trail)), total(same))
        theirs = (columns.session_id == session_id, columns.subject == binding_id, columns.trail.is_not(None))
        batches, size, repeated = self._connection.execute(query.where(*theirs)).one()
        return batches, int(size or 0), bool(repeated)

    def remove_trails_of(self, subject: str) -> None:
        """Of a Session, a version or a File."""
        columns = self.table.c
        owner = columns.session_id if subject.startswith("sess_") else columns.content_id
        self._delete(owner == subject, columns.kind == EventKind.AUDIT.value)

    def remove_older_than(self, instant: float, limit: int) -> bool:
        """Returns whether there may be more."""
        old = sql.select(self.table.c.number).where(self.table.c.created_at < instant).limit(limit)
        return (
            self._connection.execute(self.table.delete().where(self.table.c.number.in_(old))).rowcount
            == limit
        )
