"""Everything that knows about FUSE."""
