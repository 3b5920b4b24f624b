"""The manifest and block parsers give something sound or `Malformed`, whatever they are fed."""

from contextlib import suppress

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from checkfu_mount.core import blocks, manifest
from checkfu_mount.core.errors import Malformed
from checkfu_mount.core.git import Mode
from checkfu_mount.core.manifest import Entry, Manifest
from checkfu_mount.core.names import check_path

PLAIN = b"content " * 50
BLOCK, STORED = blocks.encode(PLAIN)
ENTRIES = {b"a": Entry(Mode.FILE, 9), b"d/e/\xff": Entry(Mode.SYMLINK, 3, 9), b"d/x": Entry(Mode.EXECUTABLE)}


def encoded(entries):
    return manifest.encode(entries, len(PLAIN), [BLOCK], Entry(0, 5, 20, b"c" * 20))


@st.composite
def damaged(draw, sound):
    data = bytearray(sound)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(sound) - 1))
        data[at : at + draw(st.sampled_from([1, 1, 1, 1, 0, 9999]))] = draw(st.binary(min_size=1, max_size=1))
    return bytes(data)


def test_a_manifest_gives_back_what_went_in():
    parsed = Manifest(encoded(ENTRIES))
    for path, entry in ENTRIES.items():
        index = parsed.find(path)
        assert (parsed.modes[index], parsed.sizes[index], parsed.offsets[index], parsed.oid(index)) == entry
    assert (parsed.find(b"d/y"), parsed.find(b"a/a"), len(parsed), parsed.blocks) == (None, None, 6, [BLOCK])


@settings(max_examples=settings().max_examples * 10)
@given(damaged(zstandard.decompress(encoded(ENTRIES))).map(zstandard.compress) | damaged(encoded(ENTRIES)))
def test_a_damaged_manifest_is_refused_or_still_a_sound_tree(data):
    try:
        parsed = Manifest(data)
    except Malformed:
        return
    for index in range(1, len(parsed)):
        check_path(parsed.path(index))
        assert parsed.find(parsed.path(index)) == index
        assert parsed.offsets[index] + parsed.sizes[index] <= parsed.stream_size


@pytest.mark.parametrize(
    "entries",
    [
        {b"../a": Entry(Mode.FILE)},
        {b"d/.git/config": Entry(Mode.FILE)},
        {b"a": Entry(Mode.SYMLINK), b"a/b": Entry(Mode.FILE)},
        {b"a": Entry(0o020644)},
        {b"a": Entry(Mode.FILE, len(PLAIN), 1)},
        {b"d/" * 128 + b"a": Entry(Mode.FILE)},
    ],
)
def test_an_unsafe_manifest_is_refused(entries):
    with pytest.raises(Malformed):
        Manifest(encoded(entries))


@given(damaged(STORED) | damaged(PLAIN).map(zstandard.compress))
def test_a_damaged_block_never_gives_other_bytes(stored):
    assert blocks.decode(STORED, BLOCK, len(PLAIN)) == PLAIN
    with suppress(Malformed):
        assert blocks.decode(stored, BLOCK, len(PLAIN)) == PLAIN


@pytest.mark.parametrize("declared", [True, False])
def test_a_frame_is_not_inflated_past_its_bound(declared):
    with pytest.raises(Malformed, match="at most 100 bytes"):
        blocks.inflate(zstandard.ZstdCompressor(write_content_size=declared).compress(bytes(101)), 100)
