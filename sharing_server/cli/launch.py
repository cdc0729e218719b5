"""Binds a server's ports, and runs it in this process or in workers."""

import logging
import re
import socket
from contextlib import suppress
from ipaddress import ip_address

import aiohttp

from sharing_server.api.server import bind, run
from sharing_server.api.tls import tls_context
from sharing_server.cli.worker import Companion, Launch, work
from sharing_server.cli.workers import supervise
from sharing_server.config.files import ConfigFiles
from sharing_server.database.connection import Database, DatabaseUnavailable
from sharing_server.telemetry.audit import AuditLog
from sharing_server.tokens.keyring import Keyring

logger = logging.getLogger(__name__)

_MENDED_AIOHTTP = (3, 14, 1)


def launch(files: ConfigFiles, *companions: Companion, workers: int = 1) -> None:
    """Binds the ports and serves until stopped, with the companions running beside."""
    settings = files.settings
    listener, metrics_listener = bind(settings.listen, settings.port), None
    ports = {"port": listener.getsockname()[1]}
    if settings.metrics_port is not None:
        address = settings.metrics_listen or settings.listen
        metrics_listener = bind(address, settings.metrics_port, "metricsListen and metricsPort")
        ports["metrics_port"] = metrics_listener.getsockname()[1]
    admin, admin_listener = settings.admin, None
    if admin.port is not None:
        admin_listener = bind(admin.listen, admin.port, "admin.listen and admin.port")
        admin = admin.model_copy(update={"port": admin_listener.getsockname()[1]})
    files.settings = settings.model_copy(update={**ports, "admin": admin})

    plan = Launch(
        files, Keyring.from_settings(settings), listener, metrics_listener, admin_listener
    )
    _warn_of_old_aiohttp(plan.listeners)
    if workers == 1:
        run(work(plan, companions))
        return
    # Mistakes should end the command, and not each worker over and over.
    tls_context(settings)
    AuditLog.from_settings(settings)
    if (database := Database(settings)).is_in_use:
        with suppress(DatabaseUnavailable), database.reading():
            pass
    run(supervise(plan, workers, companions))


def _warn_of_old_aiohttp(listeners: list[socket.socket]) -> None:
    version = tuple(map(int, re.findall(r"\d+", aiohttp.__version__)))
    is_exposed = any(not ip_address(each.getsockname()[0]).is_loopback for each in listeners)
    if is_exposed and version < _MENDED_AIOHTTP:
        logger.warning(
            "aiohttp %s lacks the request-parsing fixes of 3.14.1, and this server listens beyond "
            "loopback. Run it from an environment without the delta-sharing client, which holds "
            "aiohttp back, and there: pip install --upgrade 'aiohttp>=3.14.1'",
            aiohttp.__version__,
        )
