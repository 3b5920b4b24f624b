"""`run --from`: work that starts from other work."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from checkfu_mount import api
from checkfu_mount.api import embedded
from checkfu_mount.runtime.state import StateFolder
from tests.support.repos import commit, write
from tests.support.trees import contents
from tests.support.ways import needs_root

from .rig import sh, started

FILES = {"code": "one\n", "pkg/main": "main\n", ".gitignore": "deps/\n*.log\n.env\n"}
WORKS = ["base", "kept", "live"]
INSTALL = "mkdir -p deps/lib pkg/deps; echo lib > deps/lib/a; ln deps/lib/a pkg/deps/a; echo two >> code"


@pytest.fixture(autouse=True)
def _same_state_home(world, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", world.env["XDG_STATE_HOME"])


def keep(world, source, name="base", script=INSTALL, *options):
    world.cli("run", source, "--name", name, "--keep", *options, *sh(script))


def state(world, name):
    return StateFolder(Path(next(row["state"] for row in world.json("list") if row["name"] == name)))


def said(world, *arguments):
    return world.cli("run", *arguments).stdout


def plane_of(world, name):
    return {
        "CHECKFU_BASE_URL": embedded.base_url(state(world, name)),
        "CHECKFU_API_KEY": embedded.api_key(state(world, name)),
    }


@pytest.mark.parametrize("kind", ["repository", "folder"])
def test_a_fork_has_the_same_version_and_all_of_the_overlay_and_is_private(world, kind):
    source = world.repo(FILES) if kind == "repository" else write(world.folder / "repo", FILES)
    keep(world, source)
    (commit if kind == "repository" else write)(source, {"later": "published later"})
    change = "cat code pkg/deps/a; ls; echo mine >> deps/lib/a; cat pkg/deps/a; rm pkg/main"
    first = said(world, "--from", "base", "--name", "first", "--keep", *sh(change))
    assert first == "one\ntwo\nlib\ncode\ndeps\npkg\nlib\nmine\n"
    look = sh("cat deps/lib/a; ls pkg")
    assert said(world, "--from", "base", "--keep", *look) == "lib\ndeps\nmain\n"
    assert said(world, "--resume", "base", "--keep", *look) == "lib\ndeps\nmain\n"
    world.cli("unmount", "--discard", "base")
    assert said(world, "--from", "first", "--patch", "out.patch", *look) == "lib\nmine\ndeps\n"
    patch = (world.folder / "out.patch").read_text()
    assert ("+two" in patch, "-main" in patch, "deps/" in patch) == (True, True, False)


def test_forks_start_side_by_side_and_share_their_content(world):
    keep(
        world,
        world.repo(FILES),
        "base",
        "mkdir deps; head -c 8000000 /dev/urandom > deps/large; git commit -qm c --allow-empty",
    )
    with ExitStack() as stack:
        script = sh("git status --porcelain; git log --format=%s -1; wc -c < deps/large")
        runs = [
            stack.enter_context(started(world, "run", "--from", "base", "--name", name, "--keep", *script))
            for name in "abcd"
        ]
        results = [(*run.communicate(), run.returncode) for run in runs]
    assert [(out, status) for out, _, status in results] == [("c\n8000000\n", 0)] * 4, results
    total = subprocess.check_output(["du", "-scB1", *(state(world, name).path for name in ("base", *"abcd"))])
    assert int(total.split()[-2]) < 10_000_000
    assert len(world.json("checkpoint", "base", "--list")) == 1


def test_a_fork_starts_from_a_checkpoint_of_live_or_kept_work(world):
    place, look = world.folder / "mnt", sh("cat turn")
    world.cli("mount", place, "--source", world.repo(FILES), "--read-write", "--name", "live")
    with (place / "repo/turn").open("w", buffering=1) as turn:
        turn.write("1\n")
        world.cli("checkpoint", "live", "--name", "first")
        turn.write("2\n")
        assert said(world, "--from", "live", "--name", "child", "--keep", *look) == "1\n2\n"
        turn.write("3\n")
    assert said(world, "--from", "live@first", "--keep", *look) == "1\n"
    assert said(world, "--resume", "child", "--keep", *look) == "1\n2\n"
    world.cli("unmount", "live")
    assert said(world, "--from", "live@first", "--keep", *look) == "1\n"
    assert said(world, "--from", "live", "--keep", *look) == "1\n2\n3\n"


def test_each_resume_takes_a_checkpoint_that_kept_work_can_go_back_to(world):
    keep(world, world.repo(FILES))
    world.cli("run", "--resume", "base", "--keep", *sh("echo three >> code; rm -r deps"))
    (resumed,) = world.json("checkpoint", "base", "--list")
    assert world.cli("diff", "base", "--since", resumed["name"], "--patch").stdout.endswith(" two\n+three\n")
    world.cli("rollback", "base", "--to", resumed["name"])
    assert said(world, "--resume", "base", "--keep", *sh("cat code deps/lib/a")) == "one\ntwo\nlib\n"


def test_with_a_source_a_fork_takes_only_what_git_ignores(world):
    source = world.repo(FILES)
    more = "echo new > new; echo s > .env; echo l > old.log; cp code deps/copy"
    more += "; mv pkg/main deps/moved; mkdir d; echo l > d/x.log"
    keep(world, source, "base", f"{INSTALL}; {more}")
    commit(source, {".gitignore": "deps/\n", "code": "newer\n", ".env": "tracked now\n"})
    script = "git status --porcelain; find . -path ./.git -prune -o -print | sort | xargs"
    script += "; cat code .env deps/moved; stat -c %h deps/lib/a"
    done = world.cli("run", source, "--from", "base", "--name", "next", "--keep", *sh(script))
    assert done.stdout.splitlines() == [
        ". ./.env ./.gitignore ./code ./deps ./deps/copy ./deps/lib ./deps/lib/a ./deps/moved"
        " ./pkg ./pkg/deps ./pkg/deps/a ./pkg/main",
        *("newer", "tracked now", "main", "2"),
    ]
    assert world.json("diff", "next")["bindings"][0]["changes"] == []
    other = world.repo({".gitignore": "deps/\n"}, "other")
    assert said(world, other, "--from", "base", *sh("ls deps")) == "copy\nlib\n"


@pytest.mark.parametrize("withdrawal", ["revoke", "erase"])
@pytest.mark.parametrize("with_source", [False, True], ids=["whole", "with a source"])
def test_withdrawing_a_session_reaches_the_forks_of_its_forks(world, withdrawal, with_source):
    source = world.repo(FILES)
    keep(world, source, "base", "mkdir deps; echo planted-content > deps/file")
    world.cli("run", *[source] * with_source, "--from", "base", "--name", "child", "--keep", "--", "true")
    wait = sh("cat deps/file; read line; cat deps/file")
    with started(world, "run", "--from", "child", "--name", "grandchild", "--keep", *wait) as run:
        assert run.stdout.readline() == "planted-content\n"
        forked, env = state(world, "grandchild"), plane_of(world, "grandchild")
        done = world.json(withdrawal, state(world, "base").read().session_id, env=env)
        assert forked.read().session_id in [each["session_id"] for each in done["confirmed"]]
        assert len({each["session_id"] for each in done["confirmed"] + done["unconfirmed"]}) == 3
        found = subprocess.run(
            ["grep", "-rl", "planted-content", forked.bindings], capture_output=True
        ).stdout
        assert bool(found) == (withdrawal == "revoke")
        out, err = run.communicate("go\n")
    assert (out, "Permission denied" in err) == ("", True)
    for name in ("base", "child"):
        refused = world.cli("run", "--from", name, *sh("cat deps/file"), status=None)
        assert (refused.stdout, refused.returncode != 0) == ("", True)


def held_anywhere(world, text):
    return subprocess.run(["grep", "-rl", text, world.folder / "state"], capture_output=True).stdout != b""


@pytest.mark.parametrize(("withdrawal", "subject"), [("revoke", "Session"), ("erase", "tree")])
def test_a_withdrawal_reaches_the_forks_of_work_with_a_control_plane_of_its_own(world, withdrawal, subject):
    folder = write(world.folder / "repo", {"code": "planted-content\n"})
    world.cli("mount", "mnt", "--source", folder, "--read-write", "--name", "base")
    (world.folder / "mnt/repo/copy").write_text("planted-content\n")
    world.cli("run", "--from", "base", "--name", "middle", "--keep", "--", "true")
    world.cli("run", "--from", "middle", "--name", "kept", "--keep", "--", "true")
    wait = sh("cat code; read line; cat code copy")
    with started(world, "run", "--from", "middle", "--name", "live", "--keep", *wait) as run:
        assert run.stdout.readline() == "planted-content\n"
        world.cli("unmount", "--discard", "middle")
        env, names = plane_of(world, "base"), {state(world, n).read().session_id: n for n in WORKS}
        target = next(iter(names)) if subject == "Session" else world.json("tree", "list", env=env)[0]["id"]
        done = world.json(withdrawal, target, env=env)
        mounts = [sorted(names[each["session_id"]] for each in done[k]) for k in ("confirmed", "unconfirmed")]
        # Kept work has nothing open to close, but its overlay is erased only when it is next mounted.
        assert mounts == ([WORKS, []] if withdrawal == "revoke" else [["base", "live"], ["kept"]])
        for name in ("live", "kept"):
            assert any(state(world, name).plane.glob("content/shelves/*/*/*")) == (withdrawal == "revoke")
        out, err = run.communicate("go\n")
    assert (out, err.count("Permission denied") >= 2) == ("", True)
    refused = world.cli("run", "--resume", "kept", *sh("cat code copy"), status=None)
    assert (refused.stdout, refused.returncode != 0) == ("", True)


def test_a_fork_with_a_source_on_another_control_plane_is_held_to_its_parent(world):
    source = world.repo(FILES)
    world.cli("mount", "mnt", "--source", source, "--read-write", "--name", "base", "--state", "elsewhere")
    (world.folder / "mnt/repo/.env").write_text("planted-content\n")
    wait = sh("cat .env; read line; cat .env")
    with started(world, "run", source, "--from", "base", "--name", "child", "--keep", *wait) as run:
        assert run.stdout.readline() == "planted-content\n"
        assert (state(world, "child").read().in_store, held_anywhere(world, "planted-content")) == (
            True,
            True,
        )
        done = world.json("erase", state(world, "base").read().session_id, env=plane_of(world, "base"))
        assert (len(done["confirmed"]), held_anywhere(world, "planted-content")) == (2, False)
        assert run.communicate("go\n")[0] == ""


def test_a_fork_with_a_source_expires_no_later_than_its_parent(world):
    source, terms = world.repo(FILES), api.Terms(read_write=True, retention=600)
    with (
        api.mount(world.folder / "mnt", sources=source, terms=terms) as parent,
        api.fork(parent.state.path, sources=source) as forked,
    ):
        assert forked.state.read().expires_at == pytest.approx(parent.state.read().expires_at, abs=30)


def test_the_python_api_forks_work_on_a_server(world):
    parent = world.mounted(FILES)
    (parent.root / "new").write_text("parent's")
    parent.checkpoint("good")
    (parent.root / "new").write_text("later")
    server = {"base_url": world.server.url, "api_key": world.server.api_key}
    with api.fork(parent.state.path, checkpoint="good", **server) as forked:
        assert contents(forked.path / "repo") == contents(parent.root) | {"new": b"parent's"}
        assert forked.status().session_id != parent.status().session_id
        world.cli("erase", parent.admitted["bindings"][0]["file_tree_id"])
        assert list(forked.state.bindings.iterdir()) == []


def test_a_fork_that_cannot_be_made_says_why_and_leaves_nothing(world):
    source = world.repo(FILES)
    keep(world, source)
    for arguments, message in (
        (("--from", "base@none"), "no checkpoint named none"),
        (("--from", "base@"), "WORK@CHECKPOINT"),
        (("--from", "nobody"), "nobody"),
        (("--from", "base", "--resume", "base"), "--resume"),
        (("--from", "base", "--ref", "main"), "fixed when"),
        ((source, "--from", "base", "--read-only"), "--read-only"),
        ((source, "--from", "base", "--kernel-overlay"), "--kernel-overlay"),
    ):
        assert message in world.cli("run", *arguments, "--", "true", status=None).stderr, arguments
    assert [row["name"] for row in world.json("list")] == ["base"]


@needs_root("mount the kernel overlay")
def test_work_in_the_kernel_overlay_can_be_resumed_but_not_forked(world):
    keep(world, world.repo(FILES), "base", INSTALL, "--kernel-overlay", "--overlay-size", "16MiB")
    assert "uses --kernel-overlay" in world.cli("run", "--from", "base", "--", "true", status=None).stderr
    assert said(world, "--resume", "base", "--keep", *sh("cat deps/lib/a")) == "lib\n"
