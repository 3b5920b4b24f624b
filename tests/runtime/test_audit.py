import json
import os
import random
import signal
import subprocess

import pytest

from checkfu_mount.runtime import audit_file
from checkfu_mount.runtime.audit import Trail
from checkfu_mount.runtime.audit_file import Place, TrailFile
from tests.control_plane.api import Api, ok
from tests.support.fault_proxy import FaultProxy
from tests.support.probes import outcome
from tests.support.ways import needs_root
from tests.support.world import Mounted, end_process, eventually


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


def numbered(number):
    return b'{"number":%d}\n' % number


def test_the_trail_is_bounded_and_keeps_the_latest(tmp_path, monkeypatch):
    monkeypatch.setattr(audit_file, "_FILE_BYTES", 1000)
    file = TrailFile(tmp_path / "bind.jsonl")
    trail = Trail(file, {"version": 1})
    for number in range(500):
        trail.record(os.getpid(), "read", b"\xff\n%d" % number)
    file.close()
    text = "".join(path.read_text() for path in tmp_path.iterdir())
    assert len(text) < 2400
    assert r"\xff\x0a499" in [json.loads(line)["path"] for line in text.splitlines()]


def test_a_reader_gets_each_line_once_while_the_files_take_turns_and_their_writers_die(tmp_path, monkeypatch):
    monkeypatch.setattr(audit_file, "_FILE_BYTES", 6400)
    path, chance = tmp_path / "bind.jsonl", random.Random(0)
    file, place, seen = TrailFile(path), Place(), []

    def catch_up(place):
        while (found := file.read(place, 100))[1]:
            place, lines = found
            seen.extend(lines)
            place = Place(place.file, place.offset + sum(map(len, lines)))
        return place

    for number in range(3000):
        file.append(numbered(number))
        if chance.random() < 0.03:
            file = TrailFile(path)
        if number % 290 == 0:
            place = catch_up(place)
    assert catch_up(place) == file.end()
    assert seen == list(map(numbered, range(3000)))


def reads(events):
    return [event["path"] for event in events if event["action"] == "read"]


def at_the_server(world, mounted):
    api, query = Api(world.server, world.server.api_key), {"about": mounted.admitted["session_id"]}
    return [
        entry for event in ok(api.get("events", params=query))["data"][::-1] for entry in event["entries"]
    ]


def read_all(mounted, names):
    for name in names:
        (mounted.root / name).read_bytes()


def test_each_event_is_kept_and_sent_once_whenever_its_daemon_dies(world):
    names = list("abcdef")
    admitted = world.admit(world.repo(dict.fromkeys(names, "text")))
    with FaultProxy(world.server.url) as proxy:
        world.env["CHECKFU_BASE_URL"] = proxy.url
        mounted = world.mount(admitted)
        pid = mounted.pid
        read_all(mounted, "ab")
        end_process(pid, signal.SIGKILL)
        eventually(lambda: reads(at_the_server(world, mounted)) == list("ab"))
        # The server keeps the next batch, and the daemon never hears so.
        withheld = []
        proxy.spoil["audit"] = lambda head, body: withheld.append(body) or b""
        read_all(mounted, "cd")
        eventually(lambda: withheld)
        read_all(mounted, "ef")
        mounted.kill()
        assert reads(mounted.audit()) == names
        proxy.mend()
        mounted.again()
        mounted.unmount()
    assert reads(at_the_server(world, mounted)) == names
    (trail,) = mounted.state.audit.iterdir()
    assert reads(map(json.loads, trail.read_text().splitlines())) == names


@needs_root("make a small disk")
def test_events_reach_the_control_plane_while_the_disk_is_full(world):
    disk = world.folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "small", disk], check=True)
    mounted = Mounted(world, world.admit(world.repo({"a": ""})), world.folder / "mnt", disk / "state", ())
    assert outcome((disk / "filler").write_bytes, bytes(1 << 20)) == "ENOSPC"
    read_all(mounted, "a")
    eventually(lambda: reads(at_the_server(world, mounted)) == ["a"])
    assert reads(mounted.audit()) == []
