"""The commands that need an API key."""

import hashlib

from tests.cli.rig import on_terminal
from tests.support.repos import commit, write
from tests.support.trees import contents


def test_identities_are_made_listed_granted_and_revoked(world):
    repo = world.repo({"a": "one"})
    assert world.server
    principal = world.json("principal", "create", "release bot")["id"]
    connection = world.json("connection", "create", "file://")["id"]
    key = world.json("key", "create", "harness", "--principal", principal)
    as_harness = {"env": {"CHECKFU_API_KEY": key["secret"]}}
    world.cli("admit", repo, "--connection", connection, "--token-file", "t", status=77, **as_harness)
    grant = world.json("grant", "create", principal, connection)["id"]
    assert world.admit(repo, "--connection", connection, **as_harness)["api_key_id"] == key["id"]
    for kind, made in {"principal": principal, "connection": connection, "grant": grant}.items():
        assert made in world.cli(kind, "list").stdout
    keys = world.cli("key", "list").stdout
    assert (key["id"] in keys, key["secret"] in keys) == (True, False)
    world.cli("revoke", f"{key['id']}\r")
    world.cli("key", "list", status=77, **as_harness)
    other = world.cli("workspace", "create", "staging").stdout.split()[-1]
    assert world.json("connection", "list", env={"CHECKFU_API_KEY": other}) == []


def test_a_connections_token_is_read_from_input_and_never_shown(world):
    made = world.json("connection", "create", world.server.url, "--provider", "git")
    renewed = world.json("connection", "set-token", made["id"], input="s3cret\r\n")
    assert (made["has_token"], renewed["has_token"], "s3cret" in str(renewed)) == (False, True, False)


def test_refresh_publishes_a_version_that_only_later_runs_see(world):
    repo, folder = world.repo({"a": "one"}), write(world.folder / "notes", {"b": "one"})
    first = world.admit(repo, folder)
    git_tree, uploaded = (binding["file_tree_id"] for binding in first["bindings"])
    moved = commit(repo, {"a": "two"})
    write(folder, {"b": "two"})
    assert world.cli("refresh", git_tree).stdout == f"Published version 2, commit {moved}\n"
    world.cli("refresh", uploaded, status=2)
    world.cli("refresh", uploaded, folder)
    later = world.admit("--session", first["session_id"])
    assert contents(world.mount(first).path) == {"repo/a": b"one", "notes/b": b"one"}
    assert contents(world.mount(later).path) == {"repo/a": b"two", "notes/b": b"two"}
    assert world.admit(f"old={uploaded}", "--pin", "1")["bindings"][0]["version"] == 1


def test_a_captured_output_is_downloaded_until_its_session_is_erased(world):
    mounted = world.mount(world.admit("--outputs"))
    content = hashlib.shake_128().digest(300_000)
    write(mounted.root, {"deep/report.bin": content})
    file_id, path = world.cli("settle").stdout.splitlines()[-1].split()
    assert path == "deep/report.bin"
    assert world.cli("download", file_id, text=False).stdout == content
    for status in (0, 78):
        with on_terminal(world, "download", file_id) as terminal:
            assert terminal.finish() == status
    assert (world.folder / "report.bin").read_bytes() == content
    assert world.cli("admit", file_id, "--token-file", "t", status=None).returncode > 64
    with on_terminal(world, "admit", "report.bin", "--token-file", "t") as terminal:
        assert terminal.finish() == 0
    assert "uploading report.bin   0% |" in terminal.seen
    world.cli("erase", mounted.admitted["session_id"])
    world.cli("download", file_id, "-o", "report.bin", status=66)
    assert (world.folder / "report.bin").read_bytes() == content
