"""User extended attributes, against a native folder."""

import os
import subprocess

from tests.support.repos import write
from tests.support.syscalls import outcome
from tests.support.ways import remount

FILES = {"file": "one", "folder/inner": "two"}


def exercise(root):
    (root / "new").touch()
    results = []
    for path in (root / "file", root / "folder", root / "new"):
        for call, *arguments in (
            (os.listxattr,),
            (os.getxattr, "user.a"),
            (os.setxattr, "user.a", b"1", os.XATTR_REPLACE),
            (os.setxattr, "user.a", b"\0\xff", os.XATTR_CREATE),
            (os.setxattr, "user.a", b"2", os.XATTR_CREATE),
            (os.setxattr, "user.empty", b""),
            (os.setxattr, "user.huge", bytes(60_000)),
            (os.setxattr, "unknown.a", b""),
            (os.getxattr, "user.a"),
            (os.getxattr, "user.empty"),
            (os.removexattr, "user.empty"),
            (os.removexattr, "user.empty"),
            (os.listxattr,),
        ):
            results.append(outcome(call, path, *arguments))
    subprocess.run(["cp", "-a", root / "file", root / "copy"], check=True)
    return [*results, os.getxattr(root / "copy", "user.a")]


def test_they_behave_as_on_a_disk_and_last_through_kills_remounts_and_rollbacks(world):
    mounted = world.mounted(FILES)
    file = mounted.root / "file"
    assert exercise(mounted.root) == exercise(write(world.folder / "native", FILES))
    mounted.kill()
    mounted.again()
    mounted.checkpoint("good")
    os.setxattr(file, "user.a", b"later")
    remount(mounted)
    assert os.getxattr(file, "user.a") == b"later"
    mounted.rollback("good")
    assert os.getxattr(file, "user.a") == b"\0\xff"
    assert [change.path for change in mounted.diff()[0].changes] == [b"copy", b"new"]
    assert outcome(os.setxattr, file, "trusted.a", b"") == ("EPERM" if os.geteuid() else "ENOTSUP")


def test_they_can_be_switched_off(world):
    root = world.mounted(FILES, mount_options=["--no-xattrs"]).root
    assert outcome(os.setxattr, root / "file", "user.a", b"") == "ENOTSUP"


def test_a_mount_that_cannot_be_written_has_none(world):
    root = world.mount(world.admit(world.repo(FILES))).root
    assert outcome(os.listxattr, root / "file") == "ENOTSUP"
