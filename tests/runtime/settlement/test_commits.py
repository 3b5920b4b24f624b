"""The agent's commits come out whole, in a pushed branch and in a file, or as one that says why."""

import io
import random

import pytest

from checkfu_mount.api.commits import import_commits
from checkfu_mount.wire.settlement import Outcome
from tests.runtime.settlement.rig import exported, shell
from tests.support.gitea import running_gitea
from tests.support.github import running_github
from tests.support.repos import git, write

FILES = {"a": "one\n", "dir/b": "b\n", "dir/deep/c": "c\n", ".gitattributes": "*.key filter=git-crypt\n"}
LOG = ["log", "--topo-order", "--format=%T %an <%ae> %ad%n%B"]
SERIES = """
    echo two >a; echo gone >temporary; git add -A; git commit -qm 'First: é' -m 'Why, @all.'
    git switch -qc side; git mv dir moved; git commit -qm Side --author 'Other One <o@example.invalid>'
    git switch -q main; git rm -q temporary; git checkout -q HEAD~ -- a; git commit -qm Undo
    git merge -q --no-edit side; git branch -qd side; git commit -q --allow-empty -m Empty
"""
# Each is undone by the next commit, so that the net change is harmless.
FAULTS = {
    "the policy protects .gitlab-ci.yml": "echo secret >.gitlab-ci.yml",
    "notes is excluded": "echo secret >notes",
    "over the bound of 10 MiB a file": "truncate -s 11M secret",
    "70 files changed": "for n in $(seq 69); do echo secret >$n; done",
    "new.key has not been through its filter": "echo secret >new.key",
}


def imported(mounted, change):
    """A clone of the source, and the last of the exported commits in it."""
    clone = mounted.source.with_name("imported")
    git(mounted.source, "clone", "--quiet", ".", clone)
    mounted.write_commits(change, archive := io.BytesIO())
    return clone, import_commits(archive, clone)


@pytest.mark.parametrize("last", ["true", "git gc -q"])
def test_commits_keep_their_trees_authors_and_messages_and_the_rest_comes_last(mount, last):
    mounted = mount(FILES, "--pull-request")
    shell(mounted.root, f"{SERIES} {last}; echo rest >rest")
    wanted = git(mounted.root, *LOG)
    (settled,) = mounted.settle()
    assert (len(settled.commits), settled.squashed, settled.complete) == (5, None, True)
    for repository, tip in ((mounted.source, settled.receipt.branch), imported(mounted, settled)):
        assert git(repository, *LOG, f"{tip}^") == wanted
        assert git(repository, "show", "--name-only", "--format=%s", tip).split("\n")[::2] == [
            "Commit what was left uncommitted",
            "rest",
        ]
        git(repository, "fsck", "--strict")


@pytest.mark.parametrize("reason", FAULTS)
def test_a_series_that_cannot_go_whole_becomes_one_commit_that_lists_it(world, reason):
    mounted = world.mounted(FILES, "--pull-request")
    script = f"""echo two >a; {FAULTS[reason]}; git add -A; git commit -qm Careless
        git rm -qr .; git checkout -q HEAD~ -- .; echo two >a; git commit -qam Tidy"""
    shell(mounted.root, script)
    (settled,) = mounted.settle(["notes"])
    assert (reason in settled.squashed, "in the commit 'Careless'" in settled.squashed) == (True, True)
    pushed = git(mounted.source, "log", "--format=%B", "--patch", f"main..{settled.receipt.branch}")
    assert pushed.startswith("Careless (and 1 more commit)\n\n* Careless\n\n* Tidy\n\nCheckfu-Session")
    assert ("+two" in pushed, "secret" in pushed) == (True, False)


