"""Withdrawals that arrive while a mount is coming up or going down."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.control_plane.api import ok
from tests.support.probes import descriptor, files_holding, outcome
from tests.support.stage import MODES
from tests.support.world import end_process


def test_unmounting_closes_descriptors_that_are_still_open_since_no_revocation_could_reach_them(stage):
    mounted = stage.mount(stage.session(stage.tree({"a": "alpha"}), ["leased"]))
    with descriptor(mounted.path / "leased/a") as opened:
        assert os.pread(opened, 5, 0) == b"alpha"
        mounted.unmount()
        assert outcome(os.pread, opened, 5, 0) != "ok"


@pytest.mark.parametrize("delay", [n * 0.003 for n in range(12)])
def test_an_erasure_during_an_unmount_is_confirmed_only_if_it_was_carried_out(stage, delay):
    tree = stage.tree({"a": "alpha"})
    mounted = stage.mount(stage.session(tree, MODES))
    for mode in MODES:
        (mounted.path / mode / "own").write_text("PLANTED")
    with ThreadPoolExecutor(1) as pool:
        ending = pool.submit(end_process, mounted.pid, signal.SIGTERM)
        time.sleep(delay)
        reply = ok(stage.api.delete(f"file-trees/{tree['id']}"))
        ending.result()
    log = mounted.state.log
    assert "checkfu-mount:" not in (log.read_text() if log.exists() else "")
    assert stage.world.mount_table() == []
    assert bool(files_holding(mounted.state.path, b"PLANTED")) <= bool(reply["unconfirmed"])
