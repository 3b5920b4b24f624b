import re
import subprocess
from itertools import product

from checkfu_mount.core.git import Mode, blob_id, refuses
from tests.support.repos import git

STEMS = [
    b".git",
    b".GiT",
    b"git~1",
    b"git~2",
    b".g\xe2\x80\x8cit",
    b".gitmodules",
    b".GITMODULES",
    b".github",
]
STEMS += [
    b"gitmod~1",
    b"gitmod~5",
    b"gi7eba~9",
    b"gi7eb~12",
    b"~1234567",
    b"~123456",
    b".gitmodule\xef\xbb\xbfs",
]
STEMS += [b".gitattributes", b"gitatt~1", b"gi7d29~1", b".gitignore"]
ENDS = [b"", b".", b" .", b":x", b"x", b"\\x"]


def test_it_refuses_the_names_that_a_strict_fsck_does(tmp_path):
    git(tmp_path, "init", "--quiet", "--bare")
    names = map(b"".join, product([b"", b"a", b"a\\"], STEMS, ENDS))
    entries = list(product(names, [Mode.FILE, Mode.SYMLINK]))
    blob = git(tmp_path, "hash-object", "-w", "--stdin", input=b"#")
    assert blob == blob_id(1, [b"#"]).hex()
    feed = b"".join(b"%o blob %s\t%s\0\0" % (mode, blob.encode(), name) for name, mode in entries)
    trees = git(tmp_path, "mktree", "-z", "--batch", input=feed).split()
    said = subprocess.run(["git", "fsck", "--strict"], cwd=tmp_path, capture_output=True, text=True).stderr
    bad = set(re.findall(r"error in tree (\w+)", said))
    wrong = [entry for entry, tree in zip(entries, trees, strict=True) if refuses(*entry) != (tree in bad)]
    assert wrong == []


def test_a_folder_above_counts_too():
    assert refuses(b"a/.GIT/config", Mode.FILE)
    assert refuses(b"a/.gitmodules/b", Mode.FILE)
    assert not refuses(b"a/.github/.gitmodules", Mode.FILE)
