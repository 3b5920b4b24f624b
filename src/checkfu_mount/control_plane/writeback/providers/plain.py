"""Any Git host, or a repository on this machine: a branch, and no pull request.

The push is one `git-receive-pack` command that names the branch's old value: zero for a new branch, or
the frozen commit for a fast-forward. The host itself refuses it if the branch is anywhere else.
Speaking it directly, and not through a Git client, sends the new objects alone however far the base
branch has moved, and shows exactly which request was lost.
"""

import asyncio
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ....core.git import NO_OID
from ...processes import git
from ...processes.git import Remote
from ...processes.remote_refs import RemoteRefs
from .host import REQUEST_SECONDS, Refused, Unanswered, basic_credential, quote, request

_SERVICE = "git-receive-pack"
_BRANCH = re.compile("refs/(?:heads|remotes/[^/]+)/(.*)")
# How far back from a branch's tip a commit is looked for, after the answer to its push was lost.
_SEARCHED_DEPTH = 200


class PlainGit:
    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._side_band = False

    async def check_can_push(self) -> None:
        await self._advertisement()
        if self.remote.is_local and not os.access(self.remote.url, os.W_OK):
            raise Refused("the repository is not writable by the control plane")

    async def tip(self, branch: str) -> str | None:
        line = rb"([0-9a-f]{40}) refs/heads/%s[\0\n]" % re.escape(branch.encode())
        found = re.search(line, await self._advertisement())
        return found[1].decode() if found else None

    async def check_not_default(self, branch: str, scratch: Path) -> None:
        """Refuse the default branch, on which a push would skip review. `scratch` is an empty folder."""
        listing = await self._git(scratch, "ls-remote", "--symref", self.remote.url, "HEAD")
        targets = RemoteRefs.parse(listing).targets.values()
        defaults = [found[1] for target in targets if (found := _BRANCH.fullmatch(target))]
        # A clone's HEAD is merely what is checked out, and some hosts do not say where theirs points.
        if self.remote.is_local or not defaults:
            defaults += ["main", "master"]
        if branch in defaults:
            raise Refused(f"{quote(self.remote, branch)} is the default branch, or the one checked out")

    async def contains(self, branch: str, commit: str, scratch: Path) -> bool:
        """Whether `commit` is among the branch's latest commits. `scratch` is an empty folder."""
        ref = f"refs/heads/{branch}"
        if self.remote.is_local:
            latest = await self._git(Path(self.remote.url), "rev-list", f"-{_SEARCHED_DEPTH}", ref)
        else:
            await self._git(scratch, "init", "--quiet", "--bare", "--template=", "--object-format=sha1")
            commits_only = ("--quiet", "--no-tags", "--filter=tree:0", f"--depth={_SEARCHED_DEPTH}")
            await self._git(scratch, "fetch", *commits_only, self.remote.url, f"{ref}:{ref}")
            latest = await self._git(scratch, "rev-list", ref)
        return commit in latest.split()

    async def push(self, branch: str, commit: str, pack: bytes, old: str | None = None) -> None:
        """Make the branch, or with `old`, move it from exactly there."""
        ref = f"refs/heads/{branch}".encode()
        wishes = b"report-status side-band-64k" if self._side_band else b"report-status"
        command = b"%s %s %s\0 %s" % ((old or NO_OID.hex()).encode(), commit.encode(), ref, wishes)
        report = await self._exchange(b"%04x%s0000%s" % (len(command) + 4, command, pack))
        remarks = b""
        if self._side_band:
            packets = list(_packets(report))
            report = b"".join(packet[1:] for packet in packets if packet[:1] == b"\1")
            remarks = b"".join(packet[1:] for packet in packets if packet[:1] != b"\1")
        for line in _packets(report):
            if line.rstrip() == b"ok " + ref:
                return
            if line.startswith(b"ng %s " % ref):
                said = b"%s\n%s" % (line.removeprefix(b"ng " + ref), remarks)
                reason = quote(self.remote, said.decode(errors="replace"))
                raise Refused(f"the Git host rejected the push: {reason}{self._advice(reason)}")
        said_instead = quote(self.remote, remarks.decode(errors="replace"))
        raise Unanswered(f"the Git host gave no report of the push: {said_instead}".removesuffix(": "))

    def _advice(self, rejection: str) -> str:
        """Lines to add to a rejection whose own words would mislead."""
        return ""

    async def _git(self, folder: Path, *arguments: str) -> str:
        """A command that only reads the repository, so whose failure proves nothing."""
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                done = await git.run(folder, *arguments, remote=self.remote)
        except TimeoutError:
            raise Unanswered("the Git host did not answer in time") from None
        if done.status:
            raise Unanswered(f"the repository could not be read: {quote(self.remote, done.complaint)}")
        return done.output.decode(errors="replace")

    async def _advertisement(self) -> bytes:
        refs = await self._exchange(None)
        offered = re.search(rb"\0([^\n]*)", refs)
        if not offered or b"report-status" not in offered[1].split():
            raise Refused("the Git host does not take pushes over Git's smart protocol")
        self._side_band = b"side-band-64k" in offered[1].split()
        return refs

    async def _exchange(self, command: bytes | None) -> bytes:
        """The answer to `command`, or without one, the repository's refs."""
        if self.remote.is_local:
            return await self._exchange_locally(command)
        url = self.remote.url.rstrip("/")
        headers = {"Authorization": f"Basic {basic_credential(self.remote)}"} if self.remote.token else {}
        if command is None:
            return (await request(self.remote, "GET", f"{url}/info/refs?service={_SERVICE}", headers)).content
        headers["Content-Type"] = f"application/x-{_SERVICE}-request"
        headers["Accept"] = f"application/x-{_SERVICE}-result"
        return (await request(self.remote, "POST", f"{url}/{_SERVICE}", headers, content=command)).content

    async def _exchange_locally(self, command: bytes | None) -> bytes:
        arguments = ["-c", "receive.autogc=false", "receive-pack", "--stateless-rpc"]
        arguments += ["--advertise-refs"] if command is None else []
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                done = await git.run(Path(self.remote.url), *arguments, self.remote.url, feed=command or b"")
        except TimeoutError:
            raise Unanswered("the repository did not answer in time") from None
        if done.status:
            raise (Unanswered if command else Refused)(quote(self.remote, done.complaint))
        return done.output


def _packets(stream: bytes) -> Iterator[bytes]:
    """The whole pkt-lines at the start of `stream`."""
    at = 0
    while re.fullmatch(rb"[0-9a-f]{4}", head := stream[at : at + 4]):
        end = at + max(int(head, 16), 4)
        if end > len(stream):
            return
        yield stream[at + 4 : end]
        at = end
