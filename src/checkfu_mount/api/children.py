"""How the daemon and the embedded control plane are started: apart from the terminal, with no secret
in their command line or environment."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_PASSED_ON = {"PATH", "HOME", "XDG_STATE_HOME", "TMPDIR", "LANG", "LC_ALL", "PYTHONPATH", "NOTIFY_SOCKET"}
_NETWORK = {
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
}


def command(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name in _PASSED_ON | _NETWORK}


def spawn(arguments: list[str], log: Path, descriptors: Sequence[int]) -> "subprocess.Popen[bytes]":
    with log.open("ab") as file:
        return subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            pass_fds=descriptors,
            env={name: value for name, value in environment().items() if name != "NOTIFY_SOCKET"},
            cwd="/",
            start_new_session=True,
        )


def last_words(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    return lines[-1][:500] if lines else "it gave no reason"
