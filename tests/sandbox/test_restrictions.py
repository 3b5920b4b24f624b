"""What is closed to the command besides files. Each socket, terminal and keyring here is the test's own."""

import json
import os
import socket
import sys

import pytest

from checkfu_mount.sandbox.inside import kernel
from tests.cli.rig import on_terminal, sh

CONNECT = """
import errno, socket, sys
own = socket.socket(socket.AF_UNIX)
own.bind("")
own.listen()
for name in (own.getsockname(), "\\0" + sys.argv[1]):
    print(errno.errorcode.get(socket.socket(socket.AF_UNIX).connect_ex(name), "open"))
"""
TYPE = """
import ctypes, errno, termios
libc = ctypes.CDLL(None, use_errno=True)
for request in (termios.TIOCSTI, termios.TIOCSTI | 1 << 32, termios.TIOCLINUX, termios.TIOCGWINSZ):
    failed = libc.ioctl(0, ctypes.c_ulong(request), ctypes.create_string_buffer(b"#", 8))
    print(errno.errorcode[ctypes.get_errno()] if failed else "done", end=",")
"""
# With `new`, it joins a session keyring of its own, adds a key, and becomes the rest of its arguments.
KEYS = """
import ctypes, os, sys
libc, session = ctypes.CDLL(None), ctypes.c_long(-3)
number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
if sys.argv[1:2] == ["new"]:
    assert libc.syscall(number(b"keyctl"), 1, None) > 0
    assert libc.syscall(number(b"add_key"), b"user", b"login", b"s3cret", 6, session) > 0
    os.execvp(sys.argv[2], sys.argv[2:])
print("found" if libc.syscall(number(b"keyctl"), 10, session, b"user", b"login", 0) > 0 else "none")
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root could change them")
def test_root_can_change_no_setting_of_the_kernel_through_any_mount(world):
    """It only asks what is writable, and writes nothing."""
    world.repo({"a": ""})
    script = """
        mkdir ~/new
        find /proc /sys/kernel /sys/fs -maxdepth 3 -path '/proc/[0-9]*' -prune -o -type f -writable -print
        for kind in 'proc --pid' 'sysfs --net' 'cgroup2 --cgroup'; do
            set -- $kind
            look='mount -t $0 none ~/new && test "$(find ~/new -maxdepth 3 -type f -writable)" && echo open'
            unshare --mount --fork $2 sh -c "$look" $1 || unshare -Ur --mount --fork $2 sh -c "$look" $1 ||
                echo $1 held
        done
        unshare --mount mount -t tmpfs none ~/new && echo 500 > /proc/self/oom_score_adj && echo own"""
    (world.folder / "home").mkdir()
    done = world.cli("run", "repo", *sh(script), env={"HOME": str(world.folder / "home")})
    assert done.stdout.splitlines() == ["proc held", "sysfs held", "cgroup2 held", "own"]


@pytest.mark.skipif(not kernel.can_scope_sockets(), reason="it needs Landlock of Linux 6.12")
def test_an_abstract_socket_of_the_host_is_out_of_reach_and_the_commands_own_is_not(user):
    user.world.repo({"a": ""}, "home/repo")
    name = user.world.folder.name
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0{name}")
        server.listen()
        done = user.shell('"$@"; "$0" run repo -- "$@"', sys.executable, "-c", CONNECT, name)
    assert done.stdout.split() == ["open", "open", "open", "EPERM"]


def test_doctor_says_whether_abstract_sockets_are_kept_apart(world):
    (finding,) = [
        each for each in json.loads(world.cli("doctor", "--json").stdout) if "abstract" in each["check"]
    ]
    assert finding["level"] == ("ok" if kernel.can_scope_sockets() else "warn")


def test_the_command_cannot_type_into_its_terminal(world):
    with on_terminal(world, "run", world.repo({"a": ""}), "--", sys.executable, "-c", TYPE) as terminal:
        assert terminal.finish() == 0, terminal.seen
    assert "EPERM,EPERM,EPERM,done," in terminal.seen


def test_the_logins_keyring_is_out_of_reach(user):
    user.world.repo({"a": ""}, "home/repo")
    script = '"$@" new "$@"; "$@" new "$0" run repo -- "$@"'
    assert user.shell(script, sys.executable, "-c", KEYS).stdout.split() == ["found", "none"]
