"""The newest status as Prometheus metrics."""

from collections.abc import Iterator
from typing import Any

from a2of_stream.errors import InputError
from a2of_stream.packets import Sink, Status
from a2of_stream.transport.endpoints import is_loopback


class _Collector:
    status: dict[str, Any] | None = None

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily as Count
        from prometheus_client.core import GaugeMetricFamily as Gauge

        if (status := self.status) is None:
            return
        sources = status["sources"].items()
        latencies_s = {stage: ms / 1e3 for stage, ms in status["delays_ms"].items() if ms is not None}
        for kind, name, meaning, label, values in (
            (Count, "items", "Frames and events so far", "kind", status["totals"]),
            (Count, "losses", "What was lost so far", "cause", status["losses"]),
            (Count, "source_restarts", "Starts of a new producer", "role", {r: s["restarts"] for r, s in sources}),
            (Gauge, "source_up", "1 while it streams", "role", {r: s["state"] == "streaming" for r, s in sources}),
            (Gauge, "delay_seconds", "In the last second", "stage", latencies_s),
            (Gauge, "rate_per_second", "Frames and events in the last second, and as asked", "kind", status["rates"]),
            (Gauge, "method_ratio", "Of the frames sent in the last second", "method", status.get("methods") or {}),
        ):
            family = kind(f"a2of_{name}", meaning, labels=[label])
            for key, value in values.items():
                if value is not None:
                    family.add_metric([key], value)
            yield family
        if (event_latency_ms := status.get("event_latency_ms")) is not None:
            yield Gauge("a2of_event_latency_seconds", "How late the event sensor answers", event_latency_ms / 1e3)


class Metrics(Sink):
    def __init__(self, host: str, port: int, insecure: bool) -> None:
        import prometheus_client

        if not (is_loopback(host) or insecure):
            raise InputError(f"metrics.host {host} would show the metrics to the whole network: set `insecure: true`")
        registry, self._collector = prometheus_client.CollectorRegistry(), _Collector()
        registry.register(self._collector)
        prometheus_client.ProcessCollector(registry=registry)
        try:
            self._server, _ = prometheus_client.start_http_server(port, host, registry)
        except OSError as error:
            raise InputError(
                f"cannot serve metrics on port {port}: {error.strerror}\nSet metrics.port to another."
            ) from error

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def report(self, status: Status) -> None:
        self._collector.status = status
