"""Deleting what nobody has a right to any more: this node's copies, and what a failed node left behind."""

import asyncio
import logging
import time
from functools import partial

from ..authority.waiting import wait_for
from ..database.transaction import Transaction
from ..node import News
from ..plane import Plane
from ..storage import EXPORTS
from .s3 import S3Blobs

log = logging.getLogger(__name__)

_EVERY = 600.0
_AFTER_A_FAULT = 2.0
_UNUSED_SECONDS = 24 * 3600
# Content is stored before its record. Only after this long is it sure that the record will never come.
_UNRECORDED_SECONDS = 6 * 3600


class Tidier:
    def __init__(self, plane: Plane, blobs: S3Blobs) -> None:
        self._plane, self._blobs = plane, blobs
        self._changed: set[str] = set()
        """Groups of blobs from which some were deleted. The empty name stands for all."""
        self._askings: set[str] = set()
        """Erasures that wait to hear that those groups have been pruned."""
        self._unrecorded: dict[str, float] = {}
        self._prune_due, self._sweep_due = asyncio.Event(), asyncio.Event()
        plane.node.subscribe(News.DELETED, self._on_deletion)
        plane.node.subscribe(News.OUT_OF_TOUCH, self._on_deletion)
        plane.node.subscribe(News.PRUNE, self._on_asking)
        plane.node.subscribe(News.NODE_GONE, lambda _: self._sweep_due.set())

    async def prune_forever(self) -> None:
        while True:
            await wait_for(self._prune_due, _EVERY)
            self._prune_due.clear()
            groups, askings = self._changed, self._askings
            self._changed, self._askings = set(), set()
            try:
                await self._plane.under_way.stopped()
                await asyncio.to_thread(self._prune, groups if groups or askings else {""})
                if askings:
                    await self._plane.db.note(partial(self._answer, askings))
            except Exception as error:
                log.warning("copies of deleted content could not be removed", extra={"reason": str(error)})
                await asyncio.sleep(_AFTER_A_FAULT)
                self._on_deletion("")

    async def sweep_forever(self) -> None:
        while True:
            self._sweep_due.clear()
            try:
                await self._sweep()
            except Exception as error:
                log.warning("the store could not be swept", extra={"reason": str(error)})
                await asyncio.sleep(_AFTER_A_FAULT)
            else:
                await wait_for(self._sweep_due, _EVERY)

    def _on_deletion(self, group: str) -> None:
        self._changed.add(group)
        self._prune_due.set()

    def _on_asking(self, asking: str) -> None:
        self._askings.add(asking)
        self._prune_due.set()

    def _answer(self, askings: set[str], tx: Transaction) -> None:
        for asking in askings:
            self._plane.node.announce(tx, News.PRUNED, f"{asking}:{self._plane.node.id}")

    def _prune(self, groups: set[str]) -> None:
        everything = "" in groups
        for group in [None] if everything else groups:
            self._blobs.prune(group, _UNUSED_SECONDS if everything else 0)
        exporters = {group.removeprefix(f"{EXPORTS}/") for group in groups if group.startswith(EXPORTS)}
        self._plane.storage.prune_copies(None if everything else exporters)

    async def _sweep(self) -> None:
        plane = self._plane
        exports = await asyncio.to_thread(self._blobs.list, EXPORTS)
        owners = {*await asyncio.to_thread(plane.content.owners), *(name.split("/")[1] for name in exports)}
        recorded = await plane.db.read(lambda tx: tx.resolutions.erased_or_not(owners))
        now = time.monotonic()
        self._unrecorded = {owner: self._unrecorded.get(owner, now) for owner in owners - recorded.keys()}
        doomed = [owner for owner, is_erased in recorded.items() if is_erased]
        doomed += [owner for owner, since in self._unrecorded.items() if since < now - _UNRECORDED_SECONDS]
        await plane.storage.remove(doomed)
        await plane.content.remove(doomed)
