"""The cache that daemons share: what it saves, and what it never keeps."""

import fcntl
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from checkfu_mount.core.limits import MIB
from tests.support.probes import cache_files, files_holding, outcome
from tests.support.repos import commit, git
from tests.support.ways import needs_root
from tests.support.world import Mounted, eventually

FILES = {f"d{n % 7}/f{n}": random.Random(n).randbytes(20_000) for n in range(200)}
FILES["large"] = random.Random(0).randbytes(3 * MIB)
SIZE = sum(map(len, FILES.values()))


def read_all(mounted, names=FILES):
    return {name: (mounted.root / name).read_bytes() for name in names}


def fetched(*mounts):
    return sum(each.status().bindings[0].fetched_bytes for each in mounts)


def kept(world):
    """At one instant: a prefetch may still be adding units and trimming others, which this lock holds up."""
    with ExitStack() as locks:
        for ledger in (world.folder / "state").glob("*/cache/ledger"):
            fcntl.flock(locks.enter_context(ledger.open()), fcntl.LOCK_EX)
        return sum({status.st_ino: status.st_size for status in map(os.stat, cache_files(world))}.values())


def on_this_host(world, content):
    folders = [world.folder / "state", *world.folder.glob("work-*")]
    return any(files_holding(folder, content[100:132]) for folder in folders)


def tree_of(admitted):
    return admitted["bindings"][0]["file_tree_id"]


def test_mounts_that_read_at_once_fetch_and_keep_one_copy_and_a_near_version_adds_little(world):
    admitted = world.admit(repo := world.repo(FILES))
    mounts = [world.mount(admitted) for _ in range(3)]
    with ThreadPoolExecutor(len(mounts)) as pool:
        assert all(found == FILES for found in pool.map(read_all, mounts))
    assert all(SIZE <= each < 1.02 * SIZE for each in (kept(world), fetched(*mounts)))
    commit(repo, {"d3/f3": b"changed", "d0/new": b"new"})
    world.cli("refresh", tree_of(admitted))
    near = world.mount(world.admit(tree_of(admitted)))
    assert (read_all(near) == FILES | {"d3/f3": b"changed"}) is True
    assert (fetched(near) < SIZE / 7, kept(world) < SIZE * 8 / 7) == (True, True)


def test_a_revoked_mount_reads_nothing_that_another_has_cached(world):
    first = world.admit(world.repo({"a": "alpha"}))
    revoked, other = world.mount(first), world.mount(world.admit(tree_of(first)))
    assert (other.root / "a").read_text() == "alpha"
    with (revoked.root / "a").open("rb", buffering=0) as opened:
        world.cli("revoke", first["session_id"])
        assert outcome(opened.read) == "EACCES"
    assert (other.root / "a").read_text() == "alpha"


def test_a_revocation_takes_from_the_disk_what_no_other_mount_may_read(world):
    secret = os.urandom(2000)
    first = world.admit(world.repo({"secret": secret}))
    second = world.admit(tree_of(first))
    revoked, other = world.mount(first), world.mount(second)
    assert (revoked.root / "secret").read_bytes() == secret
    world.cli("revoke", first["session_id"])
    assert ((other.root / "secret").read_bytes(), fetched(other)) == (secret, 0)
    assert on_this_host(world, secret)
    world.cli("revoke", second["session_id"])
    eventually(lambda: not cache_files(world))
    assert (on_this_host(world, secret), revoked.status().bindings[0].cached_bytes) == (False, 0)


@pytest.mark.parametrize("ending", ["erased", "unmounted", "killed", "killed and discarded"])
def test_what_only_one_version_has_leaves_the_cache_with_that_version_s_last_mount(world, ending):
    secret, shared = os.urandom(2000), os.urandom(2 * MIB)
    admitted = world.admit(repo := world.repo({"secret": secret, "shared": shared}))
    git(repo, "rm", "-q", "secret")
    commit(repo, {})
    world.cli("refresh", tree_of(admitted))
    old, new = world.mount(admitted), world.mount(later := world.admit(tree_of(admitted)))
    assert (read_all(old, ["secret", "shared"]) == {"secret": secret, "shared": shared}) is True
    assert ((new.root / "shared").read_bytes() == shared, fetched(new)) == (True, 0)
    assert on_this_host(world, secret)
    if ending == "erased":
        world.cli("erase", admitted["session_id"])
    elif ending == "unmounted":
        old.unmount()
    else:
        old.kill()
        assert on_this_host(world, secret)
        world.mount(later) if ending == "killed" else world.cli("unmount", old.state.path, "--discard")
    assert (on_this_host(world, secret), on_this_host(world, shared)) == (False, True)
    world.cli("erase", tree_of(admitted))
    assert (on_this_host(world, shared), cache_files(world)) == (False, [])


def test_zero_retention_content_is_never_on_the_disk(world):
    mounted = world.mount(world.admit(world.repo(FILES), "--zero-retention"))
    assert (read_all(mounted) == FILES) is True
    assert (cache_files(world), on_this_host(world, FILES["large"])) == ([], False)


def test_the_bound_holds_for_all_mounts_together(world):
    mounts = [world.mount(world.admit(world.repo(FILES, name)), "--cache-size", "4MiB") for name in "ab"]
    for mounted in (*mounts, *mounts):
        assert (read_all(mounted) == FILES) is True
        assert 0 < kept(world) <= 4 * MIB


@needs_root("mount a small filesystem")
def test_a_full_disk_does_not_fail_reads(world):
    (disk := world.folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "small", disk], check=True)
    world.env["XDG_STATE_HOME"] = str(disk)
    admitted = world.admit(world.repo(FILES), "--read-write")
    mounted = Mounted(world, admitted, world.folder / "mnt", disk / "work", ())
    assert outcome((disk / "filler").write_bytes, bytes(2 * MIB)) == "ENOSPC"
    for _ in range(2):
        assert (read_all(mounted) == FILES) is True
    assert mounted.status().bindings[0].authority == "live"
    mounted.unmount()
