"""Binds the socket and runs the app on it."""

import asyncio
import gc
import logging
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from ssl import SSLContext
from typing import Any, TypeVar

from aiohttp import ClientConnectionResetError, web
from aiohttp.http import HttpProcessingError

from sharing_server.errors import ConfigError

T = TypeVar("T")

_BACKLOG = 2048
_DRAIN_SECONDS = 25
_SWITCH_SECONDS = 0.0005  # How long a busy thread may keep the event loop waiting, at each step.
# At Python's 700, the objects of a few dozen waiting requests set off one collection after another.
_OBJECTS_PER_COLLECTION = 10_000
_LONGEST_HEADER = 32_768  # A JWT that lists many groups outgrows the usual 8 KB.


def run(main: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on an event loop, with the process tuned for serving."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.freeze()  # What has been imported stays, and need not be searched for garbage.
    if sys.platform == "win32":
        return asyncio.run(main)
    import resource

    import uvloop

    with suppress(ValueError):  # The usual 1,024 open files are too few for a crowd of waiters.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return uvloop.run(main)


def bind(address: str, port: int, chosen_by: str = "--listen and --port") -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server(
            (address, port), family=family, backlog=_BACKLOG, dualstack_ipv6=address == "::"
        )
    except (OSError, TypeError) as error:
        raise ConfigError(
            f"cannot listen on {address} port {port}: {error}. Choose with {chosen_by}."
        ) from None


class _MalformedRequests(logging.Filter):
    """A log filter that leaves out the text of malformed requests.

    aiohttp quotes the lines that it cannot parse, and they may hold a token or a signature. Anybody
    can send them, so at most one a second is logged.
    """

    _quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not (record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError)):
            return True
        if time.monotonic() < self._quiet_until:
            return False
        self._quiet_until = time.monotonic() + 1
        record.msg, record.args = "Refused a malformed HTTP request: %s", (type(error).__name__,)
        record.exc_info = None
        return True


def _is_news(record: logging.LogRecord) -> bool:
    """A log filter for the task in which aiohttp sends a body. Its request fails as well."""
    return not (record.exc_info and isinstance(record.exc_info[1], ClientConnectionResetError))


logging.getLogger("aiohttp.server").addFilter(_MalformedRequests())
logging.getLogger("asyncio").addFilter(_is_news)


@asynccontextmanager
async def serving(
    app: web.Application, listener: socket.socket, tls: SSLContext | None = None
) -> AsyncIterator[web.Server]:
    """Serves an app. On leaving, stops accepting connections and lets running replies finish."""
    # aiohttp's access log would hold the signatures in query strings.
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,  # No client compresses a request, and anybody could send a bomb.
        max_field_size=_LONGEST_HEADER,
        handler_cancellation=True,
        shutdown_timeout=_DRAIN_SECONDS,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls, backlog=_BACKLOG).start()
        assert runner.server
        yield runner.server
    finally:
        await runner.cleanup()


def stop_signal() -> asyncio.Event:
    """Gives an event that Ctrl-C or SIGTERM sets."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    return stop
