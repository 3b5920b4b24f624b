"""Real programs, each giving in a mount what it gives on a plain disk."""

import subprocess
import sys

import pytest

from tests.support.repos import Link, Script, git
from tests.support.trees import contents
from tests.support.ways import served, ways
from tests.support.world import World

COUNTER = """
import sqlite3
database = sqlite3.connect("data.db", timeout=100, isolation_level=None)
database.execute("PRAGMA synchronous=NORMAL")
for _ in range(60):
    database.execute("INSERT INTO seen SELECT count(*) FROM seen")
"""
FILES = {
    "Makefile": "app: main.o twice.o\n\tcc -o $@ $^\n%.o: %.c twice.h\n\tcc -c $<\n",
    "main.c": '#include "twice.h"\nint main(void) { return twice(2) - 4; }\n',
    "twice.c": "int twice(int n) { return 2 * n; }\n",
    "twice.h": "int twice(int);\n",
    "counter.py": COUNTER,
    # Of the tree, so that SQLite maps a file whose reads are checked.
    "data.db": "",
    "data.db-shm": bytes(32768),
    "docs/page.txt": "first draft\n",
    "docs/link": Link("page.txt"),
    "docs/bin/tool": Script(b"#!/bin/sh\n"),
}
DESCRIBE = "describe() { (cd $1; find . -printf '%p %y %m %T@ %l\\n' -type f -printf '%n %s\\n' | sort); }"
JOBS = {
    "make": "make; ./app; make -q; make; touch -d '+1 second' twice.c; make -n; rm app *.o",
    "sqlite": """
        sql() { "$PYTHON" -c "import sqlite3; print(*sqlite3.connect('data.db').execute('$1'))"; }
        sql 'PRAGMA journal_mode=WAL'; sql 'CREATE TABLE seen (n UNIQUE)'
        "$PYTHON" counter.py & "$PYTHON" counter.py; wait $!
        sql 'SELECT count(*), max(n) FROM seen'; sql 'PRAGMA integrity_check'; rm data.db
    """,
    "vim": """
        for copy in yes no; do
            vim.tiny -u NONE -i NONE -es -c "set bk bsk= bkc=$copy" -c "s/$/ $copy/" -c wq docs/page.txt
        done
        cat docs/page.txt docs/page.txt~; stat -c %a docs/page.txt; ls -A docs
    """,
    "copies": """
        ln docs/page.txt docs/twin; mkfifo docs/fifo; chmod 2750 docs/bin
        cp -a docs by-cp; rsync -aH --modify-window=-1 docs/ by-rsync
        mkdir by-tar; tar -C docs --format=posix -cf - . | tar -C by-tar -xpf -
        for copy in by-cp by-rsync by-tar; do test "$(describe $copy)" = "$(describe docs)"; done
        rsync -aHci docs/ by-rsync
    """,
}


@pytest.fixture(scope="module", params=ways())
def places(request):
    with World(patience=600) as world:
        source = world.repo({f"{job}/{path}": content for job in JOBS for path, content in FILES.items()})
        git(world.folder, "clone", "--quiet", source, "clone")
        yield world.folder / "clone", served(world, source, request.param).root


@pytest.mark.parametrize("job", JOBS)
def test_a_job_gives_what_it_gives_on_a_disk(places, job):
    command = ["sh", "-ec", f"PYTHON=$0; {DESCRIBE}\n{JOBS[job]}", sys.executable]
    disk, mount = (
        subprocess.run(command, cwd=place / job, capture_output=True, text=True) for place in places
    )
    assert disk.returncode == 0, disk.stderr
    assert (mount.returncode, mount.stdout) == (0, disk.stdout), mount.stderr
    assert contents(places[1] / job) == contents(places[0] / job)
