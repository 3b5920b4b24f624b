"""Makes a binding's history once, in the background, and stores it as a manifest of plain files.

Tags and branches move while a commit stays, so each binding looks at its source's refs anew. Those that
find the same ones get the same manifest, and all share their packs. A repository whose history is gone is
shown as a shallow clone, and the manifest's notes say why: Git still works there. A host that is only out of
reach fails the whole, so that nothing is stored and it can be made later.
"""

import asyncio
import hashlib
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import Malformed
from ...core.git import quote
from ...wire.errors import CheckfuError, Code
from ..packing import MANIFESTS
from ..packing.naming import history_name
from ..processes.git import Remote
from ..settings import Settings
from ..store.store import ContentStore, to_the_end
from . import local, packs, refs, remote
from .refs import Refs, Viewpoint
from .scratch import Scratch

log = logging.getLogger(__name__)

_FAILURES = (CheckfuError, Malformed, OSError)
_PASSING = (Code.PROVIDER_UNAVAILABLE, Code.UNAVAILABLE)
_PAUSES = (0.5, 2)
"""Seconds before each further attempt to read a host."""


@dataclass(frozen=True)
class Repository:
    """One repository of a binding: the one that is mounted, or a submodule."""

    path: str
    """A submodule's, as it is shown to users. Empty for the one that is mounted."""
    git_folder: str
    """Its Git folder's path within `.git`, with a last `/` unless it is empty."""
    commit: str
    viewpoint: Viewpoint
    reach: Callable[[], Awaitable[Remote]]
    """Called before each read of the source. It raises if that is no longer permitted."""


@dataclass
class _Source:
    """What has been found out about one repository so far."""

    wanted: Repository
    scratch: Scratch
    key: str = ""
    """Names the place that it is read from. Bases are shared only within one place."""
    refs: Refs = field(default_factory=lambda: Refs({}, {}, None))
    survey: local.Survey | None = None
    pinned: local.Pinned | None = None
    problem: str | None = None

    @property
    def missing(self) -> list[str]:
        subject = f"the history of the submodule {self.wanted.path}" if self.wanted.path else "the history"
        if self.problem:
            return [f"{subject} is left out: {self.problem}"]
        is_partial = self.survey and self.survey.is_partial
        return [f"{subject} may lack old files, since its source is a partial clone"] if is_partial else []


