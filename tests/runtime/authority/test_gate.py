"""Which operations ask the control plane, as the control plane counts them, and what a closed gate keeps."""

import mmap
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.probes import descriptor, outcome, peek, poke, send
from tests.support.repos import Link
from tests.support.stage import MODES, binding_id, in_kernel
from tests.support.ways import remount
from tests.support.world import end_process

FILES = {"a": "alpha" * 10, "b": "bravo", "c": "charlie", "link": Link("a"), "folder/inner": "inner"}


@pytest.fixture
def mounted(stage):
    return stage.mount(stage.session(stage.tree(FILES), MODES), proxied=True)


def test_each_release_of_the_tree_costs_one_check_and_nothing_else_costs_any(stage, mounted):
    def cost(action, *arguments, times=1):
        before = stage.checks(mounted)
        for _ in range(times):
            action(*arguments)
        return stage.checks(mounted) - before

    for mode, price in (("checked", 1), ("kernel", 1), ("leased", 0), ("kernel-leased", 0)):
        root = mounted.path / mode
        with descriptor(root / "a") as opened:
            assert cost(os.pread, opened, 5, 0, times=25) == 25 * price
            assert cost(os.pread, opened, 5, len(FILES["a"])) == 0
        assert cost(os.listdir, root / "folder", times=5) == 5 * price
        assert cost(os.readlink, root / "link", times=5) == 5 * price
        with descriptor(root / "c") as opened, mmap.mmap(opened, 0, mmap.MAP_PRIVATE) as mapping:
            assert cost(peek, mapping) == price
        with descriptor(root / "folder/inner") as opened:
            assert cost(send, opened) == price
        with descriptor(root / "b", os.O_RDWR) as opened:
            os.pwrite(opened, b"B", 0)
            assert cost(os.pread, opened, 5, 0, times=5) == (0 if in_kernel(mode) else 5 * price)
        assert cost(os.stat, root / "a") == cost(os.path.exists, root / "missing") == 0
        assert cost(os.mkdir, root / "own") == cost((root / "own/file").write_text, "own") == 0
        assert cost((root / "own/file").read_text) == cost(os.listdir, root / "own") == 0
    assert mounted.status().checks == stage.checks(mounted)


def test_a_read_asks_its_question_only_once_its_bytes_have_arrived(stage, mounted):
    stage.proxy.hold(binding_id(mounted, "checked"))
    with descriptor(mounted.path / "checked/b") as opened, ThreadPoolExecutor(1) as pool:
        reading = pool.submit(os.read, opened, 5)
        assert stage.proxy.holding.acquire(timeout=30)
        asked_early = stage.checks(mounted)
        stage.proxy.mend()
        assert (reading.result(), asked_early, stage.checks(mounted)) == (b"bravo", 0, 1)


def test_a_file_stays_checked_when_it_is_moved_or_linked_into_a_folder_of_the_sandbox(stage, mounted):
    root = mounted.path / "checked"
    (root / "own").mkdir()
    os.link(root / "a", root / "own/linked")
    os.truncate(root / "b", 3)
    for name in ("b", "link", "folder"):
        (root / name).rename(root / "own" / name)
    before = stage.checks(mounted)
    for name in ("linked", "b"):
        with descriptor(root / "own" / name) as opened:
            os.read(opened, 2)
    assert (os.readlink(root / "own/link"), os.listdir(root / "own/folder")) == ("a", ["inner"])
    assert stage.checks(mounted) - before == 4


def test_diff_and_settle_pass_the_gate_and_status_says_why_it_is_closed(stage, mounted):
    for mode in MODES:
        (mounted.path / mode / "b").write_text("changed")
    before = stage.checks(mounted)
    assert len(mounted.diff()) == len(MODES) == stage.checks(mounted) - before
    stage.api.revoke(stage.api.local["id"])
    why = "the Connection to its Git host was revoked"
    for command in (["diff"], ["diff", "--patch"], ["settle", "--patch", "out.patch"]):
        done = stage.world.cli(*command, mounted.path, status=None)
        assert (done.returncode != 0, done.stdout, why in done.stderr) == (True, "", True)
    assert not (stage.world.folder / "out.patch").exists()
    assert stage.world.cli("status", mounted.path).stdout.count(why) == len(MODES)


