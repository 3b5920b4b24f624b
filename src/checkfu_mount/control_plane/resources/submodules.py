"""Where each submodule of a binding may be read: only under a Connection that its Principal may use.

A local repository's submodules are looked for where its own Git keeps them, before their URLs are tried.
A repository on a host can never name a place on the server's machine.
"""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...core.errors import Malformed
from ...core.names import from_text, printable
from ...wire.errors import CheckfuError, Code
from ...wire.identity import Key
from ...wire.resources import GitSource
from ..access import connections, git_hosts, identity, limits, submodule_urls
from ..database.access import ConnectionRecord
from ..database.transaction import Transaction
from ..plane import Plane
from ..processes import git
from ..store.git_import import Importer
from ..store.workers import Answer

Described = dict[str, Any]


def access(key: Key, principal_id: str | None, places: Sequence[Described], tx: Transaction) -> str:
    """The permissions under which the Principal may read these places, as a resolution records them."""
    pairs = {
        (
            place["connection_id"],
            identity.permission(tx, key, principal_id, place["connection_id"], place["repository"]),
        )
        for place in places
    }
    return " ".join(record_id for pair in sorted(pairs) for record_id in pair)


def renewed_access(tx: Transaction, principal_id: str | None, earlier: str) -> str:
    """For the same submodules again: each permission, or one in force that covers all that it did."""
    ids = earlier.split()
    for number in range(0, len(ids), 2):
        old, in_force = tx.grants.get(ids[number + 1]), tx.grants.in_force(principal_id or "", ids[number])
        if not (successor := next((each for each in in_force if limits.covers_all_of(each, old)), None)):
            raise CheckfuError(
                Code.FORBIDDEN, f"{principal_id} has no permission to read this tree's submodules"
            )
        ids[number + 1] = successor.id
    return " ".join(ids)


class Finder:
    """Answers the questions of the job that fills one binding's submodules."""

    def __init__(
        self, plane: Plane, key: Key, principal_id: str | None, source: GitSource, origin: str
    ) -> None:
        """`origin` is the address that relative URLs start from."""
        self._plane, self._key, self._principal_id, self._source = plane, key, principal_id, source
        self._top = {"connection_id": source.connection_id, "repository": source.repository, "url": origin}
        self._git_folders: dict[str, list[str]] = {}

    @property
    def answers(self) -> dict[str, Answer]:
        return {"submodule_places": self._places, "submodule_objects": self._objects, "offered_lfs": _no_lfs}

    async def _places(self, submodule: Described, outer: Described | None) -> tuple[list[Described], str]:
        """Where to look, in order, and what to say if that is nowhere."""
        outer = outer or self._top
        url = submodule_urls.absolute(submodule["url"], outer["url"])
        usable = await self._plane.db.read(self._usable)
        found: list[tuple[str, str]] = []
        if any(each.id == outer["connection_id"] and each.base_url == git_hosts.LOCAL for each in usable):
            paths = [*await self._kept_locally(submodule, outer), submodule_urls.local_path(url)]
            found += [(outer["connection_id"], path) for path in paths if path and path.isprintable()]
        found += [(each.id, name) for each in usable if (name := submodule_urls.on_host(url, each.base_url))]
        places = [{"connection_id": one, "repository": repository, "url": url} for one, repository in found]
        places = await self._plane.db.read(
            lambda tx: [place for place in places if self._may_read(tx, place)]
        )
        problem = f"no Connection that may be used leads to {url}"
        if self._plane.settings.embedding:  # Its user makes no Connections, but has Git.
            problem += "; run `git submodule update --init` in your clone, or in the mount"
        return places, problem

    def _may_read(self, tx: Transaction, place: Described) -> bool:
        try:
            return bool(access(self._key, self._principal_id, [place], tx))
        except (CheckfuError, Malformed):
            return False

    def _usable(self, tx: Transaction) -> list[ConnectionRecord]:
        """The tree's own Connection comes first, then those that have a token, the most specific first."""
        permitted = tx.connections.permitted_to(self._principal_id or "")
        return sorted(
            permitted,
            key=lambda each: (
                each.id != self._source.connection_id,
                not each.sealed_token,
                -len(each.base_url),
            ),
        )

    async def _kept_locally(self, submodule: Described, outer: Described) -> list[str]:
        repository = outer["repository"]
        if repository not in self._git_folders:
            remote = await connections.remote_at(self._plane, outer["connection_id"], repository)
            # A linked work tree has submodules of its own, beside those of its repository.
            done = await git.run(Path(remote.url), "rev-parse", "--absolute-git-dir", "--git-common-dir")
            self._git_folders[repository] = list(dict.fromkeys(os.fsdecode(done.output).splitlines()))
        name, path = (os.fsdecode(from_text(submodule[key])) for key in ("name", "path"))
        kept = [f"{folder}/modules/{name}" for folder in self._git_folders[repository]]
        checked_out = f"{self._source.repository.removeprefix(git_hosts.LOCAL)}/{path}"
        return [*filter(os.path.isdir, kept), *[checked_out] * os.path.lexists(f"{checked_out}/.git")]

    async def _objects(
        self, place: Described, commit: str, scratch: str
    ) -> tuple[str | None, str | None, str]:
        """An object folder that has the commit, and a local one's Git folder. Or else no folder, and why."""
        plane = self._plane

        async def authorize() -> None:
            await plane.db.read(partial(access, self._key, self._principal_id, [place]))

        try:
            await authorize()
            remote = await connections.remote_at(plane, place["connection_id"], place["repository"])
            importer = Importer(
                remote, commit, authorize, plane.settings.local_repos, plane.settings.fetch_limit
            )
            if remote.is_local:
                objects = (await importer.resolve()).place
                return objects, str(Path(objects).parent), ""
            await importer.fetch_commit(Path(scratch), commit)
        except (CheckfuError, Malformed) as error:
            return None, None, printable(str(error))
        return f"{scratch}/objects", None, ""


async def _no_lfs(wanted: object) -> list[str]:
    """LFS content is fetched from the binding's own repository, which does not have a submodule's."""
    return []
