"""The `checkfu-mount` command."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["mount"] and "--foreground" not in sys.argv:
        from .api.children import BlankDaemon

        BlankDaemon.start_ahead()
    from .cli.main import main

    main()


if __name__ == "__main__":
    main()
