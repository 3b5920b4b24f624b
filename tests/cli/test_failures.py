"""Each failure is one line and an exit code of its own, and leaves nothing behind."""

import os
import socket

import pytest

from tests.cli.rig import leftovers, without_fuse
from tests.support.repos import git, write


def one_line(done, words):
    assert done.stderr.startswith("checkfu-mount: ")
    assert done.stderr.count("\n") == 1, done.stderr
    assert words in done.stderr


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("run missing", 66, "does not exist"),
        ("run repo --ref nowhere", 66, "nowhere"),
        ("run empty", 66, "commit"),
        ("run repo repo", 2, "NAME=SOURCE"),
        ("run ../up=repo", 65, "must be relative"),
        ("run git@example.invalid:a/b.git", 2, "HTTPS"),
        ("run https://me:s3cret@example.invalid/a/b", 2, "CHECKFU_GIT_TOKEN"),
        ("run http://[::1/a/b", 2, "not valid"),
        ("run repo --patch missing/p", 2, "cannot write"),
        ("run full --pull-request", 2, "goes with a Git source"),
        ("run repo --protect /ci", 2, "--pull-request"),
        ("run pipes", 66, "FIFO"),
        ("run --resume 12345678", 66, "checkfu-mount list"),
        ("mount full --source repo", 73, "busy"),
        ("mount new --source repo --state full", 2, "not empty"),
        ("mount new --source repo --state new/state", 2, "must not lie in one another"),
        ("mount new --token-file full/file", 2, "CHECKFU_BASE_URL"),
        ("status", 66, "nothing of yours is mounted"),
        ("unmount full", 66, "nothing of yours is mounted"),
    ],
)
def test_a_mistake(world, line, status, words):
    world.repo({"a": ""})
    git(world.folder, "init", "--quiet", "empty")
    write(world.folder, {"full/file": "mine", "pipes/a": ""})
    os.mkfifo(world.folder / "pipes/fifo")
    done = world.cli(*line.split(), status=status)
    one_line(done, words)
    assert "s3cret" not in done.stderr
    assert leftovers(world) + list(world.folder.glob("state/*/work/*")) == []
    assert not (world.folder / "new").exists()
    assert (world.folder / "full/file").read_text() == "mine"


def test_a_machine_without_fuse(world):
    done = without_fuse(world, "run", world.repo({"a": ""}), "--", "true")
    assert done.returncode == 71
    one_line(done, "there is no /dev/fuse; to mend it: ")
    assert leftovers(world) == []


def test_a_server_that_is_not_there(world):
    write(world.folder, {"token": "mount-token"})
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        env = {"CHECKFU_BASE_URL": url, "CHECKFU_API_KEY": "key"}
        for line in ("mount new --token-file token", "admit token --token-file t", f"run {url}/a/b"):
            one_line(world.cli(*line.split(), env=env, status=69), "127.0.0.1")
    assert leftovers(world) == []
    assert not (world.folder / "new").exists()


def test_tokens_that_are_wrong_dead_or_not_text(world):
    admitted = world.admit(world.repo({"a": ""}))
    token = admitted["token_file"].read_text()
    write(world.folder, {"wrong": "wrong", "wide": token.encode("utf-16"), "two": token * 2, "none": ""})
    world.cli("revoke", admitted["session_id"])
    cases = {"wrong": 77, admitted["token_file"]: 77, "wide": 2, "two": 2, "none": 2, "missing": 66}
    for name, status in cases.items():
        done = world.cli("mount", "new", "--token-file", name, status=status)
        one_line(done, "token" if status != 66 else "missing")
        assert token.strip() not in done.stderr
    assert leftovers(world) == []
