"""Content as it is stored and sent: one byte stream for a version, cut into equal blocks.

Small files share a block and large ones span many, so one mechanism gives both batches and ranges.
A block is released only if it matches the SHA-256 that the manifest gives for it.
"""

import hashlib
from typing import NamedTuple

import zstandard

from .errors import Malformed
from .limits import KIB

BLOCK_SIZE = 256 * KIB
BLOCKS_PER_REQUEST = 64


class Block(NamedTuple):
    stored_size: int
    """Equal to the plain size if the block is stored plain; otherwise it is one Zstandard frame."""
    digest: bytes


def count(stream_size: int) -> int:
    return -(-stream_size // BLOCK_SIZE)


def plain_size(number: int, stream_size: int) -> int:
    return min(BLOCK_SIZE, stream_size - number * BLOCK_SIZE)


def encode(plain: bytes) -> tuple[Block, bytes]:
    stored = min(plain, zstandard.compress(plain, 1), key=len)
    return Block(len(stored), hashlib.sha256(plain).digest()), stored


def decode(stored: bytes, block: Block, size: int) -> bytes:
    plain = stored if block.stored_size == size else inflate(stored, size)
    if len(plain) != size or hashlib.sha256(plain).digest() != block.digest:
        raise Malformed("content does not match its digest")
    return plain


def inflate(frame: bytes, at_most: int) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(frame) <= at_most:
            raise Malformed(f"compressed data does not declare a size of at most {at_most} bytes")
        return zstandard.decompress(frame)
    except zstandard.ZstdError as error:
        raise Malformed(f"compressed data is damaged: {error}") from error
