"""The read-only S3 gateway, for Delta tables by path and for the files of the Iceberg catalog."""

from collections.abc import Callable
from email.utils import formatdate
from hashlib import sha256

from aiohttp import web
from yarl import URL

from sharing_server.access.recipient import Grant, Recipient
from sharing_server.api.context import (
    admit,
    endpoint_of,
    event_of,
    planning,
    recipient_of,
    state_of,
)
from sharing_server.api.file_sending import send_file
from sharing_server.api.routes import ICEBERG, S3, Routes
from sharing_server.config.recipients import utc_text
from sharing_server.config.settings import Settings
from sharing_server.doors.content import Content
from sharing_server.doors.iceberg.table import IcebergTable
from sharing_server.doors.s3.addresses import (
    DELTA_FOLDER,
    ICEBERG_FOLDER,
    REGION,
    Addresses,
    base_path,
    names_in,
)
from sharing_server.doors.s3.delta_table import GatewayTable, Listed
from sharing_server.doors.s3.faults import BadSignature, ReadOnly, document, element
from sharing_server.doors.s3.keys import KeyHolder, holders_of, issue_keys
from sharing_server.doors.s3.listing import ListQuery, Tree
from sharing_server.doors.s3.signatures import Signature
from sharing_server.errors import InvalidRequest, MalformedRequest, NotFound
from sharing_server.scan.engines.snapshots import EngineTable
from sharing_server.scan.reader import Engine

routes = Routes(S3)
delta_objects = Routes(S3, errors="s3")
iceberg_objects = Routes(ICEBERG, errors="s3")
bucket = Routes(S3, errors="s3")

_OTHER_CALLS = {"acl", "attributes", "partNumber", "tagging", "torrent", "uploadId", "versionId"}


async def _key_holder(request: web.Request) -> KeyHolder:
    """Checks the signature, over the host and path that the client saw, and refuses any write."""
    state, public = state_of(request), URL(state_of(request).settings.public_url or "")
    path, _, query = request.raw_path.partition("?")
    prefix = public.raw_path.rstrip("/")
    paths = [prefix + path]
    if path == "/":
        paths.append("/".join(prefix.split("/")[:2]))
    hosts = [request.headers.get("Host", ""), *filter(None, [public.host_port_subcomponent])]
    if request.method not in ("GET", "HEAD"):
        raise ReadOnly
    signature = Signature.of(request.method, paths, query, request.headers, hosts)
    holders = holders_of(state.keyring, state.authenticator, signature.key_id)
    if (holder := next((each for each in holders if signature.is_by(each.secret)), None)) is None:
        raise BadSignature(
            "SignatureDoesNotMatch",
            "The signature is wrong, or these keys have ended. Get new ones from /s3-access.",
        )
    admit(request, holder.recipient)
    return holder


@routes.add("GET HEAD", "/s3-access", action="gateway_keys", admit=recipient_of)
async def gateway_keys(request: web.Request, recipient: Recipient) -> web.Response:
    keys = issue_keys(state_of(request).keyring, recipient)
    addresses = addresses_of(request)
    reply = {
        "endpoint": addresses.origin,
        "region": REGION,
        "root": addresses.delta_root,
        "accessKeyId": keys.id,
        "secretAccessKey": keys.secret,
        "expirationTime": utc_text(keys.expires) if keys.expires else None,
    }
    return web.json_response(reply, headers={"Cache-Control": "no-store"})


@delta_objects.add(
    "*", f"/{DELTA_FOLDER}" + r"{key:(/[\s\S]*)?}", action="s3_delta_object", admit=_key_holder
)
async def s3_delta_object(request: web.Request, holder: KeyHolder) -> web.StreamResponse:
    match request.match_info["key"].split("/", 4):
        case ["", share, schema, table, key]:
            grant = await _grant(request, holder, (share, schema, table))
            return await _send_object(request, holder, grant, Engine.DELTA, GatewayTable, key)
    raise NotFound("There is no such key.")


