"""The command as a process of its own, forked from one that has loaded its modules already.

Loading them is nearly all that it costs to start a server or to admit a Run, and most tests do both only
to get a mount. Any command that a test is about starts the way that it does for users.
"""

import multiprocessing
import os
import subprocess
import sys
import threading
from multiprocessing.reduction import DupFd

is_allowed = False
"""Only the tests turn this on: a benchmark must pay what users pay."""

_CONTEXT = multiprocessing.get_context("forkserver")
_MODULES = (
    "cli.main",
    "cli.serve",
    "cli.admit",
    "control_plane.server",
    "api.admission",
    "client.control_plane",
)
_CONTEXT.set_forkserver_preload(
    [*(f"checkfu_mount.{name}" for name in _MODULES), "httpcore", "anyio._backends._asyncio"]
)
# Starting a process also collects the status of any that has ended, which two threads must not do at once.
_STARTING = threading.Lock()


class Forked:
    """As much of `Popen` as its users need. Its standard input and output are pipes."""

    def __init__(self, arguments, stderr, env=os.environ, cwd="."):
        (given, feed), (output, printed) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(feed, "wb"), os.fdopen(output, "rb")
        streams = [_Passed(each) for each in (given, printed, stderr.fileno())]
        orders = (list(map(os.fspath, arguments)), dict(env), os.path.abspath(cwd), streams)
        self._process = _CONTEXT.Process(target=_become_the_command, args=orders, daemon=True)
        with _STARTING:
            self._process.start()
        os.close(given)
        os.close(printed)
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired("checkfu-mount", timeout)
        return self._process.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stdin.close()
        self.stdout.close()
        self.wait()


class _Passed(int):
    """A descriptor, which goes along with the orders."""

    def __reduce__(self):
        return _received, (DupFd(int(self)),)


def _received(duplicate):
    return duplicate.detach()


def _become_the_command(arguments, environment, folder, streams):
    from checkfu_mount.__main__ import main

    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv = ["checkfu-mount", *arguments]
    main()
