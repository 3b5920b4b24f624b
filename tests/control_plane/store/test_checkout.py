"""What a version holds for each file, with a real checkout as its control."""

import hashlib
import os
from pathlib import Path

import pytest

from checkfu_mount.core.lfs import Pointer
from checkfu_mount.core.limits import MIB
from tests.control_plane.api import found_on_disk, ok, own_server, refused
from tests.support.gitea import running_gitea
from tests.support.lossy_proxy import LossyProxy
from tests.support.repos import commit, git, make_repo, write
from tests.support.trees import contents
from tests.support.world import eventually

ATTRIBUTES = """\
[attr]windows text eol=crlf
*.bat windows
*.auto text=auto eol=crlf
*.c ident
*.ps1 text working-tree-encoding=UTF-16LE-BOM eol=crlf
"""
FILES = {
    ".gitattributes": ATTRIBUTES,
    "run.bat": "one\r\ntwo\r\n",
    "large.bat": "line\n" * 300_000,
    "none.bat": "no line ending",
    "text.auto": "one\n",
    "binary.auto": b"\0one\n",
    "main.c": "$Id$\n",
    "plain.txt": "one\n",
    "script.ps1": "\ufeffcafé\r\n".encode("utf-16-le"),
    "unix/.gitattributes": "*.bat eol=lf\n",
    "unix/run.bat": "one\n",
    b"odd \xff\n.bat": "one\n",
}
IN_LFS = "*.dat filter=lfs diff=lfs merge=lfs -text\n"


def checked_out(repo, *options):
    clone = repo.with_name(f"clone-{os.urandom(4).hex()}")
    git(repo, "clone", "--quiet", *options, ".", clone)
    return contents(clone)


def pointer(content):
    return Pointer(hashlib.sha256(content).hexdigest(), len(content))


def with_lfs(folder, files, absent=()):
    """A repository that has these files in LFS, and the content of all but `absent` in its own store."""
    repo = make_repo(
        folder, {".gitattributes": IN_LFS} | {name: pointer(data).encode() for name, data in files.items()}
    )
    write(repo / ".git", {pointer(data).path: data for name, data in files.items() if name not in absent})
    return repo


def test_attributes_apply_as_in_a_checkout_and_follow_later_commits(api, tmp_path):
    tree = api.imported(repo := make_repo(tmp_path / "repo", FILES))
    first = checked_out(repo)
    assert (first["text.auto"], first["main.c"][:5], first["script.ps1"][:2]) == (
        b"one\r\n",
        b"$Id: ",
        b"\xff\xfe",
    )
    for change in (
        {},
        {"new.bat": "new\n", "main.c": "$Id$ again\n"},
        {"unix/.gitattributes": "* eol=crlf\n"},
    ):
        commit(repo, change)
        assert (api.mounted(api.publish(tree)).files() == checked_out(repo)) is True


@pytest.mark.parametrize(("name", "value"), [("autocrlf", "true"), ("eol", "crlf")])
def test_a_clone_s_own_line_ending_settings_apply_to_its_binding_alone(api, tmp_path, name, value):
    tree = api.imported(
        repo := make_repo(tmp_path / "repo", {".gitattributes": "*.md text\n", "a.md": "a\n", "b": "b\n"})
    )
    expected = checked_out(repo, f"--config=core.{name}={value}")
    assert api.mounted(tree, git_settings={name: value}).files() == expected != checked_out(repo)
    assert api.mounted(tree).files() == checked_out(repo)
    for change in ({"a.md": "again\n", "c.md": "c\n"}, {".gitattributes": "b text\n*.md -text\n"}):
        commit(repo, change)
        run = api.mounted(api.publish(tree), git_settings={name: value})
        assert run.files() == checked_out(repo, f"--config=core.{name}={value}")


