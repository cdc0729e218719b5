"""Routes about one table: its version, metadata, files and changes."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from sharing_server.access.recipient import Grant
from sharing_server.api.bodies import fields_of
from sharing_server.api.context import allowance_of, event_of, recipient_of, site_of
from sharing_server.api.listing_routes import SCHEMA
from sharing_server.api.streaming import send_lines
from sharing_server.errors import (
    BrokenTable,
    FileChanged,
    MalformedRequest,
    Unavailable,
    VersionGone,
)
from sharing_server.protocol.call import Call, Reply
from sharing_server.protocol.client import CAPABILITIES_HEADER, FILE_ID_HEADER, Client
from sharing_server.protocol.directories import directory_reply
from sharing_server.protocol.metadata import metadata_reply
from sharing_server.protocol.query import (
    RangeQuery,
    moment,
    parse_at,
    parse_changes,
    parse_query,
    parse_wait,
)
from sharing_server.protocol.ranges import range_reply
from sharing_server.protocol.snapshots import snapshot_reply
from sharing_server.protocol.versions import table_version, wait_for_commit

T = TypeVar("T")

routes = web.RouteTableDef()

TABLE = SCHEMA + "/tables/{table:[^/]+}"
VERSION_HEADER = "Delta-Table-Version"


def _heavy(handler: Handler) -> Handler:
    """Counts against its recipient's queries, from before its body to its last byte."""

    @wraps(handler)
    async def in_turn(request: web.Request) -> web.StreamResponse:
        async with (await allowance_of(request)).queries.place():
            return await handler(request)

    return in_turn


@routes.head(TABLE)
@routes.get(TABLE + "/version")
async def version(request: web.Request) -> web.Response:
    # Streams poll this all day, so the plain question takes the shortest way.
    site, grant = site_of(request), await _grant(request)
    table = site.tables.at(grant.table.location)
    if table.is_open and not request.query_string:
        head = await table.head(site.settings.staleness_seconds)
        grant.policy.require_readable(head.version, head.definition)
        found = head.version
    else:
        found = await _asked_version(request)
    event = event_of(request)
    event.first_version = event.last_version = found
    return web.Response(headers={VERSION_HEADER: str(found)})


async def _asked_version(request: web.Request) -> int:
    call = await _call(request)
    starting, wait = moment(request.query, "startingTimestamp"), parse_wait(request.query)
    if wait and (head := await _planned(call, call.head)).version <= wait.after_version:
        await wait_for_commit(call, head, wait)
        call = await _call(request)  # Access may have ended meanwhile.
    return await _planned(call, lambda: table_version(call, starting))


@routes.get(TABLE + "/metadata", allow_head=False)
@_heavy
async def metadata(request: web.Request) -> web.StreamResponse:
    call = await _call(request)
    at = parse_at(request.query)
    return await _send(request, call, lambda: metadata_reply(call, at))


@routes.post(TABLE + "/query")
@_heavy
async def query(request: web.Request) -> web.StreamResponse:
    asked = parse_query(await fields_of(request))
    call = await _call(request)  # Only now, or a slow body would outlast the end of access.
    if isinstance(asked, RangeQuery):
        return await _send(request, call, lambda: range_reply(call, asked))
    return await _send(request, call, lambda: snapshot_reply(call, asked))


@routes.get(TABLE + "/changes", allow_head=False)
@_heavy
async def changes(request: web.Request) -> web.StreamResponse:
    call = await _call(request)
    asked = parse_changes(request.query)
    return await _send(request, call, lambda: range_reply(call, asked))


@routes.post(TABLE + "/temporary-table-credentials")
@_heavy
async def temporary_credentials(request: web.Request) -> web.Response:
    body, call = await fields_of(request), await _call(request)
    reply = await _planned(call, lambda: directory_reply(call, body))
    return web.json_response(reply, headers={"Cache-Control": "no-store"})


async def _grant(request: web.Request) -> Grant:
    names, recipient = request.match_info, await recipient_of(request)
    return await recipient.grant(names["share"], names["schema"], names["table"])


async def _call(request: web.Request) -> Call:
    site, grant = site_of(request), await _grant(request)
    return site.call(grant, Client.from_headers(request.headers), _endpoint(request))


def _endpoint(request: web.Request) -> str:
    settings = site_of(request).settings
    if settings.public_url:
        return settings.public_endpoint
    if not re.fullmatch(r"[\w.:\[\]-]+", request.host, re.ASCII):
        raise MalformedRequest("The Host header is not a host name.")
    return f"{request.scheme}://{request.host}{settings.endpoint}"


async def _planned(call: Call, plan: Callable[[], Awaitable[T]], *, may_copy: bool = False) -> T:
    seconds = call.settings.request_timeout_seconds
    if call.rewriter and may_copy and seconds:  # Copies have a deadline of their own.
        seconds = (
            call.settings.rewrite_wait_seconds and seconds + call.settings.rewrite_wait_seconds
        )
    try:
        async with asyncio.timeout(seconds or None):
            try:
                return await plan()
            except (FileChanged, BrokenTable, VersionGone) as error:
                if not (isinstance(error, FileChanged) or await call.table.is_outdated()):
                    raise
                call.table.forget()
                return await plan()
    except TimeoutError:
        raise Unavailable(
            f"The table is still loading after {seconds:g} seconds. Loading goes on; try again."
        ) from None


async def _send(
    request: web.Request, call: Call, plan: Callable[[], Awaitable[Reply]]
) -> web.StreamResponse:
    reply = await _planned(call, plan, may_copy=True)
    capabilities = f"responseformat={reply.format}"
    headers = {VERSION_HEADER: str(reply.first_version)}
    if reply.files and call.client.wants_end_stream:
        capabilities += ";includeendstreamaction=true"
    if call.client.file_id_scheme:
        headers[FILE_ID_HEADER] = call.client.file_id_scheme.value
    headers[CAPABILITIES_HEADER] = capabilities
    event = event_of(request)
    event.first_version, event.last_version = reply.first_version, reply.last_version
    try:
        is_quick = not reply.files or reply.files.is_quick
        return await send_lines(
            request, headers, reply.chunks, is_quick, reports_failure=call.client.wants_end_stream
        )
    finally:
        if reply.files:
            event.files, event.bytes = reply.files.files, reply.files.size
