"""Targets for what is stored or sent: manifests, blocks, messages, exports, journals and backups."""

import io
import json
import re
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pydantic
import zstandard

from checkfu_mount.client import frames
from checkfu_mount.control_plane import backup
from checkfu_mount.control_plane.access import submodule_urls
from checkfu_mount.control_plane.packing import sources
from checkfu_mount.control_plane.writeback import upload
from checkfu_mount.core import blocks, changes, git, globs, names, pages
from checkfu_mount.core import manifest as manifests
from checkfu_mount.core.errors import Malformed
from checkfu_mount.core.json_size import JsonSize
from checkfu_mount.core.lfs import Pointer
from checkfu_mount.core.working import Working
from checkfu_mount.runtime.overlay.journal import Journal, Position
from checkfu_mount.runtime.repository import index as git_index
from checkfu_mount.runtime.settlement import commits, heads, index, objects, refs
from checkfu_mount.runtime.settlement.scratch import ChildFailed
from checkfu_mount.runtime.tree import frozen
from checkfu_mount.wire import mount
from checkfu_mount.wire.errors import CheckfuError
from checkfu_mount.wire.repository import without_credential
from checkfu_mount.wire.settlement import ChangeRecord, CommitRecord, Export

_MESSAGES = [pydantic.TypeAdapter(mount.FromServer), pydantic.TypeAdapter(mount.FromMount)]
_PLAIN = b"content " * 100
_ITEM = manifests.Object(manifests.Kind.BLOB, git.blob_id(len(_PLAIN), [_PLAIN]), len(_PLAIN))
_BLOCK = blocks.encode(_ITEM.oid, 0, _PLAIN)
_ID = "bind_" + "0" * 32
_RECORDS = [([], [], number) for number in range(3)]


def manifest(data):
    try:
        tree = manifests.Manifest(zstandard.compress(data))
    except Malformed:
        return
    for number in range(len(tree)):
        frozen.WorkTree(tree, None).entry(number)
        assert tree.entry(number).mode == tree.modes[number]
        if number:
            assert tree.find(tree.path(number)) == number
            assert number in tree.children(tree.parents[number])
            assert not {b"", b".", b".."} & set(tree.path(number).split(b"/"))
    if tree.commit:
        assert tree.modes[manifests.ROOT] == git.Mode.FOLDER
        # The notes are read at first use, so they can be refused only now.
        with suppress(Malformed):
            shortcuts = git_index.Shortcuts(b"/", b"", b"", b"token")
            git_index.build(tree, manifests.ROOT, frozen.Stamp(0, 0, 0, 1), shortcuts)


def content(data):
    with suppress(Malformed):
        # A block's digest shows damage. Only the server, which is trusted, could send another digest too.
        assert list(blocks.decode(data[:4] + _BLOCK[4:36] + data[36:], _ITEM, range(1))) == [_PLAIN]
    with suppress(Malformed):
        assert blocks.decode_batch(data, [_ITEM]) == _PLAIN


def channel(data):
    for adapter in _MESSAGES:
        try:
            message = adapter.validate_json(data)
        except pydantic.ValidationError:
            continue
        assert adapter.validate_json(message.model_dump_json()) == message
        # These become the names of folders that erasure deletes.
        assert all(name.replace("_", "").isalnum() for name in getattr(message, "closed", ()))


def paths(data):
    text = names.to_text(data)
    assert text.isprintable()
    assert names.from_text(text) == data
    pattern, _, path = data.partition(b"\0")
    globs.Globs(pattern.split(b"\n")).covers(path)
    try:
        names.check_path(path)
    except Malformed:
        return
    assert Path("/tree", names.to_text(path)).resolve().is_relative_to("/tree")
    assert globs.Globs([globs.literal(path)]).covers(path)
    assert b".git" not in path.lower().split(b"/") or git.refuses(path, git.Mode.FILE)


def git_files(data):
    """All that settlement reads by itself from a sandbox's `.git`. Git reads the rest."""
    with suppress(ChildFailed):
        for name, (mode, oid) in objects.tree_entries(data).items():
            assert (git.Mode(mode), len(oid), b"/" in name) == (mode, 40, False)
    with suppress(ChildFailed):
        for each in commits.parse_log(data):
            CommitRecord(author=each.author, message=each.message)
    if pointer := Pointer.parse(data):
        assert Pointer.parse(pointer.encode()) == pointer
        names.check_path(pointer.path.encode())
    assert all(len(oid) == 40 for oid in refs._left_behind(data))
    first, _, rest = data.partition(b"\n")
    assert len(heads.packed_refs(rest).get(first, b"")) in (0, 40)
    for place in heads.places(b"a/b", first):
        assert not {b"", b".", b".."} & set(place.split(b"/"))


