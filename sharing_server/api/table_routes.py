"""Routes about one table: its version, metadata, files and changes."""

from dataclasses import replace

from aiohttp import web

from sharing_server.access.read_terms import reading_of
from sharing_server.access.recipient import Grant
from sharing_server.api.bodies import fields_of
from sharing_server.api.context import (
    endpoint_of,
    event_of,
    grant_of,
    limits_of,
    planning,
    state_of,
)
from sharing_server.api.listing_routes import SCHEMA
from sharing_server.api.routes import DELTA_SHARING, Routes
from sharing_server.api.streaming import send_lines
from sharing_server.doors.sharing.async_queries import query_info_reply, query_reply
from sharing_server.doors.sharing.client import CAPABILITIES_HEADER, FILE_ID_HEADER, Client
from sharing_server.doors.sharing.directories import directory_reply
from sharing_server.doors.sharing.listings import table_item
from sharing_server.doors.sharing.metadata import metadata_reply
from sharing_server.doors.sharing.query import (
    flag,
    moment,
    parse_at,
    parse_changes,
    parse_wait,
)
from sharing_server.doors.sharing.ranges import range_reply
from sharing_server.doors.sharing.request import Reply, TableRequest
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.versions import first_version_from, latest_version, latest_version_if_open
from sharing_server.scan.waiting import Wait, wait_for_own_change, wait_past
from sharing_server.telemetry.readings import ReadKind

routes = Routes(DELTA_SHARING)

TABLE = SCHEMA + "/tables/{table:[^/]+}"
VERSION_HEADER = "Delta-Table-Version"
OWN_CHANGES_HEADER = "Own-Changes"
UNCHANGED_HEADER = "Unchanged-Until"

_TIMER_SLACK_SECONDS = 0.05


@routes.add("HEAD", TABLE, action="version", admit=grant_of)
@routes.add("GET HEAD", TABLE + "/version", action="version", admit=grant_of)
async def version(request: web.Request, grant: Grant) -> web.Response:
    state, found = state_of(request), None
    if "?" not in request.raw_path:
        found = await latest_version_if_open(grant, state.tables, state.settings.staleness_seconds)
    headers: dict[str, str] = {}
    if found is None:
        found, headers = await _asked_version(request, grant)
    event = event_of(request)
    event.first_version = event.last_version = found
    return web.Response(headers={VERSION_HEADER: str(found), **headers})


@routes.add("GET", TABLE, action="get_table", admit=grant_of)
async def get_table(request: web.Request, grant: Grant) -> web.Response:
    """Answers OpenSharing's request for a table, with the protocols through which it is read."""
    table = grant.table
    has_iceberg = state_of(request).settings.doors.iceberg and "url" in table.options.access_modes
    return web.json_response(
        table_item(table) | {"format": "delta,iceberg" if has_iceberg else "delta"}
    )


async def _asked_version(request: web.Request, grant: Grant) -> tuple[int, dict[str, str]]:
    """Finds or waits for the version that the parameters ask for, and gives any more headers."""
    asked = _table_request(request, grant)
    starting, wait = moment(request.query, "startingTimestamp"), parse_wait(request.query)
    if starting:
        return await first_version_from(asked.granted, starting), {}
    if wait is None:
        return await latest_version(asked.granted), {}
    # It ends with the contract, and is then refused.
    seconds = min(wait.seconds, grant.recipient.seconds_of_contract + _TIMER_SLACK_SECONDS)
    reads, held = state_of(request).reads, wait.after_version
    reads.note_position(str(grant.table), grant.recipient.name, held)
    found, headers = await _awaited_version(request, asked, replace(wait, seconds=seconds))
    event_of(request).polled_after = min(found, int(headers.get(UNCHANGED_HEADER, held)))
    return found, headers


async def _awaited_version(
    request: web.Request, asked: TableRequest, wait: Wait
) -> tuple[int, dict[str, str]]:
    if wait.for_own_changes:
        waited = await wait_for_own_change(_PollAdmission(request), wait, asked.client.reader)
        table, until = (await _admitted_again(request)).granted, waited.unchanged_until
        if table.grant.binding != asked.granted.grant.binding:
            return await latest_version(table), {OWN_CHANGES_HEADER: "possible"}
        found = await latest_version(table) if waited.might_have_changed else until
        verdict = "possible" if waited.might_have_changed else "none"
        passed = {UNCHANGED_HEADER: str(until)} if wait.after_version < until <= found else {}
        return found, {OWN_CHANGES_HEADER: verdict, **passed}
    if await wait_past(asked.granted, wait):
        asked = await _admitted_again(request)
    return await latest_version(asked.granted), {}


