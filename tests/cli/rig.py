"""Ways of starting the command that `world.cli` lacks: in the background, on a terminal, as another user."""

import os
import pty
import pwd
import shlex
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress
from pathlib import Path

import checkfu_mount
from tests.support.world import COMMAND, eventually


def sh(script):
    return ["--", "sh", "-c", script]


def leftovers(world):
    """Mounts, processes and stored work. Audit trails may stay."""
    work = world.folder / "state/checkfu-mount/work"
    stored = [path for path in work.glob("*/*") if path.name not in ("audit", "mount.json")]
    return world.mount_table() + world.children() + stored


def kept_id(world):
    (row,) = world.json("list")
    assert row["status"] == "unsettled"
    return row["id"]


@contextmanager
def started(world, *arguments, env=None, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [COMMAND, *map(os.fspath, arguments)]
    options = pipes | {"cwd": world.folder, "env": world.env | (env or {}), "text": True} | options
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self.seen = process, descriptor, ""
        os.set_blocking(descriptor, False)

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def expect(self, text):
        eventually(lambda: text in self._read(), patience=60)

    def finish(self):
        eventually(lambda: (self._read(), self.process.poll())[1] is not None, patience=60)
        self._read()
        return self.process.returncode

    def _read(self):
        with suppress(OSError):
            while piece := os.read(self._descriptor, 65536):
                self.seen += piece.decode(errors="replace")
        return self.seen


@contextmanager
def on_terminal(world, *arguments, env=None):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 200))
    # Whoever runs the tests in the background may be ignoring SIGINT.
    command = ["setsid", "--ctty", "env", "--default-signal", COMMAND, *map(os.fspath, arguments)]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with (
        open(ours, "rb"),
        open(theirs, "rb"),
        subprocess.Popen(command, cwd=world.folder, env=world.env | (env or {}), **streams) as process,
    ):
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()


def unprivileged(world):
    """The start of a command line that runs the rest without privilege. The world becomes that user's."""
    if os.geteuid() != 0:
        return []
    nobody = pwd.getpwnam("nobody")
    subprocess.run(["chown", "-R", f"{nobody.pw_uid}:{nobody.pw_gid}", world.folder], check=True)
    scratch = world.folder / "namespace"
    scratch.mkdir()
    steps = [
        ["mount", "-t", "tmpfs", "-o", "mode=755", "none", scratch],
        ["mknod", "-m", "666", scratch / "fuse", "c", "10", "229"],
        ["mount", "--bind", scratch / "fuse", "/dev/fuse"],
        *_within_reach(scratch),
    ]
    script = " && ".join(shlex.join(map(str, step)) for step in steps) + ' && exec "$@"'
    user = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    namespace = ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, "sh"]
    return [*namespace, *user, "env", f"HOME={world.folder}"]


def _within_reach(scratch):
    """Steps that put open folders in place of any closed ones above the interpreter and the package."""
    needed = {Path(path).resolve() for path in (sys.prefix, sys.base_prefix, *checkfu_mount.__path__)}
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}
    walled = [path for path in sorted(needed) if closed.intersection(path.parents)]
    for number, path in enumerate(walled):
        yield ["mount", "--mkdir", "--bind", path, scratch / str(number)]
    for above in closed:
        if not closed.intersection(above.parents):
            yield ["mount", "-t", "tmpfs", "-o", "mode=755", "none", above]
    for number, path in enumerate(walled):
        yield ["install", "-d", path]
        yield ["mount", "--bind", scratch / str(number), path]


def without_namespaces(world):
    """An environment whose bubblewrap fails as it does where user namespaces are forbidden."""
    program = world.folder / "bin/bwrap"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n")
    program.chmod(0o755)
    return {"PATH": f"{program.parent}:{world.env['PATH']}"}


def without_fuse(world, *arguments):
    command = ["bwrap", "--unshare-user", "--dev-bind", "/", "/", "--dev", "/dev", COMMAND, *arguments]
    return subprocess.run(command, cwd=world.folder, env=world.env, capture_output=True, text=True)
