"""What an accepted export becomes, compared with what Git makes of the same edits."""

import random
import shutil

import pytest
import trio

from checkfu_mount.core.git import Mode
from checkfu_mount.wire.errors import Code
from checkfu_mount.wire.resources import PullRequestPolicy
from checkfu_mount.wire.settlement import Outcome
from tests.control_plane.writeback.rig import add, chmod, delete, modify, refusal, rename
from tests.support.repos import Link, Script, commit, git, make_repo, write

BINARY = random.Random(0).randbytes(300_000)
ODD = b'caf\xe9 "\n\t\\*'
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 9\n"
MODULE = "1" * 40
KEPT = {".env": "secret", "src/.env": "secret too", "big.bin": POINTER, ".gitattributes": "*.txt text=auto\n"}
BEFORE = {
    "edited": "1", "gone": "2", "tool": b"\0\1", "to-folder": "4", "to-file/a": "5", "to-link": "6",
    "moved/a": "7", "moved/link": Link("a"), "src/last": "8", "emptied": "9",
}  # fmt: skip
AFTER = {
    "edited": BINARY, "tool": Script(b"\0\1"), "to-folder/a": "x", "to-file": "y", "to-link": Link("edited"),
    "there/a": "7", "there/link": Link("a"), "emptied": "", "empty": "", ODD: "odd", "crlf": b"a\r\nb\r\n",
}  # fmt: skip
EDITS = [
    modify(b"edited", BINARY), delete(b"gone", b"2"), chmod(b"tool", b"\0\1", Mode.EXECUTABLE),
    add(b"to-folder/a", b"x"), delete(b"to-folder", b"4"), add(b"to-file", b"y"), delete(b"to-file/a", b"5"),
    modify(b"to-link", b"edited", Mode.SYMLINK), rename(b"moved/a", b"there/a", b"7"),
    rename(b"moved/link", b"there/link", b"a", Mode.SYMLINK), delete(b"src/last", b"8"),
    modify(b"emptied", b""), add(b"empty", b""), add(ODD, b"odd"), add(b"crlf", b"a\r\nb\r\n"),
    rename(b"old-module", b"new-module", b"", Mode.SUBMODULE).but(oid=MODULE),
    delete(b"dropped-module", b"").but(oid=MODULE),
]  # fmt: skip


def repo_with_submodules(folder, files, *submodules):
    repo = make_repo(folder, files)
    for path in submodules:
        git(repo, "update-index", "--add", "--cacheinfo", f"160000,{MODULE},{path}")
    git(repo, "commit", "--quiet", "--message", "submodules")
    return repo


async def test_the_commit_and_the_patch_are_what_git_would_make(rig, tmp_path):
    repo = repo_with_submodules(tmp_path / "repo", KEPT | BEFORE, "module", "old-module", "dropped-module")
    wanted = repo_with_submodules(tmp_path / "wanted", KEPT | AFTER, "module", "new-module")
    git(tmp_path, "clone", "--quiet", repo, "patched")
    base = git(repo, "rev-parse", "HEAD")
    bound = await rig.bind(await rig.publish(repo), hide=[".env"])
    moved_on = commit(repo, {"edited": "somebody else's"})

    receipt = await bound.settle(*EDITS)

    assert (receipt.outcome, receipt.branch) == (Outcome.BRANCH_PUSHED, bound.branch)
    assert git(repo, "rev-list", "--parents", "-1", bound.branch) == f"{receipt.commit} {base}"
    assert git(repo, "ls-tree", "-r", bound.branch) == git(wanted, "ls-tree", "-r", "HEAD")
    assert git(repo, "rev-parse", "main") == moved_on
    git(repo, "fsck", "--strict")
    git(tmp_path / "patched", "apply", "--cached", input=(patch := await bound.patch()))
    assert git(tmp_path / "patched", "write-tree") == git(wanted, "rev-parse", "HEAD^{tree}")
    assert b"secret" not in patch


