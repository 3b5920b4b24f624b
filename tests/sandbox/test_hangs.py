"""Mounts that never answer. Each is a FUSE mount of the test's own, in a private namespace."""

import os
import subprocess

import pytest

from tests.support.repos import write

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can make the mounts that it needs"),
    pytest.mark.timeout(60),
]


def hang(user, name, kind="fuse", device="none"):
    place, descriptor = user.home / name, 3 + len(user.mounts)
    place.mkdir(exist_ok=True)
    options = f"fd={descriptor},rootmode=40000,user_id=0,group_id=0,allow_other"
    user.mounts.append(["eval", f"exec {descriptor}<>/dev/fuse"])
    user.mounts.append(["mount", "-cin", "-t", kind, "-o", options, device, place])
    return place


@pytest.fixture
def block_device(tmp_path):
    image = write(tmp_path, {"image": bytes(4096)}) / "image"
    device = subprocess.check_output(["losetup", "--find", "--show", image], text=True).strip()
    yield device
    subprocess.run(["losetup", "--detach", device], check=True)


def test_mounts_that_hang_below_home_do_not_keep_the_command_from_running(user, block_device):
    user.world.repo({"a": "read\n"}, "home/repo")
    hang(user, "server")
    # A disk's mount would get a throwaway layer, as a network's would, and so has to be looked into.
    hang(user, "stick", "fuseblk", block_device)
    far = hang(user, "far")
    (user.home / ".aws").symlink_to("far/aws")
    inside = "cat a; ls -A ~/far; echo written > ~/disk/new; cat ~/disk/new"
    env = {"PIP_CACHE_DIR": f"{far}/pip", "KUBECONFIG": f"{far}/kube", "PIP_CONFIG_FILE": f"{far}/pip.conf"}
    done = user.shell('timeout -s KILL 30 "$0" run repo -- sh -c "$1"', inside, env=env)
    assert done.stdout.split() == ["read", "written"]
    assert [line for line in done.stderr.splitlines() if "does not answer" in line] == [
        f"checkfu-mount: the mount at {far} does not answer, so the command finds it empty"
    ]


@pytest.mark.parametrize("user", ["root"], indirect=True)
def test_a_share_on_a_mount_that_hangs_is_refused(user):
    user.world.repo({"a": ""}, "home/repo")
    far = hang(user, "far")
    done = user.shell('timeout -s KILL 30 "$0" run repo --share far/cache -- true', status=71)
    assert f"the mount at {far} does not answer" in done.stderr


@pytest.mark.parametrize("user", ["root"], indirect=True)
def test_a_mount_inside_one_that_hangs_is_named_by_run_and_by_doctor(user):
    user.world.repo({"a": ""}, "home/repo")
    (user.home / "disk/inner").mkdir()
    # The inner mount comes first, since no path can be made in one that hangs.
    user.mounts = [["mount", "-t", "tmpfs", "none", user.home / "disk/inner"]]
    far = hang(user, "disk")
    script = 'timeout -s KILL 30 "$0" doctor & timeout -s KILL 30 "$0" run repo -- true; echo $?; wait'
    done = user.shell(script)
    said = f"the mount at {far} does not answer, and has another mount inside it"
    assert (said in done.stdout, said in done.stderr, "71" in done.stdout.split()) == (True, True, True)
