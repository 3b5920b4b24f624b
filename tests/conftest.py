import pytest
from hypothesis import settings

from tests.support.world import World

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.register_profile("thorough", deadline=None, database=None, max_examples=2000)
settings.load_profile("quick")


@pytest.fixture
def world(request):
    """A folder, a state home and a control plane of the test's own. Whatever it mounted is unmounted."""
    marker = request.node.get_closest_marker("timeout")
    with World(patience=marker.args[0] if marker else float(request.config.getini("timeout"))) as made:
        yield made