def index_listing(data):
    """Git wrote the fields of each line, but the sandbox chose the path."""
    now = b"".join(b"H 100644 %s 0\t%s\0" % (b"1" * 40, path) for path in data.split(b"\0") if path)
    for path, staged in index.compare(b"", now)[0].items():
        names.check_path(path)
        assert staged == (git.Mode.FILE, "1" * 40, False)


def websocket_frames(data):
    def messages(pieces, masked):
        decoder, found = frames.Decoder(masked), []
        with suppress(Malformed):
            for piece in pieces:
                decoder.feed(piece)
                found += iter(decoder.take, None)
        return found

    for masked in (False, True):
        whole = messages([data], masked)
        assert whole == messages((bytes([byte]) for byte in data), masked)
        assert whole == messages((frames.encode(*message, masked) for message in whole), masked)
        assert {opcode for opcode, _ in whole} <= {frames.TEXT, frames.CLOSE, frames.PING, frames.PONG}


def export_line(data):
    try:
        export, listed = upload._parse(data)
    except (CheckfuError, Malformed):
        return
    assert upload._parse(export.model_dump_json().encode()) == (export, listed)
    for commit in map(CommitRecord.commit, export.commits):
        # These are written into `git fast-import`'s commands.
        assert not {"\n", "\0"} & set(commit.author)
        assert b"\0" not in commit.message.encode()
        assert all(re.fullmatch("[0-9a-f]*", change.oid) for change in (*listed, *commit.changes))


def json_values(data):
    """A text never holds more values than were counted, however it is cut."""

    def below(value):
        return sum(1 + below(each) for each in value) if isinstance(value, list) else 0

    try:
        values = below(json.loads(data.decode(), object_pairs_hook=lambda pairs: [each for _, each in pairs]))
    except (ValueError, RecursionError):
        values = 0
    for pieces in ([data], [bytes([byte]) for byte in data]):
        assert not all(map(JsonSize(values - 1).fits, [b"", *pieces]))


def uploaded_file(data):
    path, _, encoded = data.decode(errors="surrogateescape").partition(" ")
    for kind, is_escaped in (("file", False), ("symlink", True), ("folder", True)):
        with suppress(Malformed):
            _, mode, plain = sources._decode(path, encoded, kind, is_escaped)
            assert mode != git.Mode.SYMLINK or (plain and b"\0" not in plain)
            assert mode != git.Mode.FOLDER or not plain


def working_note(data):
    try:
        notes = {"working": json.loads(data.decode())}
    except (ValueError, RecursionError):
        return
    with suppress(Malformed):
        working = Working.of(SimpleNamespace(notes=notes))
        assert Working.of(SimpleNamespace(notes=working.notes())) == working


def addresses(data):
    """A page's address as a caller typed it, a submodule's URL, and a clone's remote."""
    text = data.decode(errors="replace")
    page = pages.read(text)
    assert text.startswith(page.repository)
    assert len(page.refs) <= 16
    assert page.repository.split("/")[:3] == text.split("/")[:3]
    assert "secret" not in without_credential(f"https://user:secret@{text.replace('secret', '')}")
    url = submodule_urls.absolute(text, "https://git.example/a/b")
    if submodule_urls.on_host(url, "https://git.example") is not None:
        assert "git.example" in url.lower()
    assert (submodule_urls.local_path(url) or "/").startswith("/")


def journal(data):
    """Whatever befell the file, what is read back is the first so many of the records that were written."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "journal-1").write_bytes(bytes(Position().offset) + data)
        opened = Journal(Path(folder), Position())
        records = opened.read()
        opened.close(delete=True)
    assert records == _RECORDS[: len(records)]
    assert data != _JOURNAL or records == _RECORDS


def backup_archive(data):
    """Each line is a member's name and content. A name cannot be damaged in place: it has a checksum."""
    with tempfile.TemporaryDirectory() as folder:
        file, into = Path(folder, "backup"), Path(folder, "into")
        with tarfile.open(file, "w") as archive:
            for line in data.split(b"\n"):
                name, _, plain = line.partition(b" ")
                entry = tarfile.TarInfo(name.decode(errors="surrogateescape"))
                entry.size = len(plain)
                archive.addfile(entry, io.BytesIO(plain))
        into.mkdir()
        with suppress(CheckfuError):
            backup._unpack(file, into)
        assert {*Path(folder).iterdir()} == {file, into}
        assert all(
            each.name.startswith(("plane.db", "vault.key", "content", "store")) for each in into.iterdir()
        )


