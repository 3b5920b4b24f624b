"""The whole job over HTTPS, to both the control plane and the Git host, with a private certificate."""

import os
import ssl

from tests.support.github import running_github
from tests.support.probes import descriptor, outcome
from tests.support.server import self_signed


def test_a_mount_reads_settles_and_is_revoked_over_tls(world, monkeypatch):
    cert, key = self_signed(world.folder)
    trust = {"SSL_CERT_FILE": str(cert), "no_proxy": "*"}
    for name, value in trust.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)
    world.env |= trust
    world.server_options = ["--tls-cert", cert, "--tls-key", key]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with running_github(context) as host:
        repo = host.create({"a": "one"})
        # So many bindings make a greeting of several TLS records.
        others = [f"{number:0250}={cert}" for number in range(40)]
        env = {"CHECKFU_GIT_TOKEN": host.token}
        admitted = world.admit(f"{host.url}/{repo.name}", *others, "--pull-request", env=env)
        arguments = ["mount", "distrusted", "--token-file", admitted["token_file"]]
        refused = world.cli(*arguments, env={"SSL_CERT_FILE": ""}, status=69)
        assert "CERTIFICATE_VERIFY_FAILED" in refused.stderr
        assert "SSL_CERT_FILE" in world.cli(*arguments, env={"SSL_CERT_FILE": "missing"}, status=71).stderr
        mounted = world.mount(admitted)
        (mounted.root / "b").write_text((mounted.root / "a").read_text())
        assert mounted.settle()[0].receipt.pull_request_url.startswith("https://")
        assert repo.git("show", f"{repo.pulls()[0].branch}:b") == "one"
    with descriptor(mounted.root / "a") as opened:
        assert world.json("revoke", admitted["session_id"])["unconfirmed"] == []
        assert outcome(os.pread, opened, 3, 0) == "EACCES"
