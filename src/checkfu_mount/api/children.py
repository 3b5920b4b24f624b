"""How the daemon and the embedded control plane are started: apart from the terminal, with no secret
in their command line or environment."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..wire.environment import inherited


def command(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def environment(*more: str) -> dict[str, str]:
    return inherited("HOME", "XDG_STATE_HOME", "TMPDIR", "LANG", "LC_ALL", *more)


def spawn(arguments: list[str], log: Path, descriptors: Sequence[int]) -> "subprocess.Popen[bytes]":
    with log.open("ab") as file:
        return subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            pass_fds=descriptors,
            env=environment(),
            cwd="/",
            start_new_session=True,
        )


def last_words(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    return lines[-1][:500] if lines else "it gave no reason"
