"""Asking Git what an input means, and showing the same input to settlement."""

import atexit
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from checkfu_mount.core import manifest
from checkfu_mount.core.git import ISOLATED_ENVIRONMENT
from checkfu_mount.runtime.overlay.upper import Item
from checkfu_mount.runtime.settlement.view import View
from checkfu_mount.runtime.tree.frozen import FrozenTree, Stamp

_ENVIRONMENT = ISOLATED_ENVIRONMENT | {"PATH": os.environ["PATH"], "GIT_ALLOW_PROTOCOL": ""}
_EMPTY = manifest.Manifest(manifest.encode({}))


def ask_git(folder, *arguments, feed=b""):
    """What Git prints, or None if it refuses."""
    # A folder that is no repository must not stand for one above it.
    variables = _ENVIRONMENT | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    done = subprocess.run(["git", *arguments], cwd=folder, env=variables, input=feed, capture_output=True)
    return None if done.returncode else done.stdout


@cache
def lasting_folder(name):
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    atexit.register(shutil.rmtree, folder)
    return folder


@contextmanager
def repository(files):
    """An empty repository with these files, less any whose place an earlier one has taken."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for each in ("objects", "refs"):
            (folder / ".git" / each).mkdir(parents=True)
        for path, content in ({b".git/HEAD": b"ref: refs/heads/main\n"} | files).items():
            with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
                (file := folder / os.fsdecode(path)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
        yield folder


def view_of(folder):
    """Settlement's view of an empty version, in which the sandbox has written all that `folder` holds."""

    def item(path):
        facts = path.lstat()
        return Item(facts.st_mode, facts.st_size, None, path)

    snapshot = SimpleNamespace(
        root=lambda: item(folder),
        overrides=lambda above: ((os.fsencode(path.name), item(path)) for path in above.key.iterdir()),
        content=lambda file: file.key,
    )
    return View(FrozenTree(_EMPTY, None, Stamp(0, 0, 0, 1)), snapshot)
