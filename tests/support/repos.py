"""Real Git repositories for tests."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from checkfu_mount.core.git import ISOLATED_ENVIRONMENT

IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}


class Link(NamedTuple):
    target: str


class Script(NamedTuple):
    content: bytes


def git(folder, *arguments, **options):
    """Run git in `folder` with no outside configuration, and return what it printed."""
    environment = os.environ | ISOLATED_ENVIRONMENT | IDENTITY
    done = subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return os.fsdecode(done.stdout).removesuffix("\n")


def write(folder, files):
    """Write `{path: bytes | str | Link | Script}` under `folder`."""
    for name, content in files.items():
        path = Path(folder, os.fsdecode(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content.target)
        elif isinstance(content, Script):
            path.write_bytes(content.content)
            path.chmod(0o755)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)


def commit(folder, files, message="change"):
    write(folder, files)
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def make_repo(folder, files):
    Path(folder).mkdir(parents=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    commit(folder, files, "first")
    return Path(folder)
