"""Starts the command, in the sandbox or without one, and passes on its terminal, signals and status."""

import marshal
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..core.names import MOUNT_ROOT
from ..wire.errors import CheckfuError, Code
from .plan import FAILED, FORBIDDEN, READY, Plan, within

_ENDING = {signal.SIGTERM, signal.SIGHUP}
_INTERRUPTING = {signal.SIGINT, signal.SIGQUIT}
_FORWARDED = _ENDING | _INTERRUPTING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH}
_AWAITED = _FORWARDED | {signal.SIGCHLD}
_SI_KERNEL = 0x80
_CREDENTIALS = struct.Struct("iII")
# It must start, and encode paths, as this interpreter did.
_FOR_INTERPRETER = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")
_FIRST_PROCESS = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    f"from {__package__}.inside.first_process import main; main()"
)


class Command(NamedTuple):
    arguments: Sequence[str]
    """Empty for the user's shell."""
    folder: str
    environment: dict[str, str]

    @property
    def line(self) -> list[str]:
        """`env` finds the program, and says so if it cannot."""
        return ["/usr/bin/env", "--", *(self.arguments or [os.environ.get("SHELL") or "sh"])]


class Ending(NamedTuple):
    status: int
    interrupted: bool


class NoSandbox(Exception):
    """This machine allows none, for the reason given. The command has not been started."""


def obstacle() -> str | None:
    """Why no sandbox can be made here, if none can. It finds out by making one."""
    with tempfile.TemporaryDirectory() as empty:
        try:
            run_inside(Plan(empty, MOUNT_ROOT, empty), Command(["true"], "/", {}))
        except NoSandbox as error:
            return str(error)
        except CheckfuError as error:
            return error.message
    return None


def run_inside(
    plan: Plan, command: Command, network: bool = True, started: Callable[[bool], object] = bool
) -> Ending:
    """`started` is told whether the throwaway layer had to be kept in memory."""
    if not (bubblewrap := shutil.which("bwrap")):
        raise NoSandbox("bubblewrap is not installed")
    with _signals_held() as mask, ExitStack() as stack:
        orders = {
            "plan": vars(plan),
            "command": command.line,
            "folder": command.folder,
            "environment": command.environment | {"PWD": command.folder},
            "user": (os.geteuid(), os.getegid()),
            "own_group": not command.arguments and _foreground_terminal() == 0,
            "blocked_signals": list(map(int, mask)),
            "default_signals": _set_by_python(),
        }
        ours, theirs = socket.socketpair()
        stack.enter_context(ours).setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        with theirs, open(os.dup(2), "wb") as standard_error:
            passed = [theirs.fileno(), standard_error.fileno()]
            interpreter = [sys.executable, "-ISc", _FIRST_PROCESS, *map(str, passed)]
            # It inherits the blocked signals, and so outlives those that the terminal sends.
            child = subprocess.Popen(
                [bubblewrap, *_namespaces(plan, network), *interpreter],
                cwd="/",
                env={name: os.environ[name] for name in _FOR_INTERPRETER if name in os.environ},
                pass_fds=passed,
                stderr=subprocess.PIPE,
            )
        stack.enter_context(child)
        stack.callback(child.kill)
        report, pid = _exchange(ours, marshal.dumps(orders))
        if not report.startswith(READY):
            said = report[1:] or child.communicate()[1].strip().rpartition(b"\n")[2] or b"bwrap failed"
            reason = said.decode(errors="replace")
            if report.startswith(FORBIDDEN) or (not report.startswith(FAILED) and _is_refusal(reason)):
                raise NoSandbox(reason)
            raise CheckfuError(Code.MACHINE, f"the sandbox could not be built: {reason}")
        started(bool(report[1]))
        with suppress(ConnectionError):
            ours.send(READY)
        return _supervise(child, pid)


def run_plainly(command: Command) -> Ending:
    with _signals_held() as mask:
        child = subprocess.Popen(
            command.line,
            cwd=command.folder,
            env=command.environment | {"PWD": command.folder},
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
        )
        return _supervise(child, child.pid)


def _namespaces(plan: Plan, network: bool) -> list[str]:
    # Root needs no user namespace in order to mount, and without one no folder has to be split.
    user = ["--unshare-user", "--uid", "0", "--gid", "0"] if os.geteuid() else []
    needed = [path for path in (plan.mountpoint, *plan.shown) if within(path, "/dev")]
    devices = [word for path in needed for word in ("--dev-bind", path, path)]
    return [
        *user,
        *([] if network else ["--unshare-net"]),
        *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-add", "ALL"),
        *("--bind", "/", "/", "--dev", "/dev", *devices, "--proc", "/proc"),
    ]


def _is_refusal(reason: str) -> bool:
    """Whether bubblewrap was denied something, which `doctor` has a remedy for."""
    signs = ("namespace", "not permitted", "Permission denied", "capset", "setuid")
    return reason.startswith("bwrap:") and any(sign in reason for sign in signs)


def _exchange(line: socket.socket, orders: bytes) -> tuple[bytes, int]:
    """The first process's report, and its id as this process's namespace has it."""
    with suppress(ConnectionError):
        line.sendall(len(orders).to_bytes(4) + orders)
        report, ancillary, _, _ = line.recvmsg(8192, socket.CMSG_SPACE(_CREDENTIALS.size))
        if report:
            return report, _CREDENTIALS.unpack(ancillary[0][2])[0]
    return b"", 0


def _set_by_python() -> list[int]:
    """The signals that the first process's interpreter ignores or handles, and the command must not."""
    interrupt = [] if signal.getsignal(signal.SIGINT) == signal.SIG_IGN else [signal.SIGINT]
    return [*map(int, (signal.SIGPIPE, signal.SIGXFSZ, *interrupt))]


@contextmanager
def _signals_held() -> Iterator[set[int | signal.Signals]]:
    """Yields the earlier mask. The terminal is taken back at the end."""
    terminal = _foreground_terminal()
    # Without SIGTTOU, the terminal can be taken from the background: by a shell, and back from it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED | {signal.SIGTTOU})
    try:
        yield mask
    finally:
        # A shell in a PID namespace cannot name our process group, so it cannot hand the terminal back.
        if terminal is not None:
            with suppress(OSError):
                os.tcsetpgrp(terminal, os.getpgrp())
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _supervise(child: "subprocess.Popen[bytes]", command: int) -> Ending:
    """Wait for `child`, and pass signals on to the process `command`."""
    received = set()
    while child.poll() is None:
        got = signal.sigwaitinfo(_AWAITED)
        if got.si_signo != signal.SIGCHLD and signal.getsignal(got.si_signo) != signal.SIG_IGN:
            received.add(got.si_signo)
            # What the terminal sends to its foreground has reached the command already.
            if (got.si_code != _SI_KERNEL or got.si_signo == signal.SIGHUP) and child.poll() is None:
                with suppress(ProcessLookupError):
                    os.kill(command, got.si_signo)
    while late := signal.sigtimedwait(_AWAITED, 0):
        received.add(late.si_signo)
    status = child.returncode if child.returncode >= 0 else 128 - child.returncode
    return Ending(status, bool(received & _ENDING or (received & _INTERRUPTING and status)))


def _foreground_terminal() -> int | None:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            if os.tcgetpgrp(descriptor) == os.getpgrp():
                return descriptor
    return None
