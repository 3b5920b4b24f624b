"""What any POSIX filesystem does. Each check takes only a folder that holds `SEED`."""

import fcntl
import mmap
import os
import socket
import stat
import struct
import subprocess
import time
from pathlib import Path

from tests.support.repos import Link, Script
from tests.support.syscalls import EXCHANGE, NOREPLACE, outcome, rename

TEXT = b"0123456789"
LARGE = bytes(range(251)) * 1200
SEED = {
    "file": TEXT,
    "other": b"other",
    "large": LARGE,
    "tool": Script(b"#!/bin/sh\necho ran\n"),
    "link": Link("file"),
    "folder/inner": b"inner",
    "folder/below/deep": b"deep",
    "second/only": b"only",
}


def append(path, data=b"+"):
    with path.open("ab") as file:
        file.write(data)


def moved(path, action):
    """Which of the path's times the action moves."""
    before = path.lstat()
    time.sleep(0.012)  # A native filesystem's clock moves once a tick.
    action()
    after = path.lstat()
    return {name for name in ("st_mtime_ns", "st_ctime_ns") if getattr(after, name) != getattr(before, name)}


BOTH, CHANGE = {"st_mtime_ns", "st_ctime_ns"}, {"st_ctime_ns"}


def check_an_inode_keeps_its_number_through_writes_and_renames(at):
    numbers = [(at / name).stat().st_ino for name in ("file", "folder", "folder/inner")]
    append(at / "file")
    (at / "file").rename(at / "folder/file")
    (at / "folder").rename(at / "moved")
    assert [(at / name).stat().st_ino for name in ("moved/file", "moved", "moved/inner")] == numbers
    assert len(set(numbers)) == 3
    assert all(entry.inode() == os.lstat(entry).st_ino for entry in os.scandir(at / "moved"))


def check_a_folder_counts_its_subfolders_as_links(at):
    def links():
        return [(at / name).stat().st_nlink for name in (".", "folder", "second")]

    assert links() == [4, 3, 2]
    (at / "folder/below").rename(at / "second/below")
    (at / "new").mkdir()
    assert links() == [5, 2, 3]
    rename(at / "second/below", at / "folder/inner", EXCHANGE)
    (at / "new").rmdir()
    assert links() == [4, 3, 2]


def check_hard_links_share_content_and_count(at):
    os.link(at / "file", at / "folder/twin")
    append(at / "folder/twin")
    assert (at / "file").samefile(at / "folder/twin")
    assert ((at / "file").read_bytes(), (at / "file").stat().st_nlink) == (TEXT + b"+", 2)
    (at / "file").rename(at / "folder/twin")
    assert (at / "file").exists()
    (at / "file").unlink()
    assert ((at / "folder/twin").read_bytes(), (at / "folder/twin").stat().st_nlink) == (TEXT + b"+", 1)


def check_times_move_only_when_they_should(at):
    file, folder = at / "file", at / "folder"
    assert moved(file, file.read_bytes) == moved(folder, lambda: os.listdir(folder)) == set()
    assert moved(file, lambda: file.chmod(0o600)) == CHANGE
    assert moved(file, lambda: file.open("r+b").close()) == set()
    assert moved(file, lambda: append(file)) == BOTH
    assert moved(file, lambda: os.truncate(file, 3)) == BOTH
    assert moved(file, lambda: file.open("wb").close()) == BOTH
    assert moved(file, lambda: os.link(file, at / "twin")) == CHANGE
    assert moved(file, lambda: (at / "twin").rename(at / "triplet")) == CHANGE
    assert moved(file, (at / "triplet").unlink) == CHANGE
    assert moved(folder, (folder / "new").touch) == moved(folder, (folder / "new").unlink) == BOTH
    assert moved(folder, lambda: (at / "other").rename(folder / "inner")) == BOTH


def check_a_write_leaves_the_times_of_its_folder(at):
    assert moved(at / "folder", lambda: append(at / "folder/inner")) == set()


def check_times_hold_nanoseconds_before_1970_and_after_2038(at):
    for name in ("file", "folder", "link"):
        for times in ((1_000_000_001, 5_000_000_000_123_456_789), (-2_000_000_000, -1_500_000_001)):
            os.utime(at / name, ns=times, follow_symlinks=False)
            found = (at / name).lstat()
            assert (found.st_atime_ns, found.st_mtime_ns) == times


