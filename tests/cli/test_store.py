"""The user's store and its lingering processes: shared, bounded, and never in the way of a promise."""

import os
import random
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from checkfu_mount.core.git import blob_id
from checkfu_mount.host import processes
from tests.cli.rig import kept_id, leftovers, sh, started
from tests.support.repos import git, write
from tests.support.ways import needs_root
from tests.support.world import COMMAND, end_process, eventually

WAIT = sh("echo ready; read word; cat a")
BIG = random.Random(0).randbytes(2 << 20)
KEEP = ("--max-files=1", *sh("echo mine > b; echo mine > c"))


def store(world):
    return world.folder / "state/checkfu-mount/store"


def helpers(world):
    return world.json("store")["processes"]


def server(world):
    (pid,) = (pid for pid in helpers(world) if b"store_server" in Path(f"/proc/{pid}/cmdline").read_bytes())
    return pid


def live_sessions(world):
    with closing(sqlite3.connect(store(world) / "plane/plane.db")) as database:
        return database.execute("SELECT count(*) FROM sessions WHERE erased IS NULL").fetchone()[0]


def commit(repo, files):
    write(repo, files)
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--message", "next")


def test_runs_share_two_lingering_processes_that_list_shows_and_one_command_ends(world):
    repo = world.repo({"a": "one"})
    with ThreadPoolExecutor(3) as pool:
        said = pool.map(lambda _: world.cli("run", repo, *sh("cat a")).stdout, range(3))
        assert list(said) == ["one"] * 3
    first = helpers(world)
    assert len(first) == 2
    commit(repo, {"a": "two"})
    assert world.cli("run", repo, *sh("cat a")).stdout == "two"
    assert (helpers(world), leftovers(world)) == (first, [])
    listed = world.cli("list").stdout
    assert "The store holds" in listed
    assert f"pid {first[0]}, {first[1]}" in listed
    assert store(world).stat().st_mode & 0o777 == 0o700
    eventually(lambda: live_sessions(world) == 0)
    assert world.json("store", "--empty") == {"path": str(store(world)), "bytes": 0, "processes": []}
    assert (os.listdir(store(world)), world.processes()) == ([], [])


def test_they_exit_when_idle_but_not_under_a_mount(world):
    with started(world, "run", world.repo({"a": "one"}), *WAIT, env={"CHECKFU_LINGER": "0"}) as run:
        assert run.stdout.readline() == "ready\n"
        eventually(lambda: len(helpers(world)) == 1)
        assert "a mount is using the store" in world.cli("store", "--empty", status=73).stderr
        assert run.communicate("\n")[0] == "one"
    eventually(lambda: not world.processes())
    assert live_sessions(world) == 0


def test_kept_work_keeps_its_version_through_emptying_and_the_loss_of_its_source(world):
    repo = world.repo({"a": "one"})
    world.cli("run", repo, *KEEP, status=79)
    world.cli("run", world.repo({"big": BIG}, "other"), "--", "true")
    assert world.json("store")["bytes"] > len(BIG) > world.json("store", "--empty")["bytes"]
    repo.rename(world.folder / "moved")
    kept = world.cli("run", "--resume", kept_id(world), "--max-files=9", *sh("cat a b"))
    assert kept.stdout == "onemine\n"


def test_over_its_size_it_drops_what_no_work_needs(world):
    env = {"CHECKFU_STORE_SIZE": "3MiB", "CHECKFU_LINGER": "0"}
    for number in range(4):
        world.cli("run", world.repo({"big": BIG[number:]}, f"repo-{number}"), "--", "true", env=env)
        eventually(lambda: not world.processes())
    # What a run has just imported is spared for a while.
    assert len(BIG) < world.json("store")["bytes"] < 3 * len(BIG)


def test_discarded_work_is_erased_from_the_store(world):
    world.cli("run", world.repo({"a": "one"}), *KEEP, status=79, env={"CHECKFU_LINGER": "0"})
    eventually(lambda: not world.processes())
    assert live_sessions(world) == 1
    world.cli("unmount", "--discard", kept_id(world))
    assert live_sessions(world) == 0


def stored(world, content):
    """Whether the store has that file's content, which is deflated in a pack."""
    oid = blob_id(len(content), [content])
    return any(oid in index.read_bytes() for index in store(world).glob("plane/content/**/*.idx"))


