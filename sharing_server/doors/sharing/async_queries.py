"""Answers `/query`, with a query id for a client that can poll where the answer is not ready.

The id is the query itself, sealed, with its version fixed. So nothing is kept for it, and any
replica answers a poll: by planning the query again, which finds the load further along.
"""

import json
import time
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256

from cachetools import FIFOCache

from sharing_server.doors.sharing.billing import ReadPosition, digest_of
from sharing_server.doors.sharing.client import Client, Format
from sharing_server.doors.sharing.query import Fields, RangeQuery, parse_query
from sharing_server.doors.sharing.ranges import range_reply
from sharing_server.doors.sharing.refresh import Refresh
from sharing_server.doors.sharing.request import Reply, TableRequest
from sharing_server.doors.sharing.snapshots import snapshot_reply
from sharing_server.errors import InvalidRequest, NotFound, NotReady
from sharing_server.scan.spec import FixedVersions, VersionRange
from sharing_server.scan.versions import fix_versions

_PURPOSE = "query id"
_FIRST_WAIT_SECONDS = 1
_LONGEST_FIELDS = 3000  # The id goes into a URL, which may have 8 KiB.
_REMEMBERED_KEYS = 1000
_HINTS = ("jsonPredicateHints", "predicateHints", "limitHint")
_KEPT_FIELDS = (
    *("version", "timestamp", "startingVersion", "endingVersion", "includeHistoricalProtocol"),
    *("maxFiles", "includeRefreshToken", "refreshToken", *_HINTS),
)

_ids_by_key: FIFOCache[bytes, str] = FIFOCache(_REMEMBERED_KEYS)


@dataclass(frozen=True)
class _Query:
    """What a query id holds."""

    fields: str
    """The request's body, compressed."""
    versions: FixedVersions
    since: float
    formats: list[str]
    features: list[str]
    file_id_scheme: str | None
    """The query's `fileidhash` header, which Spark leaves out of its polls."""


async def query_reply(request: TableRequest, body: Fields) -> Reply:
    query, client = parse_query(body), request.client
    if given := _given_key(body):
        request = replace(request, query_key=digest_of(given))
    # Spark says that it can poll in every request, but does not for a range that is not paged.
    never_polls = client.is_spark and isinstance(query, RangeQuery) and not query.paging.max_files
    if not client.can_poll or never_polls or query.paging.token:
        return await _reply(request, body, None)

    key = _idempotency_key(request, body)
    if key and key in _ids_by_key:
        with suppress(NotFound):  # The id has expired.
            return (await query_info_reply(request, _ids_by_key[key], {}))[1]
    if isinstance(query, RangeQuery):
        versions = await fix_versions(request.granted, VersionRange(query.start, query.end))
    else:
        earlier = Refresh.open(request, query.refresh_token) if query.refresh_token else None
        versions = await fix_versions(request.granted, earlier or query.at)
    try:
        return await _reply(_waiting(request, _FIRST_WAIT_SECONDS), body, versions)
    except NotReady:
        id = _sealed(request, body, versions)
    if key:
        _ids_by_key[key] = id
    return _pending(request.client, id, versions)


async def query_info_reply(request: TableRequest, id: str, body: Fields) -> tuple[Client, Reply]:
    """Answers a poll, and gives the client as it described itself when it sent the query."""
    try:
        claims = request.keyring.open(_PURPOSE, request.granted.grant.binding, id)
    except InvalidRequest:
        raise NotFound(
            "This query id is not yours, or has expired. Send the query again."
        ) from None
    request = replace(request, query_key=ReadPosition.in_token(id).id)
    query = _Query(versions=FixedVersions(**claims.pop("versions")), **claims)
    client = replace(
        request.client,
        formats=frozenset(map(Format, query.formats)),
        features=frozenset(query.features),
        file_id_scheme=Format(query.file_id_scheme) if query.file_id_scheme else None,
    )
    paging = {name: body[name] for name in ("maxFiles", "pageToken") if body.get(name) is not None}
    fields = json.loads(zlib.decompress(urlsafe_b64decode(query.fields))) | paging
    # Polls wait longer and longer, since some planning has to be done within one of them.
    seconds = _FIRST_WAIT_SECONDS + max(0, time.time() - query.since) / 2
    try:
        reply = await _reply(
            _waiting(replace(request, client=client), seconds), fields, query.versions
        )
    except NotReady:
        return client, _pending(client, id, query.versions)
    return client, replace(reply, is_asynchronous=True)


async def _reply(request: TableRequest, body: Fields, versions: FixedVersions | None) -> Reply:
    if isinstance(query := parse_query(body), RangeQuery):
        return await range_reply(request, query, versions)
    return await snapshot_reply(request, query, versions)


def _waiting(request: TableRequest, seconds: float) -> TableRequest:
    return replace(request, granted=request.granted.within(seconds))


def _sealed(request: TableRequest, body: Fields, versions: FixedVersions) -> str:
    def compressed(names: set[str]) -> str:
        text = json.dumps({name: body[name] for name in sorted(names & body.keys())})
        return urlsafe_b64encode(zlib.compress(text.encode())).decode()

    sql = body.get("predicateHints")
    hints = (body.get("jsonPredicateHints"), *(sql if isinstance(sql, list) else [sql]))
    is_flat = not any(isinstance(each, list | dict) for each in (*hints, body.get("limitHint")))
    if not is_flat or len(fields := compressed({*_KEPT_FIELDS})) > _LONGEST_FIELDS:
        fields = compressed({*_KEPT_FIELDS} - {*_HINTS})  # A hint may always be ignored.
    client = request.client
    formats, features = sorted(client.formats), sorted(client.features)
    query = _Query(fields, versions, time.time(), [*formats], features, client.file_id_scheme)
    seconds = request.granted.settings.query_table_page_token_ttl_ms / 1000
    note = ReadPosition(request.query_key).as_note() if request.query_key else None
    binding = request.granted.grant.binding
    return request.keyring.seal(_PURPOSE, binding, asdict(query), seconds, note=note)


def _given_key(body: Fields) -> str | None:
    """Gives a query's idempotency key. Spark spells the field in its own way."""
    key = body.get("idempotencyKey") or body.get("idempotency_key")
    return key if isinstance(key, str) else None


def _idempotency_key(request: TableRequest, body: Fields) -> bytes | None:
    """Hashes a query's idempotency key with the query, its grant and its client."""
    if (key := _given_key(body)) is None:
        return None
    parts = (key, request.granted.grant.binding, request.client, parse_query(body))
    return sha256(ascii(parts).encode()).digest()


def _pending(client: Client, id: str, versions: FixedVersions) -> Reply:
    """Gives the reply that a query is pending.

    Spark demands a version with it, though the protocol does not.
    """
    line = json.dumps({"queryStatus": {"queryId": id, "status": "pending"}}).encode() + b"\n"
    format = Format.PARQUET if Format.PARQUET in client.formats else Format.DELTA
    return Reply(format, versions.first, versions.last, iter([line]), is_asynchronous=True)
