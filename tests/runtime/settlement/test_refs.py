import os
import tracemalloc

import trio

from checkfu_mount.core.limits import MIB
from checkfu_mount.runtime.settlement.refs import unexported_refs
from tests.fuzz.oracle import repository, view_of


def test_a_large_file_that_is_linked_as_many_refs_keeps_the_work_and_is_not_held_in_memory():
    with repository({b".git/refs/0": b"1" * 4 * MIB}) as folder:
        for number in range(1, 10):
            os.link(folder / ".git/refs/0", folder / f".git/refs/{number}")
        view = view_of(folder)
        tracemalloc.start()
        try:
            names = trio.run(unexported_refs, view, view.find(b".git"))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert names == [b"refs/%d" % number for number in range(10)]
    assert peak < 4 * MIB
