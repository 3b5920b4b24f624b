"""What a daemon is started with. `orders.py` carries it there."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..core.limits import GIB

if TYPE_CHECKING:
    from .keeper.line import KeeperLine


@dataclass(frozen=True, kw_only=True)
class MountOptions:
    """The choices of whoever mounts. None of them can loosen what a binding allows."""

    uid: int | None = None
    """The sandbox's user, who owns the tree. Default: the daemon's."""
    gid: int | None = None
    allow_other: bool = False
    """Let every local user in, not only the sandbox's."""
    deadline: float = 30
    """Seconds that an operation waits for the control plane before it gives EIO."""
    overlay_bytes: int = 8 * GIB
    overlay_inodes: int = 1_000_000
    cache_bytes: int = GIB
    max_files: int | None = None
    """With the next two, the bounds of a local patch, or of a pull request with no server's operator."""
    max_file_bytes: int | None = None
    max_total_bytes: int | None = None
    audit: bool = True
    xattrs: bool = True
    seen_at: str | None = None
    """Where the sandbox sees the mount, if not at the mountpoint. It makes the first `git status` fast."""
    allow_clear_text: bool = False
    start_over: bool = False
    """Mount although another state folder may hold unsettled work of the Session."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    mountpoint: str
    state: str
    base_url: str
    token: str = field(repr=False)
    options: MountOptions
    lock_fd: int
    """Holds the state folder's lock."""
    keeper: "KeeperLine"
    memory_fd: int
    """A file in memory that passes from each daemon to the next. It is empty at first."""
    takes_over: bool = False
    """Whether the mount is there already, and an earlier daemon has served it."""
    owner_fd: int | None = None
    """A pipe whose end means that whoever started the daemon is gone, so it should unmount."""
    plane_fds: tuple[int, int] | None = None
    """The embedded control plane's lifeline, and a pidfd that shows when it has exited."""
