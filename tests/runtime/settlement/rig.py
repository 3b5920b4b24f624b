"""Reading a diff or a settlement as plain values."""

import io
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from checkfu_mount.core.git import ISOLATED_ENVIRONMENT
from tests.support.repos import IDENTITY, git
from tests.support.trees import applied


def patch_of(mounted, change, exclude=()):
    patch = io.BytesIO()
    mounted.write_patch(change, patch, exclude)
    return patch.getvalue()


def exported(mounted, change):
    """The source's contents once the patch is applied."""
    return applied(mounted.source, patch_of(mounted, change))


def left_out(change):
    return {entry.path.decode(): entry.reason for entry in change.left_out}


def git_children(pid):
    """The daemon's children that are judging ignore rules."""
    found = []
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with suppress(OSError):
            # Not while it is still `setpriv`, which may not have tied its life to the daemon's yet.
            found += [int(child)] * Path(f"/proc/{child}/cmdline").read_bytes().startswith(
                b"git\0check-ignore"
            )
    return found


def shell(folder, script, check=True):
    """Run `script` with none of the machine's Git settings. Returns its exit status."""
    environment = os.environ | ISOLATED_ENVIRONMENT | IDENTITY | {"HOME": str(folder.parent / "no-home")}
    environment |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "1700000000 +0100")
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0 or not check, done.stderr.decode(errors="replace")
    return done.returncode


class Twin:
    """A plain clone of a mount's source, in which the same things are done."""

    def __init__(self, mounted):
        self.mounted, self.clone = mounted, mounted.source.with_name("clone")
        git(mounted.source, "clone", "--quiet", mounted.source, self.clone)
        self.base = git(self.clone, "rev-parse", "HEAD")

    def run(self, script, check=True):
        assert shell(self.mounted.root, script, check) == shell(self.clone, script, check), script

    def compare(self):
        """Hold the mount's patch to what `git add -A` stages in the clone, and return the diff."""
        (diff,) = self.mounted.diff()
        listing = "git ls-files --stage >{0}; rm $GIT_INDEX_FILE"
        start = "export GIT_INDEX_FILE=$PWD/.git/other-index; "
        shell(
            self.clone, start + "cp -p .git/index $GIT_INDEX_FILE; git add -A; " + listing.format("../wanted")
        )
        self.clone.with_name("patch").write_bytes(patch_of(self.mounted, diff))
        applying = f"git read-tree {self.base}; git apply --cached --allow-empty ../patch; "
        shell(self.mounted.source, start + applying + listing.format("../got"))
        assert self.clone.with_name("got").read_text() == self.clone.with_name("wanted").read_text()
        return diff
