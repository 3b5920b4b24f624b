"""Reading one manifest's content as it is sent. Only what that manifest names is reached."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from ...core import blocks
from ...core.errors import Malformed
from ...core.manifest import ROOT, Kind, Object
from ..packing import BLOCKS, MANIFESTS, OFFSET, TREE
from .store import ContentStore

FetchLfs = Callable[[str, int, str], Awaitable[None]]
"""Given an LFS object's SHA-256, its size and a path, downloads it there."""

_REMEMBERED_OBJECTS = 1024


class Outline(NamedTuple):
    """What the server needs to know of a manifest, which it never loads itself."""

    has_gitlinks: bool
    submodules: list[dict[str, Any]]
    """Those that are filled, as `packing.submodules` describes them."""
    missing: list[str]


class Reader:
    def __init__(self, store: ContentStore, owner: str, name: str = TREE) -> None:
        self._store, self._owner, self._name = store, owner, name

    async def manifest(self) -> bytes:
        return await self._store.manifest(self._owner, self._name)

    async def batch(self, numbers: Sequence[int]) -> memoryview:
        return memoryview(await self._read("serving.batch", numbers=numbers))

    async def object(self, number: int) -> Object:
        key = (self._owner, self._name, number)
        if (item := self._store.described.get(key)) is None:
            kind, oid, size = await self._read("serving.describe", number=number)
            if len(self._store.described) >= _REMEMBERED_OBJECTS:
                self._store.described.clear()
            item = self._store.described[key] = Object(Kind(kind), bytes.fromhex(oid), size)
        return item

    async def outline(self) -> Outline:
        return Outline(*await self._read("serving.outline"))

    async def is_complete(self) -> bool:
        return bool(await self._read("serving.is_complete"))

    async def undownloaded(self) -> list[int]:
        """The numbers of the LFS objects that only the Git host has."""
        return list(await self._read("serving.undownloaded"))

    async def span(self, number: int, wanted: range) -> tuple[str, int, int] | None:
        """The blob that holds these blocks, and where they start and end in it. None until it is cut."""
        item = await self.object(number)
        if not blocks.is_large(item) or wanted.stop > blocks.count(item.size):
            raise Malformed(f"the object has no block {wanted.stop - 1}")
        name = f"{await self._store.place(self._owner)}/{BLOCKS}/{item.oid.hex()}"
        place = (wanted.start * OFFSET.size, (len(wanted) + 1) * OFFSET.size)
        try:
            offsets = await asyncio.to_thread(self._store.blobs.get, name, *place)
        except FileNotFoundError:
            return None
        return name, OFFSET.unpack_from(offsets)[0], OFFSET.unpack(offsets[-OFFSET.size :])[0]

    def cut(self, number: int, fetch_lfs: FetchLfs | None = None) -> "asyncio.Task[Any]":
        """Start cutting a large object into blocks, which is put off until they are wanted."""
        store, owner = self._store, self._owner
        arguments = {"owner": owner, "name": self._name, "number": number}

        async def work() -> None:
            is_lfs = (await self.object(number)).kind == Kind.LFS
            answers = {"fetch_lfs": fetch_lfs} if fetch_lfs and is_lfs else {}
            await store.run(None, [owner], [], "serving.cut", arguments, answers=answers)

        return store.later(owner, f"{self._name}/{number}", work)

    async def file(self) -> AsyncIterator[bytes]:
        """The verified bytes of a File."""
        item = await self.object(ROOT)
        if not blocks.is_large(item):
            yield blocks.decode_batch(bytes(await self.batch([ROOT])), [item]) if item.size else b""
            return
        count = blocks.count(item.size)
        for first in range(0, count, 4):
            wanted = range(first, min(first + 4, count))
            if (span := await self.span(ROOT, wanted)) is None:
                raise FileNotFoundError(self._owner)
            name, start, end = span
            records = await asyncio.to_thread(self._store.blobs.get, name, start, end - start)
            yield await asyncio.to_thread(b"".join, blocks.decode(records, item, wanted))

    async def _read(self, job: str, **arguments: Any) -> Any:
        place = await self._store.place(self._owner)
        manifest = f"{place}/{MANIFESTS}/{self._owner}.{self._name}"
        shelf = await asyncio.to_thread(self._store.blobs.local, place, manifest)
        arguments |= {"shelf": str(shelf), "owner": self._owner, "name": self._name}
        return await self._store.workers.run(job, arguments, is_read=True)
