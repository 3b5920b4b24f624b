"""The daemon's entry point: `python -m checkfu_mount.cli.daemon FD`, which reads its settings from FD."""

import faulthandler
import gc
import json
import os
import signal
import sys


def main() -> int:
    # Start-up makes many objects and little garbage, and httpx's own command line is of no use here.
    gc.disable()
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    import trio

    from ..core.names import printable
    from ..runtime.control import explain
    from ..runtime.daemon import Daemon
    from ..runtime.settings import MountOptions, Settings
    from ..wire import logs, readiness
    from .exits import for_code

    with open(int(sys.argv[1]), "rb") as inbox:
        letter = inbox.read()
    if not letter:
        return 0  # whoever started us has given up
    fields = json.loads(letter)
    settings = Settings(**fields | {"options": MountOptions(**fields["options"])})
    for descriptor in (settings.lock_fd, settings.ready_fd, settings.owner_fd, *(settings.plane_fds or ())):
        if descriptor is not None:
            os.set_inheritable(descriptor, False)
    os.chdir("/")
    os.umask(0o077)
    logs.configure()
    faulthandler.register(signal.SIGUSR1)
    waiting = [] if settings.ready_fd is None else [settings.ready_fd]

    def report(outcome: list[str] | None) -> None:
        with open(waiting.pop(), "w") as starter:
            print(json.dumps(outcome), file=starter)

    def ready() -> None:
        if waiting:
            report(None)
        readiness.notify()
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()

    try:
        trio.run(Daemon(settings).run, ready)
    except Exception as failure:
        error = explain(failure)
        if waiting:
            report([error.code, error.message])
        else:
            print(f"checkfu-mount: {printable(error.message)}", file=sys.stderr)
        return for_code(error.code)
    return 0


if __name__ == "__main__":
    # Nothing is left to flush, and whoever unmounts is waiting for this process to end.
    os._exit(main())
