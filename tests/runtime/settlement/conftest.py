import pytest

from tests.support.ways import needs_root


@pytest.fixture(params=["default", pytest.param("kernel", marks=needs_root("mount the kernel overlay"))])
def mount(request, world):
    """`world.mounted`, once for each overlay."""

    def mounted(files, *admit_options, mount_options=()):
        chosen = ["--kernel-overlay"] * (request.param == "kernel")
        options = ["--overlay-size", "64MiB", *mount_options]
        made = world.mounted(files, *chosen, *admit_options, mount_options=options)
        assert made.status().bindings[0].overlay.kind == request.param
        return made

    return mounted
