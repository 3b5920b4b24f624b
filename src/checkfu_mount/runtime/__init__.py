"""The mount daemon: one Run served as one FUSE mount."""
