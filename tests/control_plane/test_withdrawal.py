"""Revocation, erasure and expiry, as a mount's channel sees them."""

import os
import secrets
import threading
import time
from concurrent.futures import wait

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from checkfu_mount.core.limits import MIB
from tests.support.lossy_proxy import LossyProxy
from tests.support.repos import commit, make_repo
from tests.support.world import eventually

from .api import entries, forbidden, found_on_disk, meanwhile, not_found, ok, own_server, refused

BOTH, TREE, FILE = (0, 1), (0,), (1,)
CAUSES = {
    "key_revoked": (BOTH, lambda api, key, run: api.revoke(key.key["id"])),
    "principal_revoked": (BOTH, lambda api, key, run: api.revoke(api.principal)),
    "delegation_withdrawn": (BOTH, lambda api, key, run: api.revoke(api.grant_on(key.key["id"]))),
    "session_revoked": (BOTH, lambda api, key, run: api.revoke(run.session)),
    "session_erased": (BOTH, lambda api, key, run: ok(api.delete(f"sessions/{run.session}"))),
    "connection_revoked": (TREE, lambda api, key, run: api.revoke(api.local["id"])),
    "permission_withdrawn": (TREE, lambda api, key, run: api.revoke(api.grant_on(api.local["id"]))),
    "tree_erased": (
        TREE,
        lambda api, key, run: ok(api.delete(f"file-trees/{run.bindings[0]['file_tree_id']}")),
    ),
    "file_deleted": (FILE, lambda api, key, run: ok(api.delete(f"files/{run.bindings[1]['file_id']}"))),
}


def names(withdrawal):
    return [[mount["mount_id"] for mount in withdrawal[group]] for group in ("confirmed", "unconfirmed")]


@pytest.mark.parametrize("cause", CAUSES)
def test_each_cause_closes_its_bindings_and_waits_for_the_mount(api, small_repo, cause):
    slots, withdraw = CAUSES[cause]
    session, key = api.session(), api.new_key()
    bindings = [api.bind(session, api.imported(small_repo)), api.bind(session, api.file(), "file")]
    run, expected = key.admit(session), {bindings[slot]: cause for slot in slots}
    with run.channel() as channel:
        assert channel.ask() == {}
        with meanwhile(withdraw, api, key, run) as withdrawing:
            close = channel.receive("close")
            assert close["closed"] == channel.ask() == expected
            assert not wait([withdrawing], 0.05).done
            channel.send("confirm", n=close["n"])
            assert names(withdrawing.result(2)) == [["mount"], []]
    denial = 401 if slots == BOTH else 403
    for slot in BOTH:
        statuses = {
            run.try_manifest(slot).status_code,
            run.try_batch([int(run.bindings[slot]["kind"] != "file")], slot).status_code,
        }
        assert statuses == {denial if slot in slots else 200}
    with run.channel() as channel:
        assert (channel.hello["closed"], channel.hello["run"] is None) == (expected, slots == BOTH)


def test_answers_come_in_order_and_only_checks_are_counted(api):
    run = api.mounted(api.file())
    with run.channel() as channel:
        for number in range(500):
            channel.send("ask", n=number, check=number % 5 > 0)
        assert [channel.receive("answer")["n"] for _ in range(500)] == list(range(500))
    # Of several nodes, the one that had the channel stores its count just after the channel has closed.
    assert eventually(lambda: ok(api.get(f"runs/{run.id}"))["checks"]) == 400


def test_the_channel_answers_a_ping_and_returns_a_close(api):
    with api.mounted(api.file()).channel() as channel:
        assert channel.socket.ping(b"there?").wait(20)
        assert channel.ask() == {}
        channel.socket.close()
        assert channel.socket.protocol.close_rcvd.code == 1000


def test_the_channel_refuses_strangers_and_garbage(api):
    run = api.mounted(api.file())
    for garbage in ("{", '{"t":"ask"}', b"binary", "x" * 5000):
        with run.channel() as channel:
            channel.socket.send(garbage)
            with pytest.raises(ConnectionClosed):
                channel.receive("answer")
    with pytest.raises(InvalidStatus, match="400"), run.channel(""):
        pass
    run.headers = api.headers
    with pytest.raises(InvalidStatus, match="401"), run.channel():
        pass


