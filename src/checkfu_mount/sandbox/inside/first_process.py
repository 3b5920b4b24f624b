"""The sandbox's first process: builds the view, gives up all power over it, and becomes the command."""

import errno
import marshal
import os
import resource
import sys

from ..plan import FAILED, FORBIDDEN, READY, Plan
from . import kernel, restrictions, view


def main() -> None:
    """Its arguments are two descriptors: a socket to `run`, and the command's standard error."""
    line, standard_error = map(int, sys.argv[1:])
    os.set_inheritable(line, False)
    with open(line, "rb", closefd=False) as stream:
        orders = marshal.loads(stream.read(int.from_bytes(stream.read(4))))
    plan = Plan("", "", "")
    vars(plan).update(orders["plan"])
    # Each mount is a descriptor until it is attached, and a split folder can have thousands.
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    meaning = FORBIDDEN
    try:
        view.start()
        meaning = FAILED
        in_memory = view.build(plan, as_root=orders["user"][0] == 0)
        os.chdir(orders["folder"])
        meaning = FORBIDDEN
        _enter_user_namespace(*orders["user"])
        meaning = FAILED
        restrictions.apply()
    except OSError as error:
        reason = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        os.write(line, meaning + os.fsencode(reason))
        os._exit(1)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    os.dup2(standard_error, 2)
    os.close(standard_error)
    if orders["own_group"]:
        _take_terminal()
    os.write(line, READY + bytes([in_memory]))
    # `run` answers once it has said what it has to say, so that its words come before the command's.
    if os.read(line, 1) != READY:
        os._exit(1)
    kernel.reset_signals(orders["default_signals"], orders["blocked_signals"])
    os.execve(orders["command"][0], orders["command"], orders["environment"])


def _enter_user_namespace(user: int, group: int) -> None:
    """From a further user namespace the mounts cannot be changed or looked under, by root either."""
    if user == 0:
        return _enter_as_root()
    kernel.unshare(kernel.NEW_USER_NAMESPACE)
    _write("/proc/self/uid_map", f"{user} 0 1")
    _write("/proc/self/gid_map", f"{group} 0 1")


def _enter_as_root() -> None:
    """Root keeps all users, so that it reads and unpacks files as on the host.

    Only a process that stays outside the new namespace may map more than one.
    """
    process, proc = os.getpid(), kernel.new_mount("proc")
    wait, go = os.pipe()
    if not (helper := os.fork()):
        try:
            os.close(go)
            os.read(wait, 1)
            for name in ("uid_map", "gid_map"):
                with open(f"/proc/self/{name}") as ranges:
                    same = "".join(f"{first} {first} {count}\n" for first, _, count in map(str.split, ranges))
                _write(f"/proc/{process}/{name}", same)
            os._exit(0)
        finally:
            os._exit(1)
    kernel.unshare(kernel.NEW_USER_NAMESPACE)
    os.close(go)
    if os.waitpid(helper, 0)[1]:
        raise OSError(errno.EPERM, os.strerror(errno.EPERM), "mapping users")
    # With a cgroup namespace, root could mount its cgroup anew, writable, and change the limits of the host's
    # processes in it. This setting is the new user namespace's own, and is read-only to the command.
    _write(f"/proc/self/fd/{proc}/sys/user/max_cgroup_namespaces", "0")
    os.close(proc)


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def _take_terminal() -> None:
    """A shell that cannot name its process group, which lies outside its PID namespace, may fail at exit."""
    os.setpgrp()
    os.tcsetpgrp(0, os.getpid())
