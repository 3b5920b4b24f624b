"""Importing one commit: resolve a ref, get what the shelf lacks of it, and make its manifest.

The source is only read. A refusal says whether the source is unusable or its host is out of reach.
"""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...core import limits
from ...core.errors import Malformed
from ...core.names import printable
from ...wire.errors import CheckfuError, Code
from ..access import git_hosts
from ..packing import TREE, Packed
from ..processes import git
from ..processes.children import Finished
from ..processes.git import Remote
from ..processes.remote_refs import RemoteRefs
from .store import ContentStore

_UNREACHABLE = re.compile(r"unable to access(?!.*error: (30\d|40[0-7]))|RPC failed|early EOF|hung up")
_DENIED = re.compile(r"could not read Username|Authentication failed|error: 40[13]")
_HEADS = "refs/heads/"
_MEASURE_SECONDS = 0.05


class Resolved(NamedTuple):
    commit: str
    branch: str | None
    place: str
    """For a local repository, its object folder. For a remote one, the full name of what to fetch."""


@dataclass(frozen=True)
class Importer:
    remote: Remote
    ref: str | None
    authorize: Callable[[], Awaitable[None]]
    """Called before each read of the source, and raises to stop it."""
    local_repos: Sequence[Path]
    fetch_bytes: int
    more_objects: str | None = None
    """A further object folder for a local repository."""

    async def resolve(self) -> Resolved:
        ref = self.ref
        if ref is not None and not re.fullmatch(r"[^-+^\0- :*?\[\\\x7f][^\0- :*?\[\\\x7f]{0,1023}", ref):
            raise Malformed(f"'{printable(ref[:100])}' is not a branch, tag or commit")
        await self.authorize()
        return await (self._resolve_local() if self.remote.is_local else self._resolve_remote())

    async def pack(
        self,
        store: ContentStore,
        shelf: str,
        version_id: str,
        resolved: Resolved,
        earlier: tuple[str, str] | None,
    ) -> tuple[Resolved, Packed]:
        """`earlier` is a version on the shelf and its commit. The ref may have moved since `resolve`."""

        async def add(objects: Path, commit: str, git_folder: Path | None = None) -> Packed:
            places = {"objects": str(objects), "git_folder": git_folder and str(git_folder)}
            if self.more_objects and self.remote.is_local:
                places["more_objects"] = str(git_hosts.permitted(self.more_objects, self.local_repos))
            job: dict[str, Any] = {"commit": commit, **places, "answers": {"offered_lfs": self._offered_lfs}}
            return await store.add(
                shelf, version_id, TREE, "commits.pack_commit", refusal=Code.BAD_SOURCE, **job
            )

        if self.remote.is_local:
            objects = Path(resolved.place)
            return resolved, await add(objects, resolved.commit, objects.parent)
        async with store.staging() as folder:
            known = earlier and (await store.git_objects(earlier[0]), earlier[1])
            commit = await self.fetch_commit(folder, resolved.place, known)
            return resolved._replace(commit=commit), await add(folder / "objects", commit)

    async def fetch_commit(self, folder: Path, wanted: str, known: tuple[Path, str] | None = None) -> str:
        """Fetch one commit into a new repository. `known` is an object folder, and a commit that it holds."""
        options = ("--quiet", "--bare", "--template=", "--object-format=sha1")
        output_of(await git.run(folder, "init", *options), self.remote)
        if known:
            # The host is told of this commit, and sends only what has changed since.
            (folder / "objects/info/alternates").write_text(str(known[0]))
            (folder / "shallow").write_text(f"{known[1]}\n")
            (folder / "refs/earlier").write_text(f"{known[1]}\n")
        await self.authorize()
        options = ("--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules")
        fetched = await fetch(
            folder, self.remote, self.fetch_bytes, *options, self.remote.url, f"{wanted}:refs/base"
        )
        if fetched.status and re.search("not our ref|unadvertised object", fetched.errors):
            raise _no_such_ref(self.remote, self.ref)
        output_of(fetched, self.remote)
        return await _commit(folder, self.remote, "refs/base", self.ref)

    async def _offered_lfs(self, wanted: list[tuple[str, int]]) -> list[str]:
        if self.remote.is_local:
            return []
        # Here, so that a server that meets no LFS starts without an HTTP client.
        from . import git_lfs

        await self.authorize()
        return await git_lfs.offered(self.remote, wanted)

    async def _resolve_remote(self) -> Resolved:
        remote, ref = self.remote, self.ref
        names = ["HEAD"] if ref in (None, "HEAD") else [f"{_HEADS}{ref}", f"refs/tags/{ref}", f"{ref}"]
        patterns = [*names, *(f"{name}^{{}}" for name in names)]
        offered = await list_refs(remote, *patterns)
        wanted = next((name for name in names if name in offered.ids), None)
        if wanted is None and ref and re.fullmatch("[0-9a-f]{40}", ref):
            return Resolved(ref, None, ref)
        if wanted is None:
            raise _no_such_ref(remote, ref)
        commit = offered.peeled.get(wanted, offered.ids[wanted])
        if len(commit) != 40:
            raise _other_format(remote, "sha256")
        if wanted == "HEAD":
            wanted = offered.targets.get(wanted, wanted)
        return Resolved(commit, _branch(wanted), wanted)

    async def _resolve_local(self) -> Resolved:
        remote, name = self.remote, self.ref or "HEAD"
        # One child answers all four questions, and prints the first two answers even if the ref is unknown.
        questions = ("--show-object-format", "--git-path", "objects", f"{name}^{{commit}}")
        done = await git.run(Path(remote.url), "rev-parse", *questions, "--symbolic-full-name", name, "--")
        object_format, objects, commit, full_name, *_ = [*os.fsdecode(done.output).split("\n"), "", "", ""]
        if not objects:
            raise CheckfuError(Code.BAD_SOURCE, f"{_name(remote)} is not a Git repository: {done.complaint}")
        if object_format != "sha1":
            raise _other_format(remote, object_format)
        # A worktree's `.git` file can point anywhere.
        permitted = git_hosts.permitted(objects, self.local_repos)
        if done.status or ".." in name or not re.fullmatch("[0-9a-f]{40}", commit):
            raise _no_such_ref(remote, self.ref)
        return Resolved(commit, _branch(full_name), str(permitted))


