"""Each POSIX check on a native folder, its control, and then on files of the tree and on new ones."""

import os
import stat
import subprocess

import pytest

from tests.support.repos import write
from tests.support.syscalls import outcome
from tests.support.ways import IS_ROOT, SANDBOX_USER, acting_as, needs_root, served, ways
from tests.support.world import World

pytest.register_assert_rewrite("tests.runtime.fuse.posix_checks")
from tests.runtime.fuse.posix_checks import CHECKS, SEED  # noqa: E402

OWNER = SANDBOX_USER if IS_ROOT else os.geteuid()
USERS = [pytest.param(0, id="root", marks=needs_root("act as root")), pytest.param(OWNER, id="owner")]
# Where overlayfs itself differs from a disk, in ways that depend on the kernel's version.
NOT_OF_OVERLAYFS = {
    "a_folder_counts_its_subfolders_as_links",
    "a_write_leaves_the_times_of_its_folder",
    "a_range_can_be_copied_in_the_kernel",
}
CASES = [
    pytest.param(*way.values, check, marks=way.marks)
    for way in ways("native", "checked", "leased", "kernel")
    for check in CHECKS
    if way.values != ("kernel",) or check not in NOT_OF_OVERLAYFS
]


@pytest.fixture(scope="module")
def place():
    """Gives the root of a way's mount, or a native folder. Each check has a folder of its own in it."""
    cases = [f"{check}-{user}" for check in (*CHECKS, "sticky") for user in {0, OWNER}]
    files = {f"tree/{case}/{name}": content for case in cases for name, content in SEED.items()}
    with World(patience=900) as world:
        source = world.repo(files)
        roots = {"native": write(world.folder / "native", files)}
        subprocess.run(["chown", "-hR", f"{OWNER}:{OWNER if IS_ROOT else os.getegid()}", roots["native"]])

        def root_of(way):
            if way not in roots:
                shared = ("--uid", str(OWNER), "--allow-other") if IS_ROOT else ()
                roots[way] = served(world, source, way, *shared).root
            return roots[way]

        yield root_of


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize(("way", "check"), CASES)
def test_files_of_the_tree_behave_as_on_a_disk(place, way, user, check):
    folder = place(way) / f"tree/{check}-{user}"
    with acting_as(user):
        CHECKS[check](folder)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("user", USERS)
def test_new_files_behave_as_on_a_disk(place, user, check):
    folder = place("checked") / f"{check}-{user}"
    with acting_as(user):
        CHECKS[check](write(folder, SEED))


@needs_root("act as two users")
@pytest.mark.parametrize("way", ways("native", "checked", "kernel"))
def test_a_sticky_folder_keeps_each_users_files_from_the_others(place, way):
    folder = place(way) / "tree/sticky-0"
    with acting_as(OWNER + 1):
        assert outcome((folder / "mine").touch) == "EACCES"
    folder.chmod(0o1777)
    with acting_as(OWNER + 1):
        (folder / "mine").touch()
        assert outcome((folder / "file").unlink) == outcome((folder / "file").chmod, 0o777) == "EPERM"
        assert outcome((folder / "mine").rename, folder / "file") == "EPERM"
        assert outcome((folder / "file").write_text, "") == "EACCES"
        (folder / "mine").unlink()


@needs_root("make a device")
@pytest.mark.parametrize("way", ways("checked", "kernel"))
def test_devices_and_set_id_bits_have_no_effect(place, way):
    null = place(way) / "null"
    os.mknod(null, stat.S_IFCHR | 0o666, os.makedev(1, 3))
    assert (null.stat().st_rdev, outcome(null.read_bytes)) == (os.makedev(1, 3), "EACCES")
    assert os.statvfs(null).f_flag & os.ST_NOSUID
