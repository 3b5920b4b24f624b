from tests.support.repos import git
from tests.support.trees import applied, contents

FILES = {"README.md": "hello\n", "LICENSE": "terms\n", "src/a.py": "# TODO\n"}
FILES |= {f"docs/page-{number}.txt": f"page {number} TODO\n" for number in range(20)}
JOB = "grep -rl TODO . | wc -l; echo x >> README.md; rm LICENSE; mv docs manual"


def test_the_main_job_gives_a_patch_and_leaves_nothing_behind(world):
    repo = world.repo(FILES)
    before = contents(repo)
    done = world.cli("run", "./repo", "--patch", "out.patch", "--", "sh", "-c", f"pwd; {JOB}")
    assert done.stdout.split() == ["/mnt/session/repo", "21"]
    assert "R docs/ -> manual/ (20 files)" in done.stderr
    expected = {path.replace("docs/", "manual/"): data for path, data in before.items() if path != "LICENSE"}
    assert applied(repo, (world.folder / "out.patch").read_bytes()) == expected | {"README.md": b"hello\nx\n"}
    assert (contents(repo), git(repo, "status", "--porcelain")) == (before, "")
    assert (world.mount_table(), world.children(), world.json("list")) == ([], [], [])
    assert not list(world.folder.glob("state/**/bindings"))
