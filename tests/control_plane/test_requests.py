"""What holds for every request: headers, size limits, the rate limit and idempotency."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from checkfu_mount.core.limits import MIB

from .api import UNKNOWN, Api, entries, malformed, not_found, ok, own_server, refused

SAME = {"Idempotency-Key": "same"}
TREE = {"name": "tree", "source": {"kind": "upload"}, "files": entries({"a": b"1"})}


def curl(api, path, body):
    """A request in the form that Checkfu's pages give."""
    headers = ["Authorization: Bearer $CHECKFU_API_KEY", "Checkfu-Version: 2026-08-31"]
    headers += [f"Idempotency-Key: {path}", "Content-Type: application/json"]
    options = " ".join(f'--header "{header}"' for header in headers)
    command = (
        f"curl --request POST {api.server.url}/v1/{path} {options} --data '{json.dumps(body, indent=2)}'"
    )
    return in_shell(api, command)


def in_shell(api, command):
    environment = {
        "PATH": os.environ["PATH"],
        "CHECKFU_BASE_URL": api.server.url,
        "CHECKFU_API_KEY": api.token,
    }
    return json.loads(subprocess.run(command, shell=True, env=environment, capture_output=True).stdout)


def test_the_published_upload_and_attach_requests_work(api):
    files = [
        {"path": "guides/setup/notes.txt", "content_base64": "aGVsbG8="},
        {"path": "readme.txt", "content_base64": "aGk="},
    ]
    tree = curl(api, "file-trees", {"name": "docs-folder", "source": {"kind": "upload"}, "files": files})
    session = api.session(acted_as=None)
    binding = {"kind": "file_tree", "file_tree_id": tree["id"], "mount_path": "/mnt/session/folder"}
    binding |= {"access": "read_only", "version_policy": {"kind": "pinned", "version": 1}}
    curl(api, f"sessions/{session}/resource-bindings", binding)
    assert api.admit(session).files() == {"guides/setup/notes.txt": b"hello", "readme.txt": b"hi"}


def test_the_published_git_request_works(api, git_host):
    repo = git_host.create({"index.html": "<p>"})
    source = {"kind": "git", "provider": "github", "repository": repo.name, "ref": "main"}
    source["connection_id"] = api.connect(git_host.url, token=git_host.token)["id"]
    tree = curl(api, "file-trees", {"name": "support-site", "acted_as": api.principal, "source": source})
    assert tree["versions"][0]["commit"] == repo.git("rev-parse", "main")
    assert api.mounted(tree).files() == {"index.html": b"<p>"}


@pytest.mark.parametrize("authorization", [None, "Bearer", "Bearer cfk_unknown", "Basic {token}", "{token}"])
def test_a_request_without_a_known_bearer_key_is_401(api, authorization):
    headers = {"Authorization": authorization and authorization.format(token=api.token)}
    refused(api.get("api-keys/self", headers=headers), 401, "auth.invalid_key")


def test_both_published_versions_are_accepted_and_no_other(api):
    for version in ("2026-08-31", "2026-08-27"):
        ok(api.get("api-keys/self", headers={"Checkfu-Version": version}))
    for version in (None, "2026-01-01"):
        malformed(api.get("api-keys/self", headers={"Checkfu-Version": version}), "Checkfu-Version")


def test_every_failure_has_the_envelope_and_repeats_no_value(api):
    not_found(api.get("nothing-here"))
    refused(api.request("PATCH", "sessions"), 405, "resource.not_found")
    as_json = {"Content-Type": "application/json"}
    for body in (b"{", b"[" * 100_000, b"\xff", rb'{"acted_as": "\ud800"}'):
        malformed(api.post("sessions", content=body, headers=as_json))
    malformed(api.post("sessions", {"zero_retension": True}), "zero_retension")
    response = api.post("connections", {"base_url": "https://git.invalid", "token": "two words"})
    malformed(response, "token")
    assert "two words" not in response.text


def test_a_body_of_4_mib_is_read_and_one_byte_more_is_413(api):
    as_json = {"Content-Type": "application/json"}
    ok(api.post("sessions", content=b"{}".ljust(4 * MIB), headers=as_json))
    too_large = api.post("sessions", content=b"{}".ljust(4 * MIB + 1), headers=as_json)
    refused(too_large, 413, "validation.payload_too_large")


