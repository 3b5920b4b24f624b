"""Targets for what a person types, or a program sends to the server or to a daemon."""

import asyncio
import json
import os
import warnings
from contextlib import ExitStack, chdir, suppress
from functools import cache
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import click
import httpx
import pydantic
import trio

from checkfu_mount.api import sources
from checkfu_mount.cli import units
from checkfu_mount.control_plane.access import git_hosts
from checkfu_mount.control_plane.http.app import create_app
from checkfu_mount.control_plane.opening import open_plane
from checkfu_mount.control_plane.settings import Settings
from checkfu_mount.core import names
from checkfu_mount.core.errors import Malformed
from checkfu_mount.runtime import control
from checkfu_mount.wire import base, identity, inventory, resources, settlement
from checkfu_mount.wire.errors import CheckfuError, Code

from .oracle import lasting_folder

_LISTS = ("sessions", "runs", "mounts", "file-trees", "writebacks", "events")
_REQUESTS = [
    each
    for module in (identity, inventory, resources, settlement)
    for each in vars(module).values()
    if isinstance(each, type) and issubclass(each, base.Request)
]


def source_argument(data):
    """A SOURCE. Nothing is opened or reached: a path is only looked up."""
    (lasting_folder("sources") / "a b").touch()
    with chdir(lasting_folder("sources")), suppress(CheckfuError, Malformed):
        (source,) = sources.parse(os.fsdecode(data))
        if source.name:
            names.below_mount_root(source.mount_path)
        if source.kind == "url":
            assert "@" not in source.host
            assert sources.parse(f"a={source.location}")[0].host == source.host
        assert not source.is_local or os.path.isabs(source.location)


def quantity(data):
    """What is accepted fits a database's integer, or can be added to a date."""
    for kind, most in ((units.SIZE, 2**63), (units.DURATION, 1000 * 365 * 86400)):
        with suppress(click.BadParameter):
            assert 0 < kind.convert(os.fsdecode(data), None, None) < most


def connection_address(data):
    """A Connection's base URL, then a repository's name, which must not lead off that host."""
    given, _, repository = os.fsdecode(data).partition(" ")
    with suppress(Malformed):
        base_url = git_hosts.normal_base_url(given)
        assert git_hosts.normal_base_url(base_url) == base_url
        if base_url != git_hosts.LOCAL:
            url = git_hosts.repository_url(base_url, "github", repository)
            assert str(httpx.URL(url)).startswith(str(httpx.URL(base_url + "/")))
            assert urlsplit(url).hostname == urlsplit(base_url).hostname
            git_hosts.check_token_is_safe(base_url)


def request_body(data):
    """The server reads a body with `json`, which takes more than pydantic's own reader does."""
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        return
    for model in _REQUESTS:
        try:
            request = model.model_validate(body)
        except pydantic.ValidationError:
            continue
        assert model.model_validate_json(request.model_dump_json(exclude_unset=True)) is not None


@cache
def _server():
    """The server's application on a folder of its own, called with no socket."""
    stack, data = ExitStack(), lasting_folder("lists")
    app = create_app(stack.enter_context(open_plane(Settings(data))))
    key = (data / "api.key").read_text().strip()
    return stack, app, {"Authorization": f"Bearer {key}", base.VERSION_HEADER: base.API_VERSION}


def list_query(data):
    """The query of a list: its cursor, its limit and its filters."""
    _, app, headers = _server()
    path = f"/v1/{_LISTS[sum(data[:1]) % len(_LISTS)]}?{quote(data[1:], safe='=&%+')}"

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=headers) as client:
            return await client.get("http://localhost" + path)

    with warnings.catch_warnings():
        # FastAPI's own, about models that are built at first use.
        warnings.filterwarnings("ignore", "The 'alias' attribute with value")
        reply = asyncio.run(ask())
    assert (reply.status_code, *reply.json()) in ((200, "data", "next"), (400, "error")), reply.text


class _Control(control.Control):
    async def _obey(self, command, stream):
        await control._reply(stream, "result", command.name)


def control_line(data):
    """Any line on a daemon's socket gets one line back, and the daemon goes on."""
    sent = []

    async def send_all(reply):
        sent.append(json.loads(reply))

    trio.run(_Control(*[None] * 5)._answer, data, SimpleNamespace(send_all=send_all))
    assert len(sent) == bool(data)
    assert all(reply["error"][0] in (Code.USAGE, Code.MALFORMED) for reply in sent if "error" in reply)


TARGETS = {
    "sources": (
        source_argument,
        [
            b"n=https://Git.example:1/a/b%20c.git/tree/d?e#f",
            b"https://[::1]/a",
            b"file://./a%20b",
            b"n/m=./a b",
            b"git@git.example:a/b",
            b"ftree_" + b"0" * 32,
            b"n=https://a\x1e?",
            b"~a\0",
            b"file://[/a",
            b"a" * 256,
        ],
    ),
    "units": (quantity, [b"1.5 GiB", b"30d", b"99999999t", b"0.1ms", b"9" * 400]),
    "connections": (
        connection_address,
        [
            b"https://Git.example:8443/a/ b/c.git",
            b"http://[::1]:1 http://[::1]:1/a/b",
            b"http://10.0.0.1 a",
            b"http://[:::1] a",
            b"http://1.2.3.999 a",
            b"http://a:99999 b",
        ],
    ),
    "requests": (
        request_body,
        [
            b'{"name":"a\\u00e9"}',
            b'{"name":"a","source":{"kind":"git","connection_id":"c","repository":"a/b","ref":"c"}}',
            b'{"name":"a","provider":"git","base_url":"https://git.example","token":"t"}',
            b'{"title":"a","body":"\\ud83d\\ude00","draft":true}',
        ],
    ),
    "lists": (
        list_query,
        [
            b"\0after=sess_1&limit=1&state=open&owner=a&repository=%25_",
            b"\4state=failed&state=uncertain",
            b"\5after=12&limit=2&about=a&since=2020-01-01T00:00:00%2B01:00",
            b"\5since=0001-01-01T00:00",
        ],
    ),
    "control": (
        control_line,
        [
            b'{"name":"diff","exclude":["a\\\\xff"],"asked_at":1.5}\n',
            b'{"name":"settle","pull_request":{"title":"a"},"ignored_of":{"a":true}}\n',
            b'{"name":"sta',
        ],
    ),
}
