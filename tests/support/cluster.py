"""Several real nodes on one database and one bucket, and the faults that can befall them."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle

import httpx

from .fault_proxy import FaultProxy
from .server import Server
from .world import eventually


class Cluster(ExitStack):
    """It can stand in for a `Server`. Its `url` then names another node each time, and `urls` all of them."""

    def __init__(self, folder, postgres, minio, *arguments, count=3, proxied=False, database_port=None):
        """With `proxied`, each node reaches the database through a proxy, and so can be cut off from it."""
        super().__init__()
        self.postgres, self.minio = postgres, minio
        self.database, self.bucket = postgres.new_database(), minio.new_bucket()
        self.log, self.vault_key, self.nodes = folder / "nodes.log", folder / "vault.key", []
        self.environment = os.environ | minio.variables
        for number in range(count):
            proxy = self.enter_context(FaultProxy(postgres.url(self.database))) if proxied else None
            port = int(proxy.url.rpartition(":")[2]) if proxy else database_port
            node = Server(folder / f"node-{number}", *self.options(port), *arguments, env=self.environment)
            node.log, node.proxy = self.log, proxy
            self.callback(node.kill)
            self.nodes.append(node)
        self._turns = cycle(self.nodes)

    def options(self, port=None):
        database = self.postgres.url(self.database, port)
        return ["--database", database, "--store", f"s3://{self.bucket}/plane", "--vault-key", self.vault_key]

    def start(self):
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            list(pool.map(Server.start, self.nodes))
        written = [node.api_key for node in self.nodes if node.api_key]
        assert len(written) <= 1
        self.api_key = written[0] if written else None
        return self

    def kill(self):
        for node in self.nodes:
            node.kill()

    @property
    def url(self):
        return next(self._turns).url

    @property
    def urls(self):
        return ",".join(node.url for node in self.nodes)

    def query(self, text):
        return self.postgres.query(self.database, text)

    def node_called(self, node_id):
        return next((node for node in self.nodes if health(node).get("node") == node_id), None)

    def wait_until_well(self):
        eventually(lambda: all(map(health, self.nodes)), 60)

    @contextmanager
    def suffering(self, fault, node):
        """`node` is killed, frozen or cut off for the block; or the database or the store crashes first."""
        with ExitStack() as mend:
            if fault == "killed":
                node.kill()
                mend.callback(node.start)
            elif fault == "frozen":
                os.kill(node.pid, signal.SIGSTOP)
                mend.callback(os.kill, node.pid, signal.SIGCONT)
            elif fault == "cut off":
                node.proxy.cut()
                mend.callback(node.proxy.reset)
                mend.callback(node.proxy.mend)
            else:
                {"database restarts": self.postgres, "store restarts": self.minio}[fault].restart()
            yield
        self.wait_until_well()


def health(node):
    with suppress(httpx.TransportError):
        response = httpx.get(f"{node.url}/healthz", trust_env=False)
        return response.json() if response.is_success else {}
    return {}
