"""System calls that Python lacks, and their failures as values."""

import ctypes
import errno
import os

NOREPLACE, EXCHANGE = 1, 2

_libc = ctypes.CDLL(None, use_errno=True)
_HERE = -100  # AT_FDCWD


def rename(old, new, flags=0):
    if _libc.renameat2(_HERE, os.fsencode(old), _HERE, os.fsencode(new), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def outcome(call, *arguments, **options):
    """What the call returns, or the name of its errno."""
    try:
        return call(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