@iceberg_objects.add(
    "*",
    f"/{ICEBERG_FOLDER}" + r"/{folder}/{key:[\s\S]*}",
    action="s3_iceberg_object",
    admit=_key_holder,
)
async def s3_iceberg_object(request: web.Request, holder: KeyHolder) -> web.StreamResponse:
    key = request.match_info["key"]
    grant = await _grant(request, holder, names_in(request.match_info["folder"]))
    root = addresses_of(request).iceberg_root(grant.table)
    return await _send_object(
        request, holder, grant, Engine.ICEBERG, lambda t: IcebergTable(t, root), key
    )


@bucket.add("*", "", action="s3_bucket", admit=_key_holder)
async def s3_bucket(request: web.Request, holder: KeyHolder) -> web.Response:
    addresses = addresses_of(request)
    if request.method == "HEAD":
        return web.Response(headers={"x-amz-bucket-region": REGION})
    if "location" in request.query:  # For this region, S3 names none.
        return web.Response(body=document("LocationConstraint", ""), content_type="application/xml")

    async def list_table(
        names: tuple[str, str, str], prefix: str, after: str, most: int
    ) -> list[Listed]:
        async with planning(request, await _grant(request, holder, names)) as table:
            delta = GatewayTable(EngineTable(table, Engine.DELTA.reader(holder.issued)))
            return await table.attempt(lambda: delta.objects(prefix, after, most), may_copy=True)

    tree = Tree(addresses.delta_prefix, holder.recipient, list_table)
    body = await tree.listing(addresses.bucket, ListQuery.parse(request.query))
    return web.Response(body=body, content_type="application/xml")


def bucket_paths(settings: Settings) -> list[str]:
    """Gives the paths of the bucket itself. Behind a proxy's path prefix, that is the root."""
    own = "/" + base_path(settings.endpoint).split("/")[1]
    has_prefix = settings.public_url and URL(settings.public_url).path != "/"
    return ["/"] if has_prefix else [own, f"{own}/"]


def addresses_of(request: web.Request) -> Addresses:
    try:
        return Addresses.of(endpoint_of(request), state_of(request).settings.endpoint)
    except ValueError:
        raise MalformedRequest("The Host header is not a host name.") from None


async def _grant(request: web.Request, holder: KeyHolder, names: tuple[str, str, str]) -> Grant:
    event = event_of(request)
    event.share, event.schema, event.table = names
    return await holder.recipient.grant(*names)


async def _send_object(
    request: web.Request,
    holder: KeyHolder,
    grant: Grant,
    engine: Engine,
    opened: Callable[[EngineTable], GatewayTable | IcebergTable],
    key: str,
) -> web.StreamResponse:
    if others := _OTHER_CALLS.intersection(request.query):
        raise InvalidRequest(f"The gateway does not support {min(others)}.")
    state = state_of(request)
    async with planning(request, grant) as table:
        if state_of(request) is not state:  # Access may have ended while it queued.
            holder = await _key_holder(request)
            table = state_of(request).granted_table(
                await holder.recipient.grant(*grant.table.names)
            )
        objects = opened(EngineTable(table, engine.reader(holder.issued)))
        found = await table.attempt(lambda: objects.object(key), may_copy=True)
    if isinstance(found, Content):
        tag, modified = found.tag, found.modified_ms
    else:  # The store's own tag differs between the replicas of a local folder.
        tag = sha256(f"{key}{found.file.size}".encode()).hexdigest()[:32]
        modified = found.file.modified_ms
    # With a dash, no client takes the tag for an MD5 to check the bytes against.
    headers = {"ETag": f'"{tag}-1"', "Last-Modified": formatdate(modified // 1000, usegmt=True)}
    if not _matches(request.headers.get("If-Match", "*"), headers["ETag"]):
        return web.Response(
            status=412, body=document("Error", element("Code", "PreconditionFailed"))
        )
    if _matches(request.headers.get("If-None-Match", ""), headers["ETag"]):
        return web.Response(status=304, headers=headers)
    return await send_file(request, found, headers)


def _matches(condition: str, tag: str) -> bool:
    return any(each.strip(' "') in ("*", tag.strip('"')) for each in condition.split(","))
