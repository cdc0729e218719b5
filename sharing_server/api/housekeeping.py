"""What a serving process does now and then, beside answering requests."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from aiohttp import web
from cachetools import TTLCache

from sharing_server import threads
from sharing_server.admin.views.recipients import expiries
from sharing_server.api.connections import Connections
from sharing_server.api.context import Service
from sharing_server.database.connection import DatabaseUnavailable
from sharing_server.database.demand import Demand, store_demand, store_positions

_REST_SECONDS = 0.5
_DEMAND_SECONDS = 60
_MOST_DEMAND = 100_000


async def sweep(service: Service, server: web.Server, connections: Connections) -> None:
    """Keeps closing connections that are past their limits, and reporting throttled requests."""
    while True:
        await asyncio.sleep(_REST_SECONDS)
        connections.sweep(server, service.state.settings.limits)
        service.unauthenticated.report(service.audit, when_due=True)


async def measure_process(service: Service) -> None:
    """Keeps the gauges of the process, the database and usage up to date."""
    while metrics := service.metrics:
        metrics.cache_bytes.set(service.state.tables.cache.nbytes)
        metrics.connections.set(len(service.connections))
        metrics.tasks.set(len(asyncio.all_tasks()))
        metrics.database_up.set(
            not service.administration or service.administration.is_database_reachable
        )
        if usage := service.usage:
            metrics.usage_failing.set(usage.failure is not None)
            metrics.usage_spooled_bytes.set(usage.spooled_bytes)
        await asyncio.sleep(_REST_SECONDS)


async def count_expiring_secrets(service: Service) -> None:
    """Keeps the gauge of expiring secrets up to date.

    However many recipients there are, this takes a hundredth of the time at most.
    """

    def count() -> int:
        return sum(is_last for _, _, is_last in expiries(service.state))

    while metrics := service.metrics:
        started = time.monotonic()
        metrics.expiring_secrets.set(await threads.compute(count))
        await asyncio.sleep(max(_REST_SECONDS, 100 * (time.monotonic() - started)))


async def store_read_notes(service: Service) -> None:
    """Keeps storing what has been read, for the jobs and the metrics of all replicas."""
    within = service.state.settings.jobs.read_within.total_seconds()
    stored_at: TTLCache[Demand, float] = TTLCache(_MOST_DEMAND, min(_DEMAND_SECONDS, within / 4))
    while True:
        await asyncio.sleep(_REST_SECONDS)
        demand, positions = service.state.reads.take()
        # A note that is lost is made again by the next read.
        with suppress(DatabaseUnavailable):
            if news := [each for each in demand if each not in stored_at]:
                await service.jobs.records.execute(partial(store_demand, demand=news))
                stored_at.update(dict.fromkeys(news, time.monotonic()))
            if positions:
                await service.jobs.records.execute(partial(store_positions, positions=positions))
