"""A newcomer's first hour: the README and the install page, followed on a bare Debian root.

`DEBIAN_SUITE` and `DEBIAN_MIRROR` go to debootstrap, and `TESTS` to `scripts/test`.
"""

import os
import re
import shlex
import shutil
import ssl
import subprocess
from contextlib import contextmanager

from tests.support.pages import ROOT, blocks, readme_session, without_sizes

HOME = "/home/newcomer"
# What says where the package indexes are, and how to reach them.
PASSED_ON = re.compile(r"(https?|no)_proxy|PIP_INDEX_URL|UV_DEFAULT_INDEX|npm_config_registry", re.IGNORECASE)
CERTIFICATES = dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"), "/etc/outer-certificates")
# No user namespace can be made inside a chroot, so the folder becomes the true root of a mount namespace.
BOOT = """
    mount --bind . . && cd "$PWD"
    mount -t proc proc proc
    mount -t sysfs -o ro sysfs sys
    mount -t tmpfs -o mode=755 none run
    mount -t tmpfs -o mode=1777 none dev/shm
    mount -t devpts -o ptmxmode=666 devpts dev/pts
    mknod -m 666 dev/fuse c 10 229
    pivot_root . mnt && umount --lazy /mnt
    echo ready && read
"""


class Machine:
    """A running root, in which `newcomer` has sudo and a clone of this checkout's last commit."""

    def __init__(self, root, pid):
        self.root = root
        spaces = f"/proc/{pid}/ns"
        self._enter = ["nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]

    def shell(self, script, folder=HOME, user="newcomer", **variables):
        """What `script` printed. It must succeed."""
        env = {name: value for name, value in os.environ.items() if PASSED_ON.fullmatch(name)}
        env |= CERTIFICATES | {"PATH": "/usr/bin:/bin", "HOME": HOME, "LANG": "C.UTF-8"} | variables
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        command = [*self._enter, *become, "bash", "-ec", f"cd {folder}\n{script}"]
        # Not a pipe, which a process left in the background would hold open.
        with open(self.root.with_name("printed"), "w+") as printed:
            done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=printed, stderr=printed)
            printed.seek(0)
            said = printed.read()
        assert done.returncode == 0, f"{script}\n{said[-4000:]}"
        return said


@contextmanager
def bare_machine(world):
    assert os.geteuid() == 0, "only root can make the machine"
    root = world.folder / "root"
    suite, mirror = os.environ.get("DEBIAN_SUITE", "stable"), os.environ.get("DEBIAN_MIRROR", "").split()
    bootstrap = ["debootstrap", "--variant=minbase", "--include=sudo", suite, root, *mirror]
    subprocess.run(["unshare", "--mount", *bootstrap], check=True, stdout=subprocess.DEVNULL)
    for name in ("etc/hosts", "etc/resolv.conf"):
        shutil.copy(f"/{name}", root / name)
    shutil.copy(ssl.get_default_verify_paths().cafile, f"{root}{CERTIFICATES['SSL_CERT_FILE']}")
    (root / "etc/sudoers.d/newcomer").write_text(
        'newcomer ALL=(ALL) NOPASSWD: ALL\nDefaults env_keep += "http_proxy https_proxy no_proxy"\n'
    )
    # The network is this machine's, so no package may start its server.
    (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    (root / "usr/sbin/policy-rc.d").chmod(0o755)
    subprocess.run(["git", "clone", "--quiet", "--no-local", ROOT, f"{root}{HOME}/checkfu-mount"], check=True)
    # Every process and mount of the machine ends with its first process, which ends with its input.
    boot = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "bash", "-ec", BOOT]
    with subprocess.Popen(boot, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"ready\n"
        machine = Machine(root, first.pid)
        account = "/usr/sbin/useradd --shell /bin/bash newcomer; chown -R newcomer: ."
        machine.shell(f"{account}; ! command -v python3 git gcc fusermount3 bwrap", user="root")
        yield machine


def readme(world, _way):
    with bare_machine(world) as machine:
        checkout = f"{HOME}/checkfu-mount"
        for command, shown in readme_session():
            said = machine.shell(command, checkout).replace(HOME, "~")
            # The README leaves out what the first command says while it installs, and what apt adds to that.
            said = re.sub(r"^(setup|debconf): .*\n", "", said, flags=re.MULTILINE)
            assert without_sizes(said) == without_sizes(shown), said
        assert machine.shell("git status --short", checkout) == " M README.md\n?? NOTES.md\n"
        tests = os.environ.get("TESTS", "tests/docs tests/sandbox")
        return machine.shell(f"scripts/test {tests}", checkout).splitlines()[-1]


def installs(world, _way):
    (packages,) = blocks("docs/install.md", "tested: packages")
    (with_pip,) = blocks("docs/install.md", "tested: pip")
    (with_uv,) = blocks("docs/install.md", "tested: uv")
    (wheel,) = blocks("docs/install.md", "tested: wheel")
    with bare_machine(world) as machine:
        machine.shell(f"yes | {{ {packages} }}")
        machine.shell("python3 -m venv tools; tools/bin/pip install uv")
        path = f"{HOME}/.local/bin:/usr/bin:/bin"
        machine.shell("mkdir -p .local/bin; ln -s ~/tools/bin/uv .local/bin")
        machine.shell(wheel, f"{HOME}/checkfu-mount", PATH=path)
        built = machine.shell("mv checkfu-mount/dist .; echo ~/dist/*.whl").strip()
        for source in (built, f"git+file://{HOME}/checkfu-mount"):
            for install in (with_pip, with_uv):
                machine.shell(install, PATH=path, SOURCE=source)
                _take_a_turn(machine, path)
                machine.shell("rm -rf .local/bin/checkfu-mount .local/share/{checkfu-mount,uv/tools}")
    return "a wheel and a Git URL, with pip and with uv"


def _take_a_turn(machine, path):
    def shell(script):
        return machine.shell(script, f"{HOME}/project", PATH=path)

    machine.shell("rm -rf project; git init --quiet project; echo one > project/a")
    shell("git add a; git -c user.name=newcomer -c user.email=newcomer@localhost commit --quiet -m one")
    assert "ok    namespaces" in shell("checkfu-mount doctor")
    turn = shlex.quote("echo two >> a; git status --short")
    said = shell(f"checkfu-mount run . --name job --keep -- sh -c {turn}")
    assert "running in /mnt/session/project\n M a\n" in said, said
    assert "  M a\n" in shell("checkfu-mount diff job")
    assert shell("cat a") == "one\n"
    shell("checkfu-mount apply job")
    assert shell("cat a") == "one\ntwo\n"
    # The next install must start processes of its own.
    shell("checkfu-mount unmount --discard job; checkfu-mount store --empty")


JOBS = {"newcomer": readme, "installs": installs}
