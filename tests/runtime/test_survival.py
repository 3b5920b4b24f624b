"""What programs hold in a mount, and what the mount promises, across the death of its daemon."""

import fcntl
import mmap
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from checkfu_mount.runtime.overlay.node import on_disk
from tests.control_plane.api import Api, ok
from tests.runtime.settlement.rig import patch_of
from tests.support.probes import descriptor, files_holding, outcome, peek, poke
from tests.support.repos import commit, git, write
from tests.support.stage import MODES, Stage, in_kernel, statuses
from tests.support.syscalls import EXCHANGE, rename
from tests.support.world import end_process, eventually


@pytest.fixture
def stage(world):
    world.server_options = ["--barrier-timeout", "60s"]
    return Stage(world, Api(world.server, world.server.api_key), proxy=None)


def kill_daemon(mounted):
    end_process(mounted.pid, signal.SIGKILL)


def with_fault(world, code):
    """Run `code` in each daemon. In it `once(name)` is true the first time only, whichever daemon asks."""
    once = f"""
import os, sys
def once(name):
    mark = os.path.join({str(world.folder)!r}, "mark-" + name)
    return not os.path.exists(mark) and not os.mkdir(mark)
"""
    body = "".join(f"    {line}\n" for line in code.splitlines())
    write(
        world.folder / "site", {"sitecustomize.py": f"{once}if 'cli.daemon' in str(sys.orig_argv):\n{body}"}
    )
    world.env["PYTHONPATH"] = str(world.folder / "site")


def test_descriptors_listings_mappings_and_locks_go_on(stage):
    names = {f"{number:0200}" for number in range(400)}
    files = {"a": "alpha", "b": "bravo"} | {f"many/{name}": "" for name in names}
    mounted = stage.mount(stage.session(stage.tree(files), MODES))
    with ExitStack() as held:
        things = {}
        for mode in MODES:
            root = mounted.path / mode
            write(root, {"own": "own words", "gone": "nameless", "many/own": ""})
            frozen, own, gone, gone_frozen = (
                held.enter_context(descriptor(root / name, os.O_RDWR)) for name in ("a", "own", "gone", "b")
            )
            (root / "gone").unlink(), (root / "b").unlink()
            fcntl.flock(own, fcntl.LOCK_EX)
            mapping = held.enter_context(mmap.mmap(own, 0))
            poke(mapping, b"DIRTY")
            listing = held.enter_context(os.scandir(root / "many"))
            things[root] = frozen, gone, gone_frozen, listing, [next(listing).name]
        for _ in range(2):
            kill_daemon(mounted)
        for root, (frozen, gone, gone_frozen, listing, seen) in things.items():
            os.pwrite(frozen, b"A", 0), os.pwrite(gone, b"N", 0)
            assert [os.pread(each, 9, 0) for each in (frozen, gone, gone_frozen)] == [
                b"Alpha",
                b"Nameless",
                b"bravo",
            ]
            assert sorted([*seen, *(entry.name for entry in listing)]) == sorted(names | {"own"})
            with descriptor(root / "own") as other:
                assert outcome(fcntl.flock, other, fcntl.LOCK_EX | fcntl.LOCK_NB) == "EAGAIN"
        # The mappings are still dirty, and no successor has seen their descriptors in use.
        for settled in mounted.settle():
            assert b"+DIRTYords" in patch_of(mounted, settled)


