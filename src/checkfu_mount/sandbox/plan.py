"""What the sandbox's first process is told to build. All paths are absolute and free of symlinks.

That process loads this module on every `run`, so it imports nothing.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# What that process reports, as the first byte of its one message.
READY, FORBIDDEN, FAILED = b"r", b"n", b"f"


class Plan:
    """Everything that is not named here is the host's, read-only. Of two rules, the deeper path's wins."""

    def __init__(self, mountpoint: str, seen_at: str, layer: str) -> None:
        self.mountpoint = mountpoint
        self.seen_at = seen_at
        """Where the command finds the mount."""
        self.layer = layer
        """The folder that takes the writes to `layered`."""
        self.layered: list[str] = []
        """Folders that show the host's files and take writes, none of which reach the host."""
        self.prepared: list[str] = []
        """Folders in `layered` that must take writes even if another user owns one above them."""
        self.shown: dict[str, str] = {}
        """For each of these paths, the host's path that appears there, writable."""
        self.masked: dict[str, bytes | None] = {}
        """Paths in `layered` that seem not to exist, or to hold these bytes. They can be written."""
        self.covered: dict[str, bytes | None] = {}
        """Paths that seem empty, or to hold these bytes, and are read-only."""
        self.emptied: list[str] = []
        """Folders that seem empty and take writes, in memory."""
        self.mounts: list[str] = []
        """Every mountpoint of the host."""
        self.served: list[str] = []
        """Those of FUSE, whose daemons may be stopped, and others that hang. Nothing here looks into them."""
        self.hung: list[str] = []
        """Those that are covered because they hang, and could not be searched for credentials."""


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def nearest(path: str, folders: "Iterable[str]") -> str | None:
    """The deepest of `folders` that is `path` or holds it."""
    return max((folder for folder in folders if within(path, folder)), key=len, default=None)
