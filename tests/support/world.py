"""The product as its users meet it: the real command, a real server and real mounts."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import ClassVar

from checkfu_mount.api import Mount
from checkfu_mount.api.children import STORE
from checkfu_mount.api.store import Store
from checkfu_mount.core.git import ISOLATED_ENVIRONMENT
from checkfu_mount.host import processes, sockets
from checkfu_mount.runtime import mounts
from checkfu_mount.runtime.state import StateFolder

from . import forked
from .invariants import overlays_in, require_sound
from .repos import make_repo
from .server import Server

COMMAND = str(Path(sys.executable).with_name("checkfu-mount"))


class Mounted(Mount):
    """A mount, with what `admit` said of its Run. `root` is its first binding."""

    def __init__(self, world, admitted, place, state, options):
        self.world, self.admitted, self.options = world, admitted, options
        self.path, self.state = place, StateFolder(state)
        self.root = place / admitted["bindings"][0]["mount_path"].removeprefix("/mnt/session/")
        self.again()

    def again(self, admitted=None):
        """Run the same `mount` command again, perhaps for a further Run."""
        self.admitted = admitted or self.admitted
        token, state = self.admitted["token_file"], self.state.path
        self.world.cli("mount", self.path, "--token-file", token, "--state", state, *self.options)
        super().__init__(self.state)

    @property
    def pid(self):
        return self.status().pid

    @property
    def keeper(self):
        return parent_of(self.pid)

    def kill(self, number=signal.SIGKILL):
        """Signal the daemon, and wait until it has gone. SIGKILL takes its keeper too, so none follows."""
        # Not by `status`, which waits for ten seconds while an export has no answer.
        with eventually(lambda: sockets.connect(self.state.control)) as line:
            keeper = parent_of(pid := processes.peer(line))
        if number == signal.SIGKILL:
            end_process(keeper, number)
        end_process(pid, number)
        end_process(keeper, 0)


class World:
    folders: ClassVar = []
    """Those of every world of this process, under which nothing may still be mounted at the end."""

    def __init__(self, patience=120):
        # Not under pytest's own folder, which other users cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="checkfu-test-")).resolve()
        self.folder.chmod(0o755)
        self.folders.append(self.folder)
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("CHECKFU", "GIT"))}
        self.env = kept | ISOLATED_ENVIRONMENT | {"XDG_STATE_HOME": str(self.folder / "state")}
        self.server_options = []
        """Set before `server` is first used."""
        self.expects_tracebacks = False
        self._numbers = count()
        # A process that waits on a hung mount takes no signal, so the timeout alone could not end it.
        self._watchdog = threading.Timer(patience + 2, self._kill_daemons)
        self._watchdog.daemon = True

    @cached_property
    def server(self):
        server = Server(self.folder / "plane", "--local-repos", self.folder, *self.server_options).start()
        self.env.setdefault("CHECKFU_BASE_URL", server.url)
        self.env.setdefault("CHECKFU_API_KEY", server.api_key)
        return server

    def repo(self, files, name="repo"):
        return make_repo(self.folder / name, files)

    def cli(self, *arguments, status=0, env=None, command=(COMMAND,), **options):
        """Run the command, and hold it to this exit status (None for any) and to no traceback."""
        options = {"cwd": self.folder, "text": True, "errors": "surrogateescape"} | options
        if not options["text"]:
            del options["errors"]
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        command = [*command, *map(os.fspath, arguments)]
        done = subprocess.run(command, capture_output=True, env=self.env | (env or {}), **options)
        assert "Traceback" not in str(done.stderr), done.stderr
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def admit(self, *arguments, **options):
        """What `admit --json` printed, and `token_file`."""
        assert self.server
        token = self.folder / f"token-{next(self._numbers)}"
        run = self._forked_json if forked.is_allowed and not options else self.json
        return run("admit", *arguments, "--token-file", token, **options) | {"token_file": token}

    def _forked_json(self, *arguments):
        with (
            tempfile.TemporaryFile() as errors,
            forked.Forked([*arguments, "--json"], errors, self.env, self.folder) as process,
        ):
            process.stdin.close()
            printed, status = process.stdout.read(), process.wait()
            errors.seek(0)
            said = errors.read().decode(errors="replace")
        assert (status, "Traceback" in said) == (0, False), said
        return json.loads(printed)

    def mount(self, admitted, *options):
        number = next(self._numbers)
        return Mounted(self, admitted, self.folder / f"mnt-{number}", self.folder / f"work-{number}", options)

    def mounted(self, files, *admit_options, mount_options=()):
        """A fresh repository of `files`, mounted writable. It is at `.root`, and its source at `.source`."""
        source = self.repo(files, f"source-{next(self._numbers)}/repo")
        mounted = self.mount(self.admit(source, "--read-write", *admit_options), *mount_options)
        mounted.source = source
        return mounted

    def mount_table(self):
        return [entry for entry in mounts.table() if self.folder in entry.path.parents]

    def children(self):
        """The keepers, daemons and private servers that this world's commands started."""
        lingering = Store(self.folder / "state/checkfu-mount").processes()
        return [pid for pid in self.processes() if pid not in lingering and not _is_store_server(pid)]

    def processes(self):
        """Those, and the processes of its store."""
        mark = f"XDG_STATE_HOME={self.env['XDG_STATE_HOME']}\0".encode()
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                ours = b"\0-m\0checkfu_mount" in (process / "cmdline").read_bytes()
                if ours and mark in (process / "environ").read_bytes():
                    found.append(int(process.name))
        return found

    def __enter__(self):
        self._watchdog.start()
        return self

    def __exit__(self, *_):
        self._watchdog.cancel()
        self._kill_daemons()
        if "server" in vars(self):
            self.server.kill()
        mounts.detach_inside(self.folder)
        logs = [*self.folder.glob("*.log"), *self.folder.glob("work-*/*.log")]
        logs += self.folder.glob("state/checkfu-mount/work/*/*.log")
        logs += self.folder.glob("state/checkfu-mount/*/*.log")
        said = "".join(log.read_text(errors="replace") for log in logs)
        subprocess.run(["chmod", "-R", "u+rwX", self.folder])
        try:
            for overlay in overlays_in(self.folder):
                require_sound(overlay)
        finally:
            shutil.rmtree(self.folder)
        assert self.expects_tracebacks or "Traceback" not in said, said

    def _kill_daemons(self):
        # A keeper may start another process before its own turn comes.
        for _ in range(5):
            for pid in sorted(self.processes()):
                end_process(pid, signal.SIGKILL)
            if not self.processes():
                break


def _is_store_server(pid):
    """Also while it starts or ends, when it does not answer for itself."""
    with suppress(OSError):
        return STORE.encode() in Path(f"/proc/{pid}/cmdline").read_bytes()
    return True


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def end_process(pid, number):
    with suppress(ProcessLookupError):
        process = processes.pidfd_open(pid)
        try:
            processes.send_signal(process, number)
            processes.has_ended(process, 30)
        finally:
            os.close(process)


def eventually(condition, patience=20):
    """The first true value that `condition` gives."""
    give_up = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return value
