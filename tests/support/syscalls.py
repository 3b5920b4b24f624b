"""System calls that Python lacks, and their failures as values."""

import ctypes
import errno
import os

NOREPLACE, EXCHANGE = 1, 2

_libc = ctypes.CDLL(None, use_errno=True)
_HERE = -100  # AT_FDCWD
_SAME_FLAGS_AGAIN = 32 | 2 | 4 | 1024  # MS_REMOUNT, MS_NOSUID, MS_NODEV, MS_NOATIME


def rename(old, new, flags=0):
    if _libc.renameat2(_HERE, os.fsencode(old), _HERE, os.fsencode(new), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def outcome(call, *arguments, **options):
    """What the call returns, or the name of its errno."""
    try:
        return call(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]


def forget_names(mountpoint):
    """Have the kernel drop one filesystem's unused names, as it does when it is short of memory."""
    if _libc.mount(None, os.fsencode(mountpoint), None, ctypes.c_ulong(_SAME_FLAGS_AGAIN), None):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
