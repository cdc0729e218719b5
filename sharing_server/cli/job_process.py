"""Keeps the child process going in which `serve` runs its jobs."""

import asyncio
import logging
import os
import sys
import time
from contextlib import suppress
from multiprocessing.process import BaseProcess

from sharing_server import threads
from sharing_server.api.context import Service
from sharing_server.api.server import run
from sharing_server.cli.processes import start_child, stop_when_orphaned
from sharing_server.cli.work import run_jobs
from sharing_server.config.files import ConfigFiles
from sharing_server.errors import SharingError
from sharing_server.jobs.listing import all_jobs
from sharing_server.telemetry.logs import configure_logging
from sharing_server.tokens.keyring import Keyring

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_STOP_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 60
_NICENESS = 10


async def keep_job_process(service: Service, files: ConfigFiles) -> None:
    """Starts the child once there is a job, and again if it ends, while `jobs.enabled` holds."""
    pause = _LOOK_SECONDS
    while True:
        await asyncio.sleep(pause)
        if not await _has_jobs(service):
            continue
        # On a thread, as it waits for any refresh of the files, and for the child to take them.
        start = threads.blocking(start_child, _run, files, service.state.keyring)
        started, starting = time.monotonic(), asyncio.ensure_future(start)
        try:
            child = await asyncio.shield(starting)
            logger.info("Started process %s for the jobs.", child.pid)
            while child.is_alive() and service.state.settings.jobs.enabled:
                await asyncio.sleep(_LOOK_SECONDS)
            if not child.is_alive() and service.is_ready:
                logger.error("The jobs' process ended with %s; starting another.", child.exitcode)
        finally:
            await threads.blocking(_stop, await starting)
        has_lasted = time.monotonic() - started > _LONGEST_PAUSE_SECONDS
        pause = _LOOK_SECONDS if has_lasted else min(2 * pause, _LONGEST_PAUSE_SECONDS)


async def _has_jobs(service: Service) -> bool:
    if service.state.settings.jobs.enabled and service.is_loaded and service.is_ready:
        with suppress(SharingError):  # The database is away, and they could not run.
            return bool(await all_jobs(service.jobs))
    return False


def _stop(child: BaseProcess) -> None:
    child.terminate()
    child.join(_STOP_SECONDS)
    child.kill()
    child.join()


def _run(files: ConfigFiles, keyring: Keyring) -> None:
    if sys.platform != "win32":
        os.nice(_NICENESS)
    configure_logging()
    run(run_jobs(files, keyring, [stop_when_orphaned()]))
