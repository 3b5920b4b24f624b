"""Targets for what a source repository holds or its host says, and for patterns. Git is the judge."""

import os
import re
import time
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

from checkfu_mount.control_plane.access import submodule_urls
from checkfu_mount.control_plane.packing import submodules
from checkfu_mount.control_plane.processes.git import Remote
from checkfu_mount.control_plane.processes.remote_refs import RemoteRefs
from checkfu_mount.control_plane.writeback.providers import host, plain
from checkfu_mount.core import git, manifest, names, pages
from checkfu_mount.core.errors import Malformed
from checkfu_mount.core.globs import Globs
from checkfu_mount.core.lfs import LARGEST_POINTER, Pointer
from checkfu_mount.runtime.settlement import refs
from checkfu_mount.wire.repository import without_credential

from .oracle import ask_git, lasting_folder, repository

_WITH_A_SUBMODULE = manifest.Manifest(
    manifest.encode(
        {
            b".gitmodules": manifest.Entry(git.Mode.FILE, 1),
            b"a": manifest.Entry(git.Mode.SUBMODULE, 0, b"1" * 20),
        }
    )
)
_REMOTE = Remote("https://git.example/a", "https://git.example", "git", "s3cret")
# Comments and trailing blanks are the file's syntax.
# Older versions of Git, against their manual, let `a**/b` match `ab`.
_NO_PATTERN = re.compile(rb"#|\xef\xbb\xbf|.*[ \r]\Z|!?+[^*?\[\\]*[^*?\[\\/]\*\*", re.DOTALL)


def patterns(data):
    """Patterns, a line each, then a path."""
    text, _, path = data.partition(b"\0")
    lines = [line for line in text.split(b"\n") if not _NO_PATTERN.match(line)]
    with suppress(Malformed):
        names.check_path(path)
        if not path.startswith(b".git"):
            with repository({b".gitignore": b"\n".join(lines)}) as folder:
                said = ask_git(folder, "check-ignore", "-z", "--stdin", feed=b"./%s\0" % path)
            assert Globs(lines).covers(path) == bool(said)


@cache
def _index_with_a_submodule():
    with repository({}) as folder:
        ask_git(folder, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},a")
        return (folder / ".git/index").read_bytes()


def gitmodules(data):
    """A submodule has the name that Git gives it, and its Git folder stays below `modules`."""
    with repository({b".gitmodules": data, b".git/index": _index_with_a_submodule()}) as folder:

        def settings(*place):
            return ask_git(folder, "config", "--no-includes", *place, "--list", "-z") or b""

        listing = settings("--file", ".gitmodules")
        writer = SimpleNamespace(flush=lambda: None, git=lambda *arguments: listing)
        for path, declared, _ in submodules._declared(writer, _WITH_A_SUBMODULE):
            assert declared is None or b"submodule.%s.path\na\0" % declared[0] in listing
            # This only copies the URL into the repository's own settings.
            if ask_git(folder, "submodule--helper", "init") is not None:
                assert b"submodule.%s.url\n" % declared[0] in settings("--local")
            with suppress(Malformed):
                described = submodules._describe(path, declared, None, SimpleNamespace(described=[]))
                assert os.path.normpath(described["git_folder"]).startswith("modules/")
                assert submodule_urls.absolute(described["url"], _REMOTE.url).isprintable()


def alternates(data):
    """The object folders that a repository borrows from. They are kept inside the repository at hand."""
    # Git takes whatever follows a closing quote for a further path, and lets a quote span lines.
    if re.search(rb'[./]|\\05|info|"[^\n]*"[^\n]|(?m:^"([^"\\\n]|\\.)*\n)', data) or len(data) > 255:
        return
    with repository({b".git/objects/info/alternates": data}) as folder:
        objects = os.fsencode(folder.resolve() / ".git/objects")
        ours = set(git.alternates(data))
        for path in {*ours, *data.replace(b"\0", b"\n").split(b"\n")}:
            with suppress(OSError):
                os.mkdir(objects + b"/" + path)
        said = ask_git(folder, "-c", "core.quotePath=false", "count-objects", "--verbose")
    found = re.findall(rb"^alternate: (.*)$", said, re.MULTILINE)
    expected = {objects + b"/" + path for path in ours}
    assert set(git.alternates(b"\n".join(found))) == expected


