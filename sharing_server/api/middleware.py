"""Records every request in the audit log and the metrics, however it ends."""

import asyncio
import math
import time

from aiohttp import web
from aiohttp.typedefs import Handler

from sharing_server.access.addresses import caller_address
from sharing_server.api.context import EVENT, REQUEST_ID_HEADER, SERVICE
from sharing_server.api.failures import failure_reply, throttle
from sharing_server.api.routes import route_of
from sharing_server.config.settings import Settings
from sharing_server.errors import NotFound
from sharing_server.telemetry.audit import Event, new_request_id
from sharing_server.telemetry.logs import request_id
from sharing_server.turns import recipient_at_work


def address_of(request: web.Request) -> str:
    """Gives the caller's address, as any trusted proxies report it."""
    address = request.remote or ""
    if proxies := request.app[SERVICE].state.settings.trusted_proxies:
        return caller_address(address, request.headers.getall("X-Forwarded-For", ()), proxies)
    return address


@web.middleware
async def record(request: web.Request, handler: Handler) -> web.StreamResponse:
    started, service, names = time.monotonic(), request.app[SERVICE], request.match_info
    id = new_request_id()
    request_id.set(id)
    recipient_at_work.set(None)
    route = route_of(request)
    is_recorded = bool(route or names.http_exception)
    event = request[EVENT] = Event(
        id,
        route.action if route else "unknown",
        address_of(request),
        share=names.get("share"),
        schema=names.get("schema"),
        table=names.get("table"),
    )
    event.door = route.door if route else None
    connection = service.connections[request.protocol]
    connection.idle_since = math.inf
    try:
        try:
            if route:
                _require_open(service.state.settings, route.door)
            if is_recorded:
                service.require_known_access()
            response = await handler(request)
        except Exception as error:
            response = failure_reply(request, error)
        except asyncio.CancelledError:
            throttle(request)  # Or hanging up at once would get around the limit.
            raise
        event.status = response.status
        if not response.prepared:
            response.headers[REQUEST_ID_HEADER] = id
        return response
    finally:
        connection.idle_since = ended = time.monotonic()
        if is_recorded:
            event.seconds = ended - started
            if not event.is_throttled:
                service.record(event)
            if service.metrics:
                service.metrics.count(event)
            if event.granted and event.recipient and event.stream_version is not None:
                table, version = ".".join(event.granted), event.stream_version
                service.state.reads.note_position(table, event.recipient, version)


def _require_open(settings: Settings, door: str) -> None:
    if not getattr(settings.doors, door, True):
        raise NotFound(f"The provider has switched this way of reading off (doors.{door}).")
