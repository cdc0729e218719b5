"""Starts a server and keeps it running until it is told to stop."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from sharing_server.api.app import create_app
from sharing_server.api.server import bind, run, serving, stop_signal
from sharing_server.api.site import Site
from sharing_server.api.tls import tls_context
from sharing_server.config.settings import Settings

logger = logging.getLogger(__name__)

Companion = Callable[[Settings], Coroutine[Any, Any, None]]
"""Runs beside the server, from when it accepts requests. The settings hold the port it got."""


def launch(settings: Settings, *companions: Companion) -> None:
    listener = bind(settings.listen, settings.port)
    settings = settings.model_copy(update={"port": listener.getsockname()[1]})

    async def serve() -> None:
        stop, site = stop_signal(), Site.build(settings)
        for warning in site.warnings():
            logger.warning("%s", warning)
        async with serving(create_app(site), listener, tls_context(settings)):
            logger.info(
                "Serving %s on %s port %d", settings.public_endpoint, settings.listen, settings.port
            )
            await _until(stop, [companion(settings) for companion in companions])

    run(serve())


async def _until(stop: asyncio.Event, jobs: list[Coroutine[Any, Any, None]]) -> None:
    """Runs jobs until the event is set, or one of them fails."""
    tasks = {asyncio.create_task(job) for job in (stop.wait(), *jobs)}
    try:
        while not stop.is_set():
            done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
    finally:
        for task in tasks:
            task.cancel()
