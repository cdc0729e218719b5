"""Keeps several workers serving one socket. They share nothing but the signing key."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.process import BaseProcess

from prometheus_client.multiprocess import mark_process_dead

from sharing_server.api.reloading import LOOK_SECONDS
from sharing_server.api.server import run, stop_signal
from sharing_server.cli.processes import run_beside, start_child, stop_when_orphaned
from sharing_server.cli.worker import Companion, Launch, work
from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError
from sharing_server.telemetry.logs import configure_logging
from sharing_server.telemetry.metrics import SHARED_FOLDER_VARIABLE
from sharing_server.tokens.keyring import Keyring

logger = logging.getLogger(__name__)


async def supervise(launch: Launch, count: int, companions: Sequence[Companion]) -> None:
    """Runs `count` workers until a signal comes, and replaces any that ends."""
    stop, settings = stop_signal(), launch.files.settings
    with _metrics_folder(settings):
        workers = [_start(launch, index) for index in range(count)]
        try:
            tasks = [
                _replace_ended_workers(launch, workers),
                *(each(settings) for each in companions),
            ]
            await run_beside(stop.wait(), tasks)
        finally:
            for listener in launch.listeners:
                listener.close()
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()


async def _replace_ended_workers(launch: Launch, workers: list[BaseProcess]) -> None:
    """Starts a worker for each that ends, with the last good settings."""
    files = launch.files
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        keys = files.settings.signing_keys
        if files.refresh() and files.settings.signing_keys != keys:
            with suppress(ConfigError):  # Each worker reports it, and keeps its keys too.
                launch = replace(launch, keyring=Keyring.from_settings(files.settings))
        for index, worker in enumerate(workers):
            if not worker.is_alive():
                logger.error(
                    "Worker %s ended with %s; starting another.", worker.pid, worker.exitcode
                )
                if launch.metrics_listener:
                    mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
                workers[index] = _start(launch, index)


def _start(launch: Launch, index: int) -> BaseProcess:
    worker = start_child(_work, replace(launch, starts_jobs=index == 0))
    logger.info("Started worker %s.", worker.pid)
    return worker


def _work(launch: Launch) -> None:
    configure_logging()
    run(work(launch, [lambda _: stop_when_orphaned()]))


@contextmanager
def _metrics_folder(settings: Settings) -> Iterator[None]:
    if settings.metrics_port is None:
        yield
        return
    settings.state_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="metrics-", dir=settings.state_dir) as folder:
        os.environ[SHARED_FOLDER_VARIABLE] = folder
        yield
