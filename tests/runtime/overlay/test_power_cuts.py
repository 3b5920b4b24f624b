"""What is left of the work when the machine stops dead."""

import os
import subprocess

import pytest

from checkfu_mount.host import durable
from tests.support.power import SYNCED, Disk, cut_after_replacing, write_synced
from tests.support.repos import write
from tests.support.ways import needs_root, ways

pytestmark = needs_root("mount a disk image")


def sync_something_else(disk):
    write_synced(disk.mounted.root / "unrelated", "x")


def write_back_the_journal_alone(disk):
    for path in disk.mounted.state.bindings.glob("*/journal-*"):
        subprocess.run(["sync", path], check=True)


@pytest.mark.parametrize("way", ways())
def test_a_replaced_file_is_its_old_self_or_its_new_one(world, way):
    moments = [Disk.commit_host_journal, write_back_the_journal_alone, sync_something_else]
    assert cut_after_replacing(world, way, moments) >= {"by-rename", "by-truncation", ".git/refs/heads/main"}


@pytest.mark.parametrize("way", ways())
def test_what_was_synced_is_there(world, way):
    disk = Disk(world, way, {"log": "first\n"})
    root = disk.mounted.root
    (root / "folder").mkdir()
    write_synced(root / "folder/new", SYNCED)
    log = os.open(root / "log", os.O_WRONLY | os.O_APPEND | os.O_DSYNC)
    os.write(log, b"second\n")
    os.close(log)
    root = disk.restart(disk.cut())
    assert ((root / "folder/new").read_text(), (root / "log").read_text()) == (SYNCED, "first\nsecond\n")


def test_syncing_the_hosts_disk_keeps_everything(world):
    disk = Disk(world, "checked", {"file": "frozen\n"})
    write(disk.mounted.root, {"folder/new": SYNCED})
    with (disk.mounted.root / "file").open("a") as file:
        file.write("more\n")
    # What `sync` does to every disk.
    durable.sync_filesystem(disk.mounted.state.path)
    root = disk.restart(disk.cut())
    assert ((root / "folder/new").read_text(), (root / "file").read_text()) == (SYNCED, "frozen\nmore\n")


def test_a_file_whose_size_reached_the_disk_before_its_bytes_replaces_nothing(world):
    disk = Disk(world, "checked", {"file": ""})
    root = disk.mounted.root
    write_synced(root / "program", SYNCED)
    with (root / "program.new").open("w") as file:
        file.truncate(len(SYNCED))
        file.write(SYNCED.upper())
    (root / "program.new").rename(root / "program")
    write_back_the_journal_alone(disk)
    disk.commit_host_journal()
    assert (disk.restart(disk.cut()) / "program").read_text() in (SYNCED, SYNCED.upper())


def test_unmounting_puts_everything_on_the_disk(world):
    disk = Disk(world, "checked", {"file": ""})
    for number in range(100):
        (disk.mounted.root / str(number)).write_text(SYNCED)
    disk.mounted.unmount()
    image = disk.cut()
    disk.mounted.again()
    root = disk.restart(image)
    assert {(root / str(number)).read_text() for number in range(100)} == {SYNCED}
