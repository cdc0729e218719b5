"""Routes that list shares, schemas and tables."""

import orjson
from aiohttp import web

from sharing_server.access.recipient import Recipient
from sharing_server.api.context import recipient_of, state_of
from sharing_server.doors.sharing.listings import Item, page_of, schema_item, share_item, table_item

routes = web.RouteTableDef()

SHARE = "/shares/{share:[^/]+}"
SCHEMA = SHARE + "/schemas/{schema:[^/]+}"


@routes.get("/shares")
async def list_shares(request: web.Request) -> web.Response:
    recipient = await recipient_of(request)
    return _page(request, recipient, [share_item(share) for share in recipient.shares.values()])


@routes.get(SHARE)
async def get_share(request: web.Request) -> web.Response:
    share = (await recipient_of(request)).share(request.match_info["share"])
    return web.json_response({"share": share_item(share)})


@routes.get(SHARE + "/schemas")
async def list_schemas(request: web.Request) -> web.Response:
    recipient = await recipient_of(request)
    share = recipient.share(request.match_info["share"])
    return _page(request, recipient, [schema_item(share, each) for each in share.schemas.values()])


@routes.get(SCHEMA + "/tables")
async def list_tables(request: web.Request) -> web.Response:
    recipient = await recipient_of(request)
    schema = recipient.schema(request.match_info["share"], request.match_info["schema"])
    return _page(request, recipient, [table_item(table) for table in await schema.tables()])


@routes.get(SHARE + "/all-tables")
async def list_all_tables(request: web.Request) -> web.Response:
    recipient = await recipient_of(request)
    share = recipient.share(request.match_info["share"])
    return _page(request, recipient, [table_item(table) for table in await share.tables()])


def _page(request: web.Request, recipient: Recipient, items: list[Item]) -> web.Response:
    binding = orjson.dumps([recipient.identity, request.rel_url.raw_path.lower()]).decode()
    return web.json_response(page_of(items, request.query, state_of(request).keyring, binding))
