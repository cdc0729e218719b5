"""Prometheus metrics. No label holds anything that a caller chose."""

import os
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from sharing_server.telemetry.audit import Event

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""Where workers keep their numbers, so that any of them can report for all."""


class Metrics:
    """The counters and gauges of one process."""

    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self._requests = Counter(
            "sharing_requests", "Requests", ["action", "outcome", "status"], registry=registry
        )
        self._seconds = Histogram(
            "sharing_request_seconds", "Time to the last byte", ["action"], registry=registry
        )
        self._files = Counter("sharing_files", "Files handed out", ["action"], registry=registry)
        self._bytes = Counter("sharing_bytes", "Their size", ["action"], registry=registry)
        self._handed_out_bytes = Counter(
            "sharing_handed_out_bytes", "Size of the files that replies named", registry=registry
        )
        self._downloaded_bytes = Counter(
            "sharing_downloaded_bytes", "Bytes of files that this server sent", registry=registry
        )
        self._policy_refusals = Counter(
            "sharing_policy_refusals",
            "Requests that were refused because the table's policy could not be applied",
            ["table"],
            registry=registry,
        )
        self.expiring_secrets = Gauge(
            "sharing_secrets_expiring",
            "Secrets that end within 14 days, and whose recipients have none that lasts longer",
            registry=registry,
            multiprocess_mode="livemax",
        )
        self.database_up = Gauge(
            "sharing_database_up",
            "0 while changes in the database do not reach this server",
            registry=registry,
            multiprocess_mode="livemin",
        )
        self.usage_failing = Gauge(
            "sharing_usage_failing",
            "1 while usage cannot be added to the database",
            registry=registry,
            multiprocess_mode="livemax",
        )
        self.usage_spooled_bytes = Gauge(
            "sharing_usage_spooled_bytes",
            "Usage that waits in stateDir meanwhile",
            registry=registry,
            multiprocess_mode="livemax",
        )
        self.broken_files = Gauge(
            "sharing_config_broken_files",
            "Config and recipient files whose latest edit is not in force",
            registry=registry,
            multiprocess_mode="livemax",
        )
        self.loaded_at = Gauge(
            "sharing_config_loaded_timestamp_seconds",
            "When settings were last applied",
            registry=registry,
            multiprocess_mode="livemin",
        )
        total = partial(Gauge, registry=registry, multiprocess_mode="livesum")
        self.cache_bytes = total("sharing_cache_bytes", "Cached table state")
        self.connections = total("sharing_connections", "Open connections")
        self.tasks = total("sharing_tasks", "Connections, requests and background work")

    def count(self, event: Event) -> None:
        self._requests.labels(event.action, event.outcome, event.status or "").inc()
        self._seconds.labels(event.action).observe(event.seconds)
        if event.is_policy_refused and event.granted:
            self._policy_refusals.labels(".".join(event.granted)).inc()
        if event.files:
            self._files.labels(event.action).inc(event.files)
            self._bytes.labels(event.action).inc(event.bytes or 0)
            kind = self._downloaded_bytes if event.is_download else self._handed_out_bytes
            kind.inc(event.bytes or 0)

    def render(self) -> bytes:
        """Gives the metrics in Prometheus's text format, for all workers if there are several."""
        if SHARED_FOLDER_VARIABLE not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
