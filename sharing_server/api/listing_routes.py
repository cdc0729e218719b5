"""Routes that list shares, schemas and tables."""

import orjson
from aiohttp import web

from sharing_server.access.recipient import Recipient
from sharing_server.api.context import recipient_of, state_of
from sharing_server.api.routes import DELTA_SHARING, Routes
from sharing_server.doors.sharing.listings import (
    ListedItem,
    page_of,
    schema_item,
    share_item,
    table_item,
)

routes = Routes(DELTA_SHARING)

SHARE = "/shares/{share:[^/]+}"
SCHEMA = SHARE + "/schemas/{schema:[^/]+}"


@routes.add("GET HEAD", "/shares", action="list_shares", admit=recipient_of)
async def list_shares(request: web.Request, recipient: Recipient) -> web.Response:
    return _page(request, recipient, [share_item(share) for share in recipient.shares.values()])


@routes.add("GET HEAD", SHARE, action="get_share", admit=recipient_of)
async def get_share(request: web.Request, recipient: Recipient) -> web.Response:
    share = recipient.share(request.match_info["share"])
    return web.json_response({"share": share_item(share)})


@routes.add("GET HEAD", SHARE + "/schemas", action="list_schemas", admit=recipient_of)
async def list_schemas(request: web.Request, recipient: Recipient) -> web.Response:
    share = recipient.share(request.match_info["share"])
    return _page(request, recipient, [schema_item(share, each) for each in share.schemas.values()])


@routes.add("GET HEAD", SCHEMA + "/tables", action="list_tables", admit=recipient_of)
async def list_tables(request: web.Request, recipient: Recipient) -> web.Response:
    schema = recipient.schema(request.match_info["share"], request.match_info["schema"])
    return _page(request, recipient, [table_item(table) for table in await schema.tables()])


@routes.add("GET HEAD", SHARE + "/all-tables", action="list_all_tables", admit=recipient_of)
async def list_all_tables(request: web.Request, recipient: Recipient) -> web.Response:
    share = recipient.share(request.match_info["share"])
    return _page(request, recipient, [table_item(table) for table in await share.tables()])


def _page(request: web.Request, recipient: Recipient, items: list[ListedItem]) -> web.Response:
    binding = orjson.dumps([recipient.identity, request.rel_url.raw_path.lower()]).decode()
    return web.json_response(page_of(items, request.query, state_of(request).keyring, binding))
