"""Three nodes, while they are killed, frozen and cut off, and PostgreSQL and the store crash.

No read succeeds after a revocation, no Git effect is made twice, and nothing acknowledged is lost.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
import trio
from websockets.exceptions import ConnectionClosed

from checkfu_mount.client.control_plane import ControlPlane
from checkfu_mount.wire.resources import SessionCreate
from checkfu_mount.wire.settlement import Outcome, Retry
from tests.control_plane.api import Api, ok, refused
from tests.control_plane.writeback.rig import Rig, add, assert_truthful
from tests.support.lossy_proxy import OPEN, PUSH
from tests.support.probes import descriptor, outcome
from tests.support.stage import Stage
from tests.support.world import eventually

pytestmark = pytest.mark.timeout(300)

OF_A_NODE = ["killed", "frozen", "cut off"]
FAULTS = [*OF_A_NODE, "database restarts", "store restarts"]


def through(cluster, node):
    return Api(node, cluster.api_key)


def call(cluster, work):
    """As a real client would: on whichever node answers, and again if told to."""

    async def connected():
        async with ControlPlane(cluster.urls, cluster.api_key) as plane:
            return await work(plane)

    return trio.run(connected)


def mount_on_all(world, cluster, files, modes):
    api = through(cluster, cluster.nodes[0])
    stage = Stage(world, api, None)
    session = stage.session(stage.tree(files), modes)
    world.env["CHECKFU_BASE_URL"] = cluster.urls
    return session, world.mount(stage.admit(session))


def node_of(cluster, session):
    """The node that the Session's one mount is connected to, once it is."""

    def look():
        rows = ok(through(cluster, cluster.nodes[2]).get("mounts", params={"session": session}))["data"]
        return rows and cluster.node_called(rows[0]["node_id"])

    return eventually(look)


@pytest.mark.parametrize("fault", FAULTS)
def test_reads_go_on_through_a_fault_and_none_succeeds_after_a_revocation(world, fragile, fault):
    session, mounted = mount_on_all(world, fragile, {"file": "words"}, ("checked", "leased"))
    revoking, returned, reads = threading.Event(), threading.Event(), [0] * 4

    def read(number, opened):
        while True:
            late, found = returned.is_set(), outcome(os.pread, opened, 16, 0)
            if late:
                return found
            assert found == "ok" or (found == "EACCES" and revoking.is_set())
            reads[number] += 1
            returned.wait(0.002)

    def each_reads_again():
        for number, (reader, before) in enumerate(zip(readers, list(reads), strict=True)):
            while reads[number] < before + 2:
                assert not wait([reader], 0.02).done, reader.result()

    with ExitStack() as held, ThreadPoolExecutor(len(reads)) as pool:
        files = [
            held.enter_context(descriptor(mounted.path / mode / "file")) for mode in ("checked", "leased") * 2
        ]
        readers = [pool.submit(read, *each) for each in enumerate(files)]
        try:
            each_reads_again()
            with fragile.suffering(fault, node_of(fragile, session)):
                each_reads_again()
            # The revocation meets the fault afresh, while the mount is still on the node that it strikes.
            fragile.wait_until_well()
            each_reads_again()
            with fragile.suffering(fault, victim := node_of(fragile, session)):
                revoking.set()
                other = next(node for node in fragile.nodes if node is not victim)
                eventually(
                    lambda: through(fragile, other).post("revocations", {"id": session}).is_success, 40
                )
                returned.set()
        finally:
            returned.set()
        assert [reader.result() for reader in readers] == ["EACCES"] * len(reads)


@pytest.mark.parametrize("fault", ["frozen", "cut off"])
def test_a_node_that_missed_a_revocation_never_says_yes_again(fragile, fault):
    stale, other = (through(fragile, node) for node in fragile.nodes[:2])
    run = stale.mounted(stale.file())
    with run.channel() as channel:
        assert channel.ask() == {}
        channel.socket.ping_interval = None
        with fragile.suffering(fault, stale.server):
            with ThreadPoolExecutor(1) as pool:
                # It would also wait for this mount, which is not what is being tried here.
                fragile.query(f"UPDATE mounts SET node_id = NULL WHERE run_id = '{run.id}'")
                pool.submit(other.revoke, run.session).result(15)
            with suppress(ConnectionClosed):
                channel.send("ask", n=2)
            if fault == "cut off":
                refused(run.try_manifest(), 503, "server.unavailable")
        with pytest.raises(ConnectionClosed):
            channel.receive("answer")
    assert run.closed() == {run.binding: "session_revoked"}


