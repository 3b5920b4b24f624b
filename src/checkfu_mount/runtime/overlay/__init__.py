"""The copy-on-write layers that hold what the sandbox changed."""
