"""The three ways in which a writable binding can be served, and who can act in it."""

import os
from contextlib import contextmanager

import pytest

IS_ROOT = os.geteuid() == 0
SANDBOX_USER = 61234
WAYS = {"checked": (), "leased": ("--leased",), "kernel": ("--kernel-overlay",)}


def needs_root(purpose):
    return pytest.mark.skipif(not IS_ROOT, reason=f"only root can {purpose}")


def ways(*names):
    """Parameters for a test."""
    marks = {"kernel": needs_root("mount the kernel overlay")}
    return [pytest.param(name, marks=marks.get(name, ())) for name in names or WAYS]


def served(world, source, way, *mount_options, size="256MiB"):
    """`source`, mounted writable. The size is small because the kernel overlay takes all of it at once."""
    admitted = world.admit(source, "--read-write", *WAYS[way])
    mounted = world.mount(admitted, "--overlay-size", size, *mount_options)
    overlay = mounted.status().bindings[0].overlay
    assert (overlay.kind == "kernel") == (way == "kernel"), overlay.note
    return mounted


def remount(mounted):
    mounted.unmount()
    mounted.again()


@contextmanager
def acting_as(user):
    """This whole process is `user`, with the group of the same number and no other."""
    if user == os.geteuid():
        yield
        return
    users, groups, others = os.getresuid(), os.getresgid(), os.getgroups()
    os.setgroups([])
    os.setresgid(user, user, 0)
    os.setresuid(user, user, 0)
    try:
        yield
    finally:
        os.setresuid(*users)
        os.setresgid(*groups)
        os.setgroups(others)
