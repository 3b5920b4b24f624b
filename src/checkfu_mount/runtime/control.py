"""The daemon's control socket, which only the owner of the state folder can reach.

A request is one JSON line, and so is its reply: `{"result": …}` or `{"error": [code, message]}`.
Bytes follow the replies to `patch`, `sides` and `outputs`. `api/control.py` is the client.
"""

import json
import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

import trio
from pydantic_core import ValidationError, to_jsonable_python

from ..core.errors import Malformed
from ..core.limits import MIB
from ..wire.base import RawPath, Request
from ..wire.errors import CheckfuError, Code
from ..wire.settlement import ChangeRecord, Retry
from .authority.table import Need
from .checkpoints import Checkpoints
from .fuse.adapter import Adapter
from .refusals import Denied, InDoubt, NoSpace, Refusal
from .session import Session
from .settings import Settings
from .settlement.settler import Form, Settler

log = logging.getLogger(__name__)

_CODES: dict[type[BaseException], Code] = {
    Denied: Code.FORBIDDEN,
    InDoubt: Code.UNREACHABLE,
    NoSpace: Code.MACHINE,
    Malformed: Code.MALFORMED,
    OSError: Code.MACHINE,
}


class _Command(Request):
    """A request. Each name uses some of the fields."""

    name: Literal[
        "status",
        "diff",
        "patch",
        "sides",
        "outputs",
        "delivered",
        "settle",
        "reopen",
        "checkpoint",
        "checkpoints",
        "delete_checkpoint",
        "rollback",
        "fork",
        "metrics",
        "unmount",
    ]
    exclude: list[RawPath] = []
    binding_id: str = ""
    changes: list[ChangeRecord] = []
    form: Form = "patch"
    settled: bool = False
    digest: str = ""
    pull_request: Retry | None = None
    retry: bool = False
    asked_at: float = math.inf
    """When it was first sent, which may have been to an earlier daemon."""
    checkpoint: str | None = None
    occasion: Literal["resume"] | None = None
    ignored_of: dict[str, bool] | None = None
    into: RawPath = b""
    discard: bool = False


