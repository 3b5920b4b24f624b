import json
import os
import subprocess

import pytest

from checkfu_mount.runtime import audit
from checkfu_mount.runtime.audit import Trail


def test_the_trail_says_who_did_what_under_which_version_and_holds_no_content(world):
    mounted = world.mounted({"docs/a.env": "the content", "odd\n": ""})
    with subprocess.Popen(["cat", "docs/a.env", "odd\n"], cwd=mounted.root, stdout=subprocess.DEVNULL) as cat:
        pass
    os.listdir(mounted.root / "docs")
    (mounted.root / "new").write_text("the content")
    with open(mounted.root / "docs/a.env", "rb", buffering=0) as file:
        world.cli("revoke", mounted.admitted["session_id"])
        with pytest.raises(PermissionError):
            file.read(1)
    text = world.cli("audit", "--json").stdout
    events = [json.loads(line) for line in text.splitlines()]
    seen = {(event["pid"], event["action"], event["path"]) for event in events}
    ours = {(os.getpid(), *each) for each in (("list", "docs"), ("write", "new"), ("denied", "docs/a.env"))}
    assert seen >= ours | {(cat.pid, "read", "docs/a.env")}
    binding = mounted.admitted["bindings"][0]
    assert {(event["version"], event["commit"]) for event in events} == {(1, binding["commit"])}
    assert "the content" not in text
    denials = world.cli("audit", "--denied", "--path", "./docs").stdout.splitlines()
    assert denials
    assert all("denied" in line and "docs/a.env" in line and "revoked" in line for line in denials)
    world.cli("erase", mounted.admitted["session_id"])
    assert "a.env" not in world.cli("audit").stdout


def test_the_trail_outlasts_a_run_unless_it_was_switched_off(world):
    repo = world.repo({"a": "one"})
    world.cli("run", repo, "--no-audit", "--", "cat", "a")
    world.cli("audit", status=66)
    world.cli("run", repo, "--", "cat", "a")
    (line,) = world.cli("audit", "--path", "a").stdout.splitlines()
    assert (line.split()[1][:4], line.split()[2:]) == ("cat[", ["read", "/mnt/session/repo/a"])


def test_the_trail_is_bounded_and_keeps_the_latest(tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "_FILE_BYTES", 1000)
    trail = Trail(tmp_path / "bind.jsonl", {"version": 1})
    for number in range(500):
        trail.record(os.getpid(), "read", b"\xff\n%d" % number)
        trail.flush()
    text = "".join(path.read_text() for path in tmp_path.iterdir())
    assert len(text) < 2400
    assert r"\xff\x0a499" in [json.loads(line)["path"] for line in text.splitlines()]
