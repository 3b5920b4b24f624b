"""The keeper's part in a mount that outlives its daemon."""

import errno
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkfu_mount.host import processes
from tests.cli.rig import leftovers, sh, started
from tests.support.repos import write
from tests.support.world import end_process, eventually


def customised(world, code):
    """Run `code` at the start of each Python that the world starts, as if it had been installed."""
    write(world.folder / "site-packages", {"sitecustomize.py": code})
    world.env |= {"PYTHONPATH": str(world.folder / "site-packages"), "PYTHONDONTWRITEBYTECODE": "1"}
    # Written again, it would not change the folder as an installation does.
    os.utime(world.folder / "site-packages")


def read_across_a_kill(world, mounted):
    """A read that the daemon has taken, and cannot answer before it dies, since the server is stopped."""

    def progress():
        return re.findall('operation="read".*', mounted.metrics()), mounted.status().checks

    with open(mounted.root / "a", "rb", buffering=0) as file, ThreadPoolExecutor(1) as pool:
        pid, before = mounted.pid, progress()
        os.kill(world.server.pid, signal.SIGSTOP)
        try:
            reading = pool.submit(file.read, 3)
            eventually(lambda: progress() != before)
            end_process(pid, signal.SIGKILL)
        finally:
            os.kill(world.server.pid, signal.SIGCONT)
        return reading.exception() or reading.result()


def test_a_request_in_flight_is_answered_by_the_next_daemon(world):
    assert read_across_a_kill(world, world.mounted({"a": "one"})) == b"one"


def test_on_a_kernel_that_cannot_resend_only_that_request_fails(world):
    customised(world, "from checkfu_mount.runtime.keeper import device; device._HAS_RESEND = 0")
    mounted = world.mounted({"a": "one"})
    for _ in range(2):  # the first daemon's descriptor is the original, and a successor's is a clone
        assert read_across_a_kill(world, mounted).errno == errno.ECONNABORTED
        assert (mounted.root / "a").read_text() == "one"


def test_run_goes_on_through_a_kill_and_settles(world):
    script = "echo one > new; exec 3< a; echo ready; read _; cat <&3; echo two >> new"
    with started(world, "run", world.repo({"a": "old"}), "--patch=out.patch", *sh(script)) as run:
        assert run.stdout.readline() == "ready\n"
        end_process(world.json("status")["pid"], signal.SIGKILL)
        assert (run.communicate("\n")[0], run.returncode) == ("old", 0)
    assert "+one\n+two\n" in (world.folder / "out.patch").read_text()
    assert leftovers(world) == []


def test_a_restart_runs_the_installed_code_and_so_does_every_daemon_after_it(world):
    customised(world, "")
    mounted = world.mounted({"a": "one"})
    customised(world, "import sys; 'cli.daemon' in str(sys.orig_argv) and print('new code', file=sys.stderr)")
    with open(mounted.root / "a") as file:
        before, keeper = mounted.pid, mounted.keeper
        world.cli("restart", mounted.path)
        assert (mounted.pid != before, mounted.keeper) == (True, keeper)
        end_process(mounted.pid, signal.SIGKILL)
        assert file.read() == "one"
    assert mounted.state.log.read_text().count("new code") == 2
    assert not mounted.unmount()
    assert (world.mount_table(), world.children()) == ([], [])


def test_a_release_that_does_not_start_leaves_the_old_daemon_serving(world):
    customised(world, "")
    mounted = world.mounted({"a": "one"})
    before = mounted.pid
    customised(world, "import os, sys; 'cli.daemon' in str(sys.orig_argv) and os._exit(1)")
    assert "the old daemon goes on" in world.cli("restart", mounted.path, status=71).stderr
    assert (mounted.pid, (mounted.root / "a").read_text()) == (before, "one")


def test_a_stopped_daemon_can_be_restarted(world):
    mounted = world.mounted({"a": "one"})
    os.kill(mounted.pid, signal.SIGSTOP)
    world.cli("restart", mounted.path)
    assert (mounted.root / "a").read_text() == "one"


POISON = """
import os
from checkfu_mount.runtime.fuse.adapter import Adapter
async def die(*_): os.kill(os.getpid(), 9)
Adapter.readlink = die
"""


@pytest.mark.parametrize("cause", ["a request kills each", "none starts"])
def test_daemons_that_keep_dying_end_the_mount_and_keep_the_work(world, cause):
    customised(world, POISON)
    mounted = world.mounted({"a": "one"})
    (mounted.root / "link").symlink_to("a")
    keeper = processes.pidfd_open(mounted.keeper)
    if cause == "none starts":
        customised(world, "import os, sys; 'cli.daemon' in str(sys.orig_argv) and os._exit(1)")
    with pytest.raises(OSError, match=r"not connected|connection abort"):
        (mounted.root / "link").readlink()
    assert processes.has_ended(keeper, 20)
    os.close(keeper)
    assert "10 daemons in a row failed" in mounted.state.log.read_text()
    assert [row["status"] for row in world.json("list")] == ["dead"]
    customised(world, "")
    mounted.again()
    assert (mounted.root / "link").read_text() == "one"


def test_a_successor_waits_for_a_control_plane_that_is_down(world):
    mounted = world.mounted({"a": "one"})
    (mounted.root / "b").write_text("mine")
    pid = mounted.pid
    world.server.kill()
    end_process(pid, signal.SIGKILL)
    eventually(lambda: mounted.state.log.read_text().count("cannot reach") > 11)
    world.server.start()
    assert [(mounted.root / name).read_text() for name in "ab"] == ["one", "mine"]


def test_a_daemon_serves_and_unmounts_without_its_keeper(world):
    mounted = world.mounted({"a": "one"})
    end_process(mounted.keeper, signal.SIGKILL)
    assert (mounted.root / "a").read_text() == "one"
    assert "has no keeper" in world.cli("restart", mounted.path, status=66).stderr
    assert not mounted.unmount()
    assert world.mount_table() == []
