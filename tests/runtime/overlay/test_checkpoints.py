"""Checkpoints and rollbacks, under a live mount."""

import io
import mmap
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkfu_mount import api
from checkfu_mount.api import CheckfuError
from checkfu_mount.runtime.overlay.catalog import AUTOMATIC_KEPT
from tests.support.crashes import require_consistent
from tests.support.power import SYNCED, Disk
from tests.support.probes import descriptor
from tests.support.repos import git, write
from tests.support.syscalls import outcome
from tests.support.trees import contents
from tests.support.ways import needs_root, remount, served, ways
from tests.support.world import eventually

MIB = 1 << 20
FILES = {"edited": "one\n", "deleted": "two\n", "docs/page": "three\n", ".gitignore": "build/\n"}


def names(mounted):
    return [checkpoint.name for checkpoint in mounted.checkpoints()]


def used(mounted):
    return mounted.status().bindings[0].overlay.bytes


def stored(mounted):
    return sorted(path.read_bytes()[:20] for path in mounted.state.bindings.glob("*/files/*"))


@pytest.mark.parametrize("way", ways("checked", "leased"))
def test_a_rollback_brings_back_files_ignored_files_and_git_and_can_be_undone(world, way):
    mounted = served(world, world.repo(FILES), way)
    root = mounted.root
    write(root, {"edited": "first turn\n", "build/output": "built", "new": "new"})
    git(root, "commit", "--all", "--message", "First")
    before = contents(root), git(root, "rev-parse", "HEAD"), git(root, "status", "--porcelain")
    assert world.cli("checkpoint", mounted.path, "--name", "good").stdout == "Saved good.\n"
    with (root / "build/output").open("a") as file:
        file.write(" again")
    (root / "deleted").unlink()
    (root / "docs").rename(root / "manual")
    write(root, {"edited": "second turn\n", "later/file": "later"})
    git(root, "add", "--all")
    git(root, "commit", "--message", "Second")
    after = contents(root), git(root, "rev-parse", "HEAD"), git(root, "status", "--porcelain")
    assert not (root / "deleted").exists()

    undo = world.json("rollback", mounted.path, "--to", "good")["undo"]
    assert (contents(root), git(root, "rev-parse", "HEAD"), git(root, "status", "--porcelain")) == before
    assert [(root / name).exists() for name in ("deleted", "manual", "later")] == [True, False, False]
    git(root, "fsck")
    listed = world.json("checkpoint", mounted.path, "--list")
    assert [(each["name"], each["automatic"]) for each in listed] == [("good", False), (undo, True)]
    remount(mounted)
    mounted.rollback(undo)
    assert (contents(root), git(root, "rev-parse", "HEAD"), git(root, "status", "--porcelain")) == after
    require_consistent(mounted)


def test_open_files_mappings_and_working_folders_see_the_rollback(world):
    mounted = world.mounted(FILES)
    root = mounted.root
    write(root, {"mapped": "a" * 8192, "log": "first\n", "folder/file": ""})
    with (root / "mapped").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:4] = b"kept"
        mounted.checkpoint("good")
        mapped[:4] = b"lost"
        log = os.open(root / "log", os.O_WRONLY | os.O_APPEND)
        os.write(log, b"a second line that is rolled back\n")
        new = os.open(root / "new", os.O_RDWR | os.O_CREAT)
        os.write(new, b"still open")
        folder = os.open(root / "folder", os.O_RDONLY)
        subprocess.run(["rm", "-r", root / "folder"], check=True)
        mounted.rollback("good")
        assert mapped[:5] == b"kepta"
    os.write(log, b"third\n")
    assert (root / "log").read_text() == "first\nthird\n"
    assert (os.pread(new, 100, 0), os.fstat(new).st_nlink) == (b"still open", 0)
    (root / "folder/another").touch()
    assert sorted(os.listdir(root / "folder")) == ["another", "file"]
    for each in (log, new, folder):
        os.close(each)


