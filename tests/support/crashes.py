"""Kills a daemon at random moments under a write load, and holds it to what it had acknowledged."""

import os
import random
import signal
import sqlite3
import stat
import threading
import time
from contextlib import closing, suppress
from itertools import count

from checkfu_mount.runtime.tree.frozen import FIRST_NEW

from .repos import commit
from .ways import remount, served

LOGS = 300
FILES = {f"logs/{number}": "start\n" for number in range(LOGS)} | {"saved": "0\n" * 3000}


class Load:
    """Saves, appends and untidy work. `durable` has what the mount said would last."""

    def __init__(self, root, chance):
        self.root, self.chance = root, chance
        self.durable, self.saved = {}, 0
        self.acknowledged = threading.Event()
        self._turns = count(1)

    def run(self):
        with suppress(OSError):  # the daemon has died
            while True:
                self.chance.choice([self.save, self.add, self.append, self.churn])(next(self._turns))

    def save(self, turn):
        self._write("saved.new", os.O_CREAT | os.O_TRUNC, b"%d\n" % turn * 3000)
        (self.root / "saved.new").replace(self.root / "saved")
        folder = os.open(self.root, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        self.saved = turn

    def add(self, turn):
        content = self.chance.randbytes(self.chance.choice([1, 5000]))
        self._write(f"new-{turn}", os.O_CREAT, content)
        self.durable[f"new-{turn}"] = content

    def append(self, turn):
        name, line = f"logs/{self.chance.randrange(LOGS)}", b"%d\n" % turn
        before = (self.root / name).read_bytes()
        self._write(name, os.O_APPEND | self.chance.choice([0, os.O_SYNC]), line)
        self.durable[name] = before + line

    def churn(self, turn):
        folder = self.root / f"scratch-{turn}"
        folder.mkdir()
        (folder / "file").write_bytes(bytes(20_000))
        os.link(folder / "file", folder / "twin")
        folder = folder.rename(self.root / f"moved-{turn}")
        with open(folder / "file", "ab", buffering=0) as held:
            (folder / "file").unlink()
            (folder / "twin").unlink()
            held.write(b"after its last name")
        folder.rmdir()

    def verify(self):
        first, *rest = (self.root / "saved").read_bytes().split()
        assert int(first) >= self.saved
        assert rest == [first] * 2999
        for name, content in self.durable.items():
            assert (self.root / name).read_bytes().startswith(content), name

    def _write(self, name, flags, content):
        descriptor = os.open(self.root / name, os.O_WRONLY | flags, 0o644)
        try:
            os.write(descriptor, content)
            if not flags & os.O_SYNC:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        self.acknowledged.set()


def survive_kills(world, way, kills):
    """Returns how many files were held to their acknowledged content."""
    source = world.repo(FILES, f"killed-{way}/repo")
    mounted, chance = served(world, source, way), random.Random(0)
    commit(source, {"published-later": ""})
    world.cli("refresh", mounted.admitted["bindings"][0]["file_tree_id"])
    load = Load(mounted.root, random.Random(1))
    for _ in range(kills):
        pid, writer = mounted.pid, threading.Thread(target=load.run)
        load.acknowledged.clear()
        writer.start()
        assert load.acknowledged.wait(60)
        time.sleep(chance.uniform(0, 0.04))
        os.kill(pid, signal.SIGKILL)
        writer.join()
        mounted.again()
        load.verify()
        assert not (mounted.root / "published-later").exists()
    remount(mounted)
    load.verify()
    if way != "kernel":
        require_consistent(mounted)
    return len(load.durable)


def require_consistent(mounted):
    """Unmount, and hold the stored overlay to itself: no row, link, file or byte too many or too few."""
    mounted.unmount()
    (folder,) = mounted.state.bindings.iterdir()
    with closing(sqlite3.connect(folder / "overlay.db")) as database:
        query = database.execute
        assert query("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert query("SELECT * FROM entries WHERE node NOT IN (SELECT number FROM nodes)").fetchall() == []
        assert query("SELECT * FROM entries WHERE folder NOT IN (SELECT number FROM nodes)").fetchall() == []
        names = dict(query("SELECT node, count(*) FROM entries GROUP BY node"))
        nodes = query("SELECT number, mode, links, size FROM nodes WHERE NOT lower").fetchall()
    files = {int(path.name): path.stat().st_size for path in (folder / "files").iterdir()}
    for number, mode, links, size in nodes:
        if stat.S_ISREG(mode):
            # A file of the tree has one name that needs no row.
            assert links - names.get(number, 0) in ((0, 1) if number < FIRST_NEW else (0,))
            assert (files.pop(number, 0), links > 0) == (size, True)
    assert files == {}
