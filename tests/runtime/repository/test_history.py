"""History in a mount: all that the frozen commit reaches, and nothing else."""

import random
import shutil
import subprocess
import threading

import pytest

from tests.support.github import running_github
from tests.support.probes import files_holding, outcome
from tests.support.repos import commit, git, write
from tests.support.ways import remount, ways
from tests.support.world import eventually

from .rig import same_in_both

STEPS = """
git log --format=fuller --stat --decorate; git tag --list -n; git describe; git describe --tags HEAD~1
git status --short --branch; git remote -v; git branch -vv --all; git rev-parse --is-shallow-repository
git blame notes; git show HEAD~1:notes; git show v1:gone; git log -p --follow -- moved
git bisect start HEAD v1; git bisect run test ! -e moved | grep -v ^running; git bisect reset
git revert --no-edit HEAD~1; git diff --stat origin/main...HEAD; git status --short --branch
git checkout --quiet v1; cat gone; git checkout --quiet -; git tag --delete light; git tag
git fsck --strict --no-dangling; git gc --quiet; git log --oneline; git fsck --strict --no-dangling
"""


def grown(world):
    source = world.repo({"notes": "one\n", "gone": "soon\n", "deep/er/file": "a\n" * 50})
    git(source, "tag", "--annotate", "--message", "the first", "v1")
    git(source, "rm", "--quiet", "gone")
    commit(source, {"notes": "one\ntwo\n"}, "second")
    git(source, "mv", "deep/er/file", "moved")
    commit(source, {}, "third")
    git(source, "tag", "light")
    commit(source, {"notes": "one\ntwo\nthree\n"}, "fourth")
    return source


def with_history(world, source, *options, **more):
    return world.mount(
        world.admit(source, "--history", "--read-write", *options, **more), "--overlay-size", "64MiB"
    )


