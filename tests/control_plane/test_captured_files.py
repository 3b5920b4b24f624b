"""A captured output belongs to its Session, and is downloaded only under current authority."""

import pytest

from checkfu_mount.core import changes
from checkfu_mount.core.git import Mode, blob_id
from checkfu_mount.wire.settlement import ChangeRecord, Export

from .api import forbidden, not_found, ok

CONTENT = b"<script>report</script>"


@pytest.fixture
def captured(api):
    session = api.session()
    ok(api.post(f"sessions/{session}/resource-bindings", {"kind": "outputs"}))
    run = api.admit(session)
    assert ok(api.post(f"sessions/{session}/settle"))["status"] == "settling"
    oid = blob_id(len(CONTENT), [CONTENT]).hex()
    change = changes.Change(b"report.html", "added", Mode.FILE, oid, len(CONTENT))
    export = Export(digest=changes.digest([change]), changes=[ChangeRecord.of(change)])
    body = export.model_dump_json().encode() + b"\n" + CONTENT
    receipt = ok(run.request("PUT", f"mount/bindings/{run.binding}/settlement", content=body))
    return ok(api.get(f"files/{receipt['outputs'][0]['file_id']}"))


def test_the_last_receipt_settles_the_session(api, captured):
    session = ok(api.get(f"sessions/{captured['session_id']}"))
    assert session["status"] == "settled"
    assert session["bindings"][0]["receipt"]["outputs"][0]["file_id"] == captured["id"]


def test_another_session_gets_the_bytes_only_by_download_and_upload(api, captured):
    session = api.session()
    forbidden(api.try_bind(session, captured), "another Session")
    download = api.get(f"files/{captured['id']}/content")
    assert (download.content, download.headers["Content-Disposition"]) == (CONTENT, "attachment")
    copy = api.file(download.content)
    assert (copy["digest"], copy["downloadable"]) == (captured["digest"], False)
    api.bind(session, copy)


def test_an_earlier_download_grants_no_further_one(api, captured):
    path, key = f"files/{captured['id']}/content", api.new_key()
    assert key.get(path).content == CONTENT
    api.revoke(api.grant_on(key.key["id"]))
    forbidden(key.get(path), "delegation")
    api.revoke(captured["session_id"])
    forbidden(api.get(path), "revoked")
    ok(api.delete(f"sessions/{captured['session_id']}"))
    not_found(api.get(path))
    assert not (api.server.data / "store" / captured["id"]).exists()
