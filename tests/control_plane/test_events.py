"""The record of who did what."""

import secrets
import time

from checkfu_mount.core import changes
from tests.support.world import eventually

from .api import Api, forbidden, found_on_disk, ok, own_server, refused


def events(api, **query):
    return ok(api.get("events", params=query))["data"][::-1]


def report(run, *paths, batch=None):
    entry = {"time": "2026-01-02T03:04:05Z", "action": "read", "pid": 7, "process": "cat"}
    body = {"id": batch or secrets.token_hex(16), "entries": [entry | {"path": path} for path in paths]}
    return ok(run.post(f"mount/bindings/{run.binding}/audit", body))["kept"]


def trail(api, run):
    return [entry["path"] for event in events(api, about=run.session) for entry in event["entries"]]


def test_each_step_is_recorded_once_with_who_and_when(api, small_repo):
    began, me, earlier = time.time(), api.key["id"], len(events(api))
    key = api.new_key()
    run = key.mounted(tree := api.imported(small_repo), access="read_write")
    export = f'{{"digest": "{changes.digest([])}", "changes": []}}\n'
    for _ in range(2):
        ok(run.request("PUT", f"mount/bindings/{run.binding}/settlement", content=export))
    forbidden(key.post("principals", {"name": "x"}))
    api.revoke(key.key["id"])
    refused(key.get("api-keys/self"), 401, "auth.invalid_key")
    refused(run.try_manifest(), 401, "auth.invalid_key")
    ok(api.delete(f"file-trees/{tree['id']}"))
    found, theirs = events(api)[earlier:], key.key["id"]
    assert [(each["kind"], each["subject"], each["key_id"]) for each in found] == [
        ("created", theirs, me),
        ("created", api.local["id"], me),
        ("admitted", run.id, theirs),
        ("settled", run.binding, theirs),
        ("refused", None, theirs),
        ("revoked", theirs, me),
        ("refused", None, theirs),
        ("refused", run.binding, theirs),
        ("erased", tree["id"], me),
    ]
    assert found[4]["detail"] == "auth.forbidden: POST /v1/principals"
    assert events(api, since=began)[-len(found) :] == found
    assert events(api, since=time.time()) == []
    assert events(api, since="0001-01-01T00:00")[-len(found) :] == found
    assert [each["kind"] for each in events(api, about=run.session)] == ["admitted", "settled", "refused"]
    assert events(api, kind="erased") == found[-1:]
    first = ok(api.get("events", params={"limit": 2}))
    assert events(api, after=first["next"], limit=2) == found[-4:-2]


def test_only_an_admin_of_the_workspace_reads_events(api):
    api.revoke(session := api.session())
    forbidden(api.new_key().get("events"), "admin")
    assert events(Api(api.server, api.server.api_key).workspace(), about=session) == []


def test_a_trail_takes_each_batch_once_also_after_a_revocation_and_goes_with_its_content(api):
    tree, batch = api.upload({"a": b"1"}), secrets.token_hex(16)
    run, other = api.mounted(tree), api.mounted(api.file())
    assert [report(run, "a", "b", batch=batch), report(run, "a", "b", batch=batch), report(other, "c")] == [
        True
    ] * 3
    api.revoke(run.session)
    assert report(run, "denied")
    assert (trail(api, run), trail(api, other)) == (["a", "b", "denied"], ["c"])
    assert "audit" not in {each["kind"] for each in events(api)}
    ok(api.delete(f"file-trees/{tree['id']}"))
    assert (report(run, "late"), trail(api, run), trail(api, other)) == (False, [], ["c"])
    ok(api.delete(f"sessions/{other.session}"))
    assert [each["kind"] for each in events(api, about=other.session)] == ["admitted", "erased"]
    api.bind(session := api.session(zero_retention=True), api.file())
    assert not report(api.admit(session), "a")


def test_a_refusal_is_recorded_once_without_the_callers_text_and_events_expire(tmp_path):
    name = secrets.token_hex(8)
    with own_server(tmp_path, "--retention", "1h") as api:
        refused(api.try_import(tmp_path / name), 422, "source.unusable")
        for _ in range(3):
            refused(api.post(f"sessions/{name}/runs"), 404, "resource.not_found")
        assert found_on_disk(api.server, name.encode()) == []
        api.server.kill()
        api.server.start()
        assert len(events(api, kind="refused")) == 2
        api.server.stop()
        api.server.arguments[-1] = "1s"
        # They are hidden as soon as they are too old, and the next start deletes them.
        for _ in range(2):
            with api.server:
                eventually(lambda: not events(api))
        api.server.arguments[-1] = "1h"
        assert events(Api(api.server.start(), api.token), kind="refused") == []
