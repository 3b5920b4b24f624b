"""`doctor`: what this machine lacks, and the command that mends it."""

import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import click

from ..api.control import Mount
from ..api.mountpoints import fuse_problem
from ..core.names import printable
from ..runtime import mounts
from ..runtime.state import StateFolder, home
from ..sandbox import process
from ..sandbox.hangs import Hangs
from ..sandbox.inside import kernel
from ..wire.errors import CheckfuError
from . import apparmor, options, output, remote, sandbox
from .exits import Exit

if TYPE_CHECKING:
    from ..client.control_plane import ControlPlane

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


class Finding(NamedTuple):
    check: str
    level: Literal["ok", "warn", "fail"]
    detail: str
    remedy: str | None = None


@click.command("doctor")
@options.json_option
def doctor_command(as_json: bool) -> None:
    """Check this machine, and the control plane if CHECKFU_BASE_URL is set.

    \b
    Example:
      checkfu-mount doctor
    """
    findings = [*_fuse(), *_kernel(), *_leftovers(), *_control_plane()]
    if as_json:
        output.print_json([finding._asdict() for finding in findings])
    for check, level, detail, remedy in () if as_json else findings:
        click.echo(f"{click.style(f'{level:4}', fg=_COLOURS[level])}  {check}: {printable(detail)}")
        if remedy:
            click.echo(f"      to mend it: {printable(remedy)}")
    sys.exit(Exit.MACHINE if any(finding.level == "fail" for finding in findings) else 0)


def _fuse() -> Iterator[Finding]:
    problem = fuse_problem()
    yield (
        Finding("/dev/fuse", "fail", *problem) if problem else Finding("/dev/fuse", "ok", "it can be opened")
    )
    for program, package in (("fusermount3", "fuse3"), ("git", "git")):
        found = shutil.which(program)
        remedy = None if found else f"sudo apt-get install {package}"
        yield Finding(program, "ok" if found else "fail", found or "it is not installed", remedy)
    if os.geteuid() != 0 and apparmor.confines_fusermount():
        limit = f"fusermount3 may mount only under {apparmor.FUSE_PLACES}"
        if apparmor.lets_fusermount_use(home().resolve(), Path.home().resolve()):
            yield Finding("AppArmor", "ok", limit)
        else:
            yield Finding(
                "AppArmor", "fail", f"{limit}, and `run` mounts in {home()}", "unset XDG_STATE_HOME"
            )
    settings = Path("/etc/fuse.conf")
    lines = settings.read_text().splitlines() if os.access(settings, os.R_OK) else []
    if os.geteuid() == 0 or "user_allow_other" in map(str.strip, lines):
        yield Finding("user_allow_other", "ok", "the sandbox can be another user")
    else:
        remedy = "echo user_allow_other | sudo tee -a /etc/fuse.conf"
        yield Finding("user_allow_other", "warn", "--uid and --allow-other will not work", remedy)


def _kernel() -> Iterator[Finding]:
    if obstacle := Hangs(mounts.rows()).obstacle():
        yield Finding("namespaces", "warn", f"`run` cannot start: {obstacle}", "mend or unmount it")
    elif obstacle := process.obstacle():
        detail = f"`run` cannot isolate its command, so will not start it: {obstacle}"
        yield Finding("namespaces", "warn", detail, sandbox.remedy())
    else:
        yield Finding("namespaces", "ok", "`run` can isolate its command")
    if kernel.can_scope_sockets():
        yield Finding("abstract sockets", "ok", "`run` keeps its command from the host's")
    else:
        detail = "`run`'s command can reach the host's, such as an X server's, unless it has --no-network"
        yield Finding("abstract sockets", "warn", detail, "boot Linux 6.12 or later, with Landlock")
    release = os.uname().release
    version = tuple(map(int, re.findall(r"\d+", release)[:2]))
    if version >= (6, 6):
        yield Finding("kernel", "ok", f"Linux {release} has shared mappings of checked files")
    else:
        detail = f"on Linux {release}, shared mappings of the tree's files give ENODEV"
        yield Finding("kernel", "warn", detail, "boot Linux 6.6 or later, or bind with --leased")
    if version >= (6, 9):
        yield Finding("restarts", "ok", "an operation that is in flight when a daemon dies goes on")
    else:
        detail = f"on Linux {release}, an operation in flight fails if the daemon dies or is restarted"
        yield Finding("restarts", "warn", detail, "boot Linux 6.9 or later")
    needs = {
        "root": os.geteuid() == 0,
        "a loop device": os.path.exists("/dev/loop-control"),
        "overlayfs": "overlay" in Path("/proc/filesystems").read_text().split(),
        "mkfs.ext4": bool(shutil.which("mkfs.ext4", path=mounts.ADMIN_PATH)),
    }
    if lacking := [name for name, present in needs.items() if not present]:
        detail = f"--kernel-overlay falls back to the default overlay, for lack of {', '.join(lacking)}"
        remedy = "sudo apt-get install e2fsprogs; sudo modprobe -a loop overlay; then mount as root"
        yield Finding("kernel overlay", "warn", detail, remedy)
    else:
        yield Finding("kernel overlay", "ok", "it is available")


def _leftovers() -> Iterator[Finding]:
    dead = [path for path, kind in mounts.table() if kind == mounts.FUSE_TYPE and mounts.is_dead(path)]
    for path in dead:
        remedy = f"run its `mount` command again, or: fusermount3 -uz {shlex.quote(str(path))}"
        yield Finding("dead mounts", "warn", f"the daemon of {path} is gone", remedy)
    if not dead:
        yield Finding("dead mounts", "ok", "none")
    idle = [mount for mount in Mount.all() if not mount.record.finished and not mount.is_mounted()]
    for mount in idle:
        again = f"checkfu-mount run --resume {mount.state.id}" if mount.is_run else "mount it again"
        remedy = f"{again}, or: checkfu-mount unmount --discard {mount.state.id}"
        yield Finding("leftover state", "warn", f"{mount.state.path} is not mounted", remedy)
    problems = StateFolder.problems()
    for problem in problems:
        yield Finding("leftover state", "warn", problem, "upgrade checkfu-mount, or move that folder away")
    if not (idle or problems):
        yield Finding("leftover state", "ok", "none")


def _control_plane() -> Iterator[Finding]:
    async def round_trip(plane: "ControlPlane") -> float:
        plane.http.timeout = 5
        times = []
        for _ in range(5):
            start = time.perf_counter()
            async with plane.stream("GET", "/healthz") as response:
                await response.aread()
            times.append(time.perf_counter() - start)
        return min(times)

    if not os.environ.get("CHECKFU_BASE_URL"):
        yield Finding("control plane", "ok", "CHECKFU_BASE_URL is not set; `run` brings its own")
        return
    try:
        seconds = remote.call(round_trip, key="none")
    except CheckfuError as error:
        yield Finding(
            "control plane", "fail", error.message, "check CHECKFU_BASE_URL, or start `checkfu-mount serve`"
        )
        return
    detail = f"a round trip takes {seconds * 1000:.1f} ms, and each checked read waits for one"
    slow = seconds > 0.02
    yield Finding(
        "control plane",
        "warn" if slow else "ok",
        detail,
        "move it closer, or bind with --leased" if slow else None,
    )