def check_rename_replaces_exchanges_and_refuses(at):
    (at / "empty").mkdir()
    refused = {
        ("file", "other", NOREPLACE): "EEXIST",
        ("file", "missing", EXCHANGE): "ENOENT",
        ("missing", "file", 0): "ENOENT",
        ("file", "empty", 0): "EISDIR",
        ("folder", "file", 0): "ENOTDIR",
        ("folder", "second", 0): "ENOTEMPTY",
        ("folder", "folder/below/in", 0): "EINVAL",
        ("folder/below", "folder", 0): "ENOTEMPTY",
        ("file", "other", EXCHANGE | NOREPLACE): "EINVAL",
    }
    assert {case: outcome(rename, at / case[0], at / case[1], case[2]) for case in refused} == refused
    rename(at / "file", at / "file")
    rename(at / "file", at / "other")
    rename(at / "other", at / "folder", EXCHANGE)
    rename(at / "other", at / "empty")
    rename(at / "second/only", at / "file", NOREPLACE)
    rename(at / "empty", at / "second")
    assert sorted(os.listdir(at)) == ["file", "folder", "large", "link", "second", "tool"]
    found = [(at / name).read_bytes() for name in ("file", "folder", "second/below/deep")]
    assert found == [b"only", TEXT, b"deep"]


def check_each_mistake_has_its_errno(at):
    (at / "loop").symlink_to("loop")
    assert outcome(os.mkdir, at / "file") == outcome(os.symlink, "x", at / "folder") == "EEXIST"
    assert outcome(os.open, at / "link", os.O_CREAT | os.O_EXCL) == "EEXIST"
    assert outcome(os.link, at / "file", at / "other") == "EEXIST"
    assert outcome(os.rmdir, at / "folder") == "ENOTEMPTY"
    assert outcome(os.rmdir, at / "file") == outcome(os.stat, at / "file/x") == "ENOTDIR"
    assert outcome(os.unlink, at / "folder") == outcome(os.truncate, at / "folder", 0) == "EISDIR"
    assert outcome(os.unlink, at / "missing") == outcome(os.mkdir, at / "missing/x") == "ENOENT"
    assert outcome(os.link, at / "folder", at / "twin") == "EPERM"
    assert outcome(os.readlink, at / "file") == "EINVAL"
    assert outcome(os.stat, at / "loop") == outcome(os.open, at / "link", os.O_NOFOLLOW) == "ELOOP"
    assert outcome(os.stat, at / ("x" * 256)) == outcome(os.mkdir, at / ("x" * 256)) == "ENAMETOOLONG"


def check_a_folder_made_again_is_empty(at):
    (at / "second/only").unlink()
    held = os.open(at / "second", os.O_RDONLY)
    (at / "second").rmdir()
    (at / "second").mkdir()
    try:
        assert outcome(os.mkdir, "inside", dir_fd=held) == "ENOENT"
    finally:
        os.close(held)
    assert (os.listdir(at / "second"), (at / "second/only").exists()) == ([], False)


def check_a_name_may_hold_any_byte(at):
    names = {b"a%cz" % byte for byte in range(1, 256) if byte != ord("/")} | {b"\xff" * 255, b"...", b" "}
    for name in names:
        (at / "second" / os.fsdecode(name)).write_bytes(name)
    assert set(os.listdir(bytes(at / "second"))) == names | {b"only"}
    assert all((at / "second" / os.fsdecode(name)).read_bytes() == name for name in names)


def check_symlinks_keep_their_targets(at):
    target = b"\xff/" * 500
    os.symlink(target, at / "long")
    assert (os.readlink(bytes(at / "long")), (at / "long").lstat().st_size) == (target, 1000)
    append(at / "link")
    (at / "link").rename(at / "folder/link")
    assert (os.readlink(at / "folder/link"), (at / "file").read_bytes()) == ("file", TEXT + b"+")


def check_fifos_and_sockets_carry_data(at):
    os.mkfifo(at / "fifo")
    with open(at / "fifo", "r+b", buffering=0) as fifo:
        fifo.write(b"piped")
        assert fifo.read(5) == b"piped"
    folder = os.open(at, os.O_PATH)
    address = f"/proc/self/fd/{folder}/socket"  # An address holds only 108 bytes.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as own:
        own.bind(address)
        own.sendto(b"sent", address)
        assert own.recv(4) == b"sent"
    os.close(folder)
    assert ((at / "fifo").is_fifo(), (at / "socket").is_socket()) == (True, True)


