"""When a binding's history is made: from its first Run's admission on, and again until that succeeds."""

import asyncio
import os
from collections.abc import Callable
from functools import partial

from ...core.names import from_text
from ...wire.errors import CheckfuError, Code
from ...wire.resources import GitSource, TreeBindingCreate
from ..access import connections
from ..database.runs import Holding
from ..history.builder import Builder, Repository
from ..history.refs import Viewpoint
from ..plane import Plane
from ..processes.git import Remote
from ..store.reading import Reader

_REMEMBERED_STALLS = 1024


class _Closed(Exception):
    """The Run lost the binding while its history was being made. That is no reason to store a shallow one."""


def has_history(holding: Holding) -> bool:
    """History would show the hidden paths, so a binding that has some has none."""
    terms, version = holding.binding.terms, holding.version
    return (
        isinstance(terms, TreeBindingCreate)
        and terms.history
        and not terms.hide
        and bool(version and version.commit_id)
    )


async def name_of(plane: Plane, holding: Holding) -> str | None:
    """That of the manifest of its history, if that has been made."""
    return await plane.db.read(lambda tx: tx.resolutions.history(holding))


async def begin(plane: Plane, run_id: str, binding_id: str) -> list[str]:
    """Start on the history, and return what it lacks once no change to a local source matters any more."""
    try:
        holding = await plane.authority.holding(run_id, binding_id)
    except CheckfuError:  # The binding is closed.
        return []
    missing: list[str] = []
    is_safe = asyncio.Event()

    def secured(sentences: list[str]) -> None:
        missing.extend(sentences)
        is_safe.set()

    assert holding.version is not None
    if not plane.content.is_under_way(holding.version.id, binding_id):
        _make(plane, run_id, holding, secured).add_done_callback(lambda _: is_safe.set())
        await is_safe.wait()
    return missing


async def is_made(plane: Plane, run_id: str, holding: Holding, patience: float) -> bool:
    """Whether the history is there, or comes within `patience` seconds.

    A mount waits without limit while it is told "not yet". So once a host has been found down, that is the
    answer until the history has been made, and the mount's reads end at their deadline.
    """
    if await name_of(plane, holding):
        return True
    task = _make(plane, run_id, holding, lambda _: None)
    await asyncio.wait([task], timeout=patience)
    if reason := plane.stalled_histories.get(holding.binding.id):
        raise CheckfuError(Code.PROVIDER_UNAVAILABLE, f"the history has to wait for its Git host: {reason}")
    if not task.done() or task.cancelled() or isinstance(task.exception(), _Closed):
        return False
    task.result()
    return True


def _make(
    plane: Plane, run_id: str, holding: Holding, secured: Callable[[list[str]], None]
) -> "asyncio.Task[None]":
    """The task that makes the history and records it, which is started unless it is under way."""
    assert holding.version is not None
    version_id = holding.version.id

    async def make() -> None:
        if (name := await name_of(plane, holding)) is None:
            builder = Builder(plane.content, version_id, plane.settings, secured)
            try:
                name = await builder.build(await _repositories(plane, run_id, holding))
            except CheckfuError as error:
                if error.code == Code.PROVIDER_UNAVAILABLE:
                    _note_stall(plane, holding.binding.id, error.message)
                raise
        plane.stalled_histories.pop(holding.binding.id, None)
        # A fork records its parent's too, so that its own forks find it.
        if holding.resolution.history is None:
            await plane.db.write(lambda tx: tx.resolutions.set_history(holding, name))

    return plane.content.later(version_id, holding.binding.id, make)


def _note_stall(plane: Plane, binding_id: str, reason: str) -> None:
    # One that is forgotten is noted again when its mount next asks.
    if len(plane.stalled_histories) >= _REMEMBERED_STALLS:
        plane.stalled_histories.clear()
    plane.stalled_histories[binding_id] = reason


async def _repositories(plane: Plane, run_id: str, holding: Holding) -> list[Repository]:
    terms, version, source = holding.binding.terms, holding.version, holding.tree and holding.tree.origin
    assert isinstance(terms, TreeBindingCreate)
    assert isinstance(source, GitSource)
    assert version
    assert version.commit_id

    async def reach(connection_id: str, repository: str) -> Remote:
        try:
            await plane.authority.holding(run_id, holding.binding.id)
        except CheckfuError as error:
            raise _Closed from error
        return await connections.remote_at(plane, connection_id, repository)

    settings = terms.git_settings
    viewpoint = Viewpoint(
        version.branch or "main", settings.upstream_of(version.branch), settings.origin is not None
    )
    found = [
        Repository(
            "", "", version.commit_id, viewpoint, partial(reach, source.connection_id, source.repository)
        )
    ]
    if view := (holding.resolution.pack or "").partition("/")[2]:
        for each in (await Reader(plane.content, version.id, view).outline()).submodules:
            git_folder = os.fsdecode(from_text(each["git_folder"])) + "/"
            place = partial(reach, each["connection_id"], each["repository"])
            found.append(
                Repository(each["path"], git_folder, each["commit"], Viewpoint(None, None, True), place)
            )
    return found