def _sample_journal():
    with tempfile.TemporaryDirectory() as folder:
        written = Journal(Path(folder), Position())
        written.start()
        for record in _RECORDS:
            written.append(record)
        return Path(folder, "journal-1").read_bytes()[Position().offset : written.position().offset]


def _sample_export():
    change = changes.Change(b"a/\xff", "added", git.Mode.FILE, "1" * 40, 3)
    records = [ChangeRecord.of(change)]
    commit = CommitRecord(author="A <a@example.invalid> 1 +0000", message="Subject\n", changes=records)
    return (
        Export(digest=changes.digest([change]), changes=records, commits=[commit]).model_dump_json().encode()
    )


def _sample_manifest():
    entries = {b"a/b": manifests.Entry(git.Mode.FILE, 5), b"c": manifests.Entry(git.Mode.SYMLINK, 1)}
    commit = manifests.Object(manifests.Kind.COMMIT, b"1" * 20, 6)
    return zstandard.decompress(manifests.encode(entries, commit))


def _sample_messages():
    binding = mount.RunBinding(
        id=_ID,
        slot=1,
        kind="file",
        mount_path="/mnt/session/a",
        access="read_only",
        manifest_digest="",
        expires_in=1,
    )
    closed = {_ID: mount.Cause.EXPIRED}
    hello = mount.Hello(session_id=_ID, run=mount.RunGrant(run_id="r", bindings=[binding]), closed=closed)
    messages = (hello, mount.Answer(n=1, closed=closed), mount.Ask(n=1), mount.Goodbye(state_kept=True))
    return [message.model_dump_json().encode() for message in messages]


_JOURNAL = _sample_journal()

TARGETS = {
    "index": (index_listing, [b"a/b\0c\td/\0../e"]),
    "frames": (
        websocket_frames,
        [
            b"\x81\x02{}\x01\x01a\x89\x00\x80\x7e\x00\x01b\x88\x02\x03\xe8",
            b"\x01\x81key!a\x89\x80key!\x80\xfe\x00\x05key!hello",
        ],
    ),
    "export": (export_line, [_sample_export()]),
    "json": (json_values, [rb'{"a\\":[1,"\",[",{"b":[]}],"c":null}']),
    "upload": (uploaded_file, [rb"a/\xff\\b YS9i"]),
    "working": (
        working_note,
        [b'{"staged":{"a":[33188,"11"],"b":null},"uncommitted":["a"],"included":["c"]}'],
    ),
    "addresses": (
        addresses,
        [
            b"https://github.com/a/b/tree/c%2Fd/e",
            b"https://git.example/a/b/c/-/merge_requests/1",
            b"../c.git",
            b"ssh://git@git.example:22/a/b",
            b"file:///a",
            b"a?\n",
        ],
    ),
    "journal": (journal, [_JOURNAL, b"\xff" * 12]),
    "backup": (
        backup_archive,
        [
            b'backup.json {"format":1}\nvault.key k\ncontent/a/b c\nstore/a b\nplane.db ',
            b'backup.json {"format":1}\ncontent/a b\ncontent/a/b c',
            b'backup.json {"format":1}\ncontent/../../a b',
        ],
    ),
    "manifest": (manifest, [_sample_manifest()]),
    "blocks": (content, [_BLOCK, blocks.encode_batch([_PLAIN])]),
    "channel": (channel, _sample_messages()),
    "git": (
        git_files,
        [
            b"100644 a\0" + b"1" * 20 + b"40000 b\0" + b"2" * 20,
            b"1\n2\n3 4\nName\na@example.invalid\n1700000000 +0100\nSubject\n\nBody\n\0",
            Pointer("a" * 64, 9).encode(),
            b"refs/heads/main\n" + b"1" * 40 + b" refs/heads/main\n",
            b"%s %s A <a> 1 +0000\tcheckout: moving from %s to main\n" % (b"1" * 40, b"2" * 40, b"1" * 40),
            b"../../.git/modules/b",
        ],
    ),
    "paths": (paths, [b"**/[a-c[:digit:]]*.o\n!/x\\ \0a/b1.o", b"\xef\xbb\xbf*\0.git/\xff"]),
}