def test_git_goes_on_reading_objects_that_it_has_open(world):
    source = world.repo({"a": "alpha\n"})
    commit(source, {"a": "changed since\n"})
    mounted = world.mount(world.admit(source, "--read-write", "--history"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": world.env}
    with subprocess.Popen(["git", "cat-file", "--batch-check"], cwd=mounted.root, **pipes) as reader:
        print("HEAD~1", file=reader.stdin, flush=True)
        assert "commit" in reader.stdout.readline()
        kill_daemon(mounted)
        assert reader.communicate("HEAD~1:a\n")[0].split()[1:] == ["blob", "6"]
    assert git(mounted.root, "status", "--porcelain") == ""


def test_the_room_of_a_nameless_file_comes_back_when_it_is_closed_under_any_daemon(world):
    mounted = world.mounted({"a": ""})

    def used():
        return mounted.status().bindings[0].overlay.bytes

    write(mounted.root, dict.fromkeys(("early", "late"), bytes(1 << 20)))
    with descriptor(mounted.root / "late"):
        early, pid = os.open(mounted.root / "early", os.O_RDONLY), mounted.pid
        (mounted.root / "early").unlink(), (mounted.root / "late").unlink()
        os.kill(pid, signal.SIGSTOP)
        end_process(pid, signal.SIGKILL)
        os.close(early)
        eventually(lambda: used() == 1 << 20)
    eventually(lambda: used() == 0)


CHANGES = """
from checkfu_mount.runtime.binding import Binding
def dying(name):
    change = getattr(Binding, name)
    async def changed(self, *arguments):
        # Each change is told from the others by how many have been answered.
        done = str(len([each for each in os.listdir(FOLDER) if each.startswith("done-")]))
        once("before-" + done) and os.kill(os.getpid(), 9)
        result = await change(self, *arguments)
        once("after-" + done) and os.kill(os.getpid(), 9)
        return result
    setattr(Binding, name, changed)
for name in ("make", "link", "remove", "rename"):
    dying(name)
"""


def test_each_change_of_names_takes_effect_once_whether_its_daemon_dies_before_or_after_making_it(world):
    with_fault(world, CHANGES.replace("FOLDER", repr(str(world.folder))))
    mounted = world.mounted({"a": "alpha", "b": "bravo", "c": "charlie"})
    root = mounted.root

    def create():
        with descriptor(root / "new", os.O_WRONLY | os.O_CREAT | os.O_EXCL) as made:
            os.write(made, b"new")

    steps = [
        create,
        (root / "folder").mkdir,
        lambda: os.mkfifo(root / "fifo"),
        lambda: os.symlink("a", root / "link"),
        lambda: os.link(root / "new", root / "twin"),
        lambda: os.rename(root / "c", root / "moved"),
        *[lambda: rename(root / "a", root / "b", EXCHANGE)] * 3,
        (root / "fifo").unlink,
        (root / "folder").rmdir,
    ]
    for number, step in enumerate(steps):
        step()
        (world.folder / f"done-{number}").touch()
        mounted.status()
    assert len(list(world.folder.glob("mark-*"))) == 2 * len(steps)
    assert mounted.unmount() is True
    mounted.again()
    assert {path.name: path.read_text() for path in root.glob("[!.]*")} == {
        "a": "bravo",
        "b": "alpha",
        "moved": "charlie",
        "new": "new",
        "twin": "new",
        "link": "bravo",
    }
    assert (root / "new").stat().st_nlink == 2


WITHOUT_RESEND = """
from checkfu_mount.runtime.binding import Binding
from checkfu_mount.runtime.keeper import device
device._HAS_RESEND = 0
def dying(name):
    change = getattr(Binding, name)
    async def changed(self, *arguments):
        result = await change(self, *arguments)
        once(name) and os.kill(os.getpid(), 9)
        return result
    setattr(Binding, name, changed)
for name in ("make", "link", "remove", "rename", "change"):
    dying(name)
"""


def test_a_kernel_that_cannot_resend_shows_what_a_failed_call_has_changed(world):
    with_fault(world, WITHOUT_RESEND)
    mounted = world.mounted({"a": "alpha", "b": "bravo", "c": "charlie"})
    root = mounted.root

    def seen():
        return "".join(name for name in "abcdef" if (root / name).exists()), (
            root / "c"
        ).stat().st_mode & 0o777

    assert seen() == ("abc", 0o644)
    for step, result in (
        ((os.mkdir, root / "d"), ("abcd", 0o644)),
        ((os.link, root / "c", root / "e"), ("abcde", 0o644)),
        ((os.unlink, root / "a"), ("bcde", 0o644)),
        ((os.rename, root / "b", root / "f"), ("cdef", 0o644)),
        ((os.chmod, root / "c", 0o600), ("cdef", 0o600)),
    ):
        assert outcome(*step) == "ECONNABORTED"
        mounted.status()
        assert seen() == result
    # A name whose change was answered is left alone.
    (root / "new").mkdir()
    with descriptor(root / "new") as folder:
        kill_daemon(mounted)
        mounted.status()
        assert os.readlink(f"/proc/self/fd/{folder}") == str(root / "new")


def test_exchanges_in_a_loop_each_take_effect_once_through_random_kills(world):
    mounted = world.mounted({"a": "alpha", "b": "bravo"})
    one, other = mounted.root / "a", mounted.root / "b"
    numbers, kills = [one.stat().st_ino, other.stat().st_ino], []

    def exchange_and_look():
        while len(kills) < 15:
            # Several in a row, so that a request is just like the one that was answered before it.
            for _ in range(3):
                rename(one, other, EXCHANGE)
            numbers.reverse()
            assert [entry.inode() for entry in sorted(os.scandir(mounted.root), key=str)][-2:] == numbers

    with ThreadPoolExecutor(1) as pool:
        looping = pool.submit(exchange_and_look)
        try:
            for _ in range(15):
                kills.append(kill_daemon(mounted))
        finally:
            kills += [None] * 15
        looping.result()


def ways_in(mounted, held):
    """Each has been used, so that the kernel caches what it can."""
    ways = {}
    for mode in MODES:
        root = mounted.path / mode
        write(root, {"own": "PLANTED"})
        opened = held.enter_context(descriptor(root / "a"))
        mapping = held.enter_context(mmap.mmap(opened, 0, mmap.MAP_PRIVATE))
        ways[mode, "read", "EACCES"] = (os.pread, opened, 5, 0)
        ways[mode, "stat", "EACCES"] = (os.fstat, opened)
        ways[mode, "mapping", "EFAULT"] = (peek, mapping)
        if not in_kernel(mode):
            ways[mode, "own file", "EACCES"] = (os.pread, held.enter_context(descriptor(root / "own")), 5, 0)
    assert {outcome(*action) for action in ways.values()} == {"ok"}
    return ways


def refusals(ways):
    return [way for way, action in ways.items() if outcome(*action) != way[2]]


def test_a_later_revocation_drops_what_the_kernel_cached_under_earlier_daemons(stage):
    session = stage.session(stage.tree({"a": "alpha"}), MODES)
    mounted = stage.mount(session)
    with ExitStack() as held:
        ways = ways_in(mounted, held)
        kill_daemon(mounted)
        mounted.status()
        assert len(stage.api.revoke(session)["confirmed"]) == 1
        assert refusals(ways) == []


@pytest.mark.parametrize("withdrawal", ["session revoked", "connection revoked", "tree erased"])
def test_a_withdrawal_while_no_daemon_runs_is_in_force_before_the_first_reply(stage, withdrawal):
    api, tree = stage.api, stage.tree({"a": "alpha"})
    session = stage.session(tree, MODES)
    api.bind(session, api.file(), "bystander")
    mounted = stage.mount(session)
    withdraw = {
        "session revoked": lambda: api.revoke(session),
        "connection revoked": lambda: api.revoke(api.local["id"]),
        "tree erased": lambda: ok(api.delete(f"file-trees/{tree['id']}")),
    }[withdrawal]
    with ExitStack() as held, ThreadPoolExecutor(1) as pool:
        ways, pid, keeper = ways_in(mounted, held), mounted.pid, mounted.keeper
        os.kill(keeper, signal.SIGSTOP)
        try:
            end_process(pid, signal.SIGKILL)
            waiting = pool.submit(outcome, *ways["checked", "read", "EACCES"])
            assert len(withdraw()["unconfirmed"]) == 1
        finally:
            os.kill(keeper, signal.SIGCONT)
        assert waiting.result() == "EACCES"
        assert {statuses(mounted)[mode].authority for mode in MODES} == {"closed"}
        assert refusals(ways) == []
        assert withdraw()["unconfirmed"] == []
    spared = "EACCES" if withdrawal == "session revoked" else "ok"
    assert outcome((mounted.path / "bystander").read_bytes) == spared
    if withdrawal == "tree erased":
        assert files_holding(mounted.state.path, b"PLANTED") == []
        assert {outcome((mounted.path / mode / "own").read_text) for mode in MODES} == {"EACCES"}
    assert mounted.unmount() is (withdrawal != "tree erased")
    assert stage.world.mount_table() == []


def test_dirty_mapped_pages_are_kept_through_a_revocation_while_no_daemon_runs(world):
    world.server_options = ["--lease", "2s"]
    stage, text = Stage(world, Api(world.server, world.server.api_key), proxy=None), "." * 9000
    tree, modes = stage.tree(dict.fromkeys(("a", "in/gone"), text)), ("checked", "leased")
    session, key = stage.session(tree, modes), stage.api.new_key()
    mounted = stage.mount(session, api=key)
    # Now, because `status` has the kernel write its dirty pages.
    pid, keeper = mounted.pid, mounted.keeper
    paths = [mounted.path / mode / name for mode in modes for name in ("a", "own")]
    with ExitStack() as held, ThreadPoolExecutor(1) as pool:
        for mode in modes:
            write(mounted.path / mode, {"own": text})
        files = [
            held.enter_context(descriptor(path, os.O_RDWR)) for path in (mounted.root / "in/gone", *paths)
        ]
        pages = [
            held.enter_context(mmap.mmap(file, 5, offset=offset)) for file in files for offset in (0, 8192)
        ]
        shutil.rmtree(mounted.root / "in")
        for page in pages:
            poke(page, b"DIRTY")
        write(mounted.root, {"log": text})
        log = held.enter_context(descriptor(mounted.root / "log", os.O_WRONLY))
        os.kill(keeper, signal.SIGSTOP)
        try:
            end_process(pid, signal.SIGKILL)
            stage.api.revoke(key.key["id"])
            waiting = pool.submit(outcome, os.pwrite, log, b"after the revocation", 0)
        finally:
            os.kill(keeper, signal.SIGCONT)
        assert waiting.result() == "EACCES"
        assert mounted.unmount()
    mounted.again(stage.admit(session))
    assert [path.read_text() for path in paths] == [f"DIRTY{text[5:8192]}DIRTY{text[8197:]}"] * len(paths)
    assert (mounted.root / "log").read_text() == text
    # The deleted file's page has not brought it back into the overlay.
    assert statuses(mounted)["checked"].overlay.bytes == 3 * on_disk(len(text))


BUG = """
from checkfu_mount.runtime.authority.enforcer import Enforcer
import trio
watch = Enforcer.watch
async def failing(self):
    while once("bug") or os.path.exists(FOLDER + "/armed"):
        await trio.Path(FOLDER + "/armed").touch()
        if os.path.exists(FOLDER + "/now"):
            os.unlink(FOLDER + "/armed")
            raise RuntimeError("a fault of the daemon's own")
        await trio.sleep(0.02)
    await watch(self)
Enforcer.watch = failing
"""


def test_a_daemon_that_fails_by_an_exception_leaves_the_mount_to_its_successor(world):
    world.expects_tracebacks = True
    with_fault(world, BUG.replace("FOLDER", repr(str(world.folder))))
    mounted = world.mounted({"a": ""})
    write(mounted.root, {"gone": "nameless"})
    with descriptor(mounted.root / "gone") as opened:
        pid = mounted.pid
        (mounted.root / "gone").unlink()
        (world.folder / "now").touch()
        end_process(pid, 0)
        assert (os.pread(opened, 8, 0), mounted.pid != pid) == (b"nameless", True)
    assert "a fault of the daemon's own" in mounted.state.log.read_text()