def every_object(repository):
    return set(git(repository, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())


def reached(repository, *revisions):
    return set(git(repository, "rev-list", "--objects", "--no-object-names", *revisions).split())


@pytest.mark.parametrize("way", ways("checked", "kernel"))
def test_each_command_says_what_it_says_in_a_clone(world, way):
    source = grown(world)
    git(world.folder, "clone", "--quiet", source, "clone")
    mounted = with_history(world, source, *["--kernel-overlay"] * (way == "kernel"))
    same_in_both(world, STEPS, world.folder / "clone", mounted.root)
    remount(mounted)
    same_in_both(world, "git log --decorate; git fsck --no-dangling", world.folder / "clone", mounted.root)


def test_it_is_on_for_run_and_off_for_admit(world):
    source = grown(world)
    count = ("--", "git", "rev-list", "--count", "HEAD")
    assert world.cli("run", source, *count).stdout == "4\n"
    assert world.cli("run", source, "--no-history", *count).stdout == "1\n"
    root = world.mount(world.admit(source)).root
    assert (git(root, *count[2:]), git(root, "tag"), git(root, "remote")) == ("1", "", "")


def test_nothing_later_than_the_commit_or_beside_it_is_there(world):
    source = grown(world)
    fork = git(source, "rev-parse", "HEAD")
    git(source, "switch", "--quiet", "--create", "topic")
    tip = commit(source, {"topic": "mine\n"})
    git(source, "switch", "--quiet", "main")
    commit(source, {"notes": "one\ntwo\nthree\nthe answer\n"})
    git(source, "tag", "--annotate", "--message", "later", "v2")
    write(source, {"notes": "stashed"})
    git(source, "stash", "--quiet")
    # Packed, so that old objects are stored as differences from later ones.
    git(source, "gc", "--quiet")
    root = with_history(world, source, "--ref", "topic").root
    assert every_object(root) == reached(source, tip, "v1")
    assert git(root, "rev-parse", "main", "origin/main", "origin/HEAD", "origin/topic").split() == [
        fork
    ] * 3 + [tip]
    assert git(root, "diff", "--name-only", "origin/main...HEAD") == "topic"
    assert git(root, "tag").split() == ["light", "v1"]


def test_origin_is_the_sources_own_less_its_credential(world):
    upstream = grown(world)
    git(upstream, "branch", "--move", "develop")
    git(world.folder, "clone", "--quiet", upstream, "mine")
    source = world.folder / "mine"
    git(source, "remote", "set-url", "origin", "https://me:s3cret@host.invalid/a/b.git")
    commit(source, {"unpushed": ""})
    mounted = with_history(world, source)
    assert git(mounted.root, "remote", "get-url", "origin") == "https://host.invalid/a/b.git"
    same_in_both(world, "git status --short --branch; git log --oneline --decorate", source, mounted.root)
    assert files_holding(world.folder / "plane", b"s3cret") == []


def test_it_stays_whole_when_the_source_is_deleted_at_once(world):
    source = grown(world)
    expected = git(source, "log", "--patch", "--no-decorate")
    admitted = world.admit(source, "--history")
    shutil.rmtree(source)
    assert git(world.mount(admitted).root, "log", "--patch", "--no-decorate") == expected


def test_a_new_tag_shows_in_new_work_and_not_in_old(world):
    source = grown(world)
    earlier = with_history(world, source)
    git(source, "tag", "--annotate", "--message", "two", "v2")
    assert git(with_history(world, source).root, "describe") == "v2"
    earlier.unmount()
    earlier.again(world.admit("--session", earlier.admitted["session_id"]))
    assert git(earlier.root, "describe").startswith("v1-3-")


def test_a_fork_has_its_parents_history_whatever_became_of_the_source(world):
    source = grown(world)
    world.cli("run", source, "--name", "base", "--keep", "--", "git", "describe")
    git(source, "tag", "--annotate", "--message", "two", "v2")
    done = world.cli("run", "--from", "base", "--", "sh", "-ec", "git tag; git fsck --no-dangling")
    assert done.stdout == "light\nv1\n"


def test_later_commits_share_the_first_ones_pack_and_outlive_it(world):
    source = grown(world)
    first = with_history(world, source)
    packs = {path.name for path in (first.root / ".git/objects/pack").iterdir()}
    for turn in range(2):
        git(source, "rm", "--quiet", "--ignore-unmatch", "moved")
        commit(source, {"notes": f"turn {turn}\n", f"new/{turn}": str(turn)})
        later = with_history(world, source)
        assert len(packs & {path.name for path in (later.root / ".git/objects/pack").iterdir()}) >= 2
        assert every_object(later.root) == reached(source, "HEAD", "v1")
    git(later.root, "fsck", "--strict")


def test_a_log_fetches_little_and_revocation_and_erasure_reach_the_rest(world):
    planted = random.Random(1).randbytes(8 << 20)
    source = world.repo({"noise": planted})
    git(source, "rm", "--quiet", "noise")
    commit(source, {"file": ""}, "second")
    mounted = with_history(world, source)
    assert git(mounted.root, "log", "--format=%s").split() == ["second", "first"]
    assert mounted.status().bindings[0].fetched_bytes < 1 << 20
    (pack,) = (mounted.root / ".git/objects/pack").glob("*.pack")
    assert git(mounted.root, "cat-file", "-s", "HEAD~:noise") == str(len(planted))
    with pack.open("rb", buffering=0) as opened:
        before, needle = mounted.status().checks, opened.read(4096)[-64:]
        assert mounted.status().checks > before
        assert files_holding(world.folder / "plane", needle)
        world.cli("erase", mounted.admitted["bindings"][0]["file_tree_id"])
        assert outcome(opened.read, 1) == "EACCES"
    assert files_holding(world.folder / "plane", needle) + files_holding(world.folder / "state", needle) == []


@pytest.mark.parametrize("kind", ["--depth=2", "--shared", "--filter=blob:none"])
def test_a_source_that_lacks_objects_of_its_own_gives_what_it_has(world, kind):
    upstream = grown(world)
    git(upstream, "config", "uploadpack.allowFilter", "true")
    git(
        world.folder,
        "clone",
        "--quiet",
        kind,
        upstream if kind == "--shared" else f"file://{upstream}",
        "mine",
    )
    mounted = with_history(world, world.folder / "mine")
    steps = "git log --oneline --decorate; git describe --tags; git rev-parse --is-shallow-repository"
    same_in_both(world, steps, world.folder / "mine", mounted.root)
    assert len(mounted.admitted["bindings"][0]["missing"]) == (kind == "--filter=blob:none")


def test_without_its_source_a_version_is_shallow_and_status_says_why(world):
    source = grown(world)
    tree = world.admit(source)["bindings"][0]["file_tree_id"]
    shutil.rmtree(source)
    mounted = with_history(world, tree)
    sentence = f"the history is left out: there is no repository at {source}"
    assert mounted.admitted["bindings"][0]["missing"] == [sentence]
    assert git(mounted.root, "log", "--format=%s") == "fourth"
    assert sentence in world.cli("status", mounted.path).stdout


def test_a_hosts_history_comes_through_the_connection_and_then_only_what_is_new(world):
    source = grown(world)
    with running_github() as host:
        hosted = host.create(source)
        url, token = f"{host.url}/{hosted.name}.git", {"CHECKFU_GIT_TOKEN": host.token}
        git(world.folder, "clone", "--quiet", hosted.path, "clone")
        git(world.folder / "clone", "remote", "set-url", "origin", url)
        same_in_both(world, STEPS, world.folder / "clone", with_history(world, url, env=token).root)

        tip = commit(source, {"notes": "later\n"})
        git(source, "tag", "--annotate", "--message", "two", "v2")
        commit(source, {"notes": "too late\n"})
        git(source, "tag", "v3")
        hosted.push(source, "main", "--tags")
        # A fetch of the whole history would now fail.
        oldest = git(source, "rev-parse", "v1:gone")
        (hosted.path / "objects" / oldest[:2] / oldest[2:]).unlink()
        mounted = with_history(world, url, "--ref", "v2", env=token)
        assert git(mounted.root, "rev-parse", "origin/main") == tip
        assert every_object(mounted.root) == reached(source, "v1", "v2")
    assert files_holding(mounted.root / ".git", host.token.encode()) == []


def test_a_host_that_is_down_fails_git_for_that_time_only_and_holds_up_no_other_work(world, monkeypatch):
    with running_github() as host:
        url, serve = f"{host.url}/{host.create(grown(world)).name}", host._serve_git
        tree = world.admit(url, env={"CHECKFU_GIT_TOKEN": host.token})["bindings"][0]["file_tree_id"]
        monkeypatch.setattr(host, "_serve_git", lambda *_: (503, [], b""))
        mounted = world.mount(world.admit(tree, "--history", "--read-write"), "--deadline", "1s")
        log = subprocess.run(["git", "log"], cwd=mounted.root, env=world.env, capture_output=True, text=True)
        assert (log.returncode, log.stdout, "Input/output error" in log.stderr) == (128, "", True)
        assert "the history has to wait for its Git host" in world.cli("status", mounted.path).stdout
        (mounted.root / "new").write_text("work\n")
        assert "+work" in world.cli("diff", mounted.path, "--patch").stdout
        monkeypatch.setattr(host, "_serve_git", serve)
        eventually(lambda: outcome((mounted.root / ".git/packed-refs").read_text) != "EIO")
        assert git(mounted.root, "log", "--format=%s").split() == ["fourth", "third", "second", "first"]
        assert mounted.status().bindings[0].missing == []


def test_a_host_that_has_pruned_the_commit_gives_a_shallow_clone_and_run_says_so(world, monkeypatch):
    with running_github() as host:
        hosted, serve = host.create(world.repo({"a": ""})), host._serve_git
        other = world.repo({"b": ""}, "other")

        def pruning(request, *more):
            if b"want " in request.body and b"deepen" not in request.body:
                hosted.git("fetch", "--quiet", other, "+main:main")
                hosted.git("gc", "--quiet", "--prune=now")
            return serve(request, *more)

        monkeypatch.setattr(host, "_serve_git", pruning)
        command = ("--", "git", "rev-parse", "--is-shallow-repository")
        done = world.cli("run", f"{host.url}/{hosted.name}", *command, env={"CHECKFU_GIT_TOKEN": host.token})
    assert (done.stdout, "the history is left out" in done.stderr) == ("true\n", True)


def test_a_slow_host_delays_only_git_and_no_revocation(world, monkeypatch):
    with running_github() as host:
        url, serve = f"{host.url}/{host.create(grown(world)).name}", host._serve_git
        asked, may_answer = threading.Event(), threading.Event()

        def slowly(request, *more):
            if b"want " in request.body and b"deepen" not in request.body:
                asked.set()
                may_answer.wait(60)
            return serve(request, *more)

        monkeypatch.setattr(host, "_serve_git", slowly)
        try:
            mounted = with_history(world, url, env={"CHECKFU_GIT_TOKEN": host.token})
            assert asked.wait(60)
            assert (mounted.root / "notes").read_text() == "one\ntwo\nthree\n"
            with subprocess.Popen(
                ["git", "log"], cwd=mounted.root, env=world.env, stdout=subprocess.PIPE
            ) as log:
                with pytest.raises(subprocess.TimeoutExpired):
                    log.wait(1)
                assert world.json("revoke", mounted.admitted["session_id"])["unconfirmed"] == []
                assert (log.communicate(timeout=30)[0], log.returncode) == (b"", 128)
        finally:
            may_answer.set()