def test_working_files_stay_for_as_long_as_work_that_has_them_and_the_commit_stays_on(world):
    repo = write(world.repo({"a": "one", ".gitignore": ".env\n"}), {".env": "s3cret", "a": "two"})
    bring, look = (repo, "--uncommitted", "--include", ".env"), sh("cat .env a; git log --format=%s")

    def held():
        return [stored(world, content) for content in (b"one", b"two", b"s3cret")]

    world.cli("mount", "mnt", "--source", *bring, "--read-write", "--name", "base")
    world.cli("run", "--from", "base", "--name", "fork", "--keep", "--", "true")
    world.cli("unmount", "--discard", "base")
    assert world.cli("run", *bring, *look).stdout == "s3crettwofirst\n"
    eventually(lambda: live_sessions(world) == 1)
    assert world.cli("run", "--resume", "fork", "--keep", *look).stdout == "s3crettwofirst\n"
    assert held() == [True, True, True]
    world.cli("unmount", "--discard", "fork")
    assert held() == [True, False, False]
    assert world.cli("run", *bring, *look).stdout == "s3crettwofirst\n"
    eventually(lambda: held() == [True, False, False])
    assert len(list(store(world).glob("plane/content/**/*.tree"))) == 1


def test_the_working_files_of_a_run_that_never_started_go_when_the_store_s_server_does(world):
    repo = write(world.repo({"a": "one"}), {".env": "s3cret"})
    world.cli("run", repo, "--include", ".env", "--", "true")
    eventually(lambda: not stored(world, b"s3cret"))
    # The first source is imported before the second turns out to be unusable.
    git(world.folder, "init", "--quiet", "empty")
    world.cli("run", repo, "empty", "--include", ".env", "--", "true", status=66, env={"CHECKFU_LINGER": "0"})
    eventually(lambda: not stored(world, b"s3cret"))


def test_a_server_that_dies_under_a_mount_is_started_again(world):
    with started(world, "run", world.repo({"a": "one"}), *WAIT) as run:
        assert run.stdout.readline() == "ready\n"
        end_process(server(world), signal.SIGKILL)
        assert run.communicate("\n")[0] == "one"
        assert run.returncode == 0


def test_a_command_with_other_settings_and_limits_gets_processes_that_have_them(world):
    repo = world.repo({"a": "one"})
    world.cli("mount", "first", "--source", repo)
    other = ["prlimit", "--nofile=777:777", "nice", "env", "LANG=other", COMMAND]

    def inherited(pid):
        limits, environment = (Path(f"/proc/{pid}/{name}").read_text() for name in ("limits", "environ"))
        return (
            " 777 " in limits,
            "LANG=other" in environment,
            os.getpriority(os.PRIO_PROCESS, pid) > os.nice(0),
        )

    # While the store's server is in use, it has a control plane of its own. Later it replaces the server.
    for place, shares in (("second", False), ("third", True)):
        world.cli("mount", place, "--source", repo, command=other)
        status = world.json("status", place)
        assert inherited(status["pid"]) == (True, True, True)
        assert (str(store(world)) in status["control_plane"]) == shares
        assert inherited(server(world)) == (shares,) * 3
        if not shares:
            world.cli("unmount", "first")


@needs_root("make a mount namespace")
def test_a_mount_appears_in_the_namespace_of_its_command(world):
    repo = world.repo({"a": "one"})
    world.cli("run", repo, "--", "true")
    script = f'"$0" mount inner --source {repo} >&2 && cat inner/repo/a && "$0" unmount inner >&2'
    assert world.cli(command=["unshare", "--mount", "sh", "-c", script, COMMAND]).stdout == "one"


def test_a_helper_is_not_used_once_other_code_is_installed(world):
    library = world.folder / "site-packages"
    library.mkdir()
    repo, env = world.repo({"a": ""}), {"PYTHONPATH": str(library)}
    world.cli("run", repo, "--", "true", env=env)
    before = server(world)
    ended = processes.pidfd_open(before)
    (library / "upgraded").mkdir()
    world.cli("run", repo, "--", "true", env=env)
    assert processes.has_ended(ended, 20)
    os.close(ended)
    assert len(helpers(world)) == 3


def test_what_must_vanish_with_its_work_stays_out_of_the_store(world):
    write(world.folder, {"folder/a": "one"})
    world.cli("run", "folder", "--", "true")
    world.cli("mount", "here", "--source", world.repo({"a": ""}), "--state", "elsewhere")
    assert not store(world).exists()


def test_a_relative_state_home_is_the_same_for_every_process(world):
    world.cli("run", world.repo({"a": ""}), "--", "true", env={"XDG_STATE_HOME": "state"})
    eventually(lambda: live_sessions(world) == 0)
    assert leftovers(world) == []