def lfs_pointer(data):
    """What is taken for a pointer is one to Git LFS too."""
    if len(data) <= LARGEST_POINTER and (pointer := Pointer.parse(data)):
        assert Pointer.parse(pointer.encode()) == pointer
        assert _is_pointer_to_lfs(data)


@cache
def _is_pointer_to_lfs(data):
    return ask_git(lasting_folder("lfs"), "lfs", "pointer", "--check", "--stdin", feed=data) is not None


def host_reply(data):
    """A host's refs, its report of a push, and its words, which end up in a terminal."""
    text = data.decode(errors="replace")
    listed = RemoteRefs.parse(text)
    assert all(f"{oid}\t{name}" in text and int(oid, 16) >= 0 for name, oid in listed.ids.items())
    packets = list(plain._packets(data))
    assert list(plain._packets(b"".join(b"%04x%s" % (len(each) + 4, each) for each in packets))) == packets
    quoted = host.quote(_REMOTE, text)
    assert _REMOTE.token not in quoted
    assert all(line.isprintable() for line in quoted.split("\n"))


# Each reader that is built on a regular expression, with the most that it can be given.
_BY_LENGTH = (
    (1024, lambda data: Globs([data]).covers(data[:255])),
    (4096, lambda data: git.refuses(data, git.Mode.FOLDER)),
    (4096, lambda data: pages.read("https://git.example/" + os.fsdecode(data))),
    (65536, lambda data: without_credential(names.printable(os.fsdecode(data)))),
    (65536, lambda data: submodule_urls.on_host(names.printable(os.fsdecode(data)), _REMOTE.base_url)),
    (65536, lambda data: host.quote(_REMOTE, os.fsdecode(data))),
    (65536, lambda data: RemoteRefs.parse(os.fsdecode(data))),
    (65536, lambda data: list(refs._left_behind(data))),
    (65536, git.alternates),
)


def long_input(data):
    """A start, a part that is repeated up to each reader's limit, and an end, with NUL between them."""
    start, repeated, end, *_ = [*data[:200].split(b"\0"), b"", b""]
    for most, read in _BY_LENGTH:
        began = time.thread_time()
        read(start + repeated * ((most - 200) // (len(repeated) or 1)) + end)
        assert time.thread_time() - began < 0.5


TARGETS = {
    "globs": (patterns, [b"**/[a-c[:digit:]]*.o\n!/x\\*\0a/b1.o", b"a/**\n![]-b]?/\n[!\\]]\0a/]c/d"]),
    "gitmodules": (
        gitmodules,
        [
            b'[submodule "b/c.d"]\npath = a\nurl = ../e.git\nupdate = checkout\n',
            b'[submodule.b]\npath=a\nurl=git@git.example:c\n[submodule "d"]\npath=a\nurl=/e\nupdate=none\n',
            b"[other]\npath = a\nurl = ../b\n",
        ],
    ),
    "alternates": (alternates, [b'a\n# b\n"c\\td\\303"\ne f\r\n']),
    "lfs": (
        lfs_pointer,
        [Pointer("a" * 64, 9).encode(), Pointer("a" * 64, 0).encode().replace(b"\n", b"\r\n")],
    ),
    "hosts": (
        host_reply,
        [
            b"ref: refs/heads/a\tHEAD\n11\tHEAD\n22\trefs/tags/b\n11\trefs/tags/b^{}\n",
            b"000eunpack ok\n0000Resolving deltas: 100% (3/3), done.\rs3cret\t\x1b",
        ],
    ),
    "lengths": (
        long_input,
        [
            b"\0[[:\0",
            b"a/b\0/\0c",
            b"a\0/tree/b\0\n",
            b"ssh://\0a@\0:",
            b"Aa \0a \0: 1",
            b'"\0\\\0',
            b"\0*a\0b",
        ],
    ),
}
