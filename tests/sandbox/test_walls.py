"""Every credential and socket here is made by the test, in a home of its own."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cli.rig import leftovers, sh, without_namespaces
from tests.support.repos import git, write
from tests.support.trees import contents

FILES = {"README.md": "hello\n", ".env": "s3cret\n"}
CONNECT = """
import socket, sys
for path in sys.argv[1:]:
    print("open" if socket.socket(socket.AF_UNIX).connect_ex(path) == 0 else "shut")
"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make the mounts that it needs")


@pytest.fixture
def elsewhere():
    """A folder that anybody can write, and that is under neither home nor a temporary folder."""
    parent = "/run" if os.geteuid() == 0 else Path(__file__).parent
    with tempfile.TemporaryDirectory(dir=parent, prefix="checkfu-test-") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def listen(stack, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    server = stack.enter_context(socket.socket(socket.AF_UNIX))
    server.bind(str(path))
    server.listen()
    path.chmod(0o777)
    return path


def test_the_sources_path_shows_the_mount_and_no_other_copy_is_in_reach(user):
    lender = user.world.repo(FILES, "home/lender")
    git(user.home, "clone", "--quiet", "--shared", lender, "main")
    main = user.home / "main"
    git(main, "worktree", "add", "--quiet", "trees/ours")
    git(main, "worktree", "add", "--quiet", "../theirs")
    ours = main / "trees/ours"
    script = f"""
        cat {ours}/README.md; echo new > {ours}/new; cat new
        cat {ours}/.env {main}/.env ~/theirs/.env 2>&1 | grep -c 'No such file'
        find {main} ~/theirs ~/lender/.git/objects ~/.local/state/checkfu-mount -type f | grep -vc {ours}
        touch {main}/x 2>&1 | grep -c Read-only"""
    done = user.run(ours, "--hide", ".env", "--patch", "p", script=script)
    assert done.stdout.split() == ["hello", "new", "3", "0", "1"]
    assert b"+new" in (user.home / "p").read_bytes()
    assert not (ours / "new").exists()


@as_root
def test_a_bind_mount_is_no_second_way_to_the_source_or_a_credential(user, elsewhere):
    user.world.repo(FILES, "home/repo")
    write(user.home, {".netrc": "s3cret", "notes": "open"})
    user.mounts.append(["mount", "--bind", user.home, elsewhere])
    script = f"cat {elsewhere}/notes; grep -rl s3cret {elsewhere} | wc -l"
    assert user.run("repo", "--hide", ".env", script=script).stdout == "open0\n"


def test_credentials_and_their_sockets_and_variables_are_hidden(user, elsewhere):
    user.world.repo({"a": ""}, "home/repo")
    stores = [".ssh/id_ed25519", ".git-credentials", ".netrc", ".config/gh/hosts.yml", ".aws/credentials"]
    stores += [".docker/config.json", ".cargo/credentials.toml", ".pypirc", "dotfiles/kube/config"]
    write(user.home, dict.fromkeys(stores, "s3cret"))
    (user.home / ".kube").symlink_to("dotfiles/kube")
    write(user.home, {".npmrc": "registry=https://npm.test/\n//npm.test/:_authToken=s3cret\n"})
    write(elsewhere, {"key.json": "s3cret", "pip.conf": "index-url = https://me:s3cret@pip.test/\n"})
    with ExitStack() as stack:
        places = [user.home / "agent", elsewhere / "engine", elsewhere / "runtime/bus", elsewhere / "other"]
        agent, engine, _, _ = [listen(stack, place) for place in places]
        env = {
            "SSH_AUTH_SOCK": str(agent),
            "DOCKER_HOST": f"unix://{engine}",
            "XDG_RUNTIME_DIR": str(elsewhere / "runtime"),
            "GOOGLE_APPLICATION_CREDENTIALS": str(elsewhere / "key.json"),
            "PIP_CONFIG_FILE": str(elsewhere / "pip.conf"),
            "AWS_SECRET_ACCESS_KEY": "s3cret",
            "AWS_REGION": "kept",
        }
        connect = f"{sys.executable} -c '{CONNECT}' {' '.join(map(str, places))}"
        assert user.shell(connect).stdout.split() == ["open"] * 4
        script = f"""
            {connect}; grep -Rls s3cret ~ {elsewhere} | wc -l
            env | grep -c 's3cre[t]\\|AUTH_SOCK\\|DOCKER_HOST'
            cat ~/.npmrc $PIP_CONFIG_FILE; echo $AWS_REGION
            echo mine > ~/.netrc; touch $XDG_RUNTIME_DIR/mine; cat ~/.netrc"""
        assert user.run("repo", script=script, env=env).stdout.splitlines() == [
            *("shut", "shut", "shut", "open", "0", "0"),
            *("registry=https://npm.test/", "index-url = https://pip.test/", "kept", "mine"),
        ]
        script = f"{connect}; echo $SSH_AUTH_SOCK; cd; grep -Rls s3cret .aws .ssh .config"
        shares = ["--share", agent, "--share", ".aws", "--share", ".config"]
        done = user.run("repo", *shares, script=script, env=env, status=2)
        assert done.stdout.split() == ["open", "shut", "shut", "open", str(agent), ".aws/credentials"]
    assert (user.home / ".netrc").read_text() == "s3cret"


def test_a_login_made_while_the_command_runs_stays_hidden(user):
    user.world.repo({"a": ""}, "home/repo")
    inside = (
        "echo > ~/pipes/started; cat ~/pipes/go; cat ~/.git-credentials ~/.aws/* 2>&1 | grep -c 'No such'"
    )
    script = """mkdir pipes; mkfifo pipes/started pipes/go
        "$0" run repo --share pipes -- sh -c "$1" & cat pipes/started
        mkdir .aws; echo s3cret | tee .git-credentials > .aws/credentials; echo > pipes/go; wait $!"""
    assert user.shell(script, inside).stdout.split() == ["2"]


def test_writes_outside_the_mount_last_as_long_as_the_work_and_never_reach_the_host(user, elsewhere):
    user.world.repo({"a": ""}, "home/repo")
    write(user.home, {".profile": "old\n", "gone": "", ".cache/tool/old": "old\n", "kept/login": "old\n"})
    scratch = user.world.folder / "scratch"
    before = contents(user.home)
    first = f"""cd; sed -i s/old/new/ .profile; rm gone; echo more >> .cache/tool/old; echo new > kept/login
        echo scratch > {scratch}; echo disk > disk/file; mkdir -p go/mod; touch go/mod/x; chmod 0 go/mod
        touch {elsewhere}/x /usr/x /mnt/x 2>&1 | grep -c Read-only; kill -TERM $$"""
    second = f"cd; cat .profile .cache/tool/old {scratch} disk/file; ls gone 2>&1 | grep -c 'No such'"
    script = """"$0" run repo --share kept --name job --keep -- sh -c "$1"; ls disk
        "$0" run --resume job -- sh -c "$2" """
    done = user.shell(script, first, second)
    assert done.stdout.split() == ["3", "new", "old", "more", "scratch", "disk", "1"]
    dropped = "are dropped with the work: ~/.cache/tool, ~/.profile, ~/disk, ~/go, ~/gone, /tmp;"
    assert done.stderr.count(dropped) == 2, done.stderr
    after = {path: data for path, data in contents(user.home).items() if not path.startswith(".local")}
    assert (after, scratch.exists()) == (before | {"kept/login": b"new\n"}, False)
    assert list(user.home.glob(".local/state/checkfu-mount/work/*/layer")) == []


@as_root
def test_a_temporary_folder_below_another_users_takes_writes(user):
    user.world.repo({"a": ""}, "home/repo")
    own = write(user.world.folder / "users/own", {"x": ""})
    user.mounts = []
    user.shell("true")
    os.chown(own.parent, 12345, 12345)
    assert (
        user.run("repo", script="echo new > $TMPDIR/x; cat $TMPDIR/x", env={"TMPDIR": str(own)}).stdout
        == "new\n"
    )


def test_kept_work_resumes_after_its_source_has_gone(world, elsewhere):
    repo = world.repo(FILES, elsewhere / "repo")
    world.cli("run", repo, "--name", "job", "--keep", *sh("true"))
    shutil.rmtree(repo)
    assert world.cli("run", "--resume", "job", *sh("cat README.md")).stdout == "hello\n"


def test_another_mount_is_hidden_and_its_stopped_daemon_delays_nothing(world, elsewhere):
    repo, places = world.repo(FILES), [world.folder / "beside", elsewhere / "far"]
    daemons = []
    try:
        for place in places:
            daemons.append(world.json("mount", place, "--source", repo)["pid"])
            os.kill(daemons[-1], signal.SIGSTOP)
        done = world.cli("run", repo, "--", "find", *places, "-mindepth", "1", timeout=30)
    finally:
        for pid, place in zip(daemons, places, strict=False):
            os.kill(pid, signal.SIGCONT)
            world.cli("unmount", place)
    assert done.stdout == ""


def test_with_no_other_mount_in_it_home_is_one_layer_and_no_mountpoint_is_left(user):
    user.world.repo({"a": ""}, "home/repo")
    user.mounts = []
    script = """"$0" run repo --name job --keep -- sh -c 'rmdir ~/disk && echo removed'; "$0" list --json"""
    said, _, listed = user.shell(script).stdout.partition("\n")
    mountpoint = Path(json.loads(listed)[0]["mountpoint"])
    assert (said, mountpoint.is_relative_to(user.home)) == ("removed", user.is_root)
    assert mountpoint.exists() == user.is_root


def test_a_symlink_left_in_the_layer_leads_no_write_to_the_host(user, elsewhere):
    user.world.repo({"a": ""}, "home/repo")
    first = f"ln -s {elsewhere} ~/later"
    script = """"$0" run repo --name job --keep -- sh -c "$1"; mkdir -p later/sub
        "$0" run --resume job -- touch ~/later/x"""
    assert "Read-only" in user.shell(script, first, status=1).stderr
    assert list(elsewhere.iterdir()) == []


def test_the_command_cannot_take_the_walls_down_but_can_nest_a_sandbox(user):
    repo = user.world.repo(FILES, "home/repo")
    # A new `/proc` would let root change the kernel's settings.
    proc = "--bind /proc /proc" if user.is_root else "--proc /proc --unshare-pid"
    nested = f"--ro-bind / / --dev /dev {proc} --unshare-net --bind $PWD $PWD"
    script = f"""
        for line in 'umount -l {repo}' 'umount -l /mnt/session' 'mount -o remount,bind,rw /'; do
            $line 2>/dev/null || unshare -Urm $line 2>/dev/null || echo held
        done
        test -w /proc/sys/kernel/core_pattern || echo held
        bwrap {nested} sh -c 'echo one > one'; bwrap --unshare-user {nested} sh -c 'cat one; id -u'
        test $(id -u) = 0 || grep -q 'CapEff:.0*$' /proc/self/status"""
    done = user.run(repo, script=script)
    *said, inside = done.stdout.split()
    assert (said, inside == "0") == (["held"] * 4 + ["one"], user.is_root), done.stderr
    assert "dropped" not in done.stderr


def test_no_network_leaves_only_a_loopback_of_its_own_at_every_turn(user):
    user.world.repo({"a": ""}, "home/repo")
    with socket.create_server(("127.0.0.1", 0)) as server:
        program = f"""import socket
own = socket.create_server(("127.0.0.1", 0))
print(*(socket.socket().connect_ex(to) == 0 for to in (own.getsockname(), {server.getsockname()})))"""
        script = """"$0" run repo --no-network --name job --keep -- "$1" -c "$2"
            "$0" run --resume job --keep -- "$1" -c "$2"
            "$0" run --resume job --network -- "$1" -c "$2" """
        done = user.shell(script, sys.executable, program)
    assert done.stdout.splitlines() == ["True False", "True False", "True True"]


def test_pip_and_npm_run_unchanged(user):
    package = {"tool/package.json": json.dumps({"name": "tool", "version": "1.0.0"}), "tool/index.js": ""}
    user.world.repo(package, "home/repo")
    with zipfile.ZipFile(user.home / "tool-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tool.py", "print('imported')")
        wheel.writestr("tool-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tool\nVersion: 1\n")
        wheel.writestr("tool-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tool-1.dist-info/RECORD", "")
    assert shutil.which("npm"), "scripts/setup installs it"
    script = f"""set -e; {sys.executable} -m pip -q install --no-index --target ~/lib ~/*.whl
        PYTHONPATH=~/lib {sys.executable} -m tool; npm --silent --offline pack ./tool
        npm --silent --offline install --global --prefix ~/.local ./tool-1.0.0.tgz
        ls ~/.local/lib/node_modules"""
    done = user.run("repo", script=script)
    assert done.stdout.split() == ["imported", "tool-1.0.0.tgz", "tool"]
    assert not any((user.home / name).exists() for name in ("lib", ".npm", ".local/lib"))


@as_root
def test_state_on_a_filesystem_that_cannot_hold_the_layer_keeps_it_in_memory(user):
    user.world.repo({"a": ""}, "home/repo")
    write(user.world.folder, {"lower/x": "", "upper/x": "", "spare/x": "", "home/.local/x": ""})
    folder = user.world.folder
    layers = f"lowerdir={folder}/lower,upperdir={folder}/upper,workdir={folder}/spare"
    user.mounts.append(["mount", "-t", "overlay", "-o", layers, "none", user.home / ".local"])
    done = user.run("repo", script="echo new > ~/new; cat ~/new")
    assert (done.stdout, (user.home / "new").exists()) == ("new\n", False)
    assert "writes to home and /tmp end with this turn" in done.stderr


def test_the_command_starts_with_the_signals_that_run_had(world):
    world.repo(FILES)
    show = ["grep", "^Sig[BI]", "/proc/self/status"]
    done = world.cli("run", "repo", "--", *show)
    assert done.stdout == subprocess.run(show, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("share", "reason"),
    [("missing", "does not exist"), ("repo/.git", "part of a source"), ("/", "needs that path")],
)
def test_a_share_that_cannot_be_is_refused_before_anything_is_mounted(world, share, reason):
    world.repo(FILES)
    assert reason in world.cli("run", "repo", "--share", share, *sh("true"), status=2).stderr
    assert leftovers(world) == []


@pytest.mark.parametrize(
    ("option", "risk"), [("--hide=.env", "read the hidden paths"), ("--no-network", "reach the network")]
)
def test_what_needs_walls_is_refused_without_them(world, option, risk):
    world.repo(FILES)
    done = world.cli("run", "repo", option, "--no-sandbox", *sh("echo ran"), status=2)
    assert (done.stdout, f"COMMAND could then {risk}" in done.stderr) == ("", True)
    assert leftovers(world) == []


def test_where_namespaces_are_forbidden_nothing_runs_unasked_and_only_new_work_is_dropped(world):
    world.repo(FILES)
    env, first = without_namespaces(world), ["run", "repo", "--name", "job", "--keep"]

    def refused(*arguments):
        done = world.cli(*arguments, *sh("echo ran"), env=env, status=71)
        assert done.stdout == ""
        assert re.search("to mend it: .*sudo .*--no-sandbox.*bwrap: No permissions", done.stderr, re.DOTALL)

    refused(*first)
    assert leftovers(world) == []
    done = world.cli(*first, "--no-sandbox", *sh("echo work > new"), env=env)
    assert "run --resume job --no-sandbox\n" in done.stderr
    refused("run", "--resume", "job")
    refused("run", "--from", "job", "--name", "fork", "--keep")
    assert [row["name"] for row in world.json("list")] == ["job"]
    assert world.cli("run", "--resume", "job", *sh("cat new")).stdout == "work\n"


@as_root
@pytest.mark.parametrize("user", ["ordinary"], indirect=True)
def test_a_mount_that_could_not_be_unmounted_is_refused_with_the_remedy(user):
    user.world.repo(FILES, "home/repo")
    user.shell("true")
    etc = user.world.folder / "etc"
    layers = f"lowerdir=/etc,upperdir={etc}/upper,workdir={etc}/work"
    user.mounts += [
        ["mkdir", "-p", etc / "upper", etc / "work"],
        ["mount", "-t", "overlay", "-o", layers, "none", "/etc"],
        ["rm", "-f", "/etc/mtab"],
    ]
    assert "to mend it: sudo ln -sf /proc/self/mounts" in user.run("repo", script="true", status=71).stderr


def test_any_other_failure_of_the_sandbox_never_runs_the_command_without_one(world):
    world.repo(FILES)
    env = without_namespaces(world)
    (world.folder / "bin/bwrap").write_text("#!/bin/sh\necho 'bwrap: Out of memory' >&2\nexit 1\n")
    done = world.cli("run", "repo", *sh("echo ran"), env=env, status=71)
    assert (done.stdout, "could not be built: bwrap: Out of memory" in done.stderr) == ("", True)
