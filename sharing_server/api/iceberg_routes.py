"""The Iceberg REST catalog, read-only, on OpenSharing's routes."""

import time

from aiohttp import web

from sharing_server.access.profiles import ICEBERG_ROUTE
from sharing_server.access.recipient import Grant
from sharing_server.api.context import event_of, grant_of, planning, recipient_of, state_of
from sharing_server.api.gateway_routes import addresses_of
from sharing_server.api.oauth_routes import exchange
from sharing_server.doors.iceberg.catalog import catalog_config, storage_config
from sharing_server.doors.iceberg.schemas import Json
from sharing_server.doors.iceberg.table import IcebergTable
from sharing_server.doors.s3.addresses import REGION
from sharing_server.doors.s3.faults import ReadOnly
from sharing_server.doors.s3.keys import issue_keys
from sharing_server.errors import NotFound
from sharing_server.scan.plain.engines import Engine
from sharing_server.scan.plain.snapshots import PlainTable

routes = web.RouteTableDef()

_V1 = f"{ICEBERG_ROUTE}/v1"
_NAMESPACES = _V1 + "/shares/{share:[^/]+}/namespaces"
_NAMESPACE = _NAMESPACES + "/{schema:[^/]+}"
_TABLE = _NAMESPACE + "/tables/{table:[^/]+}"
_NO_STORE = {"Cache-Control": "no-store"}
# Java's client renews a token by an exchange, and then gives its id and secret again.
_GRANT_TYPES = ("client_credentials", "urn:ietf:params:oauth:grant-type:token-exchange")


@routes.post(f"{_V1}/oauth/tokens")
async def iceberg_token(request: web.Request) -> web.Response:
    kind = "urn:ietf:params:oauth:token-type:access_token"
    return await exchange(request, _GRANT_TYPES, issued_token_type=kind)


@routes.get(f"{_V1}/config")
async def iceberg_config(request: web.Request) -> web.Response:
    recipient = await recipient_of(request)
    return web.json_response(catalog_config(recipient, request.query.get("warehouse")))


@routes.get(_NAMESPACES)
async def iceberg_namespaces(request: web.Request) -> web.Response:
    recipient, share = await recipient_of(request), request.match_info["share"]
    if parent := request.query.get("parent"):
        recipient.schema(share, parent)
        return web.json_response({"namespaces": []})
    schemas = recipient.share(share).schemas.values()
    return web.json_response({"namespaces": [[schema.name] for schema in schemas]})


@routes.get(_NAMESPACE)
async def iceberg_namespace(request: web.Request) -> web.Response:
    names = request.match_info
    schema = (await recipient_of(request)).schema(names["share"], names["schema"])
    if request.method == "HEAD":
        return web.Response(status=204)
    return web.json_response({"namespace": [schema.name], "properties": {}})


@routes.get(_NAMESPACE + "/tables")
async def iceberg_tables(request: web.Request) -> web.Response:
    names = request.match_info
    schema = (await recipient_of(request)).schema(names["share"], names["schema"])
    tables = [table for table in await schema.tables() if "url" in table.options.access_modes]
    identifiers = [{"namespace": [schema.name], "name": table.name} for table in tables]
    return web.json_response({"identifiers": identifiers})


@routes.get(_TABLE)
async def iceberg_load_table(request: web.Request) -> web.Response:
    grant = await grant_of(request)
    if request.method == "HEAD":
        return web.Response(status=204)
    # The keys come first, so that the version is the latest at some time after their issue.
    credentials, event = _credentials(request, grant), event_of(request)
    async with planning(request, grant) as table:
        iceberg = IcebergTable(
            PlainTable(table, Engine.ICEBERG, time.time()), credentials["prefix"]
        )
        with_history = request.query.get("snapshots") != "refs"
        location, metadata = await table.attempt(lambda: iceberg.load(with_history=with_history))
    event.first_version = event.last_version = metadata["last-sequence-number"] - 1
    reply = {"metadata-location": location, "metadata": metadata, "config": credentials["config"]}
    return web.json_response(reply | {"storage-credentials": [credentials]}, headers=_NO_STORE)


@routes.get(_TABLE + "/credentials")
async def iceberg_credentials(request: web.Request) -> web.Response:
    credentials = _credentials(request, await grant_of(request))
    return web.json_response({"storage-credentials": [credentials]}, headers=_NO_STORE)


@routes.post(_TABLE + "/metrics")
async def iceberg_metrics(request: web.Request) -> web.Response:
    await grant_of(request)
    return web.Response(status=204)


@routes.route("*", ICEBERG_ROUTE + r"/{rest:[\s\S]*}")
async def iceberg_other(request: web.Request) -> web.Response:
    await recipient_of(request)
    if request.method in ("GET", "HEAD"):
        raise NotFound("The catalog has no such route. Its config lists those that it has.")
    raise ReadOnly


def _credentials(request: web.Request, grant: Grant) -> Json:
    addresses, keys = addresses_of(request), issue_keys(state_of(request).keyring, grant.recipient)
    config = storage_config(addresses.origin, REGION, keys.id, keys.secret)
    return {"prefix": addresses.iceberg_root(grant.table), "config": config}