async def test_the_same_export_makes_the_same_commit_at_another_time(rig, clone, tmp_path):
    bound = await rig.bind(await rig.publish(clone))
    rig.server.stop()
    shutil.copytree(rig.server.data, tmp_path / "backup")
    rig.server.start()
    first = await bound.settle(add(b"a"), add(b"b"))
    rig.server.stop()
    shutil.rmtree(rig.server.data)
    shutil.move(tmp_path / "backup", rig.server.data)
    await trio.sleep(1)
    rig.server.start()
    assert await bound.settle(add(b"b"), add(b"a")) == first
    assert first.outcome is Outcome.BRANCH_PUSHED


async def test_text_comes_from_the_export_then_the_policy_and_stays_text(rig, clone):
    policy = PullRequestPolicy(title="From the policy", body="Policy {body} $HOME", branch_prefix="bots/fix-")
    bound = await rig.bind(await rig.publish(clone), policy)
    receipt = await bound.settle(add(b"a"), title="Mine\n\ndone\0 %s `id`")
    assert receipt.branch.startswith("bots/fix-")
    message = git(clone, "log", "-1", "--format=%B", receipt.branch)
    assert message.startswith("Mine done\\x00 %s `id`\n\nPolicy {body} $HOME\n\nCheckfu-Session: sess_")


async def test_no_changes_make_no_effect(rig, clone):
    bound = await rig.bind(await rig.publish(clone))
    receipt = await bound.settle()
    assert (receipt.outcome, receipt.commit) == (Outcome.RECORDED, None)
    assert await bound.retry() == receipt
    assert git(clone, "branch", "--format=%(refname:short)") == "main"
    await refusal(Code.NOT_FOUND, bound.patch())


async def test_a_local_branch_of_that_name_is_never_moved(rig, clone):
    bound = await rig.bind(await rig.publish(clone))
    git(clone, "branch", bound.branch)
    receipt = await bound.settle(add(b"a"))
    assert (receipt.outcome, receipt.branch) == (Outcome.FAILED, None)
    assert git(clone, "rev-parse", bound.branch) == git(clone, "rev-parse", "main")


async def test_a_linked_worktree_takes_the_branch(rig, clone, tmp_path):
    git(clone, "worktree", "add", "--quiet", tmp_path / "linked")
    write(tmp_path / "linked", {"README": "not committed"})
    receipt = await (await rig.bind(await rig.publish(tmp_path / "linked"))).settle(add(b"a"))
    assert git(clone, "rev-parse", receipt.branch) == receipt.commit
    assert (tmp_path / "linked/README").read_text() == "not committed"


async def test_a_prefix_that_makes_no_branch_name_is_refused_when_binding(rig, clone):
    tree = await rig.publish(clone)
    for prefix in ("a b/", "a..", "x\0", "a.lock/"):
        await refusal(Code.MALFORMED, rig.bind(tree, PullRequestPolicy(branch_prefix=prefix)))


@pytest.mark.parametrize("erased", ["session", "tree"])
async def test_erasure_deletes_the_diff_from_the_server(rig, clone, erased):
    def traces():
        files = [path for path in rig.server.data.rglob("*") if path.is_file()]
        objects = [path for path in files if receipt.commit[2:] in path.name or bound.id in path.parts]
        words = [b"private-name", *([b"private-title"] * (erased == "session"))]
        return objects + [path for path in files if any(word + mark in path.read_bytes() for word in words)]

    bound = await rig.bind(await rig.publish(clone))
    mark = erased.encode()
    receipt = await bound.settle(add(b"private-name" + mark), title=f"private-title{erased}")
    assert traces()
    await rig.plane.erase(bound.session_id if erased == "session" else bound.tree.id)
    assert traces() == []
    await refusal(Code.NOT_FOUND, bound.patch())
    await refusal(Code.INVALID_KEY if erased == "session" else Code.FORBIDDEN, bound.receipt())
