"""A read's deadline, on a clock that the test owns."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

from checkfu_mount.core import blocks, manifest
from checkfu_mount.core.blocks import BLOCK_SIZE
from checkfu_mount.core.git import Mode
from checkfu_mount.runtime.authority.gate import Gate
from checkfu_mount.runtime.authority.table import State
from checkfu_mount.runtime.refusals import InDoubt
from checkfu_mount.runtime.tree.cache import Cache
from checkfu_mount.runtime.tree.content import Content
from checkfu_mount.runtime.tree.fetcher import Fetcher

DEADLINE, BLOCKS = 30, 20
OID = b"1" * 20


@pytest.fixture(autouse=True)
def no_threads(monkeypatch):
    """The clock would jump ahead while a thread worked."""

    async def at_once(function, *arguments):
        return function(*arguments)

    monkeypatch.setattr(trio.to_thread, "run_sync", at_once)


@asynccontextmanager
async def content_on(delay, held_blocks, ready_at=0, cache=None, size=BLOCKS):
    """`delay` gives the seconds that a download takes, from its first block."""

    async def download(binding_id, part, number, wanted, patience):
        await trio.sleep(delay(wanted.start))
        records = (blocks.encode(OID, block, b"x" * BLOCK_SIZE) for block in wanted)
        return b"".join(records) if trio.current_time() >= ready_at else None

    fetcher = Fetcher(SimpleNamespace(blocks=download), "", cache or Cache(None), DEADLINE)
    file = manifest.Manifest(manifest.encode({b"": manifest.Entry(Mode.FILE, size * BLOCK_SIZE, OID)}))
    gate = Gate(channel=None, state=State())
    async with trio.open_nursery() as tasks:
        content = await tasks.start(Content.run, file, fetcher, gate, DEADLINE, held_blocks * BLOCK_SIZE)
        yield content
        await content.destroy()


async def test_a_read_waits_past_its_deadline_while_the_server_says_that_it_is_working(autojump_clock):
    async with content_on(lambda first: 1, 4, ready_at=3 * DEADLINE) as content:
        assert await content.read(0, 0, 1) == b"x"
        assert trio.current_time() == 3 * DEADLINE


async def test_a_read_that_joins_an_old_prefetch_has_its_whole_deadline(autojump_clock):
    def delay(first):
        return 1000 if first > 1 and trio.current_time() < DEADLINE else 0

    async with content_on(delay, 256) as content:
        await content.read(0, 0, 2 * BLOCK_SIZE)
        await trio.sleep(DEADLINE - 1)
        assert await content.read(0, 2 * BLOCK_SIZE, 1) == b"x"


async def test_a_read_of_many_slow_blocks_has_one_deadline_for_them_all(autojump_clock):
    async with content_on(lambda first: DEADLINE - 1, 4) as content:
        with pytest.raises(InDoubt, match="did not arrive within 30 s"):
            await content.read(0, 0, 4 * BLOCK_SIZE)
        assert trio.current_time() == DEADLINE


async def test_the_kernel_s_repeat_of_a_failed_read_does_not_wait_again(autojump_clock):
    def delay(first):
        return 1000 if trio.current_time() < DEADLINE + 1 else 0

    async with content_on(delay, 4) as content:
        for _ in range(2):
            with pytest.raises(InDoubt):
                await content.read(0, 0, 1)
        assert trio.current_time() == DEADLINE
        await trio.sleep(DEADLINE)
        assert await content.read(0, 0, 1) == b"x"


@pytest.fixture
def fetched(monkeypatch):
    """Each unit that a fetch was begun for."""
    units, fetch = [], Fetcher.fetch

    async def noting(fetcher, manifest, layout, run, got):
        units.extend(run)
        return await fetch(fetcher, manifest, layout, run, got)

    monkeypatch.setattr(Fetcher, "fetch", noting)
    return units


async def read_each(content, numbers):
    for block in numbers:
        assert await content.read(0, block * BLOCK_SIZE, 1) == b"x"
        await trio.sleep(1)


async def test_what_went_from_memory_to_the_disk_is_not_fetched_ahead_again(
    autojump_clock, tmp_path, fetched
):
    async with content_on(lambda first: 0, 8, cache=Cache(tmp_path, 100 * BLOCK_SIZE)) as content:
        await read_each(content, [*range(0, BLOCKS, 2), *range(1, BLOCKS, 2)])
    assert sorted(fetched) == list(range(BLOCKS))


async def test_what_the_disk_has_lost_is_fetched_ahead_again(autojump_clock, tmp_path, fetched):
    async with content_on(lambda first: 0, 8, cache=Cache(tmp_path, 100 * BLOCK_SIZE)) as content:
        await read_each(content, range(0, BLOCKS, 2))
        for unit in tmp_path.glob("*/*"):
            unit.unlink()
        fetched.clear()
        await read_each(content, [5])
    assert sorted(fetched) == [4, 5, 6, 7]


async def test_content_that_fits_in_no_cache_is_prefetched_at_each_scan(autojump_clock):
    async with content_on(lambda first: 1, 16, size=64) as content:
        took = []
        for _ in range(3):
            began = trio.current_time()
            for block in range(64):
                await content.read(0, block * BLOCK_SIZE, 1)
            took.append(trio.current_time() - began)
    assert max(took) == took[0] < 64 / 2
