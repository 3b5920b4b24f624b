"""A FUSE mount for agent sandboxes. The Python API is `checkfu_mount.api`."""

__version__ = "0.3.0"
