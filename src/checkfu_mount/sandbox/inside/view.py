"""Builds the command's view of the filesystem from a plan."""

import os

from ..plan import Plan, within
from . import kernel
from .overlays import Overlays

# bubblewrap has made `/dev` anew, so nothing of the host's is in the way there.
SCRATCH = "/dev/.scratch"


def start() -> None:
    """The first step that needs power over mounts, which a security module may withhold."""
    os.mkdir(SCRATCH)
    kernel.attach(kernel.new_mount("tmpfs"), SCRATCH)


def build(plan: Plan, as_root: bool) -> bool:
    """Returns whether the throwaway layer had to be kept in memory."""
    overlays = Overlays(plan, SCRATCH)
    covered = plan.covered | {
        path: content
        for path, content in plan.masked.items()
        if any(within(path, bare) for bare in overlays.read_only)
    }
    session = kernel.copy_mount(plan.mountpoint)
    shown = {path: kernel.copy_mount(source) for path, source in plan.shown.items()}
    kernel.make_read_only("/", recursive=True)
    for path in (SCRATCH, "/dev", "/dev/pts", "/proc"):
        kernel.make_writable(path)
    if as_root:
        _seal_kernel_settings()
    mounts = _copies(overlays.read_only) | overlays.writable

    empty_folders = []
    # A folder sorts before what lies in it.
    for path in sorted({*mounts, *covered, *plan.emptied, *shown}):
        if path in shown:
            _make_mountpoint(path, is_folder=os.path.isdir(f"/proc/self/fd/{shown[path]}"))
            kernel.attach(shown[path], path)
        elif path in plan.emptied:
            _make_mountpoint(path, is_folder=True)
            kernel.attach(kernel.new_mount("tmpfs", mode="700"), path)
        elif path not in covered:
            _attach_if_there(mounts[path], path)
        elif path in plan.served or os.path.isdir(path):
            if _attach_if_there(kernel.new_mount("tmpfs", mode="755"), path):
                empty_folders.append(path)
        elif os.path.exists(path):
            _cover_file(path, covered[path] or b"")
    # Only now, since what is shown inside them needed a mountpoint.
    for path in empty_folders:
        kernel.make_read_only(path)
    _place_session(session, plan.seen_at)
    kernel.detach(SCRATCH)
    os.rmdir(SCRATCH)
    return overlays.in_memory


def _seal_kernel_settings() -> None:
    """Root needs no capability to write to the kernel's own entries in `/proc`, or to change their modes.

    While parts of this `/proc` are covered, the kernel also refuses the command a new one without the covers.
    """
    for entry in list(os.scandir("/proc")):
        if not (entry.name.isdigit() or entry.is_symlink()):
            kernel.attach(kernel.copy_mount(entry.path), entry.path)
            kernel.make_read_only(entry.path)


def _attach_if_there(mount: int, path: str) -> bool:
    """An earlier turn may have removed the path, and an ordinary user cannot reach every mountpoint."""
    try:
        kernel.attach(mount, path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        if os.path.exists(path):
            raise
        return False
    return True


def _copies(paths: list[str]) -> dict[str, int]:
    copies = {}
    for path in paths:
        try:
            copies[path] = kernel.copy_mount(path)
        except OSError:
            continue  # the user cannot reach it on the host either
    return copies


def _make_mountpoint(path: str, is_folder: bool) -> None:
    if not os.path.exists(path):
        os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
        if not is_folder:
            os.mknod(path)


def _cover_file(path: str, content: bytes) -> None:
    stand_in = f"{SCRATCH}/file-{len(os.listdir(SCRATCH))}"
    with open(stand_in, "xb") as file:
        file.write(content)
    kernel.attach(kernel.copy_mount(stand_in), path)
    kernel.make_read_only(path)


def _place_session(session: int, seen_at: str) -> None:
    """Its parent is made anew, since the host may lack the mountpoint and only root could add it."""
    parent = os.path.dirname(seen_at)
    others = [entry for entry in os.scandir(parent) if entry.path != seen_at]
    links = {entry.path: os.readlink(entry.path) for entry in others if entry.is_symlink()}
    copies = _copies([entry.path for entry in others if entry.path not in links])
    kernel.attach(kernel.new_mount("tmpfs", mode="755"), parent)
    for entry in others:
        if entry.path in links:
            os.symlink(links[entry.path], entry.path)
        elif entry.path in copies:
            _make_mountpoint(entry.path, entry.is_dir())
            kernel.attach(copies[entry.path], entry.path)
    os.mkdir(seen_at)
    kernel.attach(session, seen_at)
    kernel.make_read_only(parent)