def check_an_open_file_outlives_its_name(at):
    with open(at / "file", "r+b", buffering=0) as gone, open(at / "large", "r+b", buffering=0) as replaced:
        (at / "file").unlink()
        (at / "other").rename(at / "large")
        for file, content in ((gone, TEXT), (replaced, LARGE)):
            file.write(b"!")
            os.fchmod(file.fileno(), 0o600)
            os.fsync(file.fileno())
            assert (file.read(), os.fstat(file.fileno()).st_nlink) == (content[1:], 0)
    assert ((at / "large").read_bytes(), (at / "file").exists()) == (b"other", False)


def check_an_open_reader_sees_later_writes(at):
    with open(at / "file", "r+b", buffering=0) as early, open(at / "file", "rb", buffering=0) as reader:
        assert reader.read() == TEXT
        append(at / "file")
        assert reader.read() == b"+"
        (at / "file").write_bytes(b"rewritten")
        assert (at / "file").read_bytes() == os.pread(reader.fileno(), 99, 0) == b"rewritten"
        early.write(b"R")
        assert (at / "file").read_bytes() == b"Rewritten"


def check_readers_and_mappings_follow_a_file_that_its_maker_still_writes(at):
    with (at / "log").open("xb", buffering=0) as maker, (at / "log").open("rb", buffering=0) as reader:
        maker.write(b"abc")
        assert reader.read() == b"abc"
        with mmap.mmap(reader.fileno(), 3, prot=mmap.PROT_READ) as mapping:
            assert mapping[:] == b"abc"
            os.pwrite(maker.fileno(), b"B", 1)
            assert mapping[:] == b"aBc"
        lines = "for n in {1..300}; do echo $n; done"
        with subprocess.Popen(["bash", "-c", lines], stdout=maker) as writing:
            seen = b""
            while writing.poll() is None:
                seen += reader.read()
        assert seen + reader.read() == b"".join(b"%d\n" % n for n in range(1, 301))


def check_appends_from_several_processes_are_all_kept(at):
    job = 'for i in $(seq 50); do echo "$0" >> file; done'
    for writer in [subprocess.Popen(["sh", "-c", job, name], cwd=at) for name in "abc"]:
        assert writer.wait() == 0
    assert sorted((at / "file").read_bytes().removeprefix(TEXT).split()) == sorted([b"a", b"b", b"c"] * 50)


def check_truncation_cuts_and_pads_with_zeros(at):
    os.truncate(at / "large", 5000)
    os.truncate(at / "large", 9000)
    os.truncate(at / "file", 20)
    os.truncate(at / "other", 0)
    os.truncate(at / "other", 2)
    found = [(at / name).read_bytes() for name in ("large", "file", "other")]
    assert found == [LARGE[:5000] + bytes(4000), TEXT + bytes(10), bytes(2)]


def check_holes_take_no_blocks(at):
    assert len(LARGE) <= (at / "large").stat().st_blocks * 512 < 2 * len(LARGE)
    with open(at / "file", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"end", 1 << 33)
        assert os.pread(file.fileno(), 9, (1 << 33) - 2) == b"\0\0end"
    found = (at / "file").stat()
    assert (found.st_size, 0 < found.st_blocks < 100) == ((1 << 33) + 3, True)
    (at / "file").unlink()


def check_allocating_pads_with_zeros(at):
    with open(at / "file", "r+b") as file:
        os.posix_fallocate(file.fileno(), 0, 9000)
    assert (at / "file").read_bytes() == TEXT.ljust(9000, b"\0")


def check_a_range_can_be_copied_in_the_kernel(at):
    with open(at / "large", "rb") as source, open(at / "file", "r+b") as target:
        assert os.copy_file_range(source.fileno(), target.fileno(), 100, 7, 10) == 100
    assert (at / "file").read_bytes() == TEXT + LARGE[7:107]


def check_locks_exclude_others_until_released(at):
    third_byte = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 2, 1, 0)
    with open(at / "file", "r+b") as one, open(at / "file", "r+b") as other:

        def is_free():
            # A lock of this kind belongs to the descriptor, so it contends with this process's own.
            return outcome(fcntl.fcntl, other, fcntl.F_OFD_SETLK, third_byte) != "EAGAIN"

        fcntl.flock(one, fcntl.LOCK_EX)
        assert outcome(fcntl.flock, other, fcntl.LOCK_SH | fcntl.LOCK_NB) == "EAGAIN"
        fcntl.lockf(one, fcntl.LOCK_EX, 5)
        assert not is_free()
        fcntl.lockf(one, fcntl.LOCK_UN)
        assert is_free()


