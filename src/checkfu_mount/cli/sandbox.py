"""Runs `run`'s command: in namespaces of its own if the machine allows, with its terminal and signals."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.names import MOUNT_ROOT

_SECRETS = ("CHECKFU_API_KEY", "CHECKFU_GIT_TOKEN", "GITHUB_TOKEN")
_ENDING = {signal.SIGTERM, signal.SIGHUP}
_INTERRUPTING = {signal.SIGINT, signal.SIGQUIT}
_FORWARDED = _ENDING | _INTERRUPTING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH}
_SI_KERNEL = 0x80
_NAMESPACES = (
    *("bwrap", "--unshare-user", "--unshare-pid", "--cap-drop", "ALL", "--die-with-parent"),
    *("--bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/mnt"),
)
# A shell that cannot name its process group, which lies outside its PID namespace, may fail as it exits.
_IN_OWN_GROUP = """
import os, signal, sys
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
os.setpgrp()
os.tcsetpgrp(0, os.getpid())
os.execvp("env", ["env", "--default-signal=TTOU,PIPE,XFSZ", "--", sys.argv[1]])
"""


class Ending(NamedTuple):
    status: int
    interrupted: bool


def obstacle() -> str | None:
    """Why no sandbox can be made here, if none can."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    probe = subprocess.run(
        [*_NAMESPACES, "true"], capture_output=True, stdin=subprocess.DEVNULL, env=_environment()
    )
    return probe.stderr.decode(errors="replace").strip() or "bwrap failed" if probe.returncode else None


def walls(mountpoint: Path, folder: str, read_only: Sequence[Path], hidden: Sequence[Path]) -> list[str]:
    """The start of a command line that runs the rest in `folder`, with the mount at `/mnt/session`."""
    arguments: list[str | Path] = [*_NAMESPACES]
    # `/mnt` is made anew, since `session` may not be there, and only root could add it.
    for path in Path("/mnt").iterdir():
        if str(path) != MOUNT_ROOT:
            arguments += (
                ["--symlink", os.readlink(path), path] if path.is_symlink() else ["--bind-try", path, path]
            )
    for path in read_only:
        arguments += ["--ro-bind-try", path, path]
    for path in hidden:
        arguments += ["--tmpfs", path]
    return [*map(str, [*arguments, "--bind", mountpoint, MOUNT_ROOT, "--chdir", folder])]


def shell() -> list[str]:
    program = os.environ.get("SHELL") or "sh"
    return [sys.executable, "-ISc", _IN_OWN_GROUP, program] if _foreground_terminal() == 0 else [program]


def run(command: Sequence[str], folder: str, inside: list[str] | None) -> Ending:
    """`inside` comes from `walls`; without it the command is a plain child."""
    awaited = _FORWARDED | {signal.SIGCHLD}
    terminal = _foreground_terminal()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    report, theirs = os.pipe()

    def in_child() -> None:
        # The terminal's signals reach bubblewrap too, which must outlive them. `env` restores them.
        for number in _ENDING | _INTERRUPTING:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    restored = [str(int(n)) for n in _ENDING | _INTERRUPTING if signal.getsignal(n) != signal.SIG_IGN]
    line = ["env", f"--default-signal={','.join(restored)}", "--", *command]
    try:
        with open(theirs, "wb"):
            child = subprocess.Popen(
                [*inside, "--info-fd", str(theirs), *line] if inside else line,
                cwd="/" if inside else folder,
                env=_environment() | {"PWD": folder},
                pass_fds=[theirs] if inside else [],
                preexec_fn=in_child,
            )
        with open(report, "rb") as info:
            init = json.loads(info.read() or "{}").get("child-pid")
        received = set()
        while child.poll() is None:
            got = signal.sigwaitinfo(awaited)
            if got.si_signo != signal.SIGCHLD and signal.getsignal(got.si_signo) != signal.SIG_IGN:
                received.add(got.si_signo)
                # What the terminal sends to its foreground has reached the command already.
                if got.si_code != _SI_KERNEL or got.si_signo == signal.SIGHUP:
                    _forward(got.si_signo, child, init)
        while late := signal.sigtimedwait(awaited, 0):
            received.add(late.si_signo)
    finally:
        _take_back(terminal)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = child.returncode if child.returncode >= 0 else 128 - child.returncode
    return Ending(status, bool(received & _ENDING or (received & _INTERRUPTING and status)))


def _forward(number: int, child: "subprocess.Popen[bytes]", init: int | None) -> None:
    with suppress(FileNotFoundError, ProcessLookupError):
        # The command is the first child of the namespace's init, which may still be starting it.
        while init and child.poll() is None:
            pids = Path(f"/proc/{init}/task/{init}/children").read_text().split()
            if pids and Path(f"/proc/{pids[0]}/comm").read_text() not in ("bwrap\n", "env\n"):
                return os.kill(int(pids[0]), number)
            time.sleep(0.005)
        child.send_signal(number)


def _foreground_terminal() -> int | None:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            if os.tcgetpgrp(descriptor) == os.getpgrp():
                return descriptor
    return None


def _take_back(terminal: int | None) -> None:
    """A shell in a PID namespace cannot name our process group, so it cannot hand the terminal back."""
    if terminal is not None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
        with suppress(OSError):
            os.tcsetpgrp(terminal, os.getpgrp())


def _environment() -> dict[str, str]:
    """Without the secrets that this program reads, under whatever other name they are also held."""
    secrets = {os.environ.get(name, "").strip() for name in _SECRETS} - {""}
    # Git's own variables would point the command at another repository.
    dropped = {*_SECRETS, "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}
    return {
        name: value
        for name, value in os.environ.items()
        if name not in dropped and value.strip() not in secrets
    }
