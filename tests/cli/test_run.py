import os
import subprocess

import pytest

from tests.cli.rig import leftovers, on_terminal, sh, unprivileged, without_namespaces
from tests.support.repos import Link, Script, commit, git, write
from tests.support.trees import applied, contents
from tests.support.world import COMMAND

FILES = {"README.md": "hello\n", "LICENSE": "terms\n", "src/a.py": "# TODO\n"}
FILES |= {f"docs/page-{number}.txt": f"page {number} TODO\n" for number in range(20)}
JOB = "grep -rl TODO . | wc -l; echo x >> README.md; rm LICENSE; mv docs manual"


def after_the_job(before):
    moved = {path.replace("docs/", "manual/"): data for path, data in before.items() if path != "LICENSE"}
    return moved | {"README.md": b"hello\nx\n"}


def test_the_main_job_gives_a_patch_and_leaves_nothing_behind(world):
    repo = world.repo(FILES)
    before = contents(repo)
    done = world.cli("run", "./repo", "--patch", "out.patch", *sh(f"pwd; {JOB}"))
    assert done.stdout.split() == ["/mnt/session/repo", "21"]
    assert "R docs/ -> manual/ (20 files)" in done.stderr
    assert "dropped" not in done.stderr
    assert "uncommitted" not in done.stderr
    assert not {"\r", "\x1b"} & set(done.stderr), "progress or colour was piped"
    assert applied(repo, (world.folder / "out.patch").read_bytes()) == after_the_job(before)
    assert (contents(repo), git(repo, "status", "--porcelain")) == (before, "")
    assert (leftovers(world), world.json("list")) == ([], [])


