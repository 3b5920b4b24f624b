"""A team's use of one server: the walk-through as it is written, and `admit` finding its Connection."""

import pytest

from checkfu_mount.cli.exits import Exit
from tests.docs.test_guides import execute
from tests.support.github import running_github
from tests.support.pages import blocks
from tests.support.repos import commit, git
from tests.support.world import eventually


@pytest.fixture(scope="module")
def host():
    with running_github() as host:
        yield host


def inventory(world):
    return [world.json(kind, "list") for kind in ("connection", "grant", "tree", "session")]


def test_the_walk_through_works(world, host):
    assert world.server
    repo = host.create(clone := world.repo({"README.md": "Hello.\n"}))
    (world.folder / "git.token").write_text(f"{host.token}\n")
    world.env |= {"HOST": host.url, "REPO": repo.name}
    keep = "declare -p bot_key grant branch > variables"
    said = execute(world, "bash", "-eo", "pipefail", "-c", "".join([*blocks("docs/team.md"), keep]))
    [(_, url, branch, *_)] = repo.pulls()
    assert url in said.splitlines()[-1]

    git(clone, "fetch", "--quiet", repo.git("rev-parse", "--absolute-git-dir"), branch)
    git(clone, "reset", "--hard", "FETCH_HEAD")
    repo.push(clone, f"{(reviewed := commit(clone, {'REVIEW': 'Say more.'}))}:refs/heads/{branch}")
    rest = "".join([". ./variables\n", *blocks("docs/team.md", "tested: after the review")])
    said = execute(world, "bash", "-eo", "pipefail", "-c", rest)
    assert repo.git("show", f"{branch}:README.md") == "Hello.\nA fix.\nAs the review asked."
    assert (repo.git("rev-parse", f"{branch}^"), len(repo.pulls())) == (reviewed, 1)
    assert "Permission denied\nclosed\n" in said
    assert [line.split()[2] for line in said.partition("DETAIL\n")[2].splitlines()][:11] == [
        *["created"] * 4, *["admitted", "settled", "writeback"] * 2, "revoked"
    ]  # fmt: skip
    assert host.token not in said
    assert world.mount_table() == []

    # The trails have outlived both mounts and their state folders.
    second, first = (row["id"] for row in world.json("session", "list"))
    assert "README.md by bash[" in world.cli("events", first).stdout
    assert "denied" in {
        entry["action"] for event in world.json("events", second) for entry in event["entries"]
    }


def test_admit_finds_the_connection_that_the_key_may_use(world, host):
    assert world.server
    repo, other = host.create({"a": "1"}), host.create({"b": "2"})
    world.json("connection", "create", host.url, "--name", "anonymous")
    connection = world.json("connection", "create", host.url, "--token-file", "-", input=host.token)["id"]
    bot = world.json("principal", "create", "bot")["id"]
    env = {"CHECKFU_API_KEY": world.json("key", "create", "--principal", bot)["secret"]}
    world.json("grant", "create", bot, connection, "--repository", repo.name, "--read-only")
    for caller in (None, env):
        assert (
            world.admit(f"{host.url}/{repo.name}", env=caller)["bindings"][0]["connection_id"] == connection
        )
    assert len(world.json("connection", "list")) == 2
    for arguments in ([f"{host.url}/{other.name}"], [f"{host.url}/{repo.name}", "--pull-request"]):
        refusal = world.cli("admit", *arguments, "--token-file", "t", env=env, status=Exit.DENIED)
        assert "grant create" in refusal.stderr


def test_an_admission_that_fails_leaves_nothing_behind_and_takes_nothing_away(world, host):
    known, fresh = world.repo({"a": "1"}, "known"), world.repo({"a": "2"}, "fresh")
    world.cli("erase", world.admit(known)["session_id"])
    (world.folder / "brief.txt").write_text("brief")
    before, stored = inventory(world), sorted(world.server.data.glob("content/owners/*"))
    private = f"{host.url}/{host.create({'a': '1'}).name}"
    world.cli("admit", known, fresh, "brief.txt", private, "--token-file", "t", status=Exit.NOT_FOUND)
    world.cli("admit", fresh, "--pull-request", "--zero-retention", "--token-file", "t", status=Exit.INVALID)
    assert (inventory(world), sorted(world.server.data.glob("content/owners/*"))) == (before, stored)


def test_a_failed_writeback_is_listed_and_counted_until_it_is_retried(world, host):
    def failed():
        text = execute(world, "curl", "-s", "--noproxy", "*", f"{world.server.url}/metrics")
        return float(text.partition('checkfu_server_writebacks{state="failed"} ')[2].split()[0])

    assert world.server
    repo = host.create({"a": "1"})
    world.json("connection", "create", host.url, "--token-file", "-", input=host.token)
    mounted = world.mount(world.admit(f"{host.url}/{repo.name}", "--pull-request"))
    (mounted.root / "a").write_text("2")
    hook = repo.reject_pushes("frozen")
    world.cli("settle", mounted.path, status=Exit.WRITEBACK_FAILED)
    [row] = world.json("session", "writebacks")
    assert (row["state"], "frozen" in row["detail"], failed()) == ("failed", True, 1)
    for command in (["session", "writebacks"], ["session", "runs"], ["session", "mounts"], ["tree", "list"]):
        assert repo.name in world.cli(*command).stdout
    hook.unlink()
    world.cli("retry", row["id"])
    eventually(lambda: not world.json("session", "writebacks"))
    assert (failed(), world.json("session", "list")[0]["pull_requests"]) == (0, [repo.pulls()[0][1]])
