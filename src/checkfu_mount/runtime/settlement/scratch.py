"""Throwaway Git repositories, in which Git answers questions about a sandbox's files.

Their configuration is ours alone, so nothing that the sandbox supplied is ever run. Each `git` is a child
with limits on its time, memory and file size. It is killed when its caller is cancelled or the daemon dies.
"""

import os
import resource
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO

import trio

from ...core.git import ISOLATED_ENVIRONMENT, config_variables
from ...core.limits import GIB, MIB, human_size
from ...core.names import ancestors, printable, to_text
from ...host.environment import inherited
from ...host.processes import pidfd_open
from ...wire.errors import CheckfuError, Code

ANSWER_BYTES = 128 * MIB
"""The most that a child may print, unless its caller allows more."""

_MEMORY_BYTES = 2 * GIB
_CPU_SECONDS = 120
_CONFIG = {
    "core.hooksPath": "/dev/null",
    "core.fsync": "none",
    "core.compression": "1",
    "pack.compression": "0",
    "core.safecrlf": "false",
    "core.protectNTFS": "false",  # The export policy judges names, and says more about them.
    "core.packedGitWindowSize": "16m",
    "core.packedGitLimit": "64m",
    "core.deltaBaseCacheLimit": "32m",
    "fastimport.unpackLimit": "0",
}


class ChildFailed(CheckfuError):
    """A child refused its input, or met one of its limits."""

    def __init__(self, reason: str) -> None:
        super().__init__(Code.EXPORT_REFUSED, reason)


class Scratch:
    """A folder, made at first need, that takes at most `room` bytes of copies."""

    def __init__(self, parent: Path, room: int) -> None:
        self.room = room
        self._parent, self._left = parent, room
        self._path: Path | None = None
        self._numbers = count()

    @property
    def path(self) -> Path:
        if self._path is None:
            self._path = Path(tempfile.mkdtemp(dir=self._parent, prefix="patch-"))
        return self._path

    def file(self) -> IO[bytes]:
        """An empty file with no name. The caller closes it."""
        return tempfile.TemporaryFile(dir=self.path)

    def new_path(self) -> Path:
        return self.path / str(next(self._numbers))

    def charge(self, size: int, path: bytes) -> None:
        self._left -= size
        if self._left < 0:
            raise ChildFailed(f"Git would need more than {human_size(self.room)} to read {to_text(path)}")

    async def run(
        self,
        command: Sequence[str],
        feed: bytes | IO[bytes],
        into: IO[bytes],
        file_bytes: int,
        variables: Mapping[str, str] = {},
        folder: Path | None = None,
        succeeds: Sequence[int] = (0,),
    ) -> None:
        """Run a child that may write no file beyond `file_bytes`, its output included."""
        with self.file() as given, self.file() as errors:
            if isinstance(feed, bytes):
                given.write(feed)
                feed = given
            feed.seek(0)
            into.flush()
            # Not through trio, which starts a child from a thread: the signal is sent when that thread ends.
            child = subprocess.Popen(  # noqa: ASYNC220
                ["setpriv", "--pdeathsig", "KILL", *command],
                stdin=feed,
                stdout=into,
                stderr=errors,
                cwd=folder or self.path,
                env=inherited() | dict(variables),
            )
            status = await _finish(child, file_bytes)
            if status not in succeeds:
                errors.seek(max(errors.seek(0, os.SEEK_END) - 1000, 0))
                said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                reason = said if status > 0 else "it needs more time or room than it is allowed"
                raise ChildFailed(printable(f"{Path(command[0]).name} {command[1]} failed: {reason}"))

    async def remove(self) -> None:
        if self._path is not None:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(partial(shutil.rmtree, self._path, ignore_errors=True))


@asynccontextmanager
async def scratch_in(parent: Path, room: int) -> AsyncIterator[Scratch]:
    scratch = Scratch(parent, room)
    try:
        yield scratch
    finally:
        await scratch.remove()


class Repository:
    """An empty SHA-1 repository with a work tree. It is three files, so `git init` is not worth a child."""

    def __init__(self, scratch: Scratch, config: Mapping[str, str] = {}) -> None:
        self.scratch = scratch
        self.git_folder = scratch.new_path()
        self.work_tree = self.git_folder / "tree"
        for name in ("objects/pack", "refs", "info", "tree"):
            (self.git_folder / name).mkdir(parents=True)
        (self.git_folder / "HEAD").write_text("ref: refs/heads/main\n")
        self.is_sparse = "index.sparse" in config
        self._variables = ISOLATED_ENVIRONMENT | {
            "GIT_DIR": str(self.git_folder),
            "GIT_WORK_TREE": str(self.work_tree),
            "GIT_FLUSH": "0",
            **config_variables({**_CONFIG, **config}),
        }

    async def ask(
        self, *arguments: str, feed: bytes | IO[bytes] = b"", succeeds: Sequence[int] = (0,)
    ) -> bytes:
        """What `git` prints."""
        with self.scratch.file() as answer:
            command = ["git", *arguments]
            await self.scratch.run(
                command, feed, answer, ANSWER_BYTES, self._variables, self.work_tree, succeeds
            )
            answer.seek(0)
            return answer.read()

    async def run(self, *arguments: str, feed: bytes | IO[bytes], into: IO[bytes], file_bytes: int) -> None:
        await self.scratch.run(["git", *arguments], feed, into, file_bytes, self._variables, self.work_tree)

    def make_folder(self, path: bytes) -> None:
        """In the work tree. `path` has passed `check_path`, and the work tree never holds a symlink."""
        tree = os.open(self.work_tree, os.O_PATH)
        try:
            for folder in (path,) if _is_there(path.rpartition(b"/")[0], tree) else (*ancestors(path), path):
                if not _is_there(folder, tree):
                    os.mkdir(folder, dir_fd=tree)
        finally:
            os.close(tree)

    async def put(
        self, path: bytes, size: int, pieces: AsyncIterable[bytes], in_work_tree: bool = False
    ) -> None:
        """Write a file into the Git folder, or the work tree."""
        self.scratch.charge(size, path)
        if in_work_tree:
            self.make_folder(path.rpartition(b"/")[0])
        # Through a descriptor, because the whole path could be longer than Linux takes.
        above = os.open(self.work_tree if in_work_tree else self.git_folder, os.O_PATH)
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=above)
        finally:
            os.close(above)
        with open(descriptor, "wb") as file:
            async for piece in pieces:
                file.write(piece)


def nul_separated(paths: Iterable[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def _is_there(path: bytes, folder: int) -> bool:
    return os.access(path or b".", os.F_OK, dir_fd=folder)


async def _finish(child: "subprocess.Popen[bytes]", file_bytes: int) -> int:
    limits = {
        resource.RLIMIT_AS: _MEMORY_BYTES,
        resource.RLIMIT_CPU: _CPU_SECONDS,
        resource.RLIMIT_FSIZE: file_bytes,
        resource.RLIMIT_CORE: 0,
    }
    try:
        for kind, most in limits.items():
            ours = resource.getrlimit(kind)[1]
            limit = most if ours == resource.RLIM_INFINITY else min(most, ours)
            resource.prlimit(child.pid, kind, (limit, limit))
        ended = pidfd_open(child.pid)
        try:
            with trio.move_on_after(5 * _CPU_SECONDS):
                await trio.lowlevel.wait_readable(ended)
        finally:
            os.close(ended)
    finally:
        if child.poll() is None:
            child.kill()
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(child.wait)
    return child.returncode
