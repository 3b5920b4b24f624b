"""What differs from a disk because one mount holds several bindings."""

import os

from tests.support.repos import write
from tests.support.syscalls import outcome, rename

WHITEOUT = 4


def test_names_do_not_cross_bindings_and_the_folders_above_them_do_not_change(world):
    sources = [world.repo({"file": name}, name) for name in ("one", "other")]
    top = world.mount(world.admit(*sources, "--read-write")).path
    assert outcome(os.rename, top / "one/file", top / "other/new") == "EXDEV"
    assert outcome(os.link, top / "one/file", top / "other/new") == "EXDEV"
    assert outcome(os.mkdir, top / "third") == outcome(os.rename, top / "one", top / "third") == "EROFS"
    assert outcome(rename, top / "one/file", top / "one/new", WHITEOUT) == "EINVAL"
    assert outcome(os.setxattr, top, "user.note", b"") == "EROFS"
    assert not (top / "one/file").samefile(top / "other/file")


def test_every_change_to_a_read_only_binding_gives_erofs(world):
    root = world.mount(world.admit(write(world.folder / "plain", {"file": "1", "folder/inner": "2"}))).root
    file, new = root / "file", root / "new"
    changes = [
        (os.open, file, os.O_WRONLY),
        (os.open, file, os.O_RDONLY | os.O_TRUNC),
        (os.open, new, os.O_CREAT),
        (os.truncate, file, 0),
        (os.chmod, file, 0o600),
        (os.utime, file),
        (os.unlink, file),
        (os.rmdir, root / "folder"),
        (os.rename, file, new),
        (os.link, file, new),
        (os.symlink, "file", new),
        (os.mkdir, new),
        (os.mkfifo, new),
    ]
    assert [outcome(*change) for change in changes] == ["EROFS"] * len(changes)
    assert file.read_text() == "1"
