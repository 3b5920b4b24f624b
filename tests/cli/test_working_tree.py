"""`--uncommitted` and `--include`: the mount starts as the user's working tree is."""

import ctypes
import os
import random
import shutil
import struct
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.cli.rig import sh
from tests.runtime.repository.test_submodules import FILES_ALLOWED, nested
from tests.support.repos import Link, Script, git, write
from tests.support.trees import contents

FILES = {
    name: f"{name}\n" for name in ("same", "staged", "edited", "both", "gone", "removed", "old/a", "d/e/f")
}
FILES |= {".gitignore": ".env\nnode_modules/\n*.log\n"}
IN_OPEN, IN_ISDIR = 0x20, 0x40000000
# All that Git can say about the commit, the index and the files.
LOOK = """git status --porcelain=v2 -uall --no-renames; git diff; git diff --cached; git ls-files --stage
    git write-tree; git fsck --no-dangling 2>&1"""


def on_host(world, folder, script):
    done = subprocess.run(["sh", "-c", script], cwd=folder, env=world.env, capture_output=True, check=True)
    return done.stdout.decode(errors="surrogateescape")


def snapshot(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


def dirty(world):
    repo = world.repo(FILES)
    write(repo, {"staged": "2\n", "both": "2\n", "added/new": "new\n", "undone": "1\n"})
    on_host(world, repo, "git add -A; git rm -q removed; git rm -q --cached same; rm -r gone undone old")
    files = {
        "edited": "2\n",
        "both": "3\n",
        "old": "file\n",
        "odd \udcff": Script(b""),
        "new/link": Link(".."),
    }
    return write(repo, files | {".env": "s3cret\n", "a.log": "ignored\n", "node_modules/x/index.js": "x\n"})


def test_staged_unstaged_and_untracked_files_show_as_such_and_the_result_applies_on_top(world):
    repo = dirty(world)
    twin = shutil.copytree(repo, world.folder / "twin", symlinks=True)
    before = snapshot(repo)
    work = "echo agent >> both; echo agent >> added/new; rm 'odd '*; echo agent > made"
    done = world.cli("run", repo, "--uncommitted", "--patch", "p", *sh(f"{LOOK}; ls -A; {work}"))
    assert done.stdout == on_host(world, twin, f"{LOOK}; ls -A -I .env -I a.log -I node_modules; {work}")
    assert ("uncommitted" in done.stderr, snapshot(repo)) == (False, before)
    git(repo, "apply", world.folder / "p")
    assert contents(repo) == contents(twin)


def test_the_agent_can_stash_commit_and_restore_and_apply_merges_from_where_it_started(world):
    repo = dirty(world)
    script = """set -e; git add same undone; git stash -q -u; test -z "$(git status -s)"; cat gone old/a
        git stash pop -q; git add -A; git commit -qm All; git show HEAD:both; git checkout -q HEAD~1 -- edited
        echo agent >> both"""
    assert world.cli("run", repo, "--uncommitted", "--name", "job", *sh(script)).stdout == "gone\nold/a\n3\n"
    expected = contents(write(repo, {"staged": "later\n"})) | {"edited": b"edited\n", "both": b"3\nagent\n"}
    assert "did not start at a commit" in world.cli("apply", "job", "--branch", "b", status=2).stderr
    world.cli("apply", "job")
    assert contents(repo) == expected


@pytest.mark.parametrize("options", [[], ["--uncommitted"]])
def test_included_files_are_there_and_never_go_out(world, options):
    repo = dirty(world)
    git(write(repo / "node_modules/cloned", {"inner": "inner\n"}), "init", "--quiet")
    script = """cat .env node_modules/x/index.js node_modules/cloned/*; ls a.log 2>&1 | grep -c 'No such'
        git status --short --ignored | grep '!!'; : > .gitignore; echo more >> .env
        echo new > node_modules/new
        git add -f .env; git commit -qm Leak; mv node_modules/x moved; echo agent > made"""
    includes = ["--include", ".env", "--include", "node_modules"]
    done = world.cli("run", repo, *options, *includes, "--patch", "p", *sh(script))
    assert done.stdout.splitlines() == ["s3cret", "x", "inner", "1", "!! .env", "!! node_modules/"]
    changed = git(repo, "apply", "--numstat", world.folder / "p")
    assert [line.split("\t")[2] for line in changed.splitlines()] == [".gitignore", "made"]
    for saved in world.folder.glob("p*"):
        assert b"s3cret" not in saved.read_bytes()


def test_hidden_paths_stay_hidden_however_the_working_tree_has_them(world):
    repo = world.repo({"a": "old\n", "secret/key": "s3cret 1\n", ".gitignore": "*.pem\n"})
    write(repo, {"secret/key": "s3cret 2\n", "secret/new": "s3cret 3\n"})
    git(repo, "add", "-A")
    write(repo, {"a": "new\n", "secret/key": "s3cret 4\n", "secret/x.pem": "s3cret 5\n", "open.pem": ""})
    script = (
        "git status -s; ls; git cat-file --batch-all-objects --batch | cat - .git/index | grep -ac 's.cret'"
    )
    options = ["--uncommitted", "--include", "*.pem", "--hide", "secret"]
    assert world.cli("run", repo, *options, *sh(script), status=1).stdout.split() == [
        "M",
        "a",
        "a",
        "open.pem",
        "0",
    ]


def test_converted_files_read_as_on_the_disk_and_a_linked_work_tree_has_its_own_changes(world):
    repo = world.repo({".gitattributes": "*.txt text eol=crlf\n", "a.txt": "1\n", "b.txt": "1\n"})
    git(repo, "worktree", "add", "--quiet", "../linked")
    linked = write(world.folder / "linked", {"a.txt": "1\r\n2\n", "b.txt": "1\r\n", "c.txt": "3\r\n"})
    git(linked, "update-index", "--split-index")
    script = "cat *.txt | od -c; git status -s 2>&1; git diff 2>/dev/null"
    done = world.cli("run", linked, "--uncommitted", *sh(f"{script}; touch *.txt; cp c.txt d; mv d c.txt"))
    assert (done.stdout, "no changes" in done.stderr) == (on_host(world, linked, script), True)


def test_there_is_no_uploads_limit_and_only_what_changed_is_read_again(world):
    repo = world.repo({".gitignore": "deps/\n"})
    write(repo, {f"deps/{number}": str(number) for number in range(1500)} | {"big": os.urandom(21 << 20)})
    time.sleep(0.1)
    arguments = [
        "run",
        repo,
        "--uncommitted",
        "--include",
        "deps",
        "--keep",
        *sh("ls deps | wc -l; cat deps/7; cksum < big"),
    ]
    checksum = on_host(world, repo, "cksum < big")
    assert world.cli(*arguments).stdout == f"1500\n7{checksum}"
    (repo / "deps/7").write_text("8")
    with opened_files(repo, repo / "deps") as opened:
        assert world.cli(*arguments).stdout == f"1500\n8{checksum}"
    assert opened - {".gitignore"} == {"7"}


@contextmanager
def opened_files(*folders):
    """The names of the files in these folders that anybody opens during the block."""
    libc, names = ctypes.CDLL(None), set()
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        for folder in folders:
            assert libc.inotify_add_watch(events.fileno(), bytes(folder), IN_OPEN) > 0
        yield names
        data = events.read() or b""
    while data:
        _, mask, _, length = struct.unpack_from("iIII", data)
        names |= set() if mask & IN_ISDIR else {data[16 : 16 + length].rstrip(b"\0").decode()}
        data = data[16 + length :]


@pytest.mark.parametrize("seed", range(4))
def test_any_working_tree_looks_the_same_to_git_inside(world, seed):
    chance, paths = random.Random(seed), ["a", "a/b", "a/b/c", "a.b", "a-", "d", "d/e", "d/f", "g/h/i"]
    repo = world.repo({"a/b": "1", "a.b": "2", "d/e": "3", "d/f": "4", "g/h/i": "5"})
    steps = ["echo $RANDOM > {}", "echo same > {}", "ln -s d {}", "true"]
    for number in range(14):
        path = chance.choice(paths)
        above = [path[:at] for at, char in enumerate(path) if char == "/"]
        clear = "".join(
            f"test -d {each} -a ! -L {each} || {{ rm -f {each}; mkdir {each}; }}; " for each in above
        )
        step = chance.choice(steps).format(path).replace("$RANDOM", str(number))
        stage = chance.choice(
            ["true", f"git add -A {path}", f"git rm -qrf --cached {path}", f"chmod +x {path}"]
        )
        on_host(world, repo, f"{clear}rm -rf {path}; {step}; {stage}; true")
    done = world.cli("run", repo, "--uncommitted", *sh(LOOK))
    assert (done.stdout, "no changes" in done.stderr) == (on_host(world, repo, LOOK), True)


def test_what_cannot_start_from_a_working_tree_says_why(world):
    repo = world.repo({"a": "1\n"})
    for options, reason in [
        (["--ref", "HEAD"], "--ref from a commit"),
        (["--pull-request"], "from a commit"),
    ]:
        assert reason in world.cli("run", repo, "--uncommitted", *options, status=2).stderr
    assert "local repository" in world.cli("run", repo, "--as-folder", "--include", "x", status=2).stderr
    git(world.folder, "clone", "--quiet", "--bare", repo, "bare.git")
    assert "has no working tree" in world.cli("run", "bare.git", "--uncommitted", status=66).stderr
    oid = git(repo, "rev-parse", "HEAD:a")
    on_host(
        world, repo, f"git rm -q --cached a; printf '100644 {oid} 2\\ta\\n' | git update-index --index-info"
    )
    assert "'a' has a merge conflict" in world.cli("run", repo, "--uncommitted", status=66).stderr


def test_changes_inside_submodules_are_refused_by_name_unless_git_is_told_to_ignore_them(world):
    git(world.folder, *FILES_ALLOWED, "clone", "--quiet", "--recursive", nested(world), "mine")
    mine = write(world.folder / "mine", {"main.c": "edited\n"})
    lib, arguments = mine / "vendor/lib", ("run", mine, "--uncommitted", *sh("cat main.c vendor/lib/lib.c"))
    git(lib, "config", "core.fsmonitor", f"touch {world.folder}/ran; false")
    write(mine, {".git/modules/vendor/lib/info/exclude": "*.o\n", "vendor/lib/built.o": ""})
    os.utime(lib / "same", (1, 1))
    before = snapshot(mine)
    assert (world.cli(*arguments).stdout, snapshot(mine)) == ("edited\ntwo\n", before)
    write(lib, {"lib.c": "edited\n", "inner/new": ""})
    assert "inside a submodule: vendor/lib, vendor/lib/inner." in world.cli(*arguments, status=66).stderr
    assert not (world.folder / "ran").exists()
    on_host(world, lib, "git add lib.c; echo two > lib.c; rm inner/new")
    assert "inside a submodule: vendor/lib." in world.cli(*arguments, status=66).stderr
    git(mine, "config", "submodule.vendor/lib.ignore", "dirty")
    assert world.cli(*arguments).stdout == "edited\ntwo\n"


def test_a_folder_of_a_repository_starts_there_and_its_hidden_paths_count_from_there(world):
    repo = world.repo({"pkg/web/a": "", "pkg/web/key": "s3cret", ".gitignore": "*.log\n"})
    script = "pwd; ls; echo new > a; : > build.log; git status --short"
    done = world.cli(
        "run", ".", "--hide", "./key", "--patch", "../../../p", *sh(script), cwd=repo / "pkg/web"
    )
    assert done.stdout.split() == ["/mnt/session/repo/pkg/web", "a", "M", "a"]
    assert git(repo, "apply", "--numstat", world.folder / "p").split() == ["1", "0", "pkg/web/a"]


def test_a_plain_folder_honours_its_gitignore_unless_it_is_taken_as_it_is(world):
    folder = write(world.folder / "notes", {".gitignore": ".env\n", ".env": "", "a": ""})
    assert world.cli("run", folder, "--", "ls", "-A").stdout.split() == [".gitignore", "a"]
    assert world.cli("run", folder, "--as-folder", "--", "ls", "-A").stdout.split() == [
        ".env",
        ".gitignore",
        "a",
    ]
