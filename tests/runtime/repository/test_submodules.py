"""Submodules are filled, with Git working in each, as far as the Principal's Connections reach."""

import shutil

import pytest

from tests.control_plane.api import Api
from tests.control_plane.store.test_checkout import IN_LFS, pointer
from tests.support.github import running_github
from tests.support.probes import outcome
from tests.support.repos import commit, git
from tests.support.trees import contents
from tests.support.ways import WAYS, ways

from .rig import same_in_both

FILES_ALLOWED = ("-c", "protocol.file.allow=always")
STEPS = """
git status --porcelain; git submodule status --recursive; git ls-files --recurse-submodules --stage
git submodule update --init --recursive; git grep --recurse-submodules deepest
git submodule foreach --recursive 'git log --oneline; git status --porcelain; git fsck --strict'
git -C vendor/lib/inner rev-parse --show-prefix --is-inside-work-tree; git -C vendor/lib remote get-url origin
echo more >> vendor/lib/lib.c; git status --porcelain=v2; git diff --submodule=diff
git -C vendor/lib commit --quiet --all --message mine; git status --short; git diff --submodule=log
git submodule update --recursive; git status -s; git -C vendor/lib checkout --quiet v1; git status -s
git submodule deinit --force --all; ls vendor/lib
git submodule --quiet update --init --recursive; git status --short
"""


def link(repository, path, url, pinned, name=None):
    for key, value in {"path": path, "url": url}.items():
        git(repository, "config", "--file", ".gitmodules", f"submodule.{name or path}.{key}", value)
    (repository / path).mkdir(parents=True)
    git(
        repository,
        "update-index",
        "--add",
        "--cacheinfo",
        f"160000,{git(pinned, 'rev-parse', 'HEAD')},{path}",
    )
    commit(repository, {}, f"add {path}")


def nested(world):
    inner, lib = world.repo({"file": "deepest\n"}, "inner"), world.repo({"lib.c": "one\n"}, "lib")
    link(lib, "inner", "../inner", inner)
    git(lib, "tag", "v1")
    commit(lib, {"lib.c": "two\n", "same": "in both\n"})
    top = world.repo({"main.c": "", "same": "in both\n"}, "top")
    link(top, "vendor/lib", "../lib", lib)
    return top


def hosted_pair(world, host, other_host):
    """The URL of a repository with a submodule on each host."""
    near, far, top = (world.repo({"file": name}, name) for name in ("near", "far", "top"))
    link(top, "near", f"../{host.create(near).name.partition('/')[2]}.git", near)
    link(top, "far", f"{other_host.url}/{other_host.create(far).name}.git", far)
    return f"{host.url}/{host.create(top).name}.git"


@pytest.mark.parametrize("way", ways("checked", "kernel"))
def test_each_command_says_what_it_says_in_a_recursive_clone(world, way):
    top = nested(world)
    git(world.folder, *FILES_ALLOWED, "clone", "--quiet", "--recursive", top, "clone")
    mounted = world.mount(
        world.admit(top, "--read-write", "--history", *WAYS[way]), "--overlay-size", "64MiB"
    )
    assert contents(mounted.root / "vendor/lib/inner") == contents(world.folder / "clone/vendor/lib/inner")
    assert mounted.diff()[0].changes == []
    same_in_both(world, STEPS, world.folder / "clone", mounted.root)


def test_a_clones_own_submodules_are_used_though_their_urls_lead_nowhere(world):
    git(world.folder, *FILES_ALLOWED, "clone", "--quiet", "--recursive", nested(world), "mine")
    for name in ("top", "lib", "inner"):
        shutil.rmtree(world.folder / name)
    git(world.folder / "mine", "worktree", "add", "--quiet", "../linked")
    for source in ("mine", "linked"):
        done = world.cli("run", source, "--", "sh", "-c", "cat vendor/lib/inner/file; git status --short")
        assert done.stdout == "deepest\n"


