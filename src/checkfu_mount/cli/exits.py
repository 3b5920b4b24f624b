"""Exit codes. They start above the range that `run` usually passes on from its command."""

import enum

from ..wire.errors import Code


class Exit(enum.IntEnum):
    USAGE = 2
    INVALID = 65
    NOT_FOUND = 66
    UNREACHABLE = 69
    INTERNAL = 70
    MACHINE = 71
    BUSY = 73
    WRITEBACK_FAILED = 74
    WRITEBACK_UNCERTAIN = 75
    LIMITED = 76
    DENIED = 77
    CONFLICT = 78
    REFUSED = 79
    INTERRUPTED = 130


_EXITS: dict[str, Exit] = {
    Code.USAGE: Exit.USAGE,
    Code.MALFORMED: Exit.INVALID,
    Code.TOO_LARGE: Exit.INVALID,
    Code.NOT_FOUND: Exit.NOT_FOUND,
    Code.BAD_SOURCE: Exit.NOT_FOUND,
    Code.NOT_MOUNTED: Exit.NOT_FOUND,
    Code.UNREACHABLE: Exit.UNREACHABLE,
    Code.UNAVAILABLE: Exit.UNREACHABLE,
    Code.NO_CAPACITY: Exit.UNREACHABLE,
    Code.PROVIDER_UNAVAILABLE: Exit.UNREACHABLE,
    Code.MACHINE: Exit.MACHINE,
    Code.BUSY: Exit.BUSY,
    Code.RATE_LIMITED: Exit.LIMITED,
    Code.USAGE_LIMIT: Exit.LIMITED,
    Code.PAYMENT_REQUIRED: Exit.LIMITED,
    Code.INVALID_KEY: Exit.DENIED,
    Code.FORBIDDEN: Exit.DENIED,
    Code.CONFLICT: Exit.CONFLICT,
    Code.IDEMPOTENCY_CONFLICT: Exit.CONFLICT,
    Code.EXPORT_CONFLICT: Exit.CONFLICT,
    Code.EXPORT_REFUSED: Exit.REFUSED,
}


def for_code(code: str) -> Exit:
    return _EXITS.get(code, Exit.INTERNAL)