def test_a_reconnection_replaces_the_old_channel_and_can_confirm_for_it(api):
    run = api.mounted(api.file())
    with run.channel() as old, meanwhile(api.revoke, run.session) as revoking:
        old.receive("close")
        with run.channel() as new:
            assert list(old.socket) == []
            new.confirm()
            assert names(revoking.result(2)) == [["mount"], []]


def test_a_silent_mount_delays_only_its_own_withdrawal_and_is_named(tmp_path):
    with own_server(tmp_path, "--barrier-timeout", "500ms") as api:
        run, other = api.mounted(api.file()), api.mounted(api.file())
        with run.channel("silent") as silent:
            silent.send("confirm", n=1)
            silent.ask()
            started = time.monotonic()
            assert names(api.revoke(run.session)) == [[], ["silent"]]
            assert 0.5 <= time.monotonic() - started < 3
            assert names(api.revoke(other.session)) == [[], []]
            silent.confirm()
            assert names(api.revoke(run.session)) == [["silent"], []]


def test_a_lease_is_waited_out_from_its_last_renewal_and_across_a_restart(tmp_path):
    with own_server(tmp_path, "--lease", "1s", "--barrier-timeout", "50ms") as api:
        first, second = (api.mounted(api.file(), leased=True) for _ in range(2))
        with second.channel() as channel:
            assert channel.hello["run"]["bindings"][0]["lease_seconds"] == 1
        with first.channel() as channel:
            time.sleep(0.4)
            renewed = time.monotonic()
            channel.ask()
        assert names(api.revoke(first.session)) == [[], ["mount"]]
        assert time.monotonic() - renewed >= 1
        with second.channel() as channel:
            renewed = time.monotonic()
            channel.ask()
            api.server.kill()
        api.server.arguments += ["--lease", "10ms"]
        api.server.start()
        assert names(api.revoke(second.session)) == [[], ["mount"]]
        assert time.monotonic() - renewed >= 1


def test_a_confirmation_or_a_goodbye_ends_a_lease_at_once(api):
    run = api.mounted(api.file(), leased=True)
    with run.channel("gone") as channel:
        channel.goodbye(state_kept=True)
    with run.channel("here") as channel, meanwhile(api.revoke, run.session) as revoking:
        channel.confirm()
        assert names(revoking.result(2)) == [["gone", "here"], []]


def test_an_erasure_names_a_mount_that_kept_its_state_until_it_has_wiped_it(api):
    run = api.mounted(tree := api.upload({"a": b"1"}), access="read_write")
    for mount_id, state_kept in (("kept", True), ("clean", False)):
        with run.channel(mount_id) as channel:
            channel.goodbye(state_kept)
    api.revoke(api.principal)
    assert names(ok(api.delete(f"file-trees/{tree['id']}"))) == [[], ["kept"]]
    with run.channel("kept") as channel:
        assert channel.confirm() == channel.hello["closed"] == {run.binding: "tree_erased"}
        channel.ask()
    assert names(ok(api.delete(f"file-trees/{tree['id']}"))) == [["kept"], []]


def test_a_later_run_takes_over_its_state_folders_debts(api):
    first = api.mounted(api.file())
    with first.channel() as channel:
        channel.goodbye(state_kept=True)
    with api.admit(first.session).channel() as channel:
        channel.goodbye(state_kept=False)
    assert names(ok(api.delete(f"sessions/{first.session}"))) == [[], []]


def test_granting_again_admits_new_runs_and_revives_none(api, small_repo):
    run = api.mounted(api.imported(small_repo), access="read_write")
    api.revoke(api.grant_on(api.local["id"]))
    forbidden(api.post(f"sessions/{run.session}/runs"), "permission")
    ok(api.post("grants", {"principal_id": api.principal, "target_id": api.local["id"]}))
    assert run.closed() == {run.binding: "permission_withdrawn"}
    assert api.admit(run.session).files() == {"a.txt": b"one"}


def test_content_in_flight_stops_at_a_revocation(api):
    run = api.mounted(api.file(os.urandom(16 * MIB)))
    url = f"{api.server.url}/v1/mount/bindings/{run.binding}/content?object=0&first=0&count=64"
    with httpx.stream("GET", url, headers=run.headers, trust_env=False) as response:
        api.revoke(run.session)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()


