"""Prometheus metrics, read from the server's own counts at each scrape. They name no id and no path."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ..plane import Plane

_STORED = """
SELECT total(size) FROM (SELECT size FROM files UNION ALL SELECT size FROM versions)
"""


class _Counts(Collector):
    def __init__(self, plane: Plane, statuses: Counter[int]) -> None:
        self._plane, self._statuses = plane, statuses

    def collect(self) -> Iterator[Metric]:
        plane = self._plane
        requests = CounterMetricFamily("checkfu_server_requests", "HTTP replies.", labels=["status"])
        for status, count in sorted(self._statuses.items()):
            requests.add_metric([str(status)], count)
        yield requests
        yield CounterMetricFamily("checkfu_server_checks", "Authority checks answered.", plane.checks.total())
        yield GaugeMetricFamily("checkfu_server_mounts", "Mounts connected.", len(plane.mounts.connected()))
        yield GaugeMetricFamily(
            "checkfu_server_content_bytes", "Size of all Files and tree versions.", plane.db.value(_STORED)
        )


def render(plane: Plane, statuses: Counter[int]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Counts(plane, statuses))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
