import pytest
from hypothesis import settings

from checkfu_mount.runtime import mounts
from tests.support import forked
from tests.support.world import World

forked.is_allowed = True

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.register_profile("thorough", deadline=None, database=None, max_examples=2000)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def no_mount_is_left(tmp_path_factory):
    yield
    ours = {*World.folders, tmp_path_factory.getbasetemp()}
    assert [entry.path for entry in mounts.table() if not ours.isdisjoint(entry.path.parents)] == []


@pytest.fixture
def world(request):
    """A folder, a state home and a control plane of the test's own.

    Afterwards whatever it mounted is unmounted, and every overlay that it leaves is checked.
    """
    marker = request.node.get_closest_marker("timeout")
    with World(patience=marker.args[0] if marker else float(request.config.getini("timeout"))) as made:
        yield made