def test_erasure_leaves_no_name_or_byte_on_the_servers_disk(tmp_path):
    # Random bytes do not compress, so they would be found as they are.
    content, name = os.urandom(2000), secrets.token_hex(8)
    with own_server(tmp_path) as api:
        repo = api.imported(make_repo(tmp_path / name, {name: content}), name=name)
        upload, file = api.upload({name: content}, name=name), api.file(content, name)
        run = api.mounted(repo, at=name, hide=[name + "x"])
        assert all(found_on_disk(api.server, needle) for needle in (content[:32], name.encode()))
        for tree in (repo, upload):
            ok(api.delete(f"file-trees/{tree['id']}"))
            not_found(api.get(f"file-trees/{tree['id']}"))
        ok(api.delete(f"files/{file['id']}"))
        ok(api.delete(f"sessions/{run.session}"))
        for needle in (content[:32], name.encode(), file["digest"].encode()):
            assert found_on_disk(api.server, needle) == []
        assert list(api.server.data.glob("content/*/*")) == []
        assert ok(api.get(f"sessions/{run.session}"))["status"] == "erased"
        assert ok(api.get(f"runs/{run.id}"))["bindings"] == []


def test_an_erased_resource_is_not_replayed(api):
    same = {"Idempotency-Key": "same"}
    file = api.file(headers=same)
    ok(api.delete(f"files/{file['id']}"))
    assert api.file(headers=same)["id"] != file["id"]


def test_expiry_erases_a_version_at_its_deadline_and_spares_the_others(api):
    content, tree = os.urandom(2000), api.upload({"a": b"lasting"})
    lasting = api.mounted(tree)
    started = time.monotonic()
    api.publish(tree, files=entries({"a": content}), retention_seconds=1)
    run = api.mounted(tree)
    assert 0 < run.bindings[0]["expires_in"] <= 1
    with run.channel() as channel:
        assert channel.confirm() == {run.binding: "expired"}
    assert time.monotonic() - started >= 1
    forbidden(run.try_blocks(), "retention")
    assert [version["version"] for version in ok(api.get(f"file-trees/{tree['id']}"))["versions"]] == [1]
    assert lasting.files() == {"a": b"lasting"}


def test_the_servers_retention_is_a_ceiling_and_runs_while_it_is_down(tmp_path):
    content = os.urandom(2000)
    with own_server(tmp_path, "--retention", "1s") as api:
        file = api.file(content, params={"retention_seconds": 3600})
        run = api.mounted(file)
        api.server.kill()
        time.sleep(0.8)
        api.server.start()
        with run.channel() as channel:
            assert channel.confirm() == {run.binding: "expired"}
        not_found(api.get(f"files/{file['id']}"))
        give_up = time.monotonic() + 5
        while list(api.server.data.glob("content/*/*")) or run.get("mount/run").is_success:
            assert time.monotonic() < give_up
        refused(run.get("mount/run"), 401, "auth.invalid_key", "retention")
        assert found_on_disk(api.server, content[:32]) == []


def staged_anywhere(server):
    return [path for node in getattr(server, "nodes", [server]) for path in node.data.glob("staging/*")]


def test_an_erasure_stops_an_import_of_its_tree_and_waits_for_its_clean_up(api, git_host, tmp_path):
    hosted = git_host.create(repo := make_repo(tmp_path / "repo", {"a": "one"}))
    with LossyProxy(git_host.url) as proxy:
        tree = api.imported(hosted.name, api.connect(proxy.url, provider="github", token=git_host.token))
        commit(repo, {"a": "two"})
        hosted.push(repo, "main")
        # The import asks for the refs, then fetches, which asks for them again.
        proxy.on("POST .*git-upload-pack")
        fetching = proxy.on("POST .*git-upload-pack", hold="response")
        revision = {"acted_as": api.principal}
        with meanwhile(api.post, f"file-trees/{tree['id']}/revisions", revision) as importing:
            assert (fetching.reached.wait(60), bool(staged_anywhere(api.server))) == (True, True)
            ok(api.delete(f"file-trees/{tree['id']}"))
            left = staged_anywhere(api.server)
            fetching.release.set()
        assert left == []
        not_found(importing.result(), "was erased")


def test_an_erasure_stops_an_export_that_is_still_arriving(api, small_repo):
    run, may_go_on = api.mounted(api.imported(small_repo), access="read_write"), threading.Event()

    def slowly():
        yield b"{"
        may_go_on.wait(60)

    with meanwhile(run.request, "PUT", f"mount/bindings/{run.binding}/settlement", content=slowly()):
        eventually(lambda: staged_anywhere(api.server))
        ok(api.delete(f"sessions/{run.session}"))
        left = staged_anywhere(api.server)
        may_go_on.set()
    assert left == []
