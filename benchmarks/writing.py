"""Unpacking, Git, settling and a whole job, against fuse-overlayfs and a plain clone."""

import io
import os
import statistics
import sys
import time
from functools import partial

from tests.support.repos import git

from . import reading, trees
from .measure import Row, medians, shell, timed

KERNEL = ("--read-write", "--kernel-overlay")


def _unpack(open_contender):
    with open_contender() as root:
        unpacking, _ = shell(f"tar xf {trees.archive()}", root)
        shell(f"diff -rq --no-dereference -x .git unpacked {trees.tree('7k')}", root)
        removing, _ = shell("rm -rf unpacked", root)
        assert not (root / "unpacked").exists()
    return unpacking + removing


def untar(arena, rounds):
    """Untar 7,000 files and `rm -rf` them."""
    contenders = [partial(arena.fuse_overlayfs, "700"), partial(arena.ours, "700", "--read-write")]
    contenders += [partial(arena.ours, "700", *KERNEL)] * (os.geteuid() == 0)
    theirs, default, *kernel = medians(rounds, *(partial(_unpack, each) for each in contenders))
    yield Row("Untar 7k files and `rm -rf`, default overlay", default, "fuse-overlayfs", theirs, 2)
    for ours in kernel:
        yield Row("Untar 7k files and `rm -rf`, kernel overlay", ours, "fuse-overlayfs", theirs, 3)


def audit(arena, rounds):
    """What the audit trail costs where it has most to record."""
    flags = (["--audit"], ["--no-audit"])
    writable = [partial(arena.ours, "700", "--read-write", mount_options=flag) for flag in flags]
    ours, bare = medians(3 * rounds, *(partial(_unpack, each) for each in writable))
    yield Row("Untar 7k files and `rm -rf`, audited", ours, "`--no-audit`", bare, 1 / 1.05)
    readable = [partial(arena.ours, "7k", mount_options=flag) for flag in flags]
    (ours,), (bare,) = medians(3 * rounds, *(partial(reading.searches, "7k", each) for each in readable))
    yield Row("Cold `rg`, 7k files, default checks, audited", ours, "`--no-audit`", bare, 1 / 1.05)


def xattrs(arena, rounds):
    """What extended attributes cost an untar that uses none."""
    flags = (["--xattrs"], ["--no-xattrs"])
    mounts = [partial(arena.ours, "700", "--read-write", mount_options=flag) for flag in flags]
    ours, bare = medians(3 * rounds, *(partial(_unpack, each) for each in mounts))
    yield Row("Untar 7k files and `rm -rf`, with extended attributes", ours, "`--no-xattrs`", bare, 1 / 1.05)


def git_status(arena, rounds):
    """`git status` after one edit."""

    def repeated(contender, file):
        with contender as root:
            # A fresh clone's files are as young as its index, so Git would read them all again.
            time.sleep(1.1)
            first, answer = shell("git status --porcelain", root)
            assert answer == b""
            shell(f"echo x >> {file}; git status; sleep 1.1; git status", root)
            results = [shell("git status --porcelain", root) for _ in range(7)]
        assert {answer for _, answer in results} == {f" M {file}\n".encode()}
        return first, statistics.median(took for took, _ in results)

    for name, file in (("7k", "README.rst"), ("70k", "README")):
        ours, theirs = medians(
            rounds if name == "7k" else 1,
            lambda name=name, file=file: repeated(arena.ours(name, "--read-write", far=True), file),
            lambda name=name, file=file: repeated(arena.clone(name), file),
        )
        yield Row(
            f"First `git status`, {name} files, default checks, 10 ms", ours[0], "a local clone", theirs[0]
        )
        yield Row(
            f"Repeated `git status`, {name} files, default checks, 10 ms",
            ours[1],
            "a local clone",
            theirs[1],
            0.5,
        )


def settle(arena, rounds):
    """`diff` and `settle` of ten edits to files of like size, in a small tree and a huge one."""

    def ten_changes(name, through_python):
        texts = git(trees.tree(name), "ls-files", "*.txt").split("\n")
        paths = [path for path in texts if 2000 < (trees.tree(name) / path).stat().st_size < 8000][:10]
        with arena.ours(name, "--read-write") as root:
            shell("; ".join(f"echo x >> {path}" for path in paths), root)
            mounted, patch = arena.latest, arena.scratch() / "out.patch"
            if through_python:
                diffing, _ = timed(mounted.diff)
                settling, _ = timed(lambda: mounted.write_patch(mounted.settle()[0], io.FileIO(patch, "w")))
            else:
                diffing, _ = timed(arena.cli, "diff", mounted.path)
                settling, _ = timed(arena.cli, "settle", mounted.path, "--patch", patch)
        assert len(git(trees.tree(name), "apply", "--check", "--numstat", patch).split("\n")) == 10
        return diffing + settling

    for interface, through_python in (("commands", False), ("Python API", True)):
        huge, small = medians(
            rounds, *(partial(ten_changes, name, through_python) for name in ("70k", "700"))
        )
        yield Row(
            f"`diff` and `settle` of 10 changes, 70k files, {interface}",
            huge,
            "the same at 700",
            small,
            1 / 1.5,
        )


def job_script():
    return f"""
        rg -l 'def slugify' .
        sed -i 's/^def slugify/# Reviewed.\\ndef slugify/' django/utils/text.py
        {sys.executable} -m venv .venv
        .venv/bin/pip install -q --no-index --find-links {trees.wheels()} asgiref sqlparse 2>/dev/null
        PYTHONPATH=. .venv/bin/python tests/runtests.py --parallel 1 basic utils_tests.test_text 2>/dev/null
    """


def job(arena, rounds):
    """An agent's whole job on Django: get the tree, search, edit, install, test, and make a patch."""

    def work(contender, make_patch):
        begun = time.perf_counter()
        with contender as root:
            shell(job_script(), root)
            assert b"+# Reviewed.\n" in make_patch(root)
            return time.perf_counter() - begun

    def settled(root):
        patch = arena.scratch() / "out.patch"
        arena.cli("settle", root, "--patch", patch, "--exclude", ".venv", "--exclude", "__pycache__")
        return patch.read_bytes()

    modes = {"default checks": ["--read-write"], "leased": ["--read-write", "--leased"]}
    if os.geteuid() == 0:
        modes["leased, kernel overlay"] = [*KERNEL, "--leased"]
    for far in (False, True):
        theirs, *ours = medians(
            1 if far else rounds,
            lambda far=far: work(arena.clone("7k", far), lambda root: shell("git diff", root)[1]),
            *(
                lambda mode=mode, far=far: work(
                    arena.ours("7k", *mode, far=far, admitted=arena.run_of("7k", *mode)), settled
                )
                for mode in modes.values()
            ),
        )
        for name, took in zip(modes, ours, strict=True):
            yield Row(f"A whole job, {name}{', 10 ms' * far}", took, "a plain clone", theirs)
