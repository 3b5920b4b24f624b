"""The Python API, from plain code, trio and asyncio."""

import asyncio
import io
import os

import anyio
import pytest
import trio

from checkfu_mount import api
from checkfu_mount.api import CheckfuError, Code, ControlPlane, MountOptions, Terms
from tests.cli.rig import leftovers
from tests.support.trees import applied

WRITABLE = Terms(read_write=True)


@pytest.fixture(autouse=True)
def _own_state(world, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", world.env["XDG_STATE_HOME"])


def test_plain_code_mounts_keeps_its_work_through_an_error_and_settles(world):
    repo, place, patch = world.repo({"a": "one\n"}), world.folder / "here", io.BytesIO()
    descriptors = len(os.listdir("/proc/self/fd"))

    def fail():
        with api.mount(place, sources=[repo], terms=WRITABLE):
            (place / "repo/a").write_text("two\n")
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert (world.mount_table(), world.children()) == ([], [])
    with api.mount(place, sources=[repo], terms=WRITABLE, options=MountOptions(max_files=3)) as mounted:
        assert mounted.status().bindings[0].budget.bounds.files == 3
        assert [change.path for change in mounted.diff()[0].changes] == [b"a"]
        (settled,) = mounted.settle()
        mounted.write_patch(settled, patch)
    assert applied(repo, patch.getvalue()) == {"a": b"two\n"}
    assert (leftovers(world), len(os.listdir("/proc/self/fd"))) == ([], descriptors)
    with pytest.raises(CheckfuError) as caught:
        mounted.status()
    assert caught.value.code == Code.NOT_MOUNTED


def test_a_failure_is_an_error_with_a_code_and_leaves_nothing(world):
    opening = api.mount(world.folder / "here", sources=[world.repo({"a": ""})], terms=Terms(ref="nowhere"))
    with pytest.raises(CheckfuError) as caught, opening:
        pass
    assert (caught.value.code, leftovers(world)) == (Code.BAD_SOURCE, [])


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_async_code_admits_mounts_settles_and_revokes(world, backend):
    repo, server, place = world.repo({"a": "one"}), world.server, world.folder / "here"

    async def harness():
        async with ControlPlane(server.url, server.api_key) as plane:
            run = await api.admit(plane, [repo], WRITABLE)
            assert run.mount_token not in repr(run)
            async with api.mount_async(place, base_url=server.url, token=run.mount_token) as mounted:
                await anyio.Path(place / "repo/b").write_text("new")
                (settled,) = await mounted.settle()
                assert (await plane.session(run.session_id)).bindings[0].receipt == settled.receipt
                await mounted.write_patch(settled, io.BytesIO())
                await plane.revoke(run.session_id)
                assert (await mounted.status()).bindings[0].authority == "closed"

    anyio.run(harness, backend=backend)
    assert leftovers(world) == []


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_cancelling_unmounts(world, backend):
    async def harness():
        with anyio.CancelScope() as scope:
            async with api.mount_async(world.folder / "here", sources=[world.repo({"a": ""})]):
                assert world.mount_table()
                scope.cancel()
                await anyio.sleep_forever()

    anyio.run(harness, backend=backend)
    assert leftovers(world) == []


@pytest.mark.parametrize("run", [trio.run, lambda cell: asyncio.run(cell())], ids=["trio", "asyncio"])
def test_a_notebook_can_use_the_plain_form_with_single_values_for_lists(world, run):
    repo = world.repo({"a": "", "prod.env": ""})

    async def cell():
        with api.mount(world.folder / "here", sources=str(repo), terms=Terms(hide="*.env")) as mounted:
            return sorted(os.listdir(mounted.path / "repo"))

    assert run(cell) == [".git", "a"]


def test_every_public_name_can_be_imported():
    assert all(callable(getattr(api, name)) for name in api.__all__)
