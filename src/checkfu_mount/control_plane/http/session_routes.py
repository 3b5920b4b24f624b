"""Routes for Sessions, their bindings and their Runs."""

import time
from typing import Annotated

from fastapi import APIRouter, Body

from ...wire.resources import AdmittedRun, Binding, BindingCreate, Run, Session, SessionCreate, Withdrawal
from ..authority import withdrawal
from ..authority.standing import evaluate
from ..database.transaction import Transaction
from ..resources import bindings, histories, large_files, runs, sessions
from .calls import Caller, Once, OnceByContract

router = APIRouter(prefix="/v1", tags=["sessions"])


@router.post("/sessions")
async def create_session(body: SessionCreate, call: Once) -> Session:
    def create(tx: Transaction) -> Session:
        session = sessions.create(call.plane, tx, call.key, body)
        if body.forked_from is None or not body.same_bindings:
            return session
        bindings.copy(tx, call.key, body.forked_from, session.id)
        return sessions.describe(tx, tx.sessions.get(session.id))

    return await call.commit(create)


@router.get("/sessions/{session_id}")
async def get_session(session_id: str, call: Caller) -> Session:
    workspace_id = call.key.workspace_id
    return await call.read(
        lambda tx: sessions.describe(tx, tx.sessions.find(workspace_id, session_id, or_erased=True))
    )


@router.delete("/sessions/{session_id}")
async def erase_session(session_id: str, call: Caller, keep_forks: bool = False) -> Withdrawal:
    """Its forks hold what it produced, and are erased with it unless `keep_forks` is set."""
    return await withdrawal.erase(call.plane, call.key, "session", session_id, keep_forks)


@router.post("/sessions/{session_id}/resource-bindings")
async def bind(session_id: str, body: Annotated[BindingCreate, Body()], call: OnceByContract) -> Binding:
    await bindings.check_writeback(call.plane, call.key, session_id, body)
    return await call.commit(lambda tx: bindings.create(tx, call.key, session_id, body))


@router.post("/sessions/{session_id}/runs")
async def admit_run(session_id: str, call: Once) -> AdmittedRun:
    """Freeze each binding at a version, and return a mount token for them."""
    resolutions = await runs.resolve(call.plane, call.key, session_id)
    run = await call.commit(lambda tx: runs.admit(call.plane, tx, call.key, session_id, resolutions))
    for binding in run.bindings:
        if binding.history:
            binding.missing += await histories.begin(call.plane, run.run_id, binding.id)
    for binding in run.bindings:
        if binding.connection_id:
            large_files.begin(call.plane, run.run_id, binding.id)
    return run


@router.get("/runs/{run_id}")
async def get_run(run_id: str, call: Caller) -> Run:
    await call.plane.mounts.save(checks_of_run=run_id)
    basis = await call.read(lambda tx: tx.runs.basis(tx.runs.find(call.key.workspace_id, run_id).id))
    return runs.describe(call.plane, evaluate(basis, time.time()))


@router.post("/sessions/{session_id}/settle")
async def settle_session(session_id: str, call: Once) -> Session:
    """Ask the Session's mounts to settle. It is `settling` until every diff is durable."""
    return await call.commit(lambda tx: sessions.settle(call.plane, tx, call.key, session_id))
