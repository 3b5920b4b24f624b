"""Runs that are admitted over plain HTTP, so that each binding can have a mode of its own, and mounted."""

from itertools import count

from checkfu_mount.core.names import MOUNT_ROOT
from tests.control_plane.api import ok

from .ways import IS_ROOT

MODES = {
    "checked": {},
    "leased": {"leased": True},
    "kernel": {"kernel_overlay": True},
    "kernel-leased": {"kernel_overlay": True, "leased": True},
}


def in_kernel(mode):
    """Without root the default overlay serves instead, and everything that it promises is held."""
    return IS_ROOT and "kernel" in mode


class Stage:
    def __init__(self, world, api, proxy):
        self.world, self.api, self.proxy = world, api, proxy
        self._numbers = count()
        world.env |= {"CHECKFU_BASE_URL": api.server.url, "CHECKFU_API_KEY": api.token}

    def tree(self, files, **fields):
        return self.api.imported(self.world.repo(files, f"repo-{next(self._numbers)}"), **fields)

    def session(self, tree, modes=("checked",), **fields):
        """A Session that has `tree`, writable, once for each mode and under that mode's name."""
        session = self.api.session(**fields)
        for mode in modes:
            self.api.bind(session, tree, mode, access="read_write", **MODES[mode])
        return session

    def admit(self, session, api=None):
        """What `World.mount` and `Mounted.again` take."""
        admitted = ok((api or self.api).post(f"sessions/{session}/runs"))
        token = self.world.folder / f"run-{next(self._numbers)}.token"
        token.write_text(admitted["mount_token"])
        return admitted | {"token_file": token}

    def mount(self, session, *options, api=None, proxied=False):
        self.world.env["CHECKFU_BASE_URL"] = self.proxy.url if proxied else self.api.server.url
        # A kernel overlay takes all of its quota at once.
        return self.world.mount(self.admit(session, api), "--overlay-size", "8MiB", *options)

    def checks(self, mounted):
        """As the server counted them."""
        return ok(self.api.get(f"runs/{mounted.admitted['run_id']}"))["checks"]


def binding_id(mounted, name):
    path = f"{MOUNT_ROOT}/{name}"
    return next(binding["id"] for binding in mounted.admitted["bindings"] if binding["mount_path"] == path)


def statuses(mounted):
    return {each.mount_path.removeprefix(f"{MOUNT_ROOT}/"): each for each in mounted.status().bindings}
