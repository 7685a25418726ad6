"""What `/metrics` reports."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from vitfit.server.versions import Slot

STAGES = ("upload", "queue", "decode", "resize", "model", "total")
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.2, 2.5, 5, 10)


class Metrics:
    def __init__(self, slot: Slot) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_VersionCollector(slot))
        seconds = Histogram(
            "vitfit_stage_seconds",
            "Latency by stage: upload and total for each request, the others for each image.",
            ["stage"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.seconds = {stage: seconds.labels(stage) for stage in STAGES}
        self.requests = Counter(
            "vitfit_requests", "Requests to /predict, by status.", ["status"], registry=registry
        )
        self.predictions = Counter(
            "vitfit_predictions", "Images answered, by label.", ["label"], registry=registry
        )
        self.queued = Gauge(
            "vitfit_queued_requests", "Requests admitted and not yet answered.", registry=registry
        )


class _VersionCollector(Collector):
    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def collect(self) -> Iterator[GaugeMetricFamily]:
        version = self._slot.version
        info = GaugeMetricFamily(
            "vitfit_model_info", "The version that takes traffic.", labels=["version", "digest"]
        )
        info.add_metric([str(version.name), version.digest or ""], 1)
        yield info
        yield GaugeMetricFamily(
            "vitfit_stale",
            "1 while the registry's live version cannot be served.",
            value=self._slot.problem is not None,
        )