class Builder:
    """The making of one binding's history."""

    def __init__(
        self, store: ContentStore, version_id: str, settings: Settings, secured: Callable[[list[str]], None]
    ) -> None:
        """`secured` is told what is missing so far, once no change to a local source matters any more."""
        self._store, self._version_id, self._settings, self._secured = store, version_id, settings, secured

    async def build(self, repositories: Sequence[Repository]) -> str:
        """The name of the manifest, which belongs to the version."""
        async with self._store.staging() as folder:
            sources = [_Source(each, Scratch(folder / str(n))) for n, each in enumerate(repositories)]
            with ExitStack() as pins:
                return await self._build(sources, pins)

    async def _build(self, sources: list[_Source], pins: ExitStack) -> str:
        for source in sources:
            await self._attempt(source, self._survey_local)
        on_hosts = [source for source in sources if not (source.survey or source.problem)]
        if not (earlier := None if on_hosts else await self._earlier(sources)):
            await self._pin(sources, pins)
        self._secured([sentence for source in sources for sentence in source.missing])
        for source in on_hosts:
            await self._attempt(source, self._survey_host, _PAUSES)
        if earlier := await self._earlier(sources) if on_hosts else earlier:
            return earlier
        index_name = _index_name(sources)
        for source in sources:
            await self._attempt(source, self._gather, () if source.pinned else _PAUSES)
        # That gives nothing if a base has been erased since it was listed. Then none is used.
        name = await self._store_all(sources, await self._stored_names(), index_name)
        return name or await self._store_all(sources, set(), index_name)

    async def _earlier(self, sources: list[_Source]) -> str | None:
        """The history that another binding of this version got, if it found the same refs."""
        try:
            return history_name(await self._store.manifest(self._version_id, _index_name(sources)))
        except FileNotFoundError:
            return None

    async def _store_all(self, sources: list[_Source], stored: set[str], index_name: str) -> str:
        made = [await self._files(source, stored) for source in sources]
        missing = [sentence for source in sources for sentence in source.missing]
        # What could not be read now may be there for the next binding.
        also_as = None if any(source.problem for source in sources) else index_name
        return str(await self._job("history.store", repositories=made, missing=missing, also_as=also_as))

    async def _attempt(
        self, source: _Source, step: Callable[[_Source], Awaitable[Any]], pauses: Sequence[float] = ()
    ) -> Any:
        """The result of a step. If it keeps failing, that becomes the source's problem, or is raised."""
        for pause in () if source.problem else (*pauses, None):
            try:
                return await step(source)
            except _FAILURES as error:
                if pause is not None:
                    await asyncio.sleep(pause)
                    continue
                log.warning("a history could not be had", extra={"reason": str(error)})
                if isinstance(error, CheckfuError) and error.code in _PASSING:
                    raise
                source.problem = str(error)
        return None

    async def _survey_local(self, source: _Source) -> None:
        reached = await source.wanted.reach()
        source.key = hashlib.sha256(reached.url.encode(errors="surrogateescape")).hexdigest()[:16]
        if reached.is_local:
            source.survey = await local.survey(Path(reached.url), self._settings.local_repos)
            source.refs = refs.choose(source.survey.listing, source.wanted.viewpoint)

    async def _survey_host(self, source: _Source) -> None:
        viewpoint = source.wanted.viewpoint._replace(shares_origin=False)
        listing = await remote.survey(await source.wanted.reach(), viewpoint.upstream)
        source.refs = refs.choose(listing, viewpoint)

    async def _pin(self, sources: list[_Source], pins: ExitStack) -> None:
        async def pin(source: _Source) -> None:
            if source.survey and not source.pinned:
                source.pinned = local.Pinned(source.scratch)
                pins.callback(source.pinned.close)
                await to_the_end(source.pinned.take, source.survey.objects, self._settings.local_repos)
                if source.survey.shallow:
                    (source.scratch.folder / "shallow").write_text(source.survey.shallow)

        for source in sources:
            await self._attempt(source, pin)

    async def _files(self, source: _Source, stored: set[str]) -> dict[str, Any]:
        """What the job `history.store` needs to know of one repository."""
        prefix = f"base-{source.key}-"

        async def pack(source: _Source) -> packs.Files:
            bases = {name.removeprefix(prefix) for name in stored if name.startswith(prefix)}
            is_partial = bool(source.survey and source.survey.is_partial)
            return await packs.write(source.scratch, source.wanted.commit, source.refs, bases, is_partial)

        files: packs.Files = await self._attempt(source, pack)
        described = {
            "git_folder": source.wanted.git_folder,
            "commit": source.wanted.commit,
            "key": source.key,
        }
        if source.problem:
            return described
        return described | files._asdict() | {"base": files.base and prefix + files.base}

    async def _gather(self, source: _Source) -> None:
        """Bring all of the history's objects into the scratch repository."""
        if source.pinned:
            await to_the_end(source.pinned.finish)
            return
        scratch = source.scratch
        # An earlier history of the same repository goes in first, so that the host sends only what is new.
        if earlier := await self._job("history.restore", key=source.key, into=str(scratch.folder)):
            shelf = await self._store.git_objects(self._version_id)
            (scratch.objects / "info/alternates").write_bytes(quote(bytes(shelf)) + b"\n")
            scratch.set_refs({"refs/earlier": earlier})
        source.refs = await remote.fetch(
            scratch,
            await source.wanted.reach(),
            source.wanted.commit,
            source.refs,
            self._settings.fetch_limit,
        )

    async def _stored_names(self) -> set[str]:
        folder = f"{await self._store.place(self._version_id)}/{MANIFESTS}"
        names = await asyncio.to_thread(self._store.blobs.list, folder)
        return {name.rpartition("/")[2].partition(".")[2] for name in names}

    async def _job(self, job: str, **arguments: Any) -> Any:
        arguments |= {"owner": self._version_id}
        return await self._store.run(None, [self._version_id], [], job, arguments)


def _index_name(sources: list[_Source]) -> str:
    """A second name for a history, by which a binding that would get the same one finds it."""
    facts = [
        (
            each.wanted.git_folder,
            each.wanted.commit,
            each.key,
            each.refs,
            each.survey and each.survey.shallow,
            each.missing,
        )
        for each in sources
    ]
    return f"refs-{hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]}"