async def list_refs(remote: Remote, *patterns: str, options: Sequence[str] = ("--symref",)) -> RemoteRefs:
    listed = await git.run(Path(os.devnull), "ls-remote", *options, remote.url, *patterns, remote=remote)
    return RemoteRefs.parse(output_of(listed, remote))


async def fetch(repository: Path, remote: Remote, most_bytes: int, *arguments: str) -> Finished:
    """Run `git fetch`, and stop it as soon as it has brought more than a repository may hold."""
    fetching = asyncio.create_task(
        git.run(repository, "fetch", "--no-write-fetch-head", *arguments, remote=remote)
    )
    try:
        while True:
            await asyncio.wait([fetching], timeout=_MEASURE_SECONDS)
            if _size(repository / "objects/pack") > most_bytes:
                bound = limits.human_size(most_bytes)
                raise CheckfuError(Code.BAD_SOURCE, f"{_name(remote)} sends more than {bound}")
            if fetching.done():
                return fetching.result()
    finally:
        fetching.cancel()
        await asyncio.wait([fetching])


def _size(folder: Path) -> int:
    size = 0
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def _other_format(remote: Remote, object_format: str) -> CheckfuError:
    return CheckfuError(Code.BAD_SOURCE, f"{_name(remote)} uses {object_format} ids; only sha1 is supported")


async def _commit(repository: Path, remote: Remote, name: str, ref: str | None) -> str:
    done = await git.run(repository, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
    if done.status:
        raise _no_such_ref(remote, ref)
    return done.output.decode().strip()


def _branch(full_name: str) -> str | None:
    return printable(full_name.removeprefix(_HEADS)) if full_name.startswith(_HEADS) else None


def _name(remote: Remote) -> str:
    return printable(remote.url.removesuffix("/.git"))


def _no_such_ref(remote: Remote, ref: str | None) -> CheckfuError:
    problem = (
        f"has no branch, tag or commit '{ref}'" if ref else "is empty: its default branch has no commits"
    )
    return CheckfuError(Code.BAD_SOURCE, f"{_name(remote)} {printable(problem)}")


def output_of(done: Finished, remote: Remote) -> str:
    if done.status == 0:
        return os.fsdecode(done.output).removesuffix("\n")
    reason = printable(done.complaint[:300])
    if _DENIED.search(done.errors):
        reason = (
            "the host refused the token" if remote.token else "it is private or missing, and needs a token"
        )
    elif re.search(r"error: 30\d", done.errors):
        reason = "the host redirects elsewhere; give the repository's present address"
    code = Code.PROVIDER_UNAVAILABLE if _UNREACHABLE.search(done.errors) else Code.BAD_SOURCE
    raise CheckfuError(code, f"cannot read {_name(remote)}: {reason}")
