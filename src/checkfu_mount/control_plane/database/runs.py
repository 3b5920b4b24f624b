"""Runs, what each resolved its bindings to, and all the records that their authority rests on."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Index, Integer, Table, Text

from ...wire.mount import Cause
from .access import (
    ConnectionRecord,
    Connections,
    GrantRecord,
    Grants,
    KeyRecord,
    Keys,
    PrincipalRecord,
    Principals,
)
from .content import FileRecord, Files, TreeRecord, Trees, VersionRecord, Versions
from .sessions import BindingRecord, Bindings, SessionRecord, Sessions
from .store import Condition, Owned, OwnedStore, Store, flag, metadata, owned_table, split

_IDS_PER_QUERY = 500


@dataclass(frozen=True, kw_only=True)
class RunRecord(Owned):
    """It names the very grants that admitted it, so granting again does not revive it."""

    session_id: str
    number: int
    """Later Runs of a Session have higher numbers, whatever the nodes' clocks say."""
    key_id: str
    delegation_id: str | None
    token_hash: str
    lease_seconds: float
    checks: int = 0
    restored: bool
    """It came back from a backup, and so has ended."""


@dataclass(frozen=True, kw_only=True)
class ResolutionRecord:
    run_id: str
    binding_id: str
    version_id: str | None = None
    permission_id: str | None = None
    pack: str | None = None
    """The folder in the content store; none for outputs."""
    manifest_digest: str
    submodule_access: str = ""
    """For each permission that a submodule was read under: its Connection's id, then its own."""
    missing: str = ""
    """A line for each thing that could not be had."""
    history: str | None = None
    """The manifest of its Git history, once that has been made. Read it with `Resolutions.history`."""


@dataclass(frozen=True)
class Holding:
    """One binding as one Run holds it, with each record that it rests on."""

    resolution: ResolutionRecord
    binding: BindingRecord
    file: FileRecord | None
    tree: TreeRecord | None
    version: VersionRecord | None
    connection: ConnectionRecord | None
    permission: GrantRecord | None
    of_submodules: tuple[tuple[ConnectionRecord, GrantRecord], ...]
    """The Connections and permissions that `resolution.submodule_access` names."""

    @property
    def content(self) -> VersionRecord | FileRecord | None:
        """None for an outputs folder."""
        return self.version or self.file

    def erasure(self, now: float | None = None) -> Cause | None:
        return self.content.erasure(now) if self.content else None


@dataclass(frozen=True)
class RunBasis:
    """A Run, with each record that its authority rests on."""

    run: RunRecord
    session: SessionRecord
    key: KeyRecord
    principal: PrincipalRecord | None
    delegation: GrantRecord | None
    holdings: dict[str, Holding]
    """By binding id, in the Session's order."""


class Runs(OwnedStore[RunRecord]):
    record, noun = RunRecord, "Run"
    table = owned_table(
        "runs",
        Column("session_id", Text, ForeignKey("sessions.id"), nullable=False),
        Column("number", Integer, nullable=False, server_default="0"),
        Column("key_id", Text, ForeignKey("keys.id"), nullable=False),
        Column("delegation_id", Text, ForeignKey("grants.id")),
        Column("token_hash", Text, nullable=False, unique=True),
        Column("lease_seconds", Double, nullable=False),
        Column("checks", BigInteger, nullable=False, server_default="0"),
        flag("restored"),
    )
    Index("runs_of_sessions", table.c.session_id, table.c.number)
    Index("runs_by_age", table.c.workspace_id, table.c.created_at, table.c.id)

    def with_token(self, token_hash: str) -> RunRecord | None:
        return self._first(self.table.c.token_hash == token_hash)

    def next_number(self, session_id: str) -> int:
        query = sql.select(sql.func.max(self.table.c.number)).where(self.table.c.session_id == session_id)
        return int(self._connection.scalar(query) or 0) + 1

    def end_all(self) -> None:
        self._update(restored=True)

    def count_checks(self, checks_by_run: Mapping[str, int]) -> None:
        for run_id, checks in sorted(checks_by_run.items()):
            self._update(self.table.c.id == run_id, checks=self.table.c.checks + checks)

    def basis(self, run_id: str) -> RunBasis:
        return self.bases([run_id])[run_id]

    def bases(self, run_ids: Collection[str]) -> dict[str, RunBasis]:
        ids, bases = list(run_ids), {}
        for start in range(0, len(ids), _IDS_PER_QUERY):
            some = ids[start : start + _IDS_PER_QUERY]
            holdings: defaultdict[str, dict[str, Holding]] = defaultdict(dict)
            for holding in _holdings(self._connection, Resolutions.table.c.run_id.in_(some)):
                holdings[holding.resolution.run_id][holding.binding.id] = holding
            for row in self._connection.execute(_RUNS.where(self.table.c.id.in_(some))):
                run, session, key, principal, delegation = split(row, *_RUN_PARTS)
                bases[run.id] = RunBasis(run, session, key, principal, delegation, holdings[run.id])
        return bases


