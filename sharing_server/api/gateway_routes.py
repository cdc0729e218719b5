"""The read-only S3 gateway, for Delta tables by path and for the files of the Iceberg catalog."""

import re
from collections.abc import Callable
from datetime import datetime
from email.utils import format_datetime

from aiohttp import web
from yarl import URL

from sharing_server.access.read_terms import reading_of
from sharing_server.access.recipient import Grant, Recipient
from sharing_server.api.context import (
    admit,
    endpoint_of,
    event_of,
    planning,
    recipient_of,
    state_of,
)
from sharing_server.api.failures import is_signed_for_s3
from sharing_server.api.file_sending import send_file
from sharing_server.api.routes import ICEBERG, S3, Routes
from sharing_server.config.recipients import utc_text
from sharing_server.config.settings import Settings
from sharing_server.doors.content import Content
from sharing_server.doors.extended_file import ExtendedFile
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
from sharing_server.doors.s3.faults import (
    BadSignature,
    InvalidArgument,
    ReadOnly,
    UnsupportedCall,
    document,
    status_xml,
)
from sharing_server.doors.s3.keys import KeyHolder, holders_of, issue_keys
from sharing_server.doors.s3.listing import ListQuery, Tree, buckets_xml, moment_in_range
from sharing_server.doors.s3.signatures import OldSignature, Signature
from sharing_server.errors import InvalidRequest, MalformedRequest, NotFound
from sharing_server.scan.engines.files import EngineFile
from sharing_server.scan.engines.snapshots import EngineTable
from sharing_server.scan.reader import Engine

routes = Routes(S3)
delta_objects = Routes(S3, errors="s3")
iceberg_objects = Routes(ICEBERG, errors="s3")
bucket = Routes(S3, errors="s3")
origin = Routes(S3)

# For this region, S3 names no location.
_EMPTY_ANSWERS = {"location": "LocationConstraint", "versioning": "VersioningConfiguration"}
_INVALID_RANGE = status_xml("InvalidRange", "The range starts after the object's end.")
_OTHER_CALLS = {"acl", "attributes", "tagging", "torrent", "uploadId", "versionId"}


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
    signature: Signature | OldSignature
    if "AWSAccessKeyId" in request.query:
        is_object = "key" in request.match_info
        signature = OldSignature.of(request.method, paths, request.query, is_object=is_object)
    else:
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
    for call, name in _EMPTY_ANSWERS.items():
        if call in request.query:
            return _xml(document(name, ""))

    async def list_table(
        names: tuple[str, str, str], prefix: str, after: str, most: int
    ) -> list[Listed]:
        async with planning(request, await _grant(request, holder, names)) as table:
            delta = GatewayTable(EngineTable(table, Engine.DELTA.reader(holder.issued)))
            return await table.attempt(lambda: delta.objects(prefix, after, most), may_copy=True)

    tree = Tree(addresses.delta_prefix, holder.recipient, list_table)
    return _xml(await tree.listing(addresses.bucket, ListQuery.parse(request.query)))


async def _key_holder_at_the_origin(request: web.Request) -> KeyHolder:
    if not is_signed_for_s3(request):  # Most likely a profile's endpoint lacks its path.
        raise web.HTTPNotFound
    return await _key_holder(request)


@origin.add("GET", "/", action="s3_buckets", admit=_key_holder_at_the_origin)
async def s3_buckets(request: web.Request, holder: KeyHolder) -> web.Response:
    return _xml(buckets_xml(addresses_of(request).bucket))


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
        raise UnsupportedCall(min(others))
    state = state_of(request)
    async with planning(request, grant) as table:
        if state_of(request) is not state:  # Access may have ended while it queued.
            holder = await _key_holder(request)
            table = state_of(request).granted_table(
                await holder.recipient.grant(*grant.table.names)
            )
        objects = opened(EngineTable(table, engine.reader(holder.issued)))
        found = await table.attempt(lambda: objects.object(key), may_copy=True)
    try:
        return await _answer(request, key, found)
    finally:
        file, event = (
            found.original if isinstance(found, ExtendedFile) else found,
            event_of(request),
        )
        if isinstance(file, EngineFile) and event.bytes:
            event.first_version = event.last_version = file.version
            event.reading = reading_of("files", table.grant, file.version, file.schema)


async def _answer(
    request: web.Request, key: str, found: Content | EngineFile | ExtendedFile
) -> web.StreamResponse:
    """Answers GetObject or HeadObject, under the request's conditions."""
    about = Listed.of(key, found)
    modified = moment_in_range(about.modified_ms).replace(microsecond=0)
    headers = {"ETag": about.etag, "Last-Modified": format_datetime(modified, usegmt=True)}

    def is_unchanged(tags: str, since: datetime | None) -> bool | None:
        """Whether the object meets a condition, if there is one. Tags go before times."""
        if tags in request.headers:
            named = {_bare(each) for each in request.headers[tags].split(",")}
            return not named.isdisjoint({"*", _bare(about.etag)})
        return None if since is None else modified <= since

    if is_unchanged("If-Match", request.if_unmodified_since) is False:
        return _xml(status_xml("PreconditionFailed", "The object has changed."), status=412)
    if is_unchanged("If-None-Match", request.if_modified_since):
        return web.Response(status=304, headers=headers)
    content = found.stored if isinstance(found, EngineFile) else found
    if "partNumber" not in request.query:
        return await send_file(
            request, content, headers, past_the_end=_INVALID_RANGE, is_billed=True
        )
    if "Range" in request.headers:
        raise InvalidRequest("Give partNumber or Range, not both.")
    if not re.fullmatch(r"[1-9][0-9]{0,3}|10000", request.query["partNumber"]):
        raise InvalidArgument("partNumber must be a whole number from 1 to 10,000.")
    if request.query["partNumber"] != "1":
        return _xml(status_xml("InvalidPartNumber", "Every object has one part."), status=416)
    headers["x-amz-mp-parts-count"] = "1"
    return await send_file(request, content, headers, wanted=slice(0, None), is_billed=True)


def _bare(etag: str) -> str:
    """Gives an ETag without its quotes, or the mark of a weak one that a proxy may have added."""
    return etag.strip().removeprefix("W/").strip('"')


def _xml(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/xml")
