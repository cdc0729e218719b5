"""Routes about one table: its version, metadata, files and changes."""

from collections.abc import Awaitable, Callable
from functools import wraps

from aiohttp import web
from aiohttp.typedefs import Handler

from sharing_server.api.bodies import fields_of
from sharing_server.api.context import endpoint_of, event_of, grant_of, planning, state_of
from sharing_server.api.listing_routes import SCHEMA
from sharing_server.api.streaming import send_lines
from sharing_server.doors.sharing.async_queries import query_info_reply, query_reply
from sharing_server.doors.sharing.client import CAPABILITIES_HEADER, FILE_ID_HEADER, Client
from sharing_server.doors.sharing.directories import directory_reply
from sharing_server.doors.sharing.listings import table_item
from sharing_server.doors.sharing.metadata import metadata_reply
from sharing_server.doors.sharing.query import (
    moment,
    parse_at,
    parse_changes,
    parse_wait,
)
from sharing_server.doors.sharing.ranges import range_reply
from sharing_server.doors.sharing.request import Reply, TableRequest
from sharing_server.scan.versions import (
    first_version_from,
    latest_version,
    latest_version_if_open,
    wait_past,
)

routes = web.RouteTableDef()

TABLE = SCHEMA + "/tables/{table:[^/]+}"
VERSION_HEADER = "Delta-Table-Version"


Answer = tuple[Client, Reply] | web.Response
Plan = Callable[[web.Request], Awaitable[Answer]]


def _limited(plan: Plan) -> Handler:
    """Counts a request against its recipient's `limits.queries`, until its last byte is sent."""

    @wraps(plan)
    async def in_turn(request: web.Request) -> web.StreamResponse:
        async with planning(request, await grant_of(request)) as table:
            answer = await plan(request)
            if isinstance(answer, web.Response):
                return answer
            async with table.limits.queries.place():
                return await _send(request, *answer)

    return in_turn


@routes.head(TABLE)
@routes.get(TABLE + "/version")
async def version(request: web.Request) -> web.Response:
    state, grant, found = state_of(request), await grant_of(request), None
    if "?" not in request.raw_path:
        found = await latest_version_if_open(grant, state.tables, state.settings.staleness_seconds)
    if found is None:
        found = await _asked_version(request)
    event = event_of(request)
    event.first_version = event.last_version = found
    return web.Response(headers={VERSION_HEADER: str(found)})


@routes.get(TABLE, allow_head=False)
async def get_table(request: web.Request) -> web.Response:
    """OpenSharing's, which says through which protocols a table may be read."""
    table = (await grant_of(request)).table
    has_iceberg = state_of(request).settings.doors.iceberg and "url" in table.options.access_modes
    return web.json_response(
        table_item(table) | {"format": "delta,iceberg" if has_iceberg else "delta"}
    )


async def _asked_version(request: web.Request) -> int:
    table = (await _table_request(request)).granted
    starting, wait = moment(request.query, "startingTimestamp"), parse_wait(request.query)
    if starting:
        return await first_version_from(table, starting)
    if wait and await wait_past(table, wait.after_version, wait.seconds):
        table = (await _table_request(request)).granted  # Access may have ended meanwhile.
    return await latest_version(table)


@routes.get(TABLE + "/metadata", allow_head=False)
@_limited
async def metadata(request: web.Request) -> Answer:
    table_request = await _table_request(request)
    return table_request.client, await metadata_reply(table_request, parse_at(request.query))


@routes.post(TABLE + "/query")
@_limited
async def query(request: web.Request) -> Answer:
    body = await fields_of(request)
    table_request = await _table_request(request)  # Only now: access may have ended meanwhile.
    return table_request.client, await query_reply(table_request, body)


@routes.post(TABLE + "/queries/{query_id}")
@_limited
async def query_info(request: web.Request) -> Answer:
    body, table_request = await fields_of(request), await _table_request(request)
    return await query_info_reply(table_request, request.match_info["query_id"], body)


@routes.get(TABLE + "/changes", allow_head=False)
@_limited
async def changes(request: web.Request) -> Answer:
    table_request, asked = await _table_request(request), parse_changes(request.query)
    return table_request.client, await range_reply(table_request, asked)


@routes.post(TABLE + "/temporary-table-credentials")
@_limited
async def temporary_credentials(request: web.Request) -> web.Response:
    body, table_request = await fields_of(request), await _table_request(request)
    reply = await directory_reply(table_request, body)
    return web.json_response(reply, headers={"Cache-Control": "no-store"})


async def _table_request(request: web.Request) -> TableRequest:
    state, grant = state_of(request), await grant_of(request)
    client = Client.from_headers(request.headers)
    return TableRequest(state.granted_table(grant), client, state.keyring, endpoint_of(request))


async def _send(request: web.Request, client: Client, reply: Reply) -> web.StreamResponse:
    capabilities = f"responseformat={reply.format}"
    headers = {VERSION_HEADER: str(reply.first_version)}
    if reply.files and client.wants_end_stream:
        capabilities += ";includeendstreamaction=true"
    if reply.is_asynchronous:
        capabilities += ";asyncquery=true"
    if client.file_id_scheme:
        headers[FILE_ID_HEADER] = client.file_id_scheme.value
    headers[CAPABILITIES_HEADER] = capabilities
    event = event_of(request)
    event.first_version, event.last_version = reply.first_version, reply.last_version
    event.is_range = reply.is_range
    try:
        is_quick = not reply.files or reply.files.is_quick
        return await send_lines(
            request, headers, reply.chunks, is_quick, reports_failure=client.wants_end_stream
        )
    finally:
        if reply.files:
            event.files, event.bytes = reply.files.files, reply.files.size
