"""The content cache that one user's daemons share. Its calls may be made from any thread.

Each mounted manifest has a folder of verified units, named by their digests. Versions of one tree share the
units that they have in common through hard links. A folder is locked by the mounts that use it, and the last
to leave deletes it. So a byte stays only while a mount that would be told of its erasure has a right to it,
and a folder that nobody holds, which a crash or a power cut has left, is deleted and never read.

The cache only saves fetches. When it cannot be written, as on a full disk, reads go on without it.
"""

import fcntl
import hashlib
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LEDGER = "ledger"
_PAGE = 4096
_ATTEMPTS = 50


class Cache:
    def __init__(self, root: Path | None, bound: int = 0, scope: str = "", manifest_digest: str = "") -> None:
        """With no `root`, nothing is kept. Units are shared only with mounts of the same `scope`."""
        self.bound = bound if root else 0
        self._root, self._scope = root, _digest(scope).hex()
        self._folder: str | None = None
        self._turn = threading.Lock()
        if root is not None:
            with suppress(OSError):
                self._join(root, root / f"{self._scope}-{manifest_digest[:32]}")

    @property
    def size(self) -> int:
        """The bytes that are kept for this manifest."""
        return sum(status.st_size for _, status in _files(self._folder)) if self._folder else 0

    def get(self, name: str) -> bytes | None:
        if self._folder is None:
            return None
        try:
            with open(f"{self._folder}/{name}", "rb", buffering=0) as file:
                os.utime(file.fileno())
                return file.readall()
        except OSError:
            return None

    def borrow(self, names: list[str]) -> None:
        """Take over any of these units that a mount of another version has."""
        if self._folder is None or self._root is None:
            return
        for other in map(str, self._root.glob(f"{self._scope}-*")):
            if other != self._folder and not _delete_if_free(Path(other)):
                for name in names:
                    with suppress(OSError):
                        os.link(f"{other}/{name}", f"{self._folder}/{name}")

    def put(self, name: str, plain: bytes | memoryview) -> None:
        if self._folder is None:
            return
        draft = f"{self._folder}/{secrets.token_hex(8)}.new"
        try:
            with open(draft, "xb") as file:
                with self._counting():
                    # The ledger's length counts the pages in the cache.
                    os.write(self._ledger, bytes(-(-len(plain) // _PAGE)))
                    if os.fstat(self._ledger).st_size * _PAGE > self.bound:
                        self._trim(len(plain))
                    # At its full size from now, so that another's recount includes it.
                    file.truncate(len(plain))
                file.write(plain)
            # A recount that had listed the draft would not find it again.
            with self._counting():
                os.rename(draft, f"{self._folder}/{name}")
        except OSError:
            with suppress(OSError):
                os.unlink(draft)

    def claim(self, name: str) -> bool:
        """Say that this daemon is fetching a unit. False if another is. A claim ends with its daemon."""
        try:
            self._lock(name, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError | PermissionError)
        return True

    def release(self, name: str) -> None:
        with suppress(OSError):
            self._lock(name, fcntl.LOCK_UN)

    def close(self) -> None:
        """Leave. Nothing else may be called meanwhile."""
        if self._folder is not None:
            self._folder = None
            os.close(self._ledger)
            os.close(self._hold)
        if self._root is not None:
            sweep(self._root)

    def _join(self, root: Path, folder: Path) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        _delete_if_free(folder)
        # Another daemon may sweep the folder away before it is held.
        for _ in range(_ATTEMPTS):
            folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileNotFoundError, BlockingIOError):
                self._hold = _hold(folder)
                self._ledger = os.open(root / _LEDGER, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                self._folder = str(folder)
                return
            time.sleep(0.002)

    @contextmanager
    def _counting(self) -> Iterator[None]:
        """One thread of one daemon at a time. A daemon stopped in here only keeps others from caching."""
        with self._turn:
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    fcntl.flock(self._ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if not attempts_left:
                        raise
                    time.sleep(0.002)
            try:
                yield
            finally:
                fcntl.flock(self._ledger, fcntl.LOCK_UN)

    def _lock(self, name: str, operation: int) -> None:
        if self._folder is not None:
            fcntl.lockf(self._ledger, operation, 1, int.from_bytes(_digest(self._scope + name)[:7]))

    def _trim(self, coming: int) -> None:
        """Delete the units that were used longest ago, whoever's they are, until an eighth is free."""
        assert self._root is not None
        links: dict[tuple[int, int, int], list[str]] = {}
        for folder in self._root.glob("*-*"):
            for path, status in _files(str(folder)):
                pages = -(-status.st_size // _PAGE)
                links.setdefault((status.st_mtime_ns, status.st_ino, pages), []).append(path)
        held = sum(pages for _, _, pages in links) - -coming // _PAGE
        for (_, _, pages), paths in sorted(links.items()):
            if held * _PAGE <= self.bound * 7 // 8:
                break
            held -= pages
            for path in paths:
                with suppress(FileNotFoundError):
                    os.unlink(path)
        os.ftruncate(self._ledger, held)


def sweep(root: Path) -> None:
    """Delete every folder that no mount holds."""
    for folder in root.glob("*"):
        _delete_if_free(folder)
    with suppress(OSError):
        if os.listdir(root) == [_LEDGER]:
            (root / _LEDGER).unlink()


def _hold(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(descriptor), folder.stat()):
            raise FileNotFoundError(folder)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _delete_if_free(folder: Path) -> bool:
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(descriptor), folder.stat()):
            return False
        # Out of the way first, so that a new mount of the same version need not wait.
        with suppress(OSError):
            folder = folder.rename(folder.with_name(f"{secrets.token_hex(8)}.old"))
        for path, _ in _files(str(folder)):
            os.unlink(path)
        folder.rmdir()
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return True


def _files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                yield entry.path, entry.stat()


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]