def test_the_main_job_needs_no_privilege(world):
    repo = world.repo(FILES)
    before = contents(repo)
    script = '"$0" run ./repo --patch out.patch -- sh -c "id -u; $1" && ! grep "$PWD/state" /proc/self/mounts'
    command = [*unprivileged(world), "sh", "-c", script, COMMAND, JOB]
    done = subprocess.run(command, cwd=world.folder, env=world.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    user, found = done.stdout.split()
    assert (user != "0", found) == (True, "21")
    assert "running in /mnt/session/repo" in done.stderr
    subprocess.run(["chown", "-R", str(os.geteuid()), repo], check=True)
    assert applied(repo, (world.folder / "out.patch").read_bytes()) == after_the_job(before)
    assert leftovers(world) == []


def test_the_command_reaches_no_source_state_secret_or_other_process(world):
    repo = world.repo(FILES)
    secrets = {"CHECKFU_API_KEY": "s3cret-1", "GITHUB_TOKEN": "s3cret-2", "GH_TOKEN": "s3cret-2"}
    script = f"""
        test {repo}/README.md -ef README.md && echo same
        find {world.folder}/state/checkfu-mount -mindepth 1 | wc -l
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -ac 's3cre[t]\\|cli[.]daemon'
        umount /mnt/session 2>/dev/null; cat README.md; echo $KEPT; cat; exit 7
    """
    done = world.cli("run", repo, *sh(script), env=secrets | {"KEPT": "kept"}, input="piped", status=7)
    assert done.stdout.split() == ["same", "0", "0", "hello", "kept", "piped"]
    assert "no changes" in done.stderr
    assert leftovers(world) == []


def test_with_no_sandbox_it_says_so_and_holds_no_git_token(world):
    repo, env = world.repo(FILES), without_namespaces(world)
    done = world.cli("run", repo, "--no-sandbox", "--patch", "p", *sh("pwd; echo new > new"), env=env)
    assert "with nothing isolated" in done.stderr
    assert done.stdout.endswith("/mnt/repo\n")
    assert applied(repo, (world.folder / "p").read_bytes())["new"] == b"new\n"
    env["CHECKFU_GIT_TOKEN"] = "s3cret"
    url = f"{world.server.url}/a/b"
    refused = world.cli("run", url, *sh("touch ran"), env=env, status=71).stderr
    assert ("no sandbox can be made" in refused, "--no-sandbox" in refused) == (True, False)
    refused = world.cli("run", url, "--no-sandbox", *sh("touch ran"), env=env, status=2).stderr
    assert "COMMAND could then read the Git token" in refused
    assert leftovers(world) == []


@pytest.mark.parametrize("source", ["it's a=b", "it's a=b/src"])
def test_the_printed_command_applies_the_saved_patch(world, source):
    repo = world.repo({"src/a": "one\n", "a": "one\n"}, "it's a=b")
    write(repo, {"untracked": "mine"})
    done = world.cli("run", f"./{source}/", *sh("ls; echo two >> a"))
    assert "untracked" not in done.stdout
    assert f"{repo} has uncommitted changes, which are left out" in done.stderr
    command = done.stderr.partition("To apply it: ")[2]
    subprocess.run(command, shell=True, check=True, cwd="/", env=world.env)
    assert (world.folder / source / "a").read_text() == "one\ntwo\n"


def test_several_sources_appear_by_name_and_each_tree_gets_its_patch(world):
    repo = world.repo({"a": "old\n"})
    git(repo, "tag", "v1")
    commit(repo, {"a": "new\n"})
    git(world.folder, "clone", "--quiet", "--bare", repo, "site.git")
    notes = write(world.folder / "notes", {"run": Script(b"#!/bin/sh\necho ran\n"), "link": Link("run")})
    write(world.folder, {"résumé 1.txt": "cv\n"})
    script = """cat a ../*.txt; ../ref/notes/link; echo 2 > b; echo 3 > ../ref/notes/c
        touch ../*.txt 2>&1 | grep -c Read-only"""
    sources = ["site.git", f"ref/notes={notes}", "résumé 1.txt"]
    done = world.cli("run", *sources, "--ref", "v1", "--patch", "out.patch", *sh(script))
    assert done.stdout.split() == ["old", "cv", "ran", "1"]
    assert b"+++ b/b\n" in (world.folder / "out.site.patch").read_bytes()
    assert b"+++ b/c\n" in (world.folder / "out.ref%notes.patch").read_bytes()
    assert "site.git &&" not in done.stderr, "a bare repository has no files to apply it to"


def test_read_only_and_hidden_paths_hold_as_people_type_them(world):
    repo = world.repo({"a": "", "secret": "", "sub/secret": ""})
    script = "touch b 2>&1 | grep -c Read-only; find * -type f | sort; exec no-such-program"
    done = world.cli("run", repo, "--read-only", "--hide", "./secret", *sh(script), status=127)
    assert done.stdout.split() == ["1", "a", "sub/secret"]
    assert leftovers(world) == []


def test_a_shell_gets_the_terminal_and_its_interrupts_do_not_end_the_run(world):
    repo = world.repo(FILES)
    with on_terminal(world, "run", repo, "--patch", "p", env={"SHELL": "/bin/sh"}) as terminal:
        terminal.expect("running in")
        terminal.type("stty size; sh -c 'echo $((6 * 7)) waiting; exec sleep 600'\n")
        terminal.expect("42 waiting")
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("echo new > new; exit 3\n")
        assert terminal.finish() == 3, terminal.seen
    for text in ("24 200", "importing repo", "settling", "\x1b[32m  A new"):
        assert text in terminal.seen
    assert applied(repo, (world.folder / "p").read_bytes())["new"] == b"new\n"
    assert leftovers(world) == []


def test_outputs_are_saved_byte_for_byte(world):
    script = r"""cd ../outputs; mkdir -p deep/.git; printf '\0\377' > deep/.git/x; : > empty
        echo '*' > .gitignore; echo odd > "$(printf 'a\377\nb')"; ln -s /etc/passwd link"""
    done = world.cli("run", world.repo(FILES), "--outputs", "saved/here", *sh(script))
    saved = world.folder / "saved/here"
    assert contents(saved) == {"empty": b"", ".gitignore": b"*\n", "a\udcff\nb": b"odd\n"}
    assert (saved / "deep/.git/x").read_bytes() == b"\0\xff"
    assert "not a file that can be exported: link" in done.stderr
    assert leftovers(world) == []