@pytest.mark.parametrize(("path", "limit"), [("sessions", 4), ("file-trees", 43), ("files", 65)])
def test_413_comes_while_the_body_is_still_streaming(api, path, limit):
    kind = "multipart/form-data; boundary=b" if path == "files" else "application/json"
    headers = api.headers | SAME | {"Host": "test", "Transfer-Encoding": "chunked", "Content-Type": kind}
    head = f"POST /v1/{path} HTTP/1.1\r\n" + "".join(
        f"{name}: {value}\r\n" for name, value in headers.items()
    )
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'
    with socket.create_connection(("127.0.0.1", api.server.url.rpartition(":")[2]), 10) as connection:
        connection.sendall(head.encode() + b"\r\n")
        for piece in [part, *[bytes(MIB)] * limit]:
            connection.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_the_rate_limit_is_per_key_and_spares_mounts_and_revocation(tmp_path):
    with own_server(tmp_path, "--rate-limit", "8") as api:
        other, run = api.new_key(), api.mounted(api.file())
        statuses = [api.get("api-keys/self").status_code for _ in range(3)]
        assert statuses == [200, 200, 429]
        response = api.get("api-keys/self")
        refused(response, 429, "budget.exceeded")
        assert 1 <= int(response.headers["Retry-After"]) <= 8
        ok(other.get("api-keys/self"))
        assert {run.try_manifest().status_code for _ in range(12)} == {200}
        api.revoke(run.session)


def test_checkfus_own_posts_need_an_idempotency_key(api):
    none = {"Idempotency-Key": None}
    malformed(api.try_file(headers=none), "idempotency-key")
    malformed(api.post("file-trees", TREE, headers=none), "idempotency-key")
    malformed(api.post(f"sessions/sess_{UNKNOWN}/resource-bindings", {"kind": "outputs"}, headers=none))
    ok(api.post("sessions", {}, headers=none))


def test_the_same_key_replays_the_same_request_and_conflicts_with_another(api):
    first = ok(api.post("file-trees", TREE, headers=SAME))
    assert ok(api.post("file-trees", TREE, headers=SAME)) == first
    refused(api.post("file-trees", TREE | {"name": "other"}, headers=SAME), 409, "idempotency.conflict")
    refused(api.post("sessions", {}, headers=SAME), 409, "idempotency.conflict")
    assert ok(api.new_key().post("file-trees", TREE, headers=SAME))["id"] != first["id"]


def test_an_upload_replays_whatever_its_multipart_boundary(api):
    assert api.file(b"one", headers=SAME) == api.file(b"one", headers=SAME)
    refused(api.try_file(b"two", headers=SAME), 409, "idempotency.conflict")


def test_a_refused_request_does_not_use_up_its_key(api):
    malformed(api.post("file-trees", TREE | {"files": entries({"../a": b""})}, headers=SAME))
    ok(api.post("file-trees", TREE, headers=SAME))


def test_simultaneous_duplicates_have_one_effect(api):
    path = f"file-trees/{api.upload({})['id']}"
    with ThreadPoolExecutor(8) as pool:
        replies = list(
            pool.map(lambda _: ok(api.post(f"{path}/revisions", {"files": []}, headers=SAME)), range(8))
        )
    assert replies == [ok(api.get(path))] * 8
    assert len(replies[0]["versions"]) == 2


def test_a_reply_is_replayed_after_the_server_is_killed(tmp_path):
    with own_server(tmp_path) as api:
        first = ok(api.post("api-keys", {}, headers=SAME))
        api.server.kill()
        api.server.start()
        assert ok(api.post("api-keys", {}, headers=SAME)) == first
        assert Api(api.server, first["secret"]).key["id"] == first["id"]


def test_the_example_in_our_own_page_works(api):
    page = (Path(__file__).parents[2] / "docs/http-api.md").read_text()
    command = page.partition("```sh\n")[2].partition("```")[0]
    assert api.mounted(in_shell(api, command)).files() == {"today/plan.txt": b"ship it\n"}
