"""A second server within this process, from which a check fetches files as a recipient would."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from sharing_server.api.app import create_app
from sharing_server.api.context import Service
from sharing_server.api.server import bind, serving
from sharing_server.state import ServerState
from sharing_server.telemetry.audit import AuditLog


@asynccontextmanager
async def on_loopback(state: ServerState) -> AsyncIterator[str]:
    """Runs a server that audits nothing on a free port, and gives its endpoint."""
    listener = bind("127.0.0.1", 0)
    async with serving(create_app(Service(state, _no_audit())), listener):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}{state.settings.endpoint}"


@cache
def _no_audit() -> AuditLog:
    return AuditLog(Path(os.devnull))
