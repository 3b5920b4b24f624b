"""Which requests the kernel sends, as the daemon counts them."""

import os
import re
import signal

import pytest

from tests.support.probes import descriptor
from tests.support.ways import served
from tests.support.world import eventually


@pytest.fixture
def mounted(world):
    return served(world, world.repo({"a": "alpha"}), "checked")


def count(mounted, operation):
    found = re.search(rf'operation="{operation}"}} (.*)', mounted.metrics())
    return float(found[1]) if found else 0


def cost(mounted, operation, action):
    before = count(mounted, operation)
    action()
    return count(mounted, operation) - before


def test_a_change_of_owner_asks_for_no_attributes(mounted):
    (path := mounted.root / "new").touch()
    path.stat()
    assert cost(mounted, "getattr", lambda: os.chown(path, os.geteuid(), -1)) == 0


def test_writes_through_the_page_cache_do_not_each_ask_for_capabilities(mounted):
    with (mounted.root / "new").open("x+b", buffering=0) as file:
        assert cost(mounted, "getxattr", lambda: [file.write(b"x") for _ in range(10)]) == 1


def test_a_new_file_bypasses_the_page_cache_until_its_maker_closes_it_under_any_daemon(mounted):
    def read_thrice():
        with descriptor(mounted.root / "new") as opened:
            assert [os.pread(opened, 2, 0) for _ in range(3)] == [b"xx"] * 3

    with (mounted.root / "new").open("xb", buffering=0) as maker:
        # Through the page cache, the second would be cut where its first page ends.
        assert cost(mounted, "write", lambda: [maker.write(b"x" * 10_000) for _ in range(2)]) == 2
        assert cost(mounted, "read", read_thrice) == 3
        os.kill(pid := mounted.pid, signal.SIGKILL)
        read_thrice()
        eventually(lambda: mounted.pid != pid)
        assert cost(mounted, "read", read_thrice) == 3
    assert cost(mounted, "read", read_thrice) == 1