def test_a_repository_s_filter_is_never_run_and_its_files_are_named(api, tmp_path):
    repo = make_repo(
        tmp_path / "repo", {".gitattributes": "*.key filter=crypt eol=crlf\n", "a.key": b"\0sealed"}
    )
    git(repo, "config", "filter.crypt.smudge", f"touch {tmp_path}/ran")
    run = api.mounted(api.imported(repo))
    assert (run.files()["a.key"], (tmp_path / "ran").exists()) == (b"\0sealed", False)
    assert run.bindings[0]["missing"] == [
        "files with a filter, which is never run, show as Git stores them: a.key"
    ]


def test_local_lfs_content_outlives_its_source_and_what_is_absent_is_named_until_it_is_there(tmp_path):
    files = {"small.dat": os.urandom(2000), "large.dat": os.urandom(2 * MIB), "absent.dat": b"elsewhere"}
    repo = with_lfs(tmp_path / "repo", files, absent=["absent.dat"])
    with own_server(tmp_path) as api:
        first = api.mounted(tree := api.imported(repo))
        assert first.bindings[0]["missing"] == [
            "LFS content that could not be had shows as its pointer: absent.dat"
        ]
        assert len(api.publish(tree)["versions"]) == 1
        write(repo / ".git", {pointer(files["absent.dat"]).path: files["absent.dat"]})
        second = api.mounted(api.publish(tree))
        for path in filter(Path.is_file, list((repo / ".git/lfs").rglob("*"))):
            path.unlink()
        expected = files | {".gitattributes": IN_LFS.encode()}
        assert (second.files() == expected, second.bindings[0]["missing"]) == (True, [])
        assert (first.files() == expected | {"absent.dat": pointer(b"elsewhere").encode()}) is True
        ok(api.delete(f"file-trees/{tree['id']}"))
        assert found_on_disk(api.server, files["small.dat"][:32]) == []


def test_lfs_content_that_is_not_what_its_pointer_names_is_never_served(api, tmp_path):
    repo = with_lfs(tmp_path / "repo", {"a.dat": b"right"})
    write(repo / ".git", {pointer(b"right").path: b"wrong"})
    run = api.mounted(api.imported(repo))
    refused(run.try_blocks(number=run.manifest().find(b"a.dat")), 400, "validation.malformed", "its digest")


def push_lfs(hosted, repo, *contents):
    git(repo, "lfs", "push", "--object-id", hosted.url_with_token, *(pointer(c).sha256 for c in contents))


def test_a_host_s_lfs_content_is_secured_unasked_and_holds_up_no_admission(tmp_path):
    files = {name: os.urandom(2000) for name in ("first.dat", "hidden.dat", "unread.dat", "absent.dat")}
    files["large.dat"] = os.urandom(2 * MIB)
    repo = with_lfs(tmp_path / "repo", files, absent=["absent.dat"])
    with running_gitea() as gitea, own_server(tmp_path) as api:
        hosted = gitea.create(repo)
        push_lfs(hosted, repo, *(files[name] for name in files.keys() - {"absent.dat"}))
        with LossyProxy(gitea.url) as proxy:
            tree = api.imported(hosted.name, api.connect(proxy.url, provider="gitea", token=gitea.token))
            first = proxy.on("POST .*/lfs/objects/batch", hold="request", lose="request")
            run = api.mounted(tree, hide=["hidden.dat"])
            assert first.reached.wait(60)
            # A read does not wait for its turn.
            large = run.try_blocks(number=run.manifest().find(b"large.dat")).content
            assert large.endswith(files["large.dat"][: MIB // 4])
            first.release.set()
            eventually(lambda: len(list(api.server.data.glob("content/shelves/*/blocks/*"))) == 3)
        assert len(run.bindings[0]["missing"]) == 1
        assert not found_on_disk(api.server, files.pop("hidden.dat")[:32])
        files |= {".gitattributes": IN_LFS.encode(), "absent.dat": pointer(files["absent.dat"]).encode()}
        assert (run.files() == files) is True
        assert not found_on_disk(api.server, gitea.token.encode())
