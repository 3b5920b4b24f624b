"""Other people's programs. Each must succeed in a mount, and print there what it prints in a clone."""

import random
import subprocess
import sys
import time
from functools import partial

from tests.support.repos import git
from tests.support.ways import served

FILES = {
    "of-the-tree.bin": random.Random(0).randbytes(16 << 20),
    "package.json": '{"dependencies": {"express": "4.21.2", "typescript": "5.6.3", "eslint": "8.57.1"}}',
    "typed.ts": "const answer: number = 6 * 7; console.log(answer);\n",
}
STRESSORS = """
    access chdir chmod chown copy-file dentry dir dirdeep dirmany dup fallocate fcntl filename flock fpunch
    fsize fstat getdent hdd io iomix lease link lockf lockofd mknod open readahead rename seek symlink
    sync-file touch utime
"""
SCRIPTS = {
    "fio": """
        for engine in psync mmap; do for file in of-the-tree.bin new-$engine.bin; do
            cp -p of-the-tree.bin kept
            fio --name=verified --filename=$file --size=16m --ioengine=$engine --rw=randrw --bsrange=4k-128k \
                --fsync=64 --verify=crc32c --verify_fatal=1 --verify_state_save=0 >&2
            cmp -s kept $file || echo "$engine $file"
        done; done | wc -l | sed 's/$/ runs verified, by write and by mapping/'
    """,
    "stress-ng": f"""
        for stressor in {" ".join(STRESSORS.split())}; do
            stress-ng --$stressor 1 --timeout 1 --verify --temp-path . --hdd-bytes 32m --iomix-bytes 32m \
                --fallocate-bytes 32m --sync-file-bytes 32m --readahead-bytes 32m >&2 || status=$?
            # 3 and 4 mean that the stressor found the filesystem to lack a feature, and skipped itself.
            case ${{status:-0}} in 0 | 3 | 4) ;; *) failed="$failed $stressor" ;; esac
            status=0
        done
        echo "{len(STRESSORS.split())} stressors, failed:${{failed:- none}}"
    """,
    "dbench": """
        # It takes a machine's first semaphore, whose id is 0, for a failure.
        dbench --directory=. --timelimit=10 2 | grep -v 'barrier semaphore' > report; cat report >&2
        grep -q ^Throughput report; echo "2 clients, $(grep -ciE 'error|failed' report) errors"
    """,
    "python": """
        "$0" -m venv env; . env/bin/activate
        pip install --quiet pytest==8.3.4 setuptools==75.8.0 wheel==0.45.1 >&2
        pip download --quiet --no-deps --no-build-isolation --no-binary toolz toolz==1.0.0 >&2
        tar -xf toolz-*.tar.gz; cd toolz-1.0.0; pip install --quiet --no-build-isolation . >&2
        pytest --quiet toolz/tests > report; tail -1 report | sed 's/^/toolz: /; s/ in .*//'
    """,
    "npm": """
        npm install --no-audit --no-fund >&2
        npx tsc typed.ts; node -e 'require("express")'; test "$(node typed.js)" = 42
        echo "$(find node_modules | wc -l) names installed and removed," \
            "sum $(find node_modules -type f ! -name .package-lock.json | sort | xargs -d '\n' cat | cksum)"
        rm -r node_modules
    """,
}


def compared(script, world, way):
    source = world.repo(FILES)
    git(world.folder, "clone", "--quiet", source, "clone")
    said, seconds = [], []
    for place in (world.folder / "clone", served(world, source, way, size="2GiB").root):
        started = time.monotonic()
        command = ["bash", "-eo", "pipefail", "-c", script, sys.executable]
        done = subprocess.run(command, cwd=place, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, f"in {place}: {done.stdout}{done.stderr[-3000:]}"
        said.append(done.stdout.strip())
        seconds.append(time.monotonic() - started)
    assert said[0] == said[1], f"disk: {said[0]}; mount: {said[1]}\n{done.stderr}"
    return f"{said[0]} (disk {seconds[0]:.1f} s, mount {seconds[1]:.1f} s)"


JOBS = {name: partial(compared, script) for name, script in SCRIPTS.items()}