@pytest.mark.parametrize("asked_at", ["admit", "settle"])
def test_squash_makes_one_commit(world, asked_at):
    mounted = world.mounted(FILES, "--pull-request", *["--squash"] * (asked_at == "admit"))
    shell(mounted.root, SERIES)
    said = world.cli("settle", mounted.path, *["--squash"] * (asked_at == "settle")).stdout
    assert ("commit by Other One: Side" in said, "go out as one, because --squash" in said) == (True, True)
    assert git(mounted.source, "rev-list", "--count", "--branches", "^main") == "1"


def test_an_amended_base_is_squashed_onto_the_commit_that_was_mounted(world):
    mounted = world.mounted(FILES)
    shell(mounted.root, "echo two >a; git commit -qa --amend -m Amended")
    (settled,) = mounted.settle()
    assert "do not all descend" in settled.squashed
    clone, tip = imported(mounted, settled)
    assert git(clone, "log", "--format=%s", tip).split("\n") == ["Amended", "first"]


def test_commits_made_beside_hidden_paths_land_on_the_real_commit_and_keep_them(world):
    mounted = world.mounted(FILES | {"dir/.env": "secret"}, "--pull-request", "--hide", ".env")
    shell(mounted.root, "git rm -qr dir; git commit -qm Remove; echo two >a; git commit -qam Edit")
    (settled,) = mounted.settle()
    for repository, tip in ((mounted.source, settled.receipt.branch), imported(mounted, settled)):
        assert git(repository, "log", "--format=%s", tip).split() == ["Edit", "Remove", "first"]
        assert git(repository, "ls-tree", "-r", "--name-only", f"{tip}^", "dir") == "dir/.env"


def test_the_user_of_run_raises_a_pull_requests_bound_with_the_option_that_the_refusal_names(world):
    repo = world.repo(FILES)
    script = "touch $(seq 65); git add -A; git commit -qm Many"
    said = world.cli("run", repo, "--pull-request", "--name", "w", "--", "sh", "-c", script, status=79).stderr
    assert ("bound is 64" in said, "`--max-files 65` on `run`" in said, "--exclude" in said) == (
        True,
        True,
        False,
    )
    world.cli("run", "--resume", "w", "--max-files", "65", "--", "true")
    assert git(repo, "log", "--format=%s", "--branches", "^main") == "Many"


def test_an_included_file_does_not_go_out_in_a_commit_under_another_name(world):
    repo = write(world.repo({"a": "one\n", ".gitignore": ".env\n"}), {".env": "s3cret\n"})
    script = "mv .env settings; echo two >a; git add -A; git commit -qm Careless"
    said = world.cli("run", repo, "--include", ".env", "--patch", "p", "--", "sh", "-c", script).stderr
    assert "settings came from --include" in said
    assert [b"s3cret" in (world.folder / name).read_bytes() for name in ("p", "p.commits")] == [False, False]


def test_a_forged_object_never_goes_out(world):
    mounted = world.mounted(FILES, "--pull-request")
    script = """echo draft >a; git commit -qam Draft; draft=$(git rev-parse HEAD:a)
        echo two >a; git commit -qam Two
        other=$(echo forged | git hash-object -w --stdin); cd .git/objects
        cp -f ${other::2}/${other:2} ${draft::2}/${draft:2}"""
    shell(mounted.root, script)
    (settled,) = mounted.settle()
    assert ("is damaged" in settled.squashed, settled.receipt.outcome) == (True, Outcome.BRANCH_PUSHED)