def test_writers_go_on_through_checkpoints_and_rollbacks(world):
    mounted, stop, errors = world.mounted(FILES), threading.Event(), set()

    def churn(root):
        while not stop.is_set():
            for step in (
                (root / "a").mkdir,
                lambda: (root / "a/file").write_text("text"),
                lambda: (root / "a").rename(root / "docs/b"),
                (root / "docs/b/file").unlink,
                (root / "docs/b").rmdir,
            ):
                if isinstance(result := outcome(step), str):
                    errors.add(result)

    writer = threading.Thread(target=churn, args=[mounted.root])
    writer.start()
    try:
        for number in range(15):
            mounted.checkpoint(f"c{number}")
            mounted.rollback(f"c{number // 2}")
    finally:
        stop.set()
        writer.join()
    assert errors <= {"ENOENT", "EEXIST", "ENOTEMPTY"}
    require_consistent(mounted)


def test_content_is_shared_until_written_and_counts_once(world):
    mounted = served(world, world.repo(FILES), "checked", size="5MiB")
    large = mounted.root / "large"
    large.write_bytes(b"a" * 2 * MIB)
    for name in "abc":
        mounted.checkpoint(name)
    assert (used(mounted), len(stored(mounted))) == (2 * MIB, 1)
    with large.open("r+b") as file:
        file.write(b"b")
    assert used(mounted) == 4 * MIB
    mounted.checkpoint("d")
    assert outcome(os.truncate, large, 2 * MIB - 1) == "ENOSPC"
    undo = mounted.rollback("a").undo
    assert used(mounted) == 4 * MIB
    remount(mounted)
    assert used(mounted) == 4 * MIB
    world.cli("checkpoint", mounted.path, "--delete", "d")
    assert used(mounted) == 4 * MIB
    mounted.delete_checkpoint(undo)
    assert used(mounted) == 2 * MIB
    eventually(lambda: stored(mounted) == [b"a" * 20])


