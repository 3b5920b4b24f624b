import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from checkfu_mount.core.errors import Malformed
from checkfu_mount.core.names import below_mount_root, check_disjoint, check_path, from_text, to_text


@given(st.binary() | st.text().map(str.encode))
@example(rb"\x41\\")
@example("\u202e\x9b".encode())
def test_any_name_becomes_printable_text_and_comes_back(raw):
    assert to_text(raw).isprintable()
    assert from_text(to_text(raw)) == raw


@pytest.mark.parametrize(
    "path",
    [
        b"",
        b"/a",
        b"a/",
        b"a//b",
        b"./a",
        b"a/..",
        b"a\0",
        b"x" * 256,
        b"a/" * 128 + b"a",
        b"/".join([b"x" * 99] * 42),
    ],
    ids=lambda path: repr(path[:8]),
)
def test_an_unsafe_path_is_refused(path):
    with pytest.raises(Malformed):
        check_path(path)


def test_paths_may_not_repeat_nest_or_leave_the_mount():
    check_disjoint([b"a/b", b"a/bc", b"...", b"x" * 255])
    for paths in ([b"a", b"a"], [b"a/b/c", b"a"]):
        with pytest.raises(Malformed):
            check_disjoint(paths)
    for path in ("/mnt/session", "/mnt/sessions/a", "/mnt/session/../a"):
        with pytest.raises(Malformed):
            below_mount_root(path)
