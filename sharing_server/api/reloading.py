"""Applies edits of the config and recipient files to a running server."""

import asyncio
import logging
from ssl import SSLContext

from sharing_server.api.context import Service
from sharing_server.api.tls import load_certificate, tls_context
from sharing_server.config.files import ConfigFiles
from sharing_server.errors import ConfigError

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.4


async def keep_current(service: Service, files: ConfigFiles, tls: SSLContext | None) -> None:
    reported: set[str] = set()
    site_faults: list[ConfigError] = []
    while True:
        faults = [*files.faults.values(), *site_faults]
        problems = {f"{fault}\nThe last good settings stay in force." for fault in faults}
        problems.update(service.site.warnings())
        for problem in sorted(problems - reported):
            logger.warning("%s", problem.replace("\n", "; "))
        reported = problems
        if metrics := service.metrics:
            metrics.broken_files.set(len(faults))
            metrics.loaded_at.set_to_current_time()

        while not await asyncio.to_thread(files.refresh):
            await asyncio.sleep(LOOK_SECONDS)
        site_faults = _apply(service, files, tls)


def _apply(service: Service, files: ConfigFiles, tls: SSLContext | None) -> list[ConfigError]:
    before, faults = service.site, []
    try:
        if tls and files.settings.ssl and not files.settings.ssl.self_signed:
            # Tried apart first: a failed load would spoil the live one.
            tls_context(files.settings)
            load_certificate(tls, files.settings)
    except ConfigError as fault:
        faults.append(fault)
    try:
        service.site = before.updated(files.settings, files.recipients)
    except ConfigError as fault:
        service.site = before.updated(before.settings, files.recipients)
        faults.append(fault)
    if (service.site.settings, service.site.recipients) != (before.settings, before.recipients):
        logger.info("Applied new settings.")
    return faults
