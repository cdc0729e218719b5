"""Applies edits of the config and recipient files to a running server."""

import asyncio
import gc
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ssl import SSLContext

from sharing_server import threads
from sharing_server.admin.consequences.consequence import Consequence
from sharing_server.admin.definitions import Definitions
from sharing_server.admin.warnings import warnings_of_consequences
from sharing_server.api.context import Service
from sharing_server.api.tls import load_certificate, tls_context
from sharing_server.config.files import ConfigFiles
from sharing_server.errors import ConfigError
from sharing_server.state import ServerState

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.4
_LAST_REQUESTS_SECONDS = 5

_trials: set[asyncio.Task[None]] = set()


async def keep_current(service: Service, files: ConfigFiles, tls: SSLContext | None) -> None:
    """Keeps applying edits of the files, and logs each problem with them once."""
    reported: set[str] = set()
    state_faults: list[ConfigError] = []
    while True:
        faults = [*files.faults.values(), *state_faults]
        problems = {f"{fault}\nThe last good settings stay in force." for fault in faults}
        revision = service.state.revision
        clashes = [*Definitions(files, revision).clashes()]
        problems.update(clashes)
        if service.is_loaded:
            problems.update(service.state.warnings())
        for problem in sorted(problems - reported):
            logger.warning("%s", problem.replace("\n", "; "))
        reported = problems
        if metrics := service.metrics:
            metrics.broken_files.set(len(faults) + len(clashes))
            metrics.loaded_at.set_to_current_time()

        while not (is_edited := await threads.blocking(files.refresh)):
            await asyncio.sleep(LOOK_SECONDS)
            if service.state.revision is not revision:
                break
        if is_edited:
            state_faults = await _apply(service, files, tls)


async def _apply(service: Service, files: ConfigFiles, tls: SSLContext | None) -> list[ConfigError]:
    before, recipients = service.state, files.recipients
    faults: list[ConfigError] = []
    with _noting_failure(faults):
        if tls and files.settings.ssl and not files.settings.ssl.self_signed:
            # Tried apart first: a failed load would spoil the live one.
            tls_context(files.settings)
            load_certificate(tls, files.settings)
    # Under the last good settings, changes of recipients still apply.
    for settings in (files.settings, before.settings):
        with _noting_failure(faults):
            admin = service.administration
            consequences = await admin.notice_edits(settings, recipients) if admin else ()
            service.state = service.state.updated(settings, recipients)
            if of_tables := [each for each in consequences if each.about == "share"]:
                # It opens tables, and the next edit, which may be a revocation, must not wait.
                _trials.add(trial := asyncio.create_task(_warn_of(service.state, of_tables)))
                trial.add_done_callback(_trials.discard)
            break
    after = service.state
    if after.tables is not before.tables:
        # The old stores' threads and connections end only with a full collection, which is rare.
        asyncio.get_running_loop().call_later(_LAST_REQUESTS_SECONDS, gc.collect)
    if (after.settings, after.recipients.files) != (before.settings, before.recipients.files):
        logger.info("Applied new settings.")
    return faults


async def _warn_of(state: ServerState, consequences: Sequence[Consequence]) -> None:
    """Tries the policies that an edit has changed, and logs those that do not fit their tables."""
    for warning in await warnings_of_consequences(state, consequences):
        logger.warning("%s", warning)


@contextmanager
def _noting_failure(faults: list[ConfigError]) -> Iterator[None]:
    try:
        yield
    except ConfigError as fault:
        faults.append(fault)
    except Exception as error:
        logger.error("Unexpected failure while applying new settings", exc_info=error)
        faults.append(ConfigError(f"cannot apply the new settings: {error!r}"))
