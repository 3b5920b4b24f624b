"""The container recipe of docs/deployment.md, as it is written, on podman with runc."""

import shutil
import signal
import subprocess

from checkfu_mount.api import Mount
from tests.support.pages import blocks
from tests.support.ways import needs_root
from tests.support.world import COMMAND, end_process

# Podman keeps all its state in the test's folder. In place of an image, this machine's /usr gives it a shell.
ENGINE = """
checkfu-mount() { "$COMMAND" "$@" >&2; }
podman() {
    command podman --root "$PWD/podman" --runroot "$RUN" --tmpdir "$RUN/tmp" --storage-driver vfs \\
        --runtime runc --cgroup-manager cgroupfs --events-backend none "$@"
}
mkdir -p root/usr root/etc root/mnt
ln -s usr/bin usr/lib usr/lib64 root
parent=$PWD/sandbox
trap 'checkfu-mount unmount --discard "$parent/session"' EXIT
"""
IMAGE = """--rm --interactive --network none --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 \\
    --volume /usr:/usr:ro --rootfs "$PWD/root" sh"""


@needs_root("share a mount and start podman")
def test_a_container_without_capabilities_goes_on_through_a_crash_and_stops_at_a_revocation(world):
    admitted = world.admit(world.repo({"README.md": "one\ntwo\nthree\n"}), "--read-write")
    shutil.copy(admitted["token_file"], world.folder / "run.token")
    (recipe,) = blocks("docs/deployment.md", "tested: container")
    command = ["unshare", "--mount", "bash", "-ec", ENGINE + recipe.replace("IMAGE", IMAGE)]
    env = world.env | {"COMMAND": COMMAND, "RUN": str(world.folder / "run")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=world.folder, env=env, **pipes) as container:

        def inside(line):
            print(f"{{ {line}; }} 2>&1 | tr '\\n' ' '; echo", file=container.stdin, flush=True)
            return container.stdout.readline().split()

        print("cd /mnt/session/repo; exec 3<README.md", file=container.stdin)
        assert inside("id -u; grep CapBnd /proc/self/status") == ["1000", "CapBnd:", "0" * 16]
        assert inside("echo kept > new; head -c 4 <&3") == ["one"]

        (listed,) = world.json("list")
        end_process(Mount.find(listed["state"]).status().pid, signal.SIGKILL)
        assert inside("head -c 4 <&3; cat new; git status --short") == ["two", "kept", "??", "new"]

        assert len(world.json("revoke", admitted["session_id"])["confirmed"]) == 1
        for line in ("head -c 4 <&3", "cat new", "ls"):
            assert inside(line)[-2:] == ["Permission", "denied"]
    assert container.returncode == 0
