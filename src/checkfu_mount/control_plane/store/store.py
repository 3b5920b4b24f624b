"""The content of every version and File. It knows nothing of the database, only ids.

A *shelf* holds the objects that its *owners* share: the versions of one repository in one Workspace, those of
one uploaded tree, or Files. `packing.shelf` lists what is on one. An object stays for as long as a manifest
on its shelf names it, and no longer.

The blob `owners/ID` names an owner's shelf. It is written before anything else of that owner and deleted
after everything else, so whatever a crash interrupts, `remove` can be run again to finish it.
"""

import asyncio
import hashlib
import secrets
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ...core.manifest import Object
from ...wire.errors import CheckfuError, Code
from ..packing import (
    BLOCKS,
    EPOCHS,
    LFS,
    MANIFESTS,
    MOST_PACKS,
    OBJECTS,
    SMALL_PACK,
    STATS,
    TREE,
    VIEW,
    WORKING,
    Packed,
)
from .blobs import Blobs
from .workers import Answer, Workers

Staging = Callable[[], AbstractAsyncContextManager[Path]]
Lock = Callable[[str], AbstractAsyncContextManager[object]]

_OWNERS, _SHELVES = "owners", "shelves"
_REMEMBERED_OWNERS = 4096


def shelf_name(*identity: str) -> str:
    """The same for the same words, of which it shows nothing."""
    return hashlib.sha256("\0".join(identity).encode(errors="surrogatepass")).hexdigest()[:32]


