"""Turning a source into a pack. It runs as a child process, and imports nothing but `core`."""

REFUSED = 3
"""The child's exit status when the source breaks a rule, which it then prints."""
