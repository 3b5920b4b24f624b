"""Targets for what a sandbox can write: its `.git`, its rules, names that it looks up, and mount points."""

import os
import re
import zlib
from contextlib import suppress
from types import SimpleNamespace

import trio

from checkfu_mount.core import git, names
from checkfu_mount.core.errors import Malformed
from checkfu_mount.core.limits import MIB
from checkfu_mount.runtime import mounts
from checkfu_mount.runtime.overlay import xattrs
from checkfu_mount.runtime.refusals import Refusal
from checkfu_mount.runtime.repository import monitor
from checkfu_mount.runtime.settlement import heads, objects, refs
from checkfu_mount.runtime.settlement.rules import Rules
from checkfu_mount.runtime.settlement.scratch import ChildFailed, Repository, Scratch
from checkfu_mount.runtime.settlement.settings import Staging, staging_of
from checkfu_mount.wire.repository import GitSettings

from .oracle import ask_git, repository, view_of

_BLOBS = {git.blob_id(1, [text]).hex().encode(): b"blob 1\0" + text for text in (b"1", b"2")}
_ONE, _TWO = _BLOBS
_REF_FILE = re.compile(rb"HEAD|packed-refs|logs/HEAD|(refs|worktrees)/.+", re.DOTALL)


def _loose(oid):
    return b"objects/%s/%s" % (oid[:2], oid[2:])


def ref_files(data):
    """Names and contents, with NUL between them. No ref that Git would list is overlooked."""
    files = {b".git/" + _loose(oid): zlib.compress(stored) for oid, stored in _BLOBS.items()}
    fields = data.split(b"\0")
    for path, content in zip(fields[::2], fields[1::2], strict=False):
        with suppress(Malformed):
            names.check_path(b"x" * 200 + b"/" + path)
            if _REF_FILE.fullmatch(path) and len(path) < 1024:
                files[b".git/" + path] = content
    with repository(files) as folder:
        view = view_of(folder)
        head = (trio.run(heads.head_of, view, b".git") or "").encode()
        unexported = trio.run(refs.unexported_refs, view, view.find(b".git"))
        listing = ask_git(folder, "for-each-ref", "--format=%(objectname) %(refname) %(symref)")
        # Git finds a packed ref by bisection, so in a file that is not sorted it may find none.
        if listing is not None and (real := ask_git(folder, "rev-parse", "--verify", "HEAD")):
            assert head == real.strip()
    for line in (listing or b"").split(b"\n")[:-1]:
        oid, name, target = line.split(b" ")
        assert oid == head or target or name in unexported or b"packed-refs" in unexported


def configuration(data):
    """A `.git/config`. What is read from it is what Git makes of each setting."""
    with repository({b".git/config": data}) as folder:
        staging = trio.run(staging_of, view_of(folder), Scratch(folder, MIB), GitSettings())

        def setting(key, kind="bool"):
            arguments = ("--file=-", "--no-includes", f"--type={kind}", "--get", key)
            return (ask_git(folder.parent, "config", *arguments, feed=data) or b"").removesuffix(b"\n")

        # Git refuses to work at all with a value that it cannot read as a truth value.
        autocrlf = setting("core.autocrlf", "bool-or-str")
        assert staging.autocrlf == (autocrlf.lower() in (b"true", b"input"))
        assert staging.file_mode == (setting("core.filemode", "bool-or-str") != b"false")
        assert bool(staging.sparse) == (setting("core.sparsecheckout", "bool-or-str") == b"true")


def attribute_rules(data):
    """A `.gitattributes`, then a file's name. A file that is taken as it is must be what Git would store."""
    text, _, path = data.partition(b"\0")
    try:
        names.check_path(path)
    except Malformed:
        return
    with repository({b".gitattributes": text}) as folder:
        rules = Rules(view_of(folder), Scratch(folder, MIB), GitSettings(), Staging(False, True, {}))
        try:
            found = trio.run(rules.attributes, [b"first", path, b"last"])[path]
        except ChildFailed:
            return
        if not (found.line_endings or found.rewrites or found.filter):
            plain = b"$Id: 1 $\r\n"
            stored = ask_git(folder, "hash-object", "--stdin", b"--path=" + path, feed=plain)
            assert stored.strip().decode() == git.blob_id(len(plain), [plain]).hex()


def loose_object(data):
    """An object's file, between two sound ones. Whatever it says of itself, they are read as they are."""

    async def unpacked(folder):
        store = Repository(Scratch(folder, MIB))
        for oid, stored in (_BLOBS | {b"3" * 40: data}).items():
            (file := store.git_folder / _loose(oid).decode()).parent.mkdir()
            file.write_bytes(zlib.compress(stored))
        found = await objects.unpack(store, [_ONE.decode(), "3" * 40, "4" * 40, _TWO.decode()], MIB)
        return {oid.encode(): await each.read() for oid, each in found.items()}

    with repository({}) as folder, suppress(ChildFailed):
        read = trio.run(unpacked, folder)
        read.pop(b"3" * 40, None)
        assert read == {_ONE: b"1", _TWO: b"2"}