def test_revocation_locks_the_overlay_and_keeps_it_with_its_dirty_mapped_pages(stage):
    session, key = stage.session(stage.tree(FILES), MODES), stage.api.new_key()
    mounted = stage.mount(session, api=key)
    paths = [mounted.path / mode / name for mode in MODES for name in ("a", "own")]
    mappings = []
    for path in paths:
        if not path.exists():
            path.write_text(FILES["a"])
        with descriptor(path, os.O_RDWR) as opened:
            mappings.append(mmap.mmap(opened, 0))
        poke(mappings[-1], b"DIRTY")
    stage.api.revoke(key.key["id"])
    assert outcome((mounted.path / "checked/own").read_text) == "EACCES"
    for mapping in mappings:
        mapping.close()
    assert mounted.unmount()
    mounted.again(stage.admit(session))
    assert [path.read_text() for path in paths] == ["DIRTY" + FILES["a"][5:]] * len(paths)


@pytest.mark.parametrize("ending", ["revocation", "unmount"])
def test_a_dirty_page_is_kept_although_the_rest_of_its_file_can_no_longer_be_fetched(stage, ending):
    large = random.Random(0).randbytes(6 << 20)
    session, key = stage.session(stage.tree({"large": large})), stage.api.new_key()
    mounted = stage.mount(session, "--cache-size", "1MiB", api=key)
    with descriptor(mounted.root / "large", os.O_RDWR) as opened, mmap.mmap(opened, 4096) as mapping:
        poke(mapping, b"DIRTY")
        if ending == "revocation":
            stage.api.revoke(key.key["id"])
        assert mounted.unmount()
    mounted.again(stage.admit(session))
    assert (mounted.root / "large").read_bytes() == b"DIRTY" + large[5:]
    (mounted.root / "large").write_bytes(b"later" + large[5:])
    remount(mounted)
    assert (mounted.root / "large").read_bytes()[:5] == b"later"


def test_a_fork_has_the_dirty_page_that_its_parents_unmount_set_aside(world):
    source, place = world.repo({"large": random.Random(0).randbytes(6 << 20)}), world.folder / "mnt"
    world.cli("mount", place, "--source", source, "--read-write", "--name", "parent", "--cache-size", "1MiB")
    daemon = world.json("status", place)["pid"]
    with descriptor(place / "repo/large", os.O_RDWR) as opened, mmap.mmap(opened, 4096) as mapping:
        poke(mapping, b"DIRTY")
        end_process(daemon, signal.SIGTERM)
    assert world.cli("run", "--from", "parent", "--keep", "--", "head", "-c5", "large").stdout == "DIRTY"


def test_a_program_that_touches_a_revoked_mapping_gets_sigbus(stage, mounted):
    program = (
        "import mmap, resource, sys; resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "file = open(sys.argv[1]); mapping = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE);"
        "print(mapping[:5], flush=True); input(); print(mapping[:5])"
    )
    command = [sys.executable, "-c", program, mounted.path / "checked/a"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"b'alpha'\n"
        stage.api.revoke(mounted.admitted["session_id"])
        assert (process.communicate(b"\n")[0], process.returncode) == (b"", -signal.SIGBUS)


def test_where_no_tree_has_a_symlink_the_kernel_keeps_the_sandbox_s_until_a_revocation(stage):
    mounted = stage.mount(stage.session(stage.tree({"a": "alpha"})))
    (mounted.root / "link").symlink_to("a")
    with descriptor(mounted.root / "link", os.O_PATH | os.O_NOFOLLOW) as link:
        assert [os.readlink("", dir_fd=link) for _ in range(5)] == ["a"] * 5
        assert 'operation="readlink"} 1.0' in mounted.metrics()
        stage.api.revoke(mounted.admitted["session_id"])
        assert outcome(lambda: os.readlink("", dir_fd=link)) == "EACCES"
