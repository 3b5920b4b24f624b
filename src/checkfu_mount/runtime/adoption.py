"""Whether a state folder may serve the Run of the control plane's greeting, and making it that Run's."""

import time
from pathlib import Path

from ..wire.errors import CheckfuError, Code
from ..wire.mount import Cause, Hello, RunGrant
from .disposal import Disposal
from .records import Record
from .settings import Settings
from .state import StateFolder

_OUTLINE = {"id", "slot", "kind", "mount_path", "access", "manifest_digest"}


def outline(state: StateFolder) -> Path:
    """Says where each binding is in the mount, for as long as that lasts."""
    return state.path / "outline.json"


def recall_run(state: StateFolder, hello: Hello) -> None:
    """If the token died while no daemon ran, go on with every binding closed, as the last one would have."""
    if hello.run is None:
        hello.run = RunGrant.model_validate_json(outline(state).read_bytes())
        cause = min(hello.closed.values(), key=lambda cause: cause.erases, default=Cause.SESSION_REVOKED)
        hello.closed = {spec.id: cause for spec in hello.run.bindings} | hello.closed


def adopt(
    state: StateFolder, record: Record, hello: Hello, settings: Settings, disposal: Disposal
) -> RunGrant:
    """Returns the Run. A daemon that takes over finds all of this done."""
    run = hello.run
    if run and settings.takes_over:
        return run
    if record.session_id not in (None, hello.session_id):
        _leave_other_session(state, record)
    record.session_id, record.finished, record.kept_because = hello.session_id, False, None
    if run:
        record.zero_retention |= run.zero_retention
        left = [spec.expires_in for spec in run.bindings if spec.access == "read_write" and spec.expires_in]
        record.expires_at = time.time() + min(left) if left else None
    state.write(record)
    if run is None:
        disposal.end_retention()
        why = next((cause.sentence for cause in hello.closed.values()), "its Run has ended")
        raise CheckfuError(Code.INVALID_KEY, f"this mount token is dead: {why}")
    if not (state.holds_work() or settings.options.start_over):
        _refuse_a_second_overlay(hello)
    outline(state).write_text(
        run.model_dump_json(
            include={"run_id": True, "zero_retention": True, "bindings": {"__all__": _OUTLINE}}
        )
    )
    return run


def _leave_other_session(state: StateFolder, record: Record) -> None:
    if state.holds_work():
        raise CheckfuError(
            Code.CONFLICT,
            f"{state.path} holds unsettled work of another Session, {record.session_id}: "
            f"choose another --state, or drop that work with `checkfu-mount unmount --discard`",
        )
    for trail in state.audit.glob("*"):
        trail.unlink()
    record.zero_retention = False


def _refuse_a_second_overlay(hello: Hello) -> None:
    """A Session settles once, so a new overlay would silently stand in for the work of another."""
    if hello.work_elsewhere and any(export.receipt is None for export in hello.exports.values()):
        readable = [folder for folder in StateFolder.all() if not folder.problem()]
        places = {record.mount_id: str(folder.path) for folder in readable if (record := folder.read())}
        where = ", ".join(places.get(mount_id, mount_id) for mount_id in hello.work_elsewhere)
        raise CheckfuError(
            Code.CONFLICT,
            f"another state folder may hold unsettled work of this Session ({where}): "
            "mount with that one as --state, or give --start-over to go on without its work",
        )
