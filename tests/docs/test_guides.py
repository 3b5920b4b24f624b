"""The commands and programs in the README and the guides, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pages import ROOT, blocks, readme_session, without_sizes
from tests.support.trees import applied
from tests.support.world import COMMAND

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def execute(world, *command, status=0, folder=None):
    env = world.env | {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
    # Not pipes, which a server left in the background would hold open.
    with open(world.folder / "printed", "w+") as printed:
        options = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
        done = subprocess.run(command, cwd=folder or world.folder, env=env, **options)
        printed.seek(0)
        said = printed.read()
    assert done.returncode == status, said
    return said


def test_the_readme_commands_print_what_the_readme_shows(world):
    checkout = world.repo({"README.md": PAGES[0].read_bytes()}, "checkfu-mount")
    for command, shown in readme_session():
        said = execute(world, "sh", "-c", f"'{ROOT}'/{command}", folder=checkout)
        assert without_sizes(said).replace(str(world.folder), "~") == without_sizes(shown)
    assert (checkout / "NOTES.md").read_text() == "y\n"


def test_the_walk_through_works(world):
    repo = world.repo({"README.md": "hello\n"})
    said = execute(world, "bash", "-ec", "".join(blocks("docs/deployment.md")))
    assert " M README.md" in said
    assert re.search(r"cat\[\d+\] +denied .*the Session was revoked", said)
    assert applied(repo, (world.folder / "out.patch").read_bytes()) == {"README.md": b"hello\nmore\n"}
    assert world.mount_table() == []


def test_the_python_examples_work(world):
    repo = world.repo({"README.md": "hello\n"})
    assert world.server
    for program in blocks("docs/python-api.md"):
        execute(world, sys.executable, "-W", "error", "-c", program)
    assert applied(repo, (world.folder / "out.patch").read_bytes())["NOTES.md"] == b"hello\n"


def test_the_harness_settles_good_work_and_revokes_bad(world):
    repo = world.repo({"README.md": "hello\n"})
    assert world.server
    harness = [sys.executable, ROOT / "examples/harness.py", repo, "out.patch", "--", "sh", "-c"]
    execute(world, *harness, "id -u > who; git status --short")
    user = os.geteuid() or 65534
    assert applied(repo, (world.folder / "out.patch").read_bytes())["who"] == b"%d\n" % user
    assert "the Session was revoked" in execute(world, *harness, "touch a; false", status=1)
    assert world.json("list") == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
