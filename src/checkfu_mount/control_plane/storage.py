"""What is kept beside the content store: a folder for each export of a binding, named after the binding.

A folder is built in `staging/` and renamed into `store/` whole. Erasing is removing it, and one that
no live row names is removed at the next start, so a crash leaves nothing half made or half erased.
Several nodes keep each as an archive in their shared store, and their own folders are only copies.
"""

import asyncio
import secrets
import shutil
import tarfile
import tempfile
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..host.durable import sync
from .store.store import to_the_end

if TYPE_CHECKING:
    from .cluster.s3 import S3Blobs

EXPORTS = "exports"


def _owner(name: str) -> str:
    return name.partition(".")[0]


def _blob(name: str) -> str:
    return f"{EXPORTS}/{_owner(name)}/{name}.tar"


class Storage:
    def __init__(self, data: Path, live_ids: Collection[str], shared: "S3Blobs | None" = None) -> None:
        self.root, self._staging, self._shared = data / "store", data / "staging", shared
        self.root.mkdir(exist_ok=True)
        self._staging.mkdir(exist_ok=True)
        for folder in (*self.root.iterdir(), *self._staging.iterdir()):
            if _owner(folder.name) not in live_ids:
                # A child of a killed server may still be writing there; the next start gets the rest.
                shutil.rmtree(folder, ignore_errors=True)

    @asynccontextmanager
    async def staging(self) -> AsyncIterator[Path]:
        """An empty folder, removed afterwards with whatever `keep` has not taken."""
        folder = Path(tempfile.mkdtemp(dir=self._staging))
        try:
            yield folder
        finally:
            await to_the_end(partial(shutil.rmtree, folder, ignore_errors=True))

    async def keep(self, staged: Path, binding_id: str) -> str:
        """Store a folder durably, and return its name: a new one, since two exports may be racing."""
        name = f"{binding_id}.{secrets.token_hex(8)}"
        if self._shared:
            await asyncio.to_thread(self._upload, staged, name, self._shared)
        await asyncio.to_thread(lambda: sync(staged.rename(self.root / name).parent))
        return name

    async def folder(self, name: str) -> Path:
        """Where a kept folder is on this machine, unless it has been erased."""
        if self._shared and not (self.root / name).exists():
            with suppress(FileNotFoundError):
                await asyncio.to_thread(self._download, name, self._shared)
        return self.root / name

    async def discard(self, name: str) -> None:
        """One folder, which no claim has come to name."""
        if self._shared:
            await asyncio.to_thread(self._shared.delete, [_blob(name)])
        await asyncio.to_thread(shutil.rmtree, self.root / name, ignore_errors=True)

    async def remove(self, owners: Iterable[str]) -> None:
        """All the folders of these bindings, and any content of format 1 that could not be migrated."""
        doomed = {owner for owner in owners if owner.startswith("bind_") or (self.root / owner).exists()}

        def remove_all() -> None:
            if shared := self._shared:
                shared.delete([name for owner in doomed for name in shared.list(f"{EXPORTS}/{owner}")])
            for folder in self.root.iterdir():
                if _owner(folder.name) in doomed:
                    with suppress(FileNotFoundError):
                        shutil.rmtree(folder)
            sync(self.root)

        if doomed:
            await asyncio.to_thread(remove_all)

    def prune_copies(self, owners: Collection[str] | None) -> None:
        """Delete the folders of these bindings, or of any, that have gone from the shared store. Blocks."""
        copies = [each for each in self.root.iterdir() if owners is None or _owner(each.name) in owners]
        if self._shared and copies:
            prefixes = [EXPORTS] if owners is None else [f"{EXPORTS}/{owner}" for owner in owners]
            stored = {name for prefix in prefixes for name in self._shared.list(prefix)}
            for folder in copies:
                if _blob(folder.name) not in stored:
                    shutil.rmtree(folder, ignore_errors=True)

    def upload_all(self, shared: "S3Blobs") -> None:
        for folder in self.root.iterdir():
            self._upload(folder, folder.name, shared)

    def _upload(self, folder: Path, name: str, shared: "S3Blobs") -> None:
        with tempfile.TemporaryDirectory(dir=self._staging) as scratch:
            with tarfile.open(Path(scratch, "archive"), "w", dereference=True) as archive:
                archive.add(folder, ".")
            shared.upload(_blob(name), Path(scratch, "archive"))

    def _download(self, name: str, shared: "S3Blobs") -> None:
        with tempfile.TemporaryDirectory(dir=self._staging) as scratch:
            shared.download(_blob(name), Path(scratch, "archive"))
            with tarfile.open(Path(scratch, "archive")) as archive:
                for entry in archive:
                    unpack(archive, entry, Path(scratch, "folder"))
            try:
                Path(scratch, "folder").rename(self.root / name)
            except OSError:
                # Unless another request got there first.
                if not (self.root / name).exists():
                    raise


def unpack(archive: tarfile.TarFile, entry: tarfile.TarInfo, into: Path) -> None:
    """Only plain files and folders, and only below `into`."""
    if entry.name.startswith("/") or ".." in entry.name.split("/") or not (entry.isfile() or entry.isdir()):
        raise tarfile.TarError(f"{entry.name!r} has no place in this archive")
    path, content = into / entry.name, archive.extractfile(entry)
    (path.parent if content else path).mkdir(parents=True, exist_ok=True)
    if content:
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