class Resolutions(Store[ResolutionRecord]):
    record = ResolutionRecord
    table = Table(
        "resolutions",
        metadata,
        Column("run_id", Text, ForeignKey("runs.id"), primary_key=True),
        Column("binding_id", Text, ForeignKey("bindings.id"), primary_key=True),
        Column("version_id", Text, ForeignKey("versions.id")),
        Column("permission_id", Text, ForeignKey("grants.id")),
        Column("pack", Text),
        Column("manifest_digest", Text, nullable=False),
        Column("submodule_access", Text, nullable=False, server_default=""),
        Column("missing", Text, nullable=False, server_default=""),
        Column("history", Text),
    )
    Index("resolutions_of_bindings", table.c.binding_id)
    Index("resolutions_of_versions", table.c.version_id)

    def latest(self, binding_id: str) -> ResolutionRecord | None:
        query = self.table.select().join(Runs.table).where(self.table.c.binding_id == binding_id)
        return next(iter(self._read(query.order_by(Runs.table.c.number.desc()).limit(1))), None)

    def history(self, holding: Holding) -> str | None:
        """The one that any Run of the binding, or else of its parent, has got with this version."""
        columns, binding = self.table.c, holding.binding
        for binding_id in filter(None, (binding.id, binding.forked_from)):
            same = (columns.binding_id == binding_id, columns.pack == holding.resolution.pack)
            query = sql.select(columns.history).where(*same, columns.history.is_not(None))
            if found := self._connection.scalar(query.limit(1)):
                return str(found)
        return None

    def set_history(self, holding: Holding, name: str) -> None:
        """The first one stands, so that a binding never sees two even if two nodes made one each."""
        columns = self.table.c
        same = (columns.binding_id == holding.binding.id) & (columns.pack == holding.resolution.pack)
        self._update(same, history=self.history(holding) or name)

    def holding(self, resolution: ResolutionRecord) -> Holding:
        columns = self.table.c
        one = (columns.run_id == resolution.run_id) & (columns.binding_id == resolution.binding_id)
        return _holdings(self._connection, one)[0]

    def writable_bindings_on(self, version_id: str) -> list[str]:
        query = sql.select(self.table.c.binding_id).distinct().join(Bindings.table)
        writable = Bindings.table.c.access == "read_write"
        return list(self._connection.scalars(query.where(self.table.c.version_id == version_id, writable)))

    def unneeded_versions(self, or_never_used: bool = True) -> list[str]:
        """Those that no unerased Session has resolved, oldest first."""
        versions = Versions.table.c
        needed = sql.select(self.table.c.run_id).select_from(
            self.table.join(Runs.table).join(Sessions.table, Sessions.table.c.id == Runs.table.c.session_id)
        )
        needed = needed.where(self.table.c.version_id == versions.id, Sessions.table.c.erased.is_(None))
        query = sql.select(versions.id).where(versions.erased.is_(None), ~needed.exists())
        if not or_never_used:
            query = query.where(sql.exists().where(self.table.c.version_id == versions.id))
        return list(self._connection.scalars(query.order_by(versions.created_at)))

    def sessions_with_unsettled_work(self, session_ids: Collection[str]) -> set[str]:
        """A binding that no Run has held has no changes, and one whose content was erased has none left."""
        bindings = Bindings.table.c
        query = sql.select(bindings.session_id).select_from(HOLDINGS).where(_CONTENT_REMAINS)
        unsettled = (bindings.access == "read_write", bindings.receipt.is_(None))
        return set(self._connection.scalars(query.where(bindings.session_id.in_(session_ids), *unsettled)))

    def erased_or_not(self, ids: Collection[str]) -> dict[str, bool]:
        """For those of these Files, versions and bindings that have a record: is its content erased?"""
        found: dict[str, bool] = {}
        listed, bindings = list(ids), Bindings.table.c
        exported = sql.select(bindings.id, bindings.request.is_(None) | ~_CONTENT_REMAINS).select_from(
            HOLDINGS
        )
        for start in range(0, len(listed), _IDS_PER_QUERY):
            some = listed[start : start + _IDS_PER_QUERY]
            queries = [
                sql.select(table.c.id, table.c.erased.is_not(None)).where(table.c.id.in_(some))
                for table in (Files.table, Versions.table)
            ]
            for query in (*queries, exported.where(bindings.id.in_(some))):
                found |= {record_id: bool(erased) for record_id, erased in self._connection.execute(query)}
        return found

    def bindings_with_exports(self) -> list[str]:
        """Those whose settlement may still have a folder in the content store."""
        query = sql.select(Bindings.table.c.id).distinct().select_from(HOLDINGS).where(_CONTENT_REMAINS)
        return list(self._connection.scalars(query.where(Bindings.table.c.claim.is_not(None))))


