"""Closes the connections that say nothing, and those that have stopped reading."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass, field

from aiohttp.web import RequestHandler, Server

from sharing_server.config.limits import Limits

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class ClientConnection:
    """The times at which one connection last did something, to hold it to its limits."""

    transport: asyncio.Transport | None
    opened_at: float = field(default_factory=time.monotonic)
    idle_since: float | None = None
    """When its last request ended. None until its first request, and infinite during one."""
    unsent: int = 0
    moved_at: float = math.inf

    def enforce(self, limits: Limits) -> None:
        """Closes the connection if it has been silent, idle or unread for too long."""
        if self.transport is None:
            return
        now, unsent = time.monotonic(), self.transport.get_write_buffer_size()
        if unsent != self.unsent:
            self.unsent, self.moved_at = unsent, now
        if unsent:
            if now > self.moved_at + limits.stalled_seconds:
                logger.info("Cut a reply that was not read within limits.stalledSeconds.")
                self.transport.abort()
        elif self.idle_since is None:
            if now > self.opened_at + limits.read_seconds:
                self.transport.close()
        elif now > self.idle_since + limits.idle_seconds:
            self.transport.close()


class Connections(dict[RequestHandler, ClientConnection]):
    """All open connections, by their aiohttp handlers."""

    def __missing__(self, handler: RequestHandler) -> ClientConnection:
        return self.setdefault(handler, ClientConnection(handler.transport))

    def sweep(self, server: Server, limits: Limits) -> None:
        """Forgets the closed connections, and holds the open ones to their limits."""
        handlers = server.connections
        for closed in self.keys() - handlers:
            del self[closed]
        for handler in handlers:
            if handler.transport:
                self[handler].enforce(limits)
