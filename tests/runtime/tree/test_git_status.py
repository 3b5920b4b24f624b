"""`git status` trusts the mount's change monitor and its untracked cache, and must still be exact."""

import mmap
import os
import random
import shutil
from contextlib import suppress

import pytest

from tests.support.repos import git, write
from tests.support.syscalls import EXCHANGE, rename
from tests.support.ways import remount, served, ways

FILES = {
    f"{folder}{name}": f"{folder}{name}\n" for folder in ("", "a/", "a/b/", "c/", "c/b/") for name in "xy"
}
FILES |= {".gitignore": "*.log\n", "a/.gitignore": "z\n", "c/b/.gitignore": "[ab]\n"}
# Without a lock it leaves the index, and so the monitor's token, as it was.
UNAIDED = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.untrackedCache=false")


def exact_status(root):
    status = git(root, "status", "--porcelain")
    assert status == git(root, *UNAIDED, "status", "--porcelain")
    return status.splitlines()


def map_and_write(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] ^= 1


def edit(root, chance):
    """One random change, which may well be one that the filesystem refuses."""
    found = [path for path in sorted(root.glob("[!.]*")) for path in (path, *sorted(path.rglob("*")))]
    one, other = (chance.choice(found or [root / "x"]) for _ in range(2))
    new = chance.choice([root, *(path for path in found if path.is_dir())]) / chance.choice("abcxyz")
    changes = [
        lambda: new.write_text(f"{chance.random()}"),
        lambda: write(new, {"b/z": "nested"}),
        lambda: one.write_text(f"{chance.random()}"),
        lambda: map_and_write(one),
        lambda: one.chmod(one.stat().st_mode ^ 0o100 * one.is_file()),
        lambda: one.unlink(),
        lambda: one.rename(new),
        lambda: rename(one, other, EXCHANGE),
        lambda: os.link(one, new),
        lambda: new.with_name(".gitignore").write_text(chance.choice(["x\n", "b/\n", ""])),
        lambda: shutil.rmtree(new),
    ]
    with suppress(OSError, ValueError):
        chance.choice(changes)()


@pytest.mark.parametrize("way", ways())
def test_status_is_exact_under_random_edits_and_remounts(world, way):
    mounted = served(world, world.repo(FILES | {".keep": "0"}), way)
    root, chance = mounted.root, random.Random(way)
    for turn in range(1, 46):
        for _ in range(chance.randint(1, 4)):
            edit(root, chance)
        if turn % 20 == 0:
            remount(mounted)
        if chance.random() < 0.5:
            # It takes the monitor's answer and looks for no untracked files.
            (root / ".keep").write_text(str(turn))
            git(root, "add", ".keep")
        exact_status(root)
        if turn % 9 == 0:
            git(root, "add", "--all")
            git(root, "commit", "--allow-empty", "--message", "so far")
            assert exact_status(root) == []


def test_new_files_show_though_another_command_was_told_to_look_at_everything(world):
    mounted = world.mounted(FILES)
    root = mounted.root
    surprises = {
        "renamed": lambda: (root / "c").rename(root / "d"),
        "linked": lambda: os.link(root / "y", root / "twin"),
        "remounted": lambda: remount(mounted),
    }
    for name, surprise in surprises.items():
        exact_status(root)
        write(root, {f"a/b/{name}": "", "x": name})
        surprise()
        git(root, "add", "x")
        assert f"?? a/b/{name}" in exact_status(root)


@pytest.mark.parametrize("monitor", [(), ("-c", "core.fsmonitor=false")])
def test_rules_that_the_first_index_leaves_unread_apply_below_them(world, monitor):
    root = world.mounted(FILES).root
    write(root, {"a/b/z": "ignored from above", "c/b/a": "ignored from beside", "c/z": ""})
    assert git(root, *monitor, "status", "--porcelain") == "?? c/z"


def test_untracked_files_follow_folders_that_change_places(world):
    root = world.mounted(FILES | {"a/b/only": ""}).root
    exact_status(root)
    rename(root / "a", root / "c", EXCHANGE)
    git(root, "add", "--update")
    assert "?? c/b/only" in exact_status(root)


def test_a_repository_made_inside_shows_as_untracked(world):
    root = world.mounted(FILES).root
    (root / "a/inner").mkdir()
    assert exact_status(root) == []
    git(root / "a/inner", "init", "--quiet")
    assert exact_status(root) == ["?? a/inner/"]


def test_status_is_exact_after_the_repository_moves_into_a_folder(world):
    root = world.mounted(FILES).root
    names = os.listdir(root)
    (root / "down").mkdir()
    for name in names:
        (root / name).rename(root / "down" / name)
    for _ in range(3):
        assert exact_status(root / "down") == []
    (root / "down/x").write_text("changed")
    assert exact_status(root / "down") == [" M x"]
