"""One serving process, from its first request to its last."""

import asyncio
import gc
import logging
import socket
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from sharing_server.api.app import create_app, create_metrics_app
from sharing_server.api.context import Service
from sharing_server.api.reloading import keep_current
from sharing_server.api.server import serving, stop_signal
from sharing_server.api.tls import tls_context
from sharing_server.config.files import ConfigFiles
from sharing_server.config.settings import Settings
from sharing_server.scan.warming import warm
from sharing_server.state import ServerState
from sharing_server.storage.location import Location
from sharing_server.telemetry.audit import AuditLog
from sharing_server.telemetry.logs import logging_without_waiting
from sharing_server.telemetry.metrics import Metrics
from sharing_server.tokens.keyring import Keyring

logger = logging.getLogger(__name__)

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_HOUSEKEEPING_SECONDS = 0.5

Job = Coroutine[Any, Any, Any]
Companion = Callable[[Settings], Job]
"""Runs beside the server, from when it accepts requests. The settings hold the port it got."""


@dataclass(frozen=True)
class Launch:
    """What a worker is started with: its settings, its keys and its bound sockets."""

    files: ConfigFiles
    keyring: Keyring
    listener: socket.socket
    metrics_listener: socket.socket | None


async def work(launch: Launch, companions: Sequence[Companion]) -> None:
    # By default the collector runs every few requests, and walks all that was ever imported.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    stop, files, settings = stop_signal(), launch.files, launch.files.settings
    service = Service(
        ServerState.build(settings, files.recipients, launch.keyring),
        AuditLog.from_settings(settings),
    )
    tls = tls_context(settings)
    async with AsyncExitStack() as stack:
        stack.enter_context(logging_without_waiting())
        stack.callback(service.audit.flush)
        stack.callback(service.unauthenticated.report, service.audit)
        if launch.metrics_listener:
            service.metrics = Metrics()
            app = create_metrics_app(service)
            await stack.enter_async_context(serving(app, launch.metrics_listener))
            logger.info("Metrics are on port %s", settings.metrics_port)
        server = await stack.enter_async_context(serving(create_app(service), launch.listener, tls))

        async def announce() -> None:
            logger.info(
                "Serving %s on %s port %d", settings.public_endpoint, settings.listen, settings.port
            )

        async def sweep_connections() -> None:
            while True:
                await asyncio.sleep(_HOUSEKEEPING_SECONDS)
                service.connections.sweep(server, service.state.settings.limits)
                service.unauthenticated.report(service.audit, when_due=True)
                if metrics := service.metrics:
                    metrics.cache_bytes.set(service.state.tables.cache.nbytes)
                    metrics.connections.set(len(service.connections))
                    metrics.tasks.set(len(asyncio.all_tasks()))

        async def warm_tables() -> None:
            if settings.warm_tables:
                schemas = (schema for share in settings.shares for schema in share.schemas)
                places = [
                    Location.parse(each.location) for schema in schemas for each in schema.tables
                ]
                await warm(service.state.tables, places)

        async def wind_down() -> None:
            """Goes on serving while load balancers notice that it is no longer ready."""
            await stop.wait()
            service.is_ready = False
            logger.info("Stopping.")
            await asyncio.sleep(service.state.settings.shutdown_delay_seconds)

        jobs = [
            keep_current(service, files, tls),
            sweep_connections(),
            announce(),
            warm_tables(),
            *(each(settings) for each in companions),
        ]
        await run_beside(wind_down(), jobs)


async def run_beside(main: Job, jobs: Sequence[Job]) -> None:
    """Runs jobs until the main one ends, or any fails."""
    first = asyncio.create_task(main)
    tasks = {first, *map(asyncio.create_task, jobs)}
    try:
        while first in tasks:
            done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
    finally:
        for task in tasks:
            task.cancel()
