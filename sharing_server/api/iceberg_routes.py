"""The Iceberg REST catalog, read-only, on OpenSharing's routes."""

import time
from contextlib import suppress
from urllib.parse import quote

from aiohttp import web

from sharing_server.access.profiles import ICEBERG_ROUTE
from sharing_server.access.recipient import Grant, Recipient
from sharing_server.api.context import (
    endpoint_of,
    event_of,
    grant_of,
    planning,
    recipient_of,
    state_of,
)
from sharing_server.api.gateway_routes import addresses_of
from sharing_server.api.oauth_routes import exchange, token_form
from sharing_server.api.routes import ICEBERG, Routes
from sharing_server.doors.iceberg.catalog import catalog_config, storage_config
from sharing_server.doors.iceberg.schemas import Json
from sharing_server.doors.iceberg.table import IcebergTable
from sharing_server.doors.s3.faults import ReadOnly
from sharing_server.doors.s3.keys import issue_keys
from sharing_server.errors import InvalidRequest, NotFound
from sharing_server.scan.engines.snapshots import EngineTable
from sharing_server.scan.reader import Engine

routes = Routes(ICEBERG, errors="iceberg")

_V1 = f"{ICEBERG_ROUTE}/v1"
_NAMESPACES = _V1 + "/shares/{share:[^/]+}/namespaces"
_NAMESPACE = _NAMESPACES + "/{schema:[^/]+}"
_TABLE = _NAMESPACE + "/tables/{table:[^/]+}"
_RENEWAL = "renewal of S3 keys"
_NO_STORE = {"Cache-Control": "no-store"}


@routes.add("POST", f"{_V1}/oauth/tokens", action="iceberg_token", admit=token_form)
async def iceberg_token(request: web.Request, form: dict[str, str]) -> web.Response:
    return await exchange(request, form)


@routes.add("GET HEAD", f"{_V1}/config", action="iceberg_config", admit=recipient_of)
async def iceberg_config(request: web.Request, recipient: Recipient) -> web.Response:
    return web.json_response(catalog_config(recipient, request.query.get("warehouse")))


@routes.add("GET HEAD", _NAMESPACES, action="iceberg_namespaces", admit=recipient_of)
async def iceberg_namespaces(request: web.Request, recipient: Recipient) -> web.Response:
    share = request.match_info["share"]
    if parent := request.query.get("parent"):
        recipient.schema(share, parent)
        return web.json_response({"namespaces": []})
    schemas = recipient.share(share).schemas.values()
    return web.json_response({"namespaces": [[schema.name] for schema in schemas]})


@routes.add("GET HEAD", _NAMESPACE, action="iceberg_namespace", admit=recipient_of)
async def iceberg_namespace(request: web.Request, recipient: Recipient) -> web.Response:
    names = request.match_info
    schema = recipient.schema(names["share"], names["schema"])
    if request.method == "HEAD":
        return web.Response(status=204)
    return web.json_response({"namespace": [schema.name], "properties": {}})


@routes.add("GET HEAD", _NAMESPACE + "/tables", action="iceberg_tables", admit=recipient_of)
async def iceberg_tables(request: web.Request, recipient: Recipient) -> web.Response:
    names = request.match_info
    schema = recipient.schema(names["share"], names["schema"])
    tables = [table for table in await schema.tables() if "url" in table.options.access_modes]
    identifiers = [{"namespace": [schema.name], "name": table.name} for table in tables]
    return web.json_response({"identifiers": identifiers})


@routes.add("GET HEAD", _TABLE, action="iceberg_load_table", admit=grant_of, limit=planning)
async def iceberg_load_table(request: web.Request, grant: Grant) -> web.Response:
    if request.method == "HEAD":
        return web.Response(status=204)
    # The keys come first, so that the version is the latest at some time after their issue.
    credentials, event = _credentials(request, grant, time.time()), event_of(request)
    table, reader = state_of(request).granted_table(grant), Engine.ICEBERG.reader(time.time())
    iceberg = IcebergTable(EngineTable(table, reader), credentials["prefix"])
    with_history = request.query.get("snapshots") != "refs"
    agent = request.headers.get("User-Agent", "")
    location, metadata = await table.attempt(
        lambda: iceberg.load(with_history=with_history, agent=agent), may_copy=True
    )
    event.first_version = event.last_version = metadata["last-sequence-number"] - 1
    reply = {"metadata-location": location, "metadata": metadata, "config": credentials["config"]}
    return web.json_response(reply | {"storage-credentials": [credentials]}, headers=_NO_STORE)


@routes.add("GET HEAD", _TABLE + "/credentials", action="iceberg_credentials", admit=grant_of)
async def iceberg_credentials(request: web.Request, grant: Grant) -> web.Response:
    # Keys that replace others keep their time, so that a running query keeps its version.
    issued, earlier = time.time(), request.query.get("replacing", "")
    with suppress(InvalidRequest):
        issued = state_of(request).keyring.open(_RENEWAL, grant.binding, earlier)["issued"]
    credentials = _credentials(request, grant, issued)
    return web.json_response({"storage-credentials": [credentials]}, headers=_NO_STORE)


@routes.add("POST", _TABLE + "/metrics", action="iceberg_metrics", admit=grant_of)
async def iceberg_metrics(request: web.Request, grant: Grant) -> web.Response:
    return web.Response(status=204)


@routes.add("*", ICEBERG_ROUTE + r"/{rest:[\s\S]*}", action="iceberg_other", admit=recipient_of)
async def iceberg_other(request: web.Request, recipient: Recipient) -> web.Response:
    if request.method in ("GET", "HEAD"):
        raise NotFound("The catalog has no such route. Its config lists those that it has.")
    raise ReadOnly


def _credentials(request: web.Request, grant: Grant, issued: float) -> Json:
    state, addresses = state_of(request), addresses_of(request)
    keys = issue_keys(state.keyring, grant.recipient, issued)
    lifetime = state.settings.pre_signed_url_timeout_seconds
    sealed = state.keyring.seal(_RENEWAL, grant.binding, {"issued": issued}, lifetime)
    share, schema, table = (quote(name, safe="") for name in grant.table.names)
    path = f"{_V1}/shares/{share}/namespaces/{schema}/tables/{table}/credentials"
    config = storage_config(
        addresses.origin, keys, f"{endpoint_of(request)}{path}?replacing={sealed}"
    )
    return {"prefix": addresses.iceberg_root(grant.table), "config": config}
