"""The system calls for mounts, namespaces and Landlock that Python's `os` lacks.

A mount is first made detached, as a descriptor, and attached later. That is how one can stay writable
while everything attached is made read-only.
"""

import ctypes
import os

NEW_USER_NAMESPACE = 0x10000000

# These calls have the same numbers on every architecture but Alpha and MIPS.
_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_OPEN_TREE_CLONE = 1
_FSOPEN_CLOEXEC = _FSMOUNT_CLOEXEC = 1
_SET_FLAG, _SET_STRING, _CREATE = 0, 1, 6
_READ_ONLY, _NO_SUID, _NO_DEVICES = 1, 2, 4
_FROM_DESCRIPTOR, _FOLLOW_TARGET = 0x4, 0x10
_PRIVATE = 1 << 18
_LAZILY = 2
_SET_MASK, _SIGNAL_SET_BYTES = 2, 128
_ASK_VERSION, _FIRST_VERSION_WITH_SCOPES, _SCOPE_ABSTRACT_SOCKETS = 1, 6, 1

_libc = ctypes.CDLL(None, use_errno=True)


def unshare(namespaces: int) -> None:
    _checked(_libc.unshare(namespaces), "a new namespace")


def can_scope_sockets() -> bool:
    """From Linux 6.12, unless Landlock was left out or switched off."""
    try:
        return _call("Landlock", _LANDLOCK_CREATE_RULESET, 0, 0, _ASK_VERSION) >= _FIRST_VERSION_WITH_SCOPES
    except OSError:
        return False


def scope_sockets() -> None:
    """From now on, only abstract sockets that this process or its children make can be reached.

    No access to files is restricted, since Landlock would then forbid the mounts of a nested sandbox.
    """
    attributes = bytes((ctypes.c_uint64 * 3)(0, 0, _SCOPE_ABSTRACT_SOCKETS))
    rules = _call("Landlock", _LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    _call("Landlock", _LANDLOCK_RESTRICT_SELF, rules, 0)
    os.close(rules)


def reset_signals(defaults: list[int], blocked: list[int]) -> None:
    """The `signal` module would take longer to import than all the rest."""
    for number in defaults:
        _libc.signal(number, None)
    mask = ctypes.create_string_buffer(_SIGNAL_SET_BYTES)
    for number in blocked:
        _libc.sigaddset(mask, number)
    _libc.sigprocmask(_SET_MASK, mask, None)


def new_mount(kind: str, *flags: str, **options: str) -> int:
    context = _call(kind, _FSOPEN, kind, _FSOPEN_CLOEXEC)
    try:
        for flag in flags:
            _call(kind, _FSCONFIG, context, _SET_FLAG, flag, 0, 0)
        for name, value in options.items():
            _call(kind, _FSCONFIG, context, _SET_STRING, name, value, 0)
        _call(kind, _FSCONFIG, context, _CREATE, 0, 0, 0)
        return _call(kind, _FSMOUNT, context, _FSMOUNT_CLOEXEC, _NO_SUID | _NO_DEVICES)
    finally:
        os.close(context)


def copy_mount(path: str, recursive: bool = True) -> int:
    """A bind mount of `path`, and with `recursive` of the mounts below it."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | (_AT_RECURSIVE if recursive else 0)
    return _call(path, _OPEN_TREE, _AT_FDCWD, path, flags)


def attach(mount: int, path: str) -> None:
    """This closes `mount`."""
    _call(path, _MOVE_MOUNT, mount, "", _AT_FDCWD, path, _FROM_DESCRIPTOR | _FOLLOW_TARGET)
    os.close(mount)


def detach(path: str) -> None:
    _checked(_libc.umount2(os.fsencode(path), _LAZILY), path)


def make_read_only(path: str, recursive: bool = False) -> None:
    """It also stops the host's later mounts from appearing there, since those would be writable."""
    _set_attributes(path, _AT_RECURSIVE if recursive else 0, _READ_ONLY, 0, _PRIVATE)


def make_writable(path: str) -> None:
    _set_attributes(path, 0, 0, _READ_ONLY, 0)


def _set_attributes(path: str, flags: int, added: int, removed: int, propagation: int) -> None:
    attributes = bytes((ctypes.c_uint64 * 4)(added, removed, propagation, 0))
    _call(path, _MOUNT_SETATTR, _AT_FDCWD, path, flags, attributes, len(attributes))


def _call(subject: str, *arguments: int | str | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else os.fsencode(each) for each in arguments)
    return _checked(_libc.syscall(*words), subject)


def _checked(result: int, subject: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), subject)
    return result