def check_programs_run_if_executable(at):
    assert subprocess.check_output([at / "tool"]) == b"ran\n"
    (at / "file").write_bytes(Path("/bin/sh").read_bytes())
    assert outcome(subprocess.call, [at / "file"]) == "EACCES"
    (at / "file").chmod(0o755)
    assert subprocess.check_output([at / "file", "-c", "echo too"]) == b"too\n"


def check_a_private_mapping_changes_nothing(at):
    with open(at / "large", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        mapped[:3] = b"new"
        assert mapped[:] == b"new" + LARGE[3:]
    assert (at / "large").read_bytes() == LARGE


def check_a_shared_mapping_agrees_with_reads_and_writes(at):
    with open(at / "large", "r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[4094:4098] = b"span"
        assert os.pread(file.fileno(), 4, 4094) == b"span"
        assert mapped[9000:9002] == LARGE[9000:9002]
        os.pwrite(file.fileno(), b"io", 9000)
        assert mapped[9000:9002] == b"io"
        mapped[-1:] = b"$"
    assert (at / "large").read_bytes() == LARGE[:4094] + b"span" + LARGE[4098:9000] + b"io" + LARGE[
        9002:-1
    ] + b"$"


def check_a_listing_meets_each_steady_name_once_while_others_change(at):
    steady = {f"steady-{number}" for number in range(400)}
    for name in steady:
        (at / "folder" / name).touch()
    seen = []
    for number, entry in enumerate(os.scandir(at / "folder")):
        seen.append(entry.name)
        if number < 400:
            (at / f"folder/passing-{number}").touch()
            (at / f"folder/passing-{number - 3}").unlink(missing_ok=True)
    assert sorted(name for name in seen if "passing" not in name) == sorted(steady | {"inner", "below"})


def check_new_things_take_the_maker_and_the_umask(at):
    before = os.umask(0o027)
    try:
        (at / "new").touch()
        (at / "made").mkdir()
    finally:
        os.umask(before)
    for name, mode in (("new", stat.S_IFREG | 0o640), ("made", stat.S_IFDIR | 0o750)):
        found = (at / name).stat()
        assert (found.st_mode, found.st_uid, found.st_gid) == (mode, os.geteuid(), os.getegid())


def check_modes_bind_all_but_root(at):
    (at / "file").chmod(0)
    (at / "folder").chmod(0o555)
    (at / "second").chmod(0o600)
    found = [
        outcome((at / "file").read_bytes),
        outcome((at / "folder/inner").unlink),
        outcome((at / "second/only").read_bytes),
        outcome(os.chown, at / "other", 1, 1),
    ]
    assert found == ([TEXT, None, b"only", None] if os.geteuid() == 0 else ["EACCES"] * 3 + ["EPERM"])


def check_a_write_clears_set_id_bits_unless_by_root(at):
    changes = {
        "file": append,
        "large": lambda path: os.truncate(path, 1),
        "other": lambda path: path.write_text(""),
    }
    for name, change in changes.items():
        (at / name).chmod(0o6755)
        change(at / name)
        assert stat.S_IMODE((at / name).stat().st_mode) == (0o6755 if os.geteuid() == 0 else 0o755), name


def check_a_change_of_owner_clears_the_set_id_bits_of_a_file_and_not_of_a_folder(at):
    for name, expected in ("tool", 0o755), ("folder", 0o6755):
        for ids in (os.geteuid(), -1), (-1, os.getegid()), (-1, -1):
            (at / name).chmod(0o6755)
            os.utime(at / name)
            assert stat.S_IMODE((at / name).stat().st_mode) == 0o6755
            os.chown(at / name, *ids)
            assert stat.S_IMODE((at / name).stat().st_mode) == expected, (name, ids)


def check_a_set_group_id_folder_passes_on_its_group(at):
    (at / "folder").chmod(0o2775)
    (at / "folder/made").mkdir()
    (at / "folder/made/new").touch()
    assert (at / "folder/made").stat().st_mode & stat.S_ISGID
    assert (at / "folder/made/new").stat().st_gid == (at / "folder").stat().st_gid


CHECKS = {
    name.removeprefix("check_"): check for name, check in globals().items() if name.startswith("check_")
}
