"""Closes the ways out that no mount or namespace covers, for the command and all that it starts."""

import ctypes
import errno
import os

from . import kernel

_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_ALLOW, _FAIL_WITH, _MASKED_EQUAL = 0x7FFF0000, 0x50000, 7
# A 64-bit kernel also takes the calls of these, and the filter would end a program of any that it lacks.
_OTHER_ARCHITECTURES = {"x86_64": (b"x86", b"x32"), "aarch64": (b"arm",)}


class _Comparison(ctypes.Structure):
    """libseccomp's `scmp_arg_cmp`."""

    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def apply() -> None:
    # An abstract socket has no path to hide, and belongs to the network, which the command shares.
    if kernel.can_scope_sockets():
        kernel.scope_sockets()
    _filter_calls()


def _filter_calls() -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def refuse(call: bytes, number: int, *conditions: _Comparison) -> None:
        found = library.seccomp_syscall_resolve_name(call)
        array = (_Comparison * len(conditions))(*conditions)
        _checked(library.seccomp_rule_add_array(rules, _FAIL_WITH | number, found, len(array), array))

    for name in _OTHER_ARCHITECTURES.get(os.uname().machine, ()):
        # A 32-bit interpreter's own is there already, which is the only way for this to fail.
        library.seccomp_arch_add(rules, library.seccomp_arch_resolve_name(name))
    # Both put input into the terminal, which the user's shell would run once the command has ended.
    # The kernel ignores the upper half of a request, so the filter must too.
    for request in (_TIOCSTI, _TIOCLINUX):
        refuse(b"ioctl", errno.EPERM, _Comparison(1, _MASKED_EQUAL, 0xFFFFFFFF, request))
    # The login's keyrings hold Kerberos tickets and tools' tokens. Programs cope with a kernel that has none.
    for call in (b"keyctl", b"add_key", b"request_key"):
        refuse(call, errno.ENOSYS)
    _checked(library.seccomp_load(rules))


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result), "a seccomp filter")
