"""`python -m checkfu_mount` is the `checkfu-mount` command."""

from .cli.main import main

main()
