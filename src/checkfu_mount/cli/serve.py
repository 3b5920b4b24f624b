"""`serve`: the control plane as a process of its own."""

import errno
import gc
import os
import re
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..core.bounds import PULL_REQUEST, Bounds
from ..core.limits import TREE_BYTES
from ..wire.errors import CheckfuError, Code
from .units import DURATION, SIZE

if TYPE_CHECKING:
    from ..control_plane.settings import Cluster
    from ..wire.relatives import Repetition
    from ..wire.resources import Withdrawal

_NODE_LEASE = 4
_FILE = click.Path(exists=True, dir_okay=False)
_COUNT = click.IntRange(min=1)


def _hosts_or_networks(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    from ipaddress import ip_network

    def normal(each: str) -> str:
        if re.fullmatch(r"[\w.-]*[a-z][\w.-]*", each):
            return each
        try:
            return str(ip_network(each, strict=False))
        except ValueError:
            raise click.BadParameter(f"{each!r} is not a host name, an address or a network") from None

    return tuple(normal(each.strip().lower()) for each in given)


data_option = click.option(
    "--data",
    required=True,
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The server's own folder.",
)


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    database = click.option(
        "--database", metavar="postgresql://…", help="The database that several nodes share."
    )
    store = click.option("--store", metavar="s3://BUCKET/PREFIX", help="Where they keep content.")
    path = click.Path(dir_okay=False, resolve_path=True, path_type=Path)
    return database(
        store(click.option("--vault-key", type=path, help="The key to their Git tokens.")(command))
    )


def to_cluster(
    database: str | None, store: str | None, vault_key: Path | None, node_lease: float = _NODE_LEASE
) -> "Cluster | None":
    from ..control_plane.settings import Cluster

    if not (database or store or vault_key):
        return None
    if not (database and store and vault_key):
        raise click.UsageError("--database, --store and --vault-key go together")
    if not database.startswith(("postgresql://", "postgres://")):
        raise click.BadParameter("it must start with postgresql://", param_hint="--database")
    if not re.fullmatch(r"s3://[\w.-]+(/.*)?", store):
        raise click.BadParameter("it must be s3://BUCKET or s3://BUCKET/PREFIX", param_hint="--store")
    return Cluster(database, store.rstrip("/"), vault_key, node_lease)


@click.command("serve")
@data_option
@click.option(
    "--listen", default="127.0.0.1:8420", show_default=True, metavar="HOST:PORT", help="Port 0 picks one."
)
@click.option(
    "--local-repos",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Allow repositories on this machine under this folder. Repeatable.",
)
@click.option("--share-local-repos", is_flag=True, help="Open them to every Workspace, not only the first.")
@click.option(
    "--allow-private",
    multiple=True,
    metavar="NETWORK|HOST",
    callback=_hosts_or_networks,
    help="Let every Workspace reach Git hosts there, though it is not public. Repeatable.",
)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=_FILE, help="Its private key.")
@click.option("--retention", type=DURATION, help="Erase Files, tree versions and Sessions at this age.")
@click.option("--store-limit", type=SIZE, help="Above this, erase the oldest versions that no Session needs.")
@click.option("--fetch-limit", type=SIZE, default=TREE_BYTES, help="The most that one Git fetch may bring.")
@click.option("--rate-limit", type=_COUNT, metavar="N", help="Requests a minute for each API key.")
@click.option(
    "--lease", type=DURATION, default="15s", show_default=True, help="The lease of a leased binding."
)
@click.option(
    "--barrier-timeout",
    type=DURATION,
    default="5s",
    show_default=True,
    help="How long a revocation waits for a mount to confirm.",
)
@click.option(
    "--max-files", type=_COUNT, default=PULL_REQUEST.files, metavar="N", help="Files in a pull request."
)
@click.option("--max-file-size", type=SIZE, default=PULL_REQUEST.file_bytes, help="The largest of them.")
@click.option("--max-total-size", type=SIZE, default=PULL_REQUEST.total_bytes, help="All of them together.")
@cluster_options
@click.option(
    "--node-lease",
    type=DURATION,
    default=f"{_NODE_LEASE}s",
    show_default=True,
    help="How long one of several nodes answers without word from the database.",
)
@click.option("--listen-fd", type=int, hidden=True)
@click.option("--lifeline-fd", type=int, hidden=True)
def serve_command(
    data: Path,
    listen: str,
    local_repos: tuple[Path, ...],
    share_local_repos: bool,
    allow_private: tuple[str, ...],
    tls_cert: str | None,
    tls_key: str | None,
    retention: float | None,
    store_limit: int | None,
    fetch_limit: int,
    rate_limit: int | None,
    lease: float,
    barrier_timeout: float,
    max_files: int,
    max_file_size: int,
    max_total_size: int,
    database: str | None,
    store: str | None,
    vault_key: Path | None,
    node_lease: float,
    listen_fd: int | None,
    lifeline_fd: int | None,
) -> None:
    """Run the control plane. Its first start writes an admin key to DATA/api.key.

    \b
    Examples:
      checkfu-mount serve --data ./plane --local-repos ~/src
      checkfu-mount serve --data /var/lib/checkfu --listen 0.0.0.0:8443 \\
          --tls-cert chain.pem --tls-key key.pem --retention 30d
    """
    if bool(tls_cert) != bool(tls_key):
        raise click.UsageError("--tls-cert and --tls-key go together")
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter("it must be HOST:PORT, such as 127.0.0.1:8420", param_hint="--listen")
    for descriptor in (listen_fd, lifeline_fd):
        if descriptor is not None:
            os.set_inheritable(descriptor, False)
    # Start-up makes many objects and little garbage. The server turns collection back on.
    gc.disable()
    from ..control_plane.server import serve
    from ..control_plane.settings import Embedding, Settings
    from ..host import logs, readiness

    def open_listener() -> socket.socket:
        return _listen(host, int(port)) if listen_fd is None else socket.socket(fileno=listen_fd)

    def announce(listener: socket.socket) -> None:
        if listen_fd is None:
            click.echo(f"listening on {'https' if tls_cert else 'http'}://{host}:{listener.getsockname()[1]}")
            readiness.notify()

    def spread(asked: "Repetition", done: "Withdrawal") -> "Withdrawal":
        from ..api import relatives

        return relatives.spread(data, asked, done)

    logs.configure()
    bounds = Bounds(max_files, max_file_size, max_total_size)
    settings = Settings(
        data,
        local_repos,
        retention,
        rate_limit,
        lease,
        barrier_timeout,
        bounds,
        allow_private,
        share_local_repos,
        store_limit,
        fetch_limit,
        cluster=to_cluster(database, store, vault_key, node_lease),
        embedding=None if lifeline_fd is None else Embedding(spread),
    )
    serve(
        settings, open_listener, announce, (tls_cert, tls_key) if tls_cert and tls_key else None, lifeline_fd
    )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except OSError as error:
        code = Code.BUSY if error.errno == errno.EADDRINUSE else Code.MACHINE
        raise CheckfuError(code, f"cannot listen on {host}:{port}: {error.strerror}") from error
