"""The `checkfu-mount` command."""