def monitor_tokens(data):
    """`+PATH` is a change, and any other line a question, in which `@` stands for the last token given."""
    watcher, token = monitor.Monitor(), monitor.UNTOUCHED
    namespace = SimpleNamespace(listing=lambda root, start: [], changed_folders=lambda most: {})
    changes, given = [], {token: 0}
    for line in data.split(b"\n"):
        if line.startswith(b"+"):
            with suppress(Malformed):
                names.check_path(line[1:])
                watcher.changed(line[1:])
                changes.append(line[1:])
            continue
        # The kernel passes on no longer name.
        question = line.replace(b"@", token)[:1024]
        if (number := watcher.answer(question, namespace, None)) is not None:
            token, *paths, end = watcher._answers[number].text.split(b"\0")
            assert (end, watcher.entry(number).checked) == (b"", paths not in ([], [b"/"]))
            since = changes[given.get(question.partition(b"=")[2], len(changes)) :]
            assert paths == [b"/"] or {path for path in since if b".git" not in path} <= set(paths)
            given[token] = len(changes)


def extended_attributes(data):
    """Each line sets `NAME=VALUE`, or removes `NAME`."""
    node, expected = SimpleNamespace(xattrs=b""), {}
    store = SimpleNamespace(require_room=lambda size: None, save=lambda node: None, live_bytes=0)
    for line in data.split(b"\n"):
        name, equals, value = line.partition(b"=")
        with suppress(Refusal):
            # The kernel passes on no longer name.
            xattrs.change(store, node, name[:255], value if equals else None)
            expected[name[:255]] = value if equals else None
    assert xattrs.of(node) == {name: value for name, value in expected.items() if value is not None}
    assert store.live_bytes == len(node.xattrs)


def mount_points(data):
    """The name of a folder that somebody has mounted on, escaped as the kernel does it."""
    path = b"/" + data.replace(b"\0", b"")
    escaped = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % found[0][0], path)
    line = b"1 2 0:3 %s %s rw shared:4 - fuse.a %s rw\n" % (escaped, escaped, escaped)
    assert mounts.parse(2 * line) == 2 * [(os.fsdecode(path), "fuse.a", "0:3", os.fsdecode(path))]


TARGETS = {
    "refs": (
        ref_files,
        [
            b"refs/heads/main\0%s\n\0refs/tags/a\0%s\n\0refs/b\0ref: refs/tags/a\n" % (_ONE, _TWO),
            b"packed-refs\0# pack-refs with: peeled \n%s refs/heads/main\n%s refs/tags/a\n^%s\n"
            % (_ONE, _TWO, _ONE),
            b"HEAD\0%s\n\0worktrees/a/HEAD\0%s\n\0logs/HEAD\0%s %s A <a> 1 +0000\tcommit: a\n"
            % (_ONE, _TWO, _ONE, _TWO),
            b"HEAD\0ref: refs/heads/a\n\0refs/heads/a\0ref: refs/heads/b\n\0refs/heads/b\0%s\n" % _ONE,
            b"HEAD\0ref:\trefs/heads/a\n\0refs/heads/a\0%s\nmore" % _ONE.upper(),
            b"packed-refs\0%s\trefs/tags/a\n" % _TWO.upper(),
        ],
    ),
    "config": (
        configuration,
        [
            b"[core]\nautocrlf = input\nfileMode = no\nsparseCheckout\n",
            b'[core]\nfilemode = 1\nautocrlf = "true\\ncore.filemode false"\n',
            b"[core]\nautocrlf = Input\n",
        ],
    ),
    "attributes": (
        attribute_rules,
        [b"* text=auto\n*.a -text ident\0b/c.a", b"a eol=crlf\nb crlf\n[attr]c text\nd c filter=e\0d"],
    ),
    "objects": (
        loose_object,
        [b"blob 3\0a\nb", b"blob 1\0a\nb", b"blob 9\0a", b"tree 0\0", b"commit 9\0tree 1 2\n"],
    ),
    "monitor": (
        monitor_tokens,
        [b"changed=frozen\n+a/b\nchanged=@\n+c/.git/d\n+e\ntracked=@\nchanged=@-all"],
    ),
    "xattrs": (extended_attributes, [b"user.a=1\nuser.b=\nuser.a\ntrusted.c=2"]),
    "mounts": (mount_points, [b"a b\\040/-\n\xff", b"a\rb"]),
}
