"""Readers that never pause, against revocations: none may succeed with a read begun afterwards."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.control_plane.api import ok
from tests.support.probes import descriptor, outcome
from tests.support.stage import MODES

READERS = 8
CONNECTIONS, ROUNDS = 20, 10
RACED = ("checked", "leased", "kernel")


def race(pool, paths, revoke):
    """What each reader got from the first read that it began after `revoke` had returned."""
    returned, reading = threading.Event(), threading.Semaphore(0)

    def read(opened):
        try:
            assert os.pread(opened, 16, 0) == b"words"
        finally:
            reading.release()
        while True:
            late = returned.is_set()
            found = outcome(os.pread, opened, 16, 0)
            if late:
                return found

    with ExitStack() as held:
        readers = [pool.submit(read, held.enter_context(descriptor(path))) for path in paths]
        try:
            for _ in readers:
                reading.acquire()
            assert not revoke()["unconfirmed"]
        finally:
            returned.set()
        return [reader.result() for reader in readers]


@pytest.mark.timeout(600)
def test_no_read_begun_after_any_of_200_revocations_succeeds_in_any_mode(stage):
    api, repo = stage.api, stage.world.repo({"file": "words"})
    session, connections = api.session(), [api.connect("file://") for _ in range(CONNECTIONS)]
    for number, connection in enumerate(connections):
        tree = api.imported(repo, connection)
        for mode in RACED:
            api.bind(session, tree, f"{number}/{mode}", access="read_write", **MODES[mode])
    with ThreadPoolExecutor(READERS) as pool:
        for left in reversed(range(ROUNDS)):
            # A permission can be given again, to a further Run; a Connection is revoked only once.
            grants = [{"principal_id": api.principal, "target_id": each["id"]} for each in connections]
            permissions = [ok(api.post("grants", grant)) for grant in grants]
            mounted = stage.mount(session, "--overlay-size", "1MiB")
            for number, subject in enumerate(permissions if left else connections):
                paths = [mounted.path / f"{number}/{RACED[each % 3]}/file" for each in range(READERS)]
                found = race(pool, paths, lambda subject=subject: api.revoke(subject["id"]))
                assert found == ["EACCES"] * READERS
            mounted.unmount(discard=True)