_RUN_PARTS = (Runs, Sessions, Keys, Principals, Grants)
_RUNS: sql.Select[Any] = sql.select(*(part.table for part in _RUN_PARTS)).select_from(
    Runs.table.join(Sessions.table, Sessions.table.c.id == Runs.table.c.session_id)
    .join(Keys.table, Keys.table.c.id == Runs.table.c.key_id)
    .outerjoin(Principals.table, Principals.table.c.id == Sessions.table.c.acted_as)
    .outerjoin(Grants.table, Grants.table.c.id == Runs.table.c.delegation_id)
)
_HOLDING_PARTS = (Resolutions, Bindings, Files, Trees, Versions, Connections, Grants)
HOLDINGS = (
    Resolutions.table.join(Bindings.table, Bindings.table.c.id == Resolutions.table.c.binding_id)
    .outerjoin(Files.table, Files.table.c.id == Bindings.table.c.file_id)
    .outerjoin(Trees.table, Trees.table.c.id == Bindings.table.c.file_tree_id)
    .outerjoin(Versions.table, Versions.table.c.id == Resolutions.table.c.version_id)
    .outerjoin(Connections.table, Connections.table.c.id == Trees.table.c.connection_id)
    .outerjoin(Grants.table, Grants.table.c.id == Resolutions.table.c.permission_id)
)
_CONTENT_REMAINS = Versions.table.c.erased.is_(None) & Files.table.c.erased.is_(None)
_WHOLE_HOLDINGS: sql.Select[Any] = (
    sql.select(*(part.table for part in _HOLDING_PARTS)).select_from(HOLDINGS).order_by(Bindings.table.c.slot)
)


def _holdings(connection: sql.Connection, condition: Condition) -> list[Holding]:
    holdings = []
    for row in connection.execute(_WHOLE_HOLDINGS.where(condition)).all():
        resolution, binding, file, tree, version, reached_by, permission = split(row, *_HOLDING_PARTS)
        ids = resolution.submodule_access.split()
        of_submodules = tuple(
            (Connections(connection).get(one), Grants(connection).get(other))
            for one, other in zip(ids[::2], ids[1::2], strict=True)
        )
        holdings.append(
            Holding(resolution, binding, file, tree, version, reached_by, permission, of_submodules)
        )
    return holdings
