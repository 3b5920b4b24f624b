"""The tests of writeback and of the store again, on three nodes: the job, and its plugin for pytest."""

import inspect
import re
import subprocess
import sys

import pytest

from tests.control_plane.cluster.conftest import OPEN_TO_ALL
from tests.support.cluster import Cluster
from tests.support.services import Minio, Postgres

# These look into one server's own folder, or start a server of their own.
_OF_ONE_SERVER = re.compile(r"server\.data|found_on_disk|own_server|stored\(|Server\(")


@pytest.fixture(scope="session")
def three_nodes(tmp_path_factory):
    # Another node takes over a killed one's writebacks only when its lease has run out.
    options = (*OPEN_TO_ALL, "--node-lease", "4s")
    with (
        Postgres() as postgres,
        Minio() as minio,
        Cluster(tmp_path_factory.mktemp("nodes"), postgres, minio, *options) as cluster,
    ):
        yield cluster.start()
    assert "Traceback" not in cluster.log.read_text()


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    """A plugin's fixture cannot outrank that of a `conftest.py` in any other way."""
    if fixturedef.argname == "shared_server":
        cluster = request.getfixturevalue("three_nodes")
        fixturedef.cached_result = (cluster, fixturedef.cache_key(request), None)
        return cluster


def pytest_collection_modifyitems(config, items):
    def suits(item):
        return "shared_server" in item.fixturenames and not _OF_ONE_SERVER.search(
            inspect.getsource(item.function)
        )

    config.hook.pytest_deselected(items=[item for item in items if not suits(item)])
    items[:] = filter(suits, items)


def on_three_nodes(world, way):
    folders = ["tests/control_plane/writeback", "tests/control_plane/store"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", __name__, *folders]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout.splitlines()[-1]


JOBS = {"three-nodes": on_three_nodes}
