"""Connections to Git hosts, and where their tokens may go."""

from base64 import b64encode
from contextlib import suppress
from pathlib import Path

from tests.support.lossy_proxy import LoopbackServer, LossyProxy

from .api import forbidden, found_on_disk, malformed, meanwhile, ok, own_server, refused, unusable

LISTING = r"GET .*/info/refs"


class Scripted(LoopbackServer):
    def __init__(self, reply):
        super().__init__()
        self.reply, self.seen = reply, []

    def answer(self, request):
        self.seen.append(request.headers["Authorization"])
        return self.reply(request)


def test_the_provider_is_detected_without_the_token(api, git_host):
    assert api.connect(git_host.url)["provider"] == "github"
    for body, provider in ((b'{"version":"1.25.0"}', "gitea"), (b"<html>", "git")):
        with Scripted(lambda _, body=body: (200, [], body)) as host:
            assert api.connect(host.url, token="secret")["provider"] == provider
        assert set(host.seen) == {None}
    with Scripted(lambda _: None) as host:
        refused(api.post("connections", {"base_url": host.url}), 502, "source.unavailable")
        refused(api.try_import("a/b", api.connect(host.url, provider="git")), 502, "source.unavailable")


def test_an_expired_token_is_named_and_can_be_replaced(api, git_host):
    repo = git_host.create({"a": "1"})
    unusable(api.try_import(repo.name, api.connect(git_host.url)), "needs a token")
    connection = api.connect(git_host.url, token="expired")
    unusable(api.try_import(repo.name, connection), "refused the token")
    ok(api.request("PUT", f"connections/{connection['id']}/token", {"token": git_host.token}))
    api.imported(f"{git_host.url}/{repo.name}.git", connection)
    unusable(api.try_import("acme/missing", connection), "not found")


def test_a_public_repository_needs_no_token(api, git_host):
    def as_public(request):
        request.headers["Authorization"] = (
            "Basic " + b64encode(f"x:{git_host.reader_token}".encode()).decode()
        )
        return git_host.answer(request)

    with Scripted(as_public) as host:
        tree = api.imported(git_host.create({"a": "1"}).name, api.connect(host.url))
    assert api.mounted(tree).files() == {"a": b"1"}


def test_a_token_goes_to_its_own_host_alone(api):
    challenge = (401, [("WWW-Authenticate", "Basic")], b"")

    def redirect(request):
        return (
            (302, [("Location", other.url + request.path)], b"")
            if request.headers["Authorization"]
            else challenge
        )

    with Scripted(lambda _: challenge) as other, Scripted(redirect) as host:
        connection = api.connect(host.url, provider="git", token="secret")
        unusable(api.try_import("a/b", connection), "redirects")
        for name in (f"{other.url}/a/b", f"{host.url}@{other.url[7:]}/a", "../a", "a/%2e%2e/b", "a?b"):
            malformed(api.try_import(name, connection), "owner/name")
    assert any(host.seen)
    assert other.seen == []


def test_a_connection_that_would_expose_its_token_is_refused(api):
    for base_url in ("http://git.invalid", "https://me:pw@git.invalid", "ssh://git.invalid", "file://"):
        malformed(api.post("connections", {"base_url": base_url, "provider": "git", "token": "secret"}))


def test_authority_is_checked_again_before_each_read_of_the_host(api, git_host):
    repo = git_host.create({"a": "1"})
    with LossyProxy(git_host.url) as proxy:
        connection = api.connect(proxy.url, provider="github", token=git_host.token)
        held = proxy.on(LISTING, hold="request")
        with meanwhile(api.try_import, repo.name, connection) as importing:
            assert held.reached.wait(10)
            api.revoke(connection["id"])
            held.release.set()
            forbidden(importing.result(), "revoked")
        assert not any(b"command=fetch" in body for _, body in proxy.requests)


def test_no_secret_is_in_a_command_line_an_environment_a_log_or_the_store(tmp_path, git_host):
    repo = git_host.create({"a": "1"})
    with own_server(tmp_path) as admin, LossyProxy(git_host.url) as proxy:
        api = admin.new_key(admin=True)
        connection = api.connect(proxy.url, provider="github", token=git_host.token)
        held = proxy.on("POST", hold="request")
        with meanwhile(api.imported, repo.name, connection) as importing:
            assert held.reached.wait(10)
            processes = b"".join(descendants(api.server.pid))
            held.release.set()
        run = api.mounted(importing.result())
        run.closed()
        replies = api.get("connections").text + api.get("api-keys").text + run.get("mount/run").text
        assert b"remote-http" in processes
        for secret in (git_host.token, api.token, run.token):
            assert secret.encode() not in processes + replies.encode()
            assert found_on_disk(api.server, secret.encode()) == []
        assert found_on_disk(api.server, admin.token.encode()) == ["api.key"]


def descendants(pid):
    yield Path(f"/proc/{pid}/cmdline").read_bytes() + Path(f"/proc/{pid}/environ").read_bytes()
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{pid}\n".encode() in status.read_bytes():
                yield from descendants(status.parent.name)


def test_a_repositorys_name_is_bounded_before_it_is_read_as_an_address(api):
    source = {"kind": "git", "provider": "git", "connection_id": api.local["id"]}
    source["repository"] = "https://git.example" + "/" * 200_000 + "a"
    body = {"name": "long", "acted_as": api.principal, "source": source}
    malformed(api.post("file-trees", body), "at most 4096 characters")
