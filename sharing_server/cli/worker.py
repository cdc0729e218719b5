"""One serving process, from its first request to its last."""

import asyncio
import gc
import logging
import socket
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from sharing_server.admin.administration import Administration
from sharing_server.admin.column_watch import watch_columns
from sharing_server.admin.reencryption import keep_encrypted
from sharing_server.admin.usage_recorder import UsageRecorder
from sharing_server.api.admin.app import CONNECTIONS, create_admin_app
from sharing_server.api.app import create_app, create_metrics_app
from sharing_server.api.context import Service
from sharing_server.api.housekeeping import (
    count_expiring_secrets,
    measure_process,
    store_read_notes,
    sweep,
)
from sharing_server.api.reloading import keep_current
from sharing_server.api.server import serving, stop_signal
from sharing_server.api.tls import tls_context
from sharing_server.cli.job_process import keep_job_process
from sharing_server.cli.processes import BackgroundTask, run_beside
from sharing_server.config.files import ConfigFiles
from sharing_server.config.settings import Settings
from sharing_server.console.apps import add_console, add_portal
from sharing_server.database.connection import DatabaseUnavailable
from sharing_server.delta.index.leases import give_way_to_writers
from sharing_server.jobs.warming import warm
from sharing_server.shares.share import location_of
from sharing_server.state import ServerState
from sharing_server.telemetry.audit import AuditLog
from sharing_server.telemetry.logs import logging_without_waiting
from sharing_server.telemetry.metrics import Metrics
from sharing_server.tokens.keyring import Keyring

logger = logging.getLogger(__name__)

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_FIRST_LOAD_SECONDS = 30

Companion = Callable[[Settings], BackgroundTask]
"""A task that runs beside the server, from when it accepts requests.

The settings hold the port it got.
"""


@dataclass(frozen=True)
class Launch:
    """What a worker is started with: its settings, its keys and its bound sockets."""

    files: ConfigFiles
    keyring: Keyring
    listener: socket.socket
    metrics_listener: socket.socket | None
    admin_listener: socket.socket | None = None
    starts_jobs: bool = True
    """Whether this is the worker whose child runs the jobs."""

    @property
    def listeners(self) -> list[socket.socket]:
        return [*filter(None, (self.listener, self.metrics_listener, self.admin_listener))]


async def work(launch: Launch, companions: Sequence[Companion]) -> None:
    """Serves on the bound sockets, with the background tasks, until a signal stops it."""
    # By default the collector runs every few requests, and walks all that was ever imported.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    stop, files, settings = stop_signal(), launch.files, launch.files.settings
    give_way_to_writers()
    service = Service(
        ServerState.build(settings, files.recipients, launch.keyring),
        AuditLog.from_settings(settings),
    )
    administration = service.administration = Administration(service, files, serves=True)
    usage = service.usage = UsageRecorder(administration.database, lambda: service.state.settings)
    tls = tls_context(settings)
    with suppress(DatabaseUnavailable):  # Then it is not ready, and keeps trying.
        await administration.catch_up(_FIRST_LOAD_SECONDS)
    async with AsyncExitStack() as stack:
        stack.enter_context(logging_without_waiting())
        stack.callback(service.audit.flush)
        stack.callback(service.unauthenticated.report, service.audit)
        stack.push_async_callback(usage.close)
        tasks: list[BackgroundTask] = []
        if launch.metrics_listener:
            service.metrics = Metrics()
            app = create_metrics_app(service)
            await stack.enter_async_context(serving(app, launch.metrics_listener))
            logger.info("Metrics are on port %s", settings.metrics_port)
            tasks += [measure_process(service), count_expiring_secrets(service)]
        if launch.admin_listener:
            app = add_console(create_admin_app(service))
            server = await stack.enter_async_context(serving(app, launch.admin_listener, tls))
            logger.info("The console and the admin API are at %s", settings.admin_url)
            tasks.append(sweep(service, server, app[CONNECTIONS]))
        app = add_portal(create_app(service))
        server = await stack.enter_async_context(serving(app, launch.listener, tls))
        logger.info(
            "Serving %s on %s port %d", settings.public_endpoint, settings.listen, settings.port
        )
        tasks += [
            keep_current(service, files, tls),
            administration.keep_current(),
            watch_columns(administration),
            keep_encrypted(administration),
            usage.keep_recording(),
            store_read_notes(service),
            sweep(service, server, service.connections),
            _warm_tables(service.state),
            *(each(settings) for each in companions),
        ]
        if launch.starts_jobs:
            tasks.append(keep_job_process(service, files))
        await run_beside(_wind_down(service, stop), tasks)


async def _warm_tables(state: ServerState) -> None:
    if state.settings.warm_tables:
        schemas = (schema for share in state.settings.shares for schema in share.schemas)
        listed = [table for schema in schemas for table in schema.tables]
        await warm(state.tables, map(location_of, (*listed, *state.revision.tables())))


async def _wind_down(service: Service, stop: asyncio.Event) -> None:
    """Goes on serving while load balancers notice that it is no longer ready."""
    await stop.wait()
    service.is_ready = False
    logger.info("Stopping.")
    await asyncio.sleep(service.state.settings.shutdown_delay_seconds)