class Locks:
    """A lock for each name, within this process."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def __call__(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())


class ContentStore:
    def __init__(self, blobs: Blobs, staging: Staging, lock: Lock | None = None) -> None:
        """`lock` keeps filing and collecting apart on a shelf. Several servers must share it."""
        self.blobs, self.workers, self.staging = blobs, Workers(), staging
        self._lock = lock or Locks()
        self._shelves: dict[str, str] = {}
        self.described: dict[tuple[str, str, int], Object] = {}
        """By owner, manifest and number, so that further requests for an object's blocks need no child."""
        self._background: dict[tuple[str, str], asyncio.Task[Any]] = {}

    async def add(
        self,
        shelf: str | None,
        owner: str,
        name: str,
        job: str,
        *,
        refusal: Code = Code.MALFORMED,
        answers: Mapping[str, Answer] = {},
        **arguments: Any,
    ) -> Packed:
        """Run a job that makes the manifest `name` of `owner`, and file what it wrote.

        `shelf` is where a new owner goes; None for one that exists. If the caller then fails to record a
        new owner, it must `remove` it.
        """
        arguments |= {"owner": owner, "name": name}
        new_owners = [owner] if shelf else []
        return Packed(*await self.run(shelf, [owner], new_owners, job, arguments, refusal, answers))

    async def run(
        self,
        shelf: str | None,
        owners: Sequence[str],
        new_owners: Sequence[str],
        job: str,
        arguments: Mapping[str, Any],
        refusal: Code = Code.MALFORMED,
        answers: Mapping[str, Answer] = {},
        descriptors: Sequence[int] = (),
    ) -> Any:
        """Run a job that writes to a shelf, file what it wrote, and return its result.

        The job leaves out what the shelf has. It holds no lock, so that it never delays an erasure; if the
        shelf was collected meanwhile, what it left out may be gone, and it is run again.
        """
        place = f"{_SHELVES}/{shelf}" if shelf else await self.place(owners[0])
        while True:
            async with self.staging() as folder:
                epoch, local = await asyncio.to_thread(self._look, place)
                paths = {"shelf": str(local) if epoch else None, "staged": str(folder)}
                try:
                    result = await self.workers.run(
                        job, {**paths, **arguments}, refusal, answers, descriptors
                    )
                except CheckfuError:
                    if epoch and epoch != await asyncio.to_thread(self._epoch, place):
                        continue
                    raise
                async with self._lock(place):
                    if await to_the_end(self._file, place, epoch, folder, owners, new_owners):
                        return result

    def later(
        self, owner: str, key: str, work: Callable[[], Coroutine[Any, Any, Any]]
    ) -> "asyncio.Task[Any]":
        """Start `work` unless the same is under way. It outlives its caller, but not its owner."""
        if (owner, key) not in self._background:

            def forget(task: "asyncio.Task[Any]") -> None:
                del self._background[owner, key]
                # Whoever needs the result asks again, and sees the failure then.
                if not task.cancelled():
                    task.exception()

            self._background[owner, key] = asyncio.create_task(work())
            self._background[owner, key].add_done_callback(forget)
        return self._background[owner, key]

    def is_under_way(self, owner: str, key: str) -> bool:
        return (owner, key) in self._background

    async def manifest(self, owner: str, name: str = TREE) -> bytes:
        """Raises `FileNotFoundError` if it has not been made, or was erased."""
        return await asyncio.to_thread(
            self.blobs.get, f"{await self.place(owner)}/{MANIFESTS}/{owner}.{name}"
        )

    async def git_objects(self, owner: str) -> Path:
        """A Git object folder that holds a version's commit, with its trees and blobs."""
        return await asyncio.to_thread(self.blobs.local, f"{await self.place(owner)}/{OBJECTS}")

    async def place(self, owner: str) -> str:
        """The prefix of the blobs on an owner's shelf."""
        if (place := self._shelves.get(owner)) is None:
            if len(self._shelves) >= _REMEMBERED_OWNERS:
                self._shelves.clear()
            place = (await asyncio.to_thread(self.blobs.get, f"{_OWNERS}/{owner}")).decode()
            self._shelves[owner] = place
        return place

    def owners(self) -> list[str]:
        """Blocks."""
        return [name.rpartition("/")[2] for name in self.blobs.list(_OWNERS)]

    async def size(self) -> int:
        return sum((await asyncio.to_thread(self.blobs.list, _SHELVES)).values())

    async def remove(self, owners: Iterable[str]) -> None:
        """Delete these owners' manifests, and every object that no other manifest names."""
        doomed = set(owners)
        if running := [task for (owner, _), task in self._background.items() if owner in doomed]:
            for task in running:
                task.cancel()
            await asyncio.wait(running)
        by_place: dict[str, list[str]] = {}
        for owner in doomed:
            with suppress(FileNotFoundError):
                by_place.setdefault(await self.place(owner), []).append(owner)
        for place, leaving in by_place.items():
            async with self._lock(place):
                await self._collect(place, tuple(f"{owner}." for owner in leaving))
                await to_the_end(self.blobs.delete, [f"{_OWNERS}/{owner}" for owner in leaving])
            for owner in leaving:
                self._shelves.pop(owner, None)

    async def with_working_files(self) -> set[str]:
        """The versions that hold files of a working tree."""
        names = await asyncio.to_thread(self.blobs.list, _SHELVES)
        return {name.rpartition("/")[2].partition(".")[0] for name in names if name.endswith(f".{STATS}")}

    async def remove_working_files(self, owners: Iterable[str]) -> None:
        """Leave these versions only their commit and its history. No Run can have them afterwards."""
        for owner in owners:
            # It may be erased meanwhile.
            with suppress(FileNotFoundError):
                async with self._lock(place := await self.place(owner)):
                    await self._collect(place, (f"{owner}.{WORKING}", f"{owner}.{VIEW}"))
                    # Last, so that the version is found again after a crash. It names no object.
                    await to_the_end(self.blobs.delete, [f"{place}/{MANIFESTS}/{owner}.{STATS}"])

    async def tidy(self, owner: str) -> None:
        """Each import adds a pack, and each pack slows every lookup, so many small ones are made into one."""
        place = await self.place(owner)
        packs = await asyncio.to_thread(self.blobs.list, f"{place}/{OBJECTS}")
        if sum(name.endswith(".pack") and size < SMALL_PACK for name, size in packs.items()) > MOST_PACKS:
            async with self._lock(place):
                await self._collect(place, ())

    async def _collect(self, place: str, leaving: tuple[str, ...]) -> None:
        """Delete the manifests whose names start with one of `leaving`, and what only they name."""
        names = await asyncio.to_thread(self.blobs.list, place)
        manifests = [name for name in names if name.startswith(f"{place}/{MANIFESTS}/")]
        dead = [name for name in manifests if name.rpartition("/")[2].startswith(leaving)]
        epoch = await asyncio.to_thread(self._epoch, place)
        if len(dead) == len(manifests):
            # Without an epoch, a job takes the shelf for empty and relies on nothing there.
            await to_the_end(self.blobs.delete, epoch)
            await to_the_end(self.blobs.delete, sorted(names))
            return
        await to_the_end(self.blobs.delete, dead)
        async with self.staging() as folder:
            paths = {"shelf": str(await asyncio.to_thread(self.blobs.local, place)), "staged": str(folder)}
            if unused := await self.workers.run("collection.collect", paths):
                await to_the_end(self._put_staged, place, folder)
                # A job that began before the deletions is turned back by the first change of epoch, even
                # after a crash, and one that began during them by the second.
                await to_the_end(self._begin_epoch, place, folder)
                await to_the_end(self.blobs.delete, [f"{place}/{name}" for name in unused])
                await to_the_end(self.blobs.delete, epoch)

    def _epoch(self, place: str) -> list[str]:
        """Names that change whenever objects are deleted from the shelf."""
        return sorted(self.blobs.list(f"{place}/{EPOCHS}"))

    def _begin_epoch(self, place: str, folder: Path) -> None:
        self._put_text(f"{place}/{EPOCHS}/{secrets.token_hex(8)}", "", folder)

    def _look(self, place: str) -> tuple[list[str], Path]:
        return self._epoch(place), self.blobs.local(place)

    def _file(
        self, place: str, epoch: list[str], folder: Path, owners: Sequence[str], new_owners: Sequence[str]
    ) -> bool:
        now = self._epoch(place)
        if epoch and epoch != now:
            return False
        for owner in owners:
            if owner in new_owners:
                self._put_text(f"{_OWNERS}/{owner}", place, folder)
            else:
                self.blobs.get(f"{_OWNERS}/{owner}")
        if not now:
            self._begin_epoch(place, folder)
        self._put_staged(place, folder)
        return True

    def _put_staged(self, place: str, folder: Path) -> None:
        # A pack is used once its index is there, and an object is relied on once a manifest is.
        packs = (f"{OBJECTS}/pack/*.pack", f"{OBJECTS}/pack/*.idx")
        for pattern in (*packs, f"{BLOCKS}/*", f"{LFS}/*", f"{MANIFESTS}/*"):
            for path in sorted(folder.glob(pattern)):
                self.blobs.put(f"{place}/{path.relative_to(folder)}", path)

    def _put_text(self, name: str, text: str, folder: Path) -> None:
        (folder / "text").write_text(text)
        self.blobs.put(name, folder / "text")


async def to_the_end(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call in a thread. A thread cannot be cancelled, so the caller keeps its lock until it has finished."""
    call = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(call)
    finally:
        await asyncio.wait([call])