class _PollAdmission:
    """The `Admission` of a long poll. Every change of access gives the server a new state."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._state = state_of(request)

    async def renew(self) -> GrantedTable:
        self._state = state_of(self._request)
        return (await _admitted_again(self._request)).granted

    def is_outdated(self) -> bool:
        return state_of(self._request) is not self._state


@routes.add("GET", TABLE + "/metadata", action="metadata", admit=grant_of, limit=planning)
async def metadata(request: web.Request, grant: Grant) -> web.StreamResponse:
    asked = _table_request(request, grant)
    at, with_totals = parse_at(request.query), not flag(request.query, "withoutTotals")
    reply = await metadata_reply(asked, at, with_totals=with_totals)
    return await _send(request, asked, reply)


@routes.add("POST", TABLE + "/query", action="query", admit=grant_of, limit=planning)
async def query(request: web.Request, grant: Grant) -> web.StreamResponse:
    body = await fields_of(request)
    asked = await _admitted_again(request)
    return await _send(request, asked, await query_reply(asked, body))


@routes.add(
    "POST", TABLE + "/queries/{query_id}", action="query_info", admit=grant_of, limit=planning
)
async def query_info(request: web.Request, grant: Grant) -> web.StreamResponse:
    body = await fields_of(request)
    asked = await _admitted_again(request)
    client, reply = await query_info_reply(asked, request.match_info["query_id"], body)
    return await _send(request, replace(asked, client=client), reply)


@routes.add("GET", TABLE + "/changes", action="changes", admit=grant_of, limit=planning)
async def changes(request: web.Request, grant: Grant) -> web.StreamResponse:
    asked = _table_request(request, grant)
    reply = await range_reply(asked, parse_changes(request.query))
    return await _send(request, asked, reply)


@routes.add(
    "POST",
    TABLE + "/temporary-table-credentials",
    action="temporary_credentials",
    admit=grant_of,
    limit=planning,
)
async def temporary_credentials(request: web.Request, grant: Grant) -> web.Response:
    body = await fields_of(request)
    asked = await _admitted_again(request)
    reply = await directory_reply(asked, body)
    event_of(request).reading = reading_of("directory", asked.granted.grant, None)
    return web.json_response(reply, headers={"Cache-Control": "no-store"})


async def _admitted_again(request: web.Request) -> TableRequest:
    """Checks access once more, as it may have ended while the request waited or was being read."""
    return _table_request(request, await grant_of(request))


def _table_request(request: web.Request, grant: Grant) -> TableRequest:
    state = state_of(request)
    client = Client.from_headers(request.headers)
    return TableRequest(state.granted_table(grant), client, state.keyring, endpoint_of(request))


async def _send(request: web.Request, asked: TableRequest, reply: Reply) -> web.StreamResponse:
    """Sends a reply, which counts against `limits.queries` until its last byte."""
    async with limits_of(request).queries.place():
        return await _send_lines(request, asked, reply)


async def _send_lines(
    request: web.Request, asked: TableRequest, reply: Reply
) -> web.StreamResponse:
    client, capabilities = asked.client, f"responseformat={reply.format}"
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
    handed_out = reply.files if client.wants_urls else None
    try:
        is_quick = not reply.files or reply.files.is_quick
        response = await send_lines(
            request, headers, reply.chunks, is_quick, reports_failure=client.wants_end_stream
        )
        if handed_out and handed_out.files and event.is_complete:
            event.charges = reply.charges()
        return response
    finally:
        if handed_out:
            event.files, event.bytes = handed_out.files, handed_out.size
        if handed_out and handed_out.files:
            kind: ReadKind = "changes" if reply.is_range else "snapshot"
            schemas = handed_out.schemas.values()
            event.reading = reading_of(kind, asked.granted.grant, reply.last_version, *schemas)
