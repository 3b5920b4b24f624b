"""Git, make and backup tools take a changed inode number for a changed file."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.syscalls import forget_names
from tests.support.ways import needs_root, remount, served, ways
from tests.support.world import end_process

NAMES = ("appended", "replaced", "moved", "linked", "changed-mode", "folder/file", "old/inside", "untouched")


def changed_in_every_way(world, way):
    """The mount, and each path's number, which no change has moved."""
    source = world.repo(dict.fromkeys(NAMES, "one"))
    mounted = served(world, source, way, size="16MiB")
    root = mounted.root

    def numbers():
        return {path: path.stat().st_ino for path in root.rglob("*") if ".git" not in path.parts}

    before = {path.name: number for path, number in numbers().items()}
    for name in ("appended", "folder/file", "old/inside"):
        with (root / name).open("a") as file:
            file.write("two")
    (root / "replaced").write_text("two")
    (root / "changed-mode").chmod(0o755)
    (root / "new-folder").mkdir()
    (root / "new").write_text("new")
    for name in ("moved", "old"):
        (root / name).rename(root / "new-folder" / name)
    os.link(root / "linked", root / "new-folder/linked")
    after = numbers()
    assert {path.name: number for path, number in after.items() if "new" not in path.name} == before
    return mounted, after


def require_numbers(numbers):
    # By name first: a listing would tell the kernel of the tree's files, and so hide a fault.
    # Twice, since the kernel revalidates a name only at its second use.
    for _ in range(2):
        assert {path: path.stat().st_ino for path in numbers} == numbers
    for folder in {path.parent for path in numbers}:
        listed = {Path(entry): entry.inode() for entry in os.scandir(folder) if entry.name != ".git"}
        assert listed.items() <= numbers.items()


@pytest.mark.parametrize("way", ways())
def test_written_moved_linked_and_new_files_keep_their_numbers_through_a_remount(world, way):
    mounted, numbers = changed_in_every_way(world, way)
    remount(mounted)
    require_numbers(numbers)
    assert (mounted.root / "new-folder/old/inside").read_text() == "onetwo"


@needs_root("mount the kernel overlay")
def test_copies_keep_their_numbers_whenever_the_kernel_forgets_their_originals(world):
    mounted, numbers = changed_in_every_way(world, "kernel")

    def forget_and_look():
        for place in (mounted.root, mounted.path):
            forget_names(place)
        require_numbers(numbers)

    forget_and_look()
    daemon = mounted.pid
    threads = Path(f"/proc/{daemon}/task").iterdir()
    (holder,) = (int(child) for thread in threads for child in (thread / "children").read_text().split())
    end_process(holder, signal.SIGKILL)
    forget_and_look()
    end_process(daemon, signal.SIGKILL)
    forget_and_look()