def explain(error: BaseException) -> CheckfuError:
    """Any failure of the daemon, as its caller should hear of it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, CheckfuError):
        return error
    if isinstance(error, ValidationError):
        # A line that is no JSON object, as from a client that was killed half way, names no field.
        faults = (": ".join(map(str, [*each["loc"][-1:], each["msg"]])) for each in error.errors())
        return CheckfuError(Code.USAGE, "; ".join(faults))
    for kind, code in _CODES.items():
        if isinstance(error, kind):
            return CheckfuError(code, f"access is denied because {error}" if kind is Denied else str(error))
    log.error("an unexpected failure", exc_info=error)
    return CheckfuError(Code.INTERNAL, f"the daemon failed unexpectedly: {type(error).__name__}: {error}")


class Control:
    """Serves the socket. Each command runs in a task of its own, until it ends or its client goes."""

    def __init__(
        self,
        settings: Settings,
        session: Session,
        checkpoints: Checkpoints,
        adapter: Adapter,
        unmount: Callable[[bool], None],
    ) -> None:
        self._settings, self._session, self._adapter, self._unmount = settings, session, adapter, unmount
        self._checkpoints = checkpoints

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        # Through a descriptor, because a socket's address holds only 107 bytes.
        path = trio.Path(f"/proc/self/fd/{self._settings.lock_fd}/control.sock")
        await path.unlink(missing_ok=True)
        with trio.socket.socket(trio.socket.AF_UNIX) as listener:
            await listener.bind(str(path))
            listener.listen()
            task_status.started()
            await trio.serve_listeners(self._serve, [trio.SocketListener(listener)])

    async def _serve(self, stream: trio.SocketStream) -> None:
        try:
            line = bytearray()
            while not line.endswith(b"\n") and (more := await stream.receive_some()):
                line += more
        except trio.BrokenResourceError:
            return
        async with trio.open_nursery() as tasks:
            tasks.start_soon(_cancel_on_hang_up, stream, tasks.cancel_scope)
            with suppress(trio.BrokenResourceError):
                await self._answer(bytes(line), stream)
            tasks.cancel_scope.cancel()

    async def _answer(self, line: bytes, stream: trio.SocketStream) -> None:
        try:
            if line:
                await self._obey(_Command.model_validate_json(line), stream)
        except trio.BrokenResourceError:
            raise
        except Exception as failure:
            error = explain(failure)
            await _reply(stream, "error", [error.code, error.message])

    async def _obey(self, command: _Command, stream: trio.SocketStream) -> None:
        session, checkpoints = self._session, self._checkpoints
        result: object = None
        match command.name:
            case "status":
                result = await session.status(self._settings)
            case "diff" if command.checkpoint is not None:
                result = await checkpoints.diff(command.checkpoint, command.exclude)
            case "diff":
                result = await session.diff(command.exclude)
            case "settle":
                text = command.pull_request or Retry()
                result = await session.settle(command.exclude, text, text if command.retry else None)
            case "reopen":
                result = await session.reopen()
            case "patch":
                return await self._send_patch(command, stream)
            case "sides":
                return await self._send_sides(command, stream)
            case "outputs":
                return await self._send_outputs(command, stream)
            case "delivered":
                session.delivered(command.binding_id, command.digest)
            case "checkpoint":
                result = await checkpoints.take(command.checkpoint, command.occasion, command.asked_at)
            case "checkpoints":
                result = await checkpoints.all()
            case "delete_checkpoint":
                await checkpoints.delete(command.checkpoint or "", command.asked_at)
            case "rollback":
                result = await checkpoints.roll_back(command.checkpoint or "", command.asked_at)
            case "fork" if command.ignored_of is not None:
                into = Path(os.fsdecode(command.into))
                result = await checkpoints.ignored_files(command.checkpoint, command.ignored_of, into)
            case "fork":
                result = await checkpoints.fork_points(command.checkpoint)
            case "metrics":
                from .metrics import render

                result = render(session, self._adapter)
            case "unmount":
                await _reply(stream, "result", None)
                return self._unmount(command.discard)
        await _reply(stream, "result", result)

    async def _send_patch(self, command: _Command, stream: trio.SocketStream) -> None:
        settler = self._session.settler(command.binding_id)
        if command.checkpoint is None:
            file = await settler.patch(command.exclude, command.settled, command.form)
        else:
            file = await self._checkpoints.patch(command.checkpoint, command.binding_id, command.exclude)
        with file:
            await _reply(stream, "result", file.seek(0, os.SEEK_END))
            await _send_file(file, settler, stream)

    async def _send_sides(self, command: _Command, stream: trio.SocketStream) -> None:
        from .settlement.sides import sides_of

        settler = self._session.settler(command.binding_id)
        tree = next(each.binding.tree for each in self._session.members if each.settler is settler)
        with await sides_of(settler, tree, command.changes, Path(self._settings.state)) as file:
            await _reply(stream, "result", [file.seek(0, os.SEEK_END), settler.spec.commit])
            await _send_file(file, settler, stream)

    async def _send_outputs(self, command: _Command, stream: trio.SocketStream) -> None:
        settler = self._session.exported(command.binding_id, command.digest)
        await settler.gate.admit(Need.EXPORT)
        if settler.settled and settler.settled.later_changes:
            why = (
                "they changed while they were being settled; they are kept, and can be copied from the mount"
            )
            raise CheckfuError(Code.EXPORT_CONFLICT, f"the outputs cannot be saved: {why}")
        await _reply(stream, "result", None)
        # An error's text would pass for content from here on, so the reply is only cut short.
        with suppress(Refusal, OSError, Malformed, CheckfuError):
            await settler.outputs(stream.send_all)


async def _send_file(file: IO[bytes], settler: Settler, stream: trio.SocketStream) -> None:
    file.seek(0)
    # A revocation cuts it short, which the client knows by its size.
    with suppress(Refusal), settler.gate.guard(Need.OWN_BYTES):
        while piece := file.read(MIB):
            await stream.send_all(piece)


async def _cancel_on_hang_up(stream: trio.SocketStream, command: trio.CancelScope) -> None:
    """A client sends nothing after its request, so this read ends only when the client has gone."""
    with suppress(trio.BrokenResourceError):
        while await stream.receive_some():
            pass
    command.cancel()


async def _reply(stream: trio.SocketStream, kind: str, content: object) -> None:
    await stream.send_all(json.dumps({kind: to_jsonable_python(content)}).encode() + b"\n")