def test_what_cannot_be_had_is_named_at_the_start_and_filled_once_it_can(world):
    top = nested(world)
    (world.folder / "inner").rename(world.folder / "away")
    command = ("run", top, "--", "sh", "-c", "ls vendor/lib/inner; git status --short")
    done = world.cli(*command)
    assert done.stdout == ""
    assert "a submodule is left empty: vendor/lib/inner (there is no repository at" in done.stderr
    (world.folder / "away").rename(world.folder / "inner")
    done = world.cli(*command)
    assert (done.stdout, "left empty" in done.stderr) == ("file\n", False)


@pytest.mark.parametrize("name", ["../../escape", "a/../b", "lib/hooks", "x/.git"])
def test_a_name_that_would_misplace_a_git_folder_is_refused(world, name):
    top, lib = world.repo({"file": ""}, "top"), world.repo({"file": ""}, "lib")
    link(top, "lib", "../lib", lib)
    link(top, "other", "../lib", lib, name)
    admitted = world.admit(top)
    (sentence,) = admitted["bindings"][0]["missing"]
    assert sentence.startswith("a submodule is left empty: other")
    root = world.mount(admitted).root
    assert ((root / "lib/file").exists(), list((root / "other").iterdir())) == (True, [])


def test_a_repository_on_a_host_cannot_name_one_on_the_servers_machine(world):
    private, top = world.repo({"file": "private"}, "private"), world.repo({"file": ""}, "top")
    link(top, "stolen", str(private), private)
    world.admit(private)
    with running_github() as host:
        admitted = world.admit(f"{host.url}/{host.create(top).name}", env={"CHECKFU_GIT_TOKEN": host.token})
    assert list((world.mount(admitted).root / "stolen").iterdir()) == []
    assert "no Connection that may be used leads to" in admitted["bindings"][0]["missing"][0]


@pytest.mark.parametrize("withdrawn", ["the Connection", "the permission"])
def test_another_host_needs_a_connection_of_its_own_whose_withdrawal_closes_the_binding(world, withdrawn):
    with running_github() as host, running_github() as other_host:
        api, url = Api(world.server, world.server.api_key), hosted_pair(world, host, other_host)
        tree = world.admit(url, env={"CHECKFU_GIT_TOKEN": host.token})["bindings"][0]["file_tree_id"]

        def filled(mounted):
            return sorted(path.parent.name for path in mounted.root.glob("*/file"))

        without = world.mount(world.admit(tree))
        assert filled(without) == ["near"]
        connection = api.connect(other_host.url, token=other_host.token)["id"]
        mounted = world.mount(world.admit(tree, "--history"))
        assert filled(mounted) == ["far", "near"]
        assert git(mounted.root / "far", "log", "--format=%s") == "first"

        reply = api.revoke(connection if withdrawn == "the Connection" else api.grant_on(connection))
        assert [each["run_id"] for each in reply["confirmed"]] == [mounted.admitted["run_id"]]
        assert outcome((mounted.root / "far/file").read_text) == "EACCES"
        assert (without.root / "near/file").read_text() == "near"
        # The server still holds it, and gives it to nobody who lacks that Connection.
        assert filled(world.mount(world.admit(tree))) == ["near"]


def test_run_names_at_its_start_all_that_it_could_not_get_from_hosts(world):
    in_lfs = {".gitattributes": IN_LFS, "a.dat": pointer(b"content").encode()}
    with running_github() as host, running_github() as other_host:
        near, far = world.repo(in_lfs, "near"), world.repo({"file": ""}, "far")
        top = world.repo(in_lfs | {".lfsconfig": f"[lfs]\n\turl = {other_host.url}/lfs\n"}, "top")
        link(top, "near", f"{host.url}/{host.create(near).name}.git", near)
        link(top, "far", far_url := f"{other_host.url}/{other_host.create(far).name}.git", far)
        url, script = f"{host.url}/{host.create(top).name}", "echo started >&2"
        done = world.cli("run", url, "--", "sh", "-c", script, env={"CHECKFU_GIT_TOKEN": host.token})
    at_the_start = done.stderr.partition("started")[0]
    for sentence in (
        "could not be had (.lfsconfig is not followed) shows as its pointer: a.dat",
        "could not be had shows as its pointer: a.dat (in near)",
        f"left empty: far (no Connection that may be used leads to {far_url}; run `git submodule update",
    ):
        assert sentence in at_the_start