def test_a_shared_file_keeps_its_holes_when_it_is_written(world):
    mounted = served(world, world.repo(FILES), "checked", size="1MiB")
    with (mounted.root / "sparse").open("w+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"middle", 1 << 35)
        file.truncate(1 << 36)
        mounted.checkpoint("sparse")
        os.pwrite(file.fileno(), b"start", 0)
        assert (os.pread(file.fileno(), 6, 1 << 35), os.fstat(file.fileno()).st_size) == (b"middle", 1 << 36)


def test_only_the_newest_automatic_checkpoints_are_kept(world):
    mounted = world.mounted(FILES)
    mounted.checkpoint("start")
    undos = []
    for turn in range(AUTOMATIC_KEPT + 2):
        (mounted.root / "turn").write_text(f"turn {turn}")
        undos.append(mounted.rollback("start").undo)
    assert names(mounted) == ["start", *undos[2:]]
    mounted.rollback(undos[2])
    assert (mounted.root / "turn").read_text() == "turn 2"
    eventually(lambda: len(stored(mounted)) == AUTOMATIC_KEPT)


def test_work_that_only_a_checkpoint_holds_is_kept_at_unmount(world):
    mounted = world.mounted(FILES)
    mounted.checkpoint("start")
    (mounted.root / "work").write_text("mine")
    undo = mounted.rollback("start").undo
    assert mounted.unmount()
    mounted.again()
    mounted.rollback(undo)
    assert (mounted.root / "work").read_text() == "mine"


def test_a_kill_leaves_a_checkpoint_or_a_rollback_whole_or_absent(world):
    mounted = world.mounted(FILES, "--outputs")
    files = [mounted.root / f"file-{number}" for number in range(200)] + [mounted.path / "outputs/report"]

    def fill(text):
        for path in files:
            path.write_text(text)

    def found():
        (text,) = {path.read_text() for path in files[:-1]}
        return text

    fill("start")
    mounted.checkpoint("start")
    for turn, delay in enumerate((0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16)):
        fill(name := f"turn-{turn}")

        def command(name=name):
            with pytest.raises(CheckfuError, match="mounted|stopped"):  # noqa: PT012, RUF043
                mounted.checkpoint(name)
                mounted.rollback("start")
                while time.sleep(0.01) or mounted.checkpoints():
                    pass

        asking = threading.Thread(target=command)
        asking.start()
        time.sleep(delay)
        mounted.kill()
        asking.join()
        mounted.again()
        assert found() in ((name, "start") if name in names(mounted) else (name,))
        if name in names(mounted):
            mounted.rollback(name)
            assert (found(), files[-1].read_text()) == (name, name)
    require_consistent(mounted)


def test_a_rollback_that_its_daemon_dies_in_is_finished_by_the_next(world):
    mounted = world.mounted(FILES)
    root, numbers = mounted.root, list(map(str, range(3000)))
    mounted.checkpoint("start")
    for number in numbers:
        (root / number).touch()
    (folder,) = mounted.state.bindings.iterdir()
    pid = mounted.pid
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(mounted.rollback, "start")
        while not (folder / "rolling-back").exists():
            assert not done.done()
        # Until the rollback is in the journal, and the kernel has begun to hear of it.
        while (root / min(numbers)).exists():
            pass
        os.kill(pid, signal.SIGKILL)
        undo = done.result().undo
    assert [number for number in numbers if (root / number).exists()] == []
    mounted.rollback(undo)
    assert all((root / number).exists() for number in numbers)


@needs_root("mount a disk image")
def test_a_checkpoint_survives_a_power_cut(world):
    disk = Disk(world, "checked", FILES)
    (disk.mounted.root / "file").write_text(SYNCED)
    disk.mounted.checkpoint("good")
    (disk.mounted.root / "file").write_text("later")
    root = disk.restart(disk.cut())
    disk.mounted.rollback("good")
    assert (root / "file").read_text() == SYNCED


def test_a_restored_file_of_the_tree_is_checked_again_and_revocation_closes_the_checkpoints(world):
    mounted = world.mounted(FILES)
    with (mounted.root / "edited").open("a") as file:
        file.write("more\n")
    mounted.checkpoint("good")
    (mounted.root / "edited").write_text("all mine")
    mounted.rollback("good")
    checks = mounted.status().checks
    for _ in range(20):
        assert (mounted.root / "edited").read_text() == "one\nmore\n"
    assert mounted.status().checks >= checks + 20
    world.cli("revoke", mounted.admitted["session_id"])
    for command in (("checkpoint", "--list"), ("checkpoint",), ("rollback", "--to", "good")):
        refused = world.cli(command[0], mounted.path, *command[1:], status=None)
        assert (refused.stdout, "access is denied" in refused.stderr) == ("", True)


def checks_of_20_reads_across_a_rollback(mounted, path):
    """Before it and after it, through one descriptor that was opened on the rewritten file."""

    def checks(expected):
        before = mounted.status().checks
        assert [os.pread(opened, len(expected), 0) for _ in range(20)] == [expected] * 20
        return mounted.status().checks - before

    mounted.checkpoint("good")
    path.write_text("all mine")
    with descriptor(path) as opened:
        as_own = checks(b"all mine")
        mounted.rollback("good")
        return as_own, checks(b"one\n")


def test_each_read_is_checked_once_a_rollback_gives_an_open_file_bytes_of_the_tree(world):
    mounted = world.mounted(FILES)
    as_own, restored = checks_of_20_reads_across_a_rollback(mounted, mounted.root / "edited")
    assert as_own < 20 <= restored


def test_each_read_is_checked_once_a_rollback_restores_a_file_that_a_fork_carried_over(world, monkeypatch):
    source = world.repo(FILES)
    world.cli("run", source, "--name", "parent", "--keep", "--", "sh", "-c", "mkdir build; mv edited build/")
    monkeypatch.setenv("XDG_STATE_HOME", world.env["XDG_STATE_HOME"])
    with api.fork("parent", sources=[source]) as fork:
        assert checks_of_20_reads_across_a_rollback(fork, fork.path / "repo/build/edited")[1] >= 20


def test_erasure_deletes_what_only_a_checkpoint_holds(world):
    mounted = world.mounted(FILES)
    (mounted.root / "planted-name").write_text("planted-content")
    mounted.checkpoint("good")
    (mounted.root / "planted-name").unlink()
    search = ["grep", "-rlE", "planted-(name|content)", mounted.state.path]
    assert subprocess.run(search, capture_output=True).stdout
    world.cli("erase", mounted.admitted["session_id"])
    assert subprocess.run(search, capture_output=True).stdout == b""


def test_mistakes_are_named_and_change_nothing(world):
    mounted = world.mounted(FILES)
    assert world.cli("checkpoint", mounted.path, "--list").stdout == "No checkpoints.\n"
    assert mounted.checkpoint().name == "checkpoint-1"
    (mounted.root / "edited").write_text("changed\n")
    for arguments, message in (
        (("checkpoint", "--name", "checkpoint-1"), "named checkpoint-1 already"),
        (("checkpoint", "--name", "a@b"), "a checkpoint's name is"),
        (("checkpoint", "--name", ""), "a checkpoint's name is"),
        (("checkpoint", "--delete", "none"), "no checkpoint named none"),
        (("rollback", "--to", "none"), "no checkpoint named none"),
    ):
        assert message in world.cli(arguments[0], mounted.path, *arguments[1:], status=None).stderr
    mounted.settle()
    with pytest.raises(CheckfuError, match="has been settled"):
        mounted.rollback("checkpoint-1")
    assert (names(mounted), (mounted.root / "edited").read_text()) == (["checkpoint-1"], "changed\n")


@needs_root("mount the kernel overlay")
def test_the_kernel_overlay_refuses_checkpoints(world):
    mounted = served(world, world.repo(FILES), "kernel", size="16MiB")
    for arguments in (("checkpoint",), ("checkpoint", "--list"), ("rollback", "--to", "any")):
        refused = world.cli(arguments[0], mounted.path, *arguments[1:], status=None)
        assert "this work uses --kernel-overlay" in refused.stderr


def test_diff_since_shows_what_came_after_and_its_patch_applies_to_the_checkpoint(world):
    mounted = world.mounted(FILES | {"restored": "as it was\n", "tool": "tool\n"})
    root = mounted.root
    write(
        root, {"edited": "first\n", "same": "same\n", "gone": "gone\n", "moved": "moved\n", "restored": "x"}
    )
    mounted.checkpoint("good")
    copy = write(world.folder / "copy", contents(root))
    write(root, {"edited": "first\nsecond\n", "new": "new\n", "build/output": "", "restored": "as it was\n"})
    for name in ("gone", "deleted"):
        (root / name).unlink()
    (root / "moved").rename(root / "docs/moved")
    (root / "tool").chmod(0o755)
    (diff,) = world.json("diff", mounted.path, "--since", "good")["bindings"]
    assert {change["path"]: change["action"] for change in diff["changes"]} == {
        **dict.fromkeys(("edited", "restored", "tool"), "modified"),
        **dict.fromkeys(("gone", "deleted"), "deleted"),
        "new": "added",
        "docs/moved": "renamed",
    }
    patch = io.BytesIO()
    mounted.write_patch(mounted.diff(since="good")[0], patch)
    subprocess.run(["git", "apply"], input=patch.getvalue(), cwd=copy, check=True)
    assert contents(copy) | {"build/output": b""} == contents(root)
    assert (
        "no checkpoint named none" in world.cli("diff", mounted.path, "--since", "none", status=None).stderr
    )
