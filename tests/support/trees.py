"""Folders as plain values, for comparing."""

import os
import stat
import tempfile
from pathlib import Path

from .repos import Link, Script, git


def contents(folder):
    """`{path: bytes | Link | Script}` of all that Git could hold, without `.git`."""
    found = {}
    for above, folders, names in os.walk(os.fsencode(folder)):
        folders[:] = [name for name in folders if name != b".git"]
        for name in (*folders, *names):
            path = Path(os.fsdecode(os.path.join(above, name)))
            key, mode = str(path.relative_to(folder)), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[key] = Link(os.readlink(path))
            elif stat.S_ISREG(mode):
                found[key] = Script(path.read_bytes()) if mode & stat.S_IXUSR else path.read_bytes()
    return found


def applied(source, patch):
    """The contents of a clone of `source` after `git apply`."""
    with tempfile.TemporaryDirectory() as clone:
        git(clone, "clone", "--quiet", source, ".")
        if patch:
            git(clone, "apply", "--whitespace=nowarn", input=patch)
        return contents(Path(clone))