def test_a_submodule_that_is_moved_in_the_index_is_pushed_at_its_new_commit(world):
    source = world.repo(FILES)
    git(source, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    git(source, "commit", "--quiet", "--message", "a submodule")
    mounted = world.mount(world.admit(source, "--pull-request"))
    git(mounted.root, "update-index", "--cacheinfo", f"160000,{'2' * 40},vendor")
    assert git(source, "rev-parse", f"{mounted.settle()[0].receipt.branch}:vendor") == "2" * 40


LFS = {".gitattributes": "*.dat filter=lfs -text\n"}
DATA = {name: random.Random(name).randbytes(5000) for name in ("first", "second", "third")}
USE_LFS = "git lfs install --local --skip-repo; "


def change_lfs_files(root):
    write(root, {"new.dat": DATA["first"]})
    shell(root, USE_LFS + "git add -A; git commit -qm Data")
    write(root, {"new.dat": DATA["second"], "uncommitted.dat": DATA["third"]})


def assert_checks_out_with_lfs(repository, tip):
    assert git(repository, "show", f"{tip}:uncommitted.dat").startswith("version https://git-lfs")
    for revision, wanted in ((f"{tip}^", ["first"]), (tip, ["second", "third"])):
        shell(repository, USE_LFS + f"git checkout -q {revision}")
        assert [path.read_bytes() for path in sorted(repository.glob("*.dat"))] == [
            DATA[name] for name in wanted
        ]


def test_lfs_content_reaches_a_local_store_a_file_of_commits_and_the_patch(world):
    mounted = world.mounted(LFS, "--pull-request")
    change_lfs_files(mounted.root)
    (settled,) = mounted.settle()
    assert exported(mounted, settled)["new.dat"] == DATA["second"]
    clone, tip = imported(mounted, settled)
    git(clone, "remote", "remove", "origin")
    assert_checks_out_with_lfs(clone, tip)
    assert_checks_out_with_lfs(mounted.source, settled.receipt.commit)


def test_lfs_content_is_uploaded_to_the_host_and_the_pull_request_tells_of_the_commits(world):
    with running_gitea() as host:
        repo = host.create(LFS)
        url = f"{host.url}/{repo.name}.git"
        mounted = world.mount(world.admit(url, "--pull-request", env={"CHECKFU_GIT_TOKEN": host.token}))
        change_lfs_files(mounted.root)
        (settled,) = mounted.settle()
        assert settled.receipt.outcome is Outcome.PULL_REQUEST_OPENED, settled.receipt.detail
        git(world.folder, "clone", "--quiet", url.replace("//", f"//x-access-token:{host.token}@"), "fresh")
        assert_checks_out_with_lfs(world.folder / "fresh", settled.receipt.commit)
        (pull,) = repo.pulls()
    assert pull.title == "Data"
    assert pull.body.startswith("    * Data\n\n    Principal: ")


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_lfs_content_is_not_sent_where_clones_will_not_look_for_it(world, is_elsewhere):
    with running_github() as host:
        repo = host.create(LFS)
        url = f"{host.url}/{repo.name}"
        mounted = world.mount(world.admit(url, "--pull-request", env={"CHECKFU_GIT_TOKEN": host.token}))
        address = f"{url}{'-assets' * is_elsewhere}.git/info/lfs".replace("//", "//user:s3cret@")
        write(mounted.root, {"new.dat": DATA["first"], ".lfsconfig": f"[lfs]\n\turl = {address}\n"})
        done = world.cli("settle", mounted.path, status=None)
        said = done.stdout + done.stderr
        # This host takes no LFS content, which only a settlement that gets as far as sending finds out.
        assert (".lfsconfig keeps those at" in said, "s3cret" in said) == (is_elsewhere, False), said
        assert (mounted.status().bindings[0].receipt is None, repo.branches()) == (is_elsewhere, {})
    assert "new.dat" in world.cli("diff", mounted.path, "--patch").stdout


def test_nothing_is_pushed_to_a_host_that_takes_no_lfs_content(world):
    with running_github() as host:
        repo = host.create(LFS)
        url = f"{host.url}/{repo.name}.git"
        mounted = world.mount(world.admit(url, "--pull-request", env={"CHECKFU_GIT_TOKEN": host.token}))
        write(mounted.root, {"new.dat": DATA["first"]})
        (settled,) = mounted.settle()
        assert (settled.receipt.outcome, repo.branches(), settled.complete) == (Outcome.FAILED, {}, False)
    assert "the change has files for Git LFS" in settled.receipt.detail