def test_a_mount_goes_back_to_its_first_node(world, fragile):
    session, mounted = mount_on_all(world, fragile, {"file": "words"}, ("checked",))
    with fragile.suffering("killed", fragile.nodes[0]):
        assert (mounted.root / "file").read_text() == "words"
        assert node_of(fragile, session) is fragile.nodes[1]
    eventually(lambda: node_of(fragile, session) is fragile.nodes[0])
    assert (mounted.root / "file").read_text() == "words"


@pytest.mark.parametrize("fault", FAULTS)
def test_nothing_acknowledged_is_lost_or_made_twice(fragile, tmp_path, fault):
    principal, made, stop = through(fragile, fragile.nodes[0]).new_key().principal, [], threading.Event()
    before = fragile.query("SELECT count(*) FROM sessions")[0][0]

    async def keep_making(plane):
        while not stop.is_set():
            (tmp_path / "upload").write_bytes(content := os.urandom(100))
            with (tmp_path / "upload").open("rb") as upload:
                made.append((await plane.upload_file("upload", upload), content))
            await plane.create_session(SessionCreate(acted_as=principal))

    def goes_on():
        count = len(made)
        eventually(lambda: making.done() or len(made) > count + 1, 60)

    with ThreadPoolExecutor(1) as pool:
        making = pool.submit(call, fragile, keep_making)
        try:
            goes_on()
            with fragile.suffering(fault, fragile.nodes[0]):
                goes_on()
        finally:
            stop.set()
        making.result()
    assert fragile.query("SELECT count(*) FROM sessions")[0][0] - before == len(made)
    reader = through(fragile, fragile.nodes[2])
    assert [reader.mounted({"id": file.id}).files()[""] for file, _ in made] == [
        content for _, content in made
    ]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("step", "held"), [(PUSH, "response"), (OPEN, "request")], ids=["pushed", "opening"])
async def test_a_writeback_that_loses_its_node_or_its_answer_has_one_effect(
    fragile, git_host, small_repo, fault, step, held
):
    everywhere = SimpleNamespace(url=fragile.urls, api_key=fragile.api_key, log=fragile.log)
    async with Rig(everywhere) as rig, rig.behind_proxy(git_host, small_repo) as (bound, repo, proxy):
        message = proxy.on(step, hold=held, lose="response")
        await bound.claim(add(b"notes.txt"))
        assert await trio.to_thread.run_sync(message.reached.wait, 60)
        [(worker,)] = fragile.query(f"SELECT worker_id FROM bindings WHERE id = '{bound.id}'")
        with fragile.suffering(fault, fragile.node_called(worker)):
            if fault in OF_A_NODE and held == "request":
                # Another node has taken over, looked, and must now wait: the request may yet arrive.
                await bound.reaches(Outcome.UNCERTAIN)
            message.release.set()
            await bound.reaches(Outcome.PULL_REQUEST_OPENED)
        assert_truthful(await bound.receipt(), repo, Outcome.PULL_REQUEST_OPENED)
        assert (proxy.count(PUSH), proxy.count(OPEN)) == (1, 1)
        assert b"+new" in await bound.patch()


async def test_a_node_that_wakes_to_open_a_second_pull_request_closes_it(fragile, git_host, small_repo):
    everywhere = SimpleNamespace(url=fragile.urls, api_key=fragile.api_key, log=fragile.log)
    async with Rig(everywhere) as rig, rig.behind_proxy(git_host, small_repo) as (bound, repo, proxy):
        repo.push(small_repo, "main:refs/heads/other")
        late = proxy.on(OPEN, hold="request")
        await bound.claim(add(b"notes.txt"))
        assert await trio.to_thread.run_sync(late.reached.wait, 60)
        [(worker,)] = fragile.query(f"SELECT worker_id FROM bindings WHERE id = '{bound.id}'")
        with fragile.suffering("frozen", fragile.node_called(worker)):
            await bound.reaches(Outcome.UNCERTAIN)
            await bound.mount.retry(bound.id, Retry(base="other"))
            await bound.reaches(Outcome.PULL_REQUEST_OPENED)
            late.release.set()
            await trio.to_thread.run_sync(eventually, lambda: repo.open_numbers() == [1, 2])
        await trio.to_thread.run_sync(eventually, lambda: repo.open_numbers() == [1])
        assert (await bound.receipt()).pull_request_number == 1
