"""How fast access is taken back, and how many checks one control plane answers."""

import asyncio
import json
import os
import time
from functools import partial

import uvloop
from websockets.asyncio.client import connect

from checkfu_mount.api import ControlPlane, admit
from checkfu_mount.wire.base import API_VERSION, VERSION_HEADER
from tests.support.repos import git

from . import trees
from .measure import Row, medians

CACHED_FILES = 10_000
CLIENTS = 200
LOAD_SECONDS = 4


def revoke(arena, rounds):
    """From calling `revoke` until the mount has closed, with 10,000 files in the kernel's caches."""

    async def call(session_id):
        async with ControlPlane(arena.server.url, arena.server.api_key) as plane:
            await plane.own_key()
            begun = time.perf_counter()
            reply = await plane.revoke(session_id)
            assert (len(reply.confirmed), reply.unconfirmed) == (1, [])
            return time.perf_counter() - begun

    def trial(*options):
        with arena.ours("70k", *options) as root:
            listed = git(trees.tree("70k"), "ls-files", "drivers").split("\n")[:CACHED_FILES]
            for path in listed:
                (root / path).read_bytes()
            took = asyncio.run(call(arena.latest.admitted["session_id"]))
            assert not any(os.access(root / path, os.R_OK) for path in listed)
        return took

    for mode, took in zip(
        ("default checks", "leased"), medians(rounds, trial, partial(trial, "--leased")), strict=True
    ):
        yield Row(f"Revoke to closed, 10k files read, {mode}", took, "the target", 0.1, 1)


def checks(arena, rounds):
    """200 clients, each with one question open. Half lose their access half way, and must be told."""
    tree_id = arena.run_of("700")["bindings"][0]["file_tree_id"]
    (each,) = medians(rounds, lambda: uvloop.run(_load(arena.server, tree_id)))
    yield Row(f"10,000 checks from {CLIENTS} clients, none wrong", 10_000 * each, "the target", 1, 1)


async def _load(server, tree_id):
    revoked, doomed, answers = set(), set(), 0

    async def client(run, until):
        nonlocal answers
        headers = {"Authorization": f"Bearer {run.mount_token}", VERSION_HEADER: API_VERSION}
        url = f"{server.url.replace('http', 'ws')}/v1/mount/channel?mount_id=mount_{run.run_id[4:]}"
        async with connect(url, additional_headers=headers, compression=None, proxy=None) as socket:
            number = 0
            while time.perf_counter() < until:
                number += 1
                must_be_closed = run.session_id in revoked
                await socket.send(f'{{"t":"ask","n":{number}}}')
                while (message := json.loads(await socket.recv()))["t"] != "answer":
                    if message["t"] == "close":
                        await socket.send(json.dumps({"t": "confirm", "n": message["n"]}))
                assert message["n"] == number
                assert must_be_closed <= bool(message["closed"]) <= (run.session_id in doomed)
                answers += 1

    async def withdraw(run):
        await asyncio.sleep(LOAD_SECONDS / 2)
        doomed.add(run.session_id)
        await plane.revoke(run.session_id)
        revoked.add(run.session_id)

    async with ControlPlane(server.url, server.api_key) as plane:
        runs = [await admit(plane, [tree_id]) for _ in range(CLIENTS)]
        until = time.perf_counter() + LOAD_SECONDS
        await asyncio.gather(*(client(run, until) for run in runs), *map(withdraw, runs[::2]))
    return LOAD_SECONDS / answers
