"""Reads each table as a recipient would, through a server of its own on loopback."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import aiohttp
import orjson
from yarl import URL

from sharing_server.access.recipient import Recipient
from sharing_server.access.shares import SharedTable
from sharing_server.api.app import create_app
from sharing_server.api.context import Service
from sharing_server.api.server import bind, serving
from sharing_server.api.site import Site
from sharing_server.cli.trial_copies import try_copies
from sharing_server.delta.definition import Definition
from sharing_server.delta.values import ORDERED
from sharing_server.errors import BrokenTable, SharingError, Unsupported
from sharing_server.policy.policy import redaction_for_nobody, require_fitting, unrestricted
from sharing_server.protocol.call import Call
from sharing_server.protocol.client import CAPABILITIES_HEADER, Client
from sharing_server.protocol.metadata import metadata_reply
from sharing_server.protocol.query import Paging, SnapshotQuery
from sharing_server.protocol.snapshots import snapshot_reply
from sharing_server.rewrite.recipe import recipe_for
from sharing_server.telemetry.audit import AuditLog

_DELTA = "responseformat=delta;readerfeatures=deletionvectors,columnmapping,timestampntz"
_SPARK = Client.from_headers(
    {CAPABILITIES_HEADER: f"{_DELTA},typewidening,varianttype,variantshredding"}
)
_CLIENTS = {
    "Spark": _SPARK,
    "Python": Client.from_headers(
        {CAPABILITIES_HEADER: _DELTA, "user-agent": "Delta-Sharing-Python/"}
    ),
    "parquet-format clients": Client(),
}
_COMMON_TYPES = ORDERED | {"binary", "struct", "array", "map", "variant"}
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".svc")
_FETCH_SECONDS = 15


@dataclass(frozen=True)
class Finding:
    subject: str
    lines: Sequence[str]
    failed: bool = False
    warning: str | None = None


async def try_tables(site: Site, recipient: Recipient | None) -> AsyncIterator[Finding]:
    """Without a recipient, every table is read whole."""
    is_operator = recipient is None
    recipient = replace(recipient or Recipient("(check)", site.shares), allowed_ips=None)
    site.directory.add(recipient)
    listener = bind("127.0.0.1", 0)
    endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}{site.settings.endpoint}"
    async with serving(create_app(Service(site, AuditLog(Path(os.devnull)))), listener):
        for share in recipient.shares.values():
            for schema in share.schemas.values():
                tables = await schema.tables()
                for fault in schema.faults:
                    yield Finding(f"{share.name}.{schema.name}", [str(fault)], failed=True)
                if not tables and not schema.faults:
                    yield Finding(f"{share.name}.{schema.name}", ["no tables"])
                for table in tables:
                    if is_operator:
                        recipient.assume(table, unrestricted(table.options))
                    yield await _try_table(site, recipient, table, endpoint, is_operator)


async def _try_table(
    site: Site, recipient: Recipient, table: SharedTable, endpoint: str, is_operator: bool
) -> Finding:
    try:
        grant = await recipient.grant(table.share, table.schema, table.name)
        call = site.call(grant, _SPARK, endpoint)
        reply = await snapshot_reply(call, SnapshotQuery(paging=Paging(max_files=1)))
        lines = (await asyncio.to_thread(b"".join, reply.chunks)).splitlines()
        _, metadata, *files, _ = map(orjson.loads, lines)
        summary = _summary(call, reply.first_version, metadata["metaData"])
        require_fitting(table.options, definition := (await call.head()).definition)
        copies = await try_copies(call) if is_operator else None
        redaction = redaction_for_nobody(table.options)
        shown = recipe_for(definition, definition, redaction).definition if redaction else None
        readers = await _readers(call, shown)
        urls = [file["file"]["deltaSingleAction"]["add"]["path"] for file in files]
        await asyncio.gather(*map(_fetch, urls))
    except SharingError as error:
        return Finding(str(table), [str(error)], failed=True)
    return Finding(
        str(table),
        [*filter(None, (summary, readers, copies))],
        warning=_reach(call, urls[0]) if urls else None,
    )


def _summary(call: Call, version: int, metadata: dict[str, Any]) -> str:
    history = "history shared" if call.grant.policy.history_shared else "latest version only"
    return (
        f"version {version}, {metadata['numFiles']:,} files, {metadata['size']:,} bytes, {history}"
    )


async def _readers(call: Call, redacted: Definition | None) -> str:
    able, unable = [], []
    for name, client in _CLIENTS.items():
        try:
            if redacted:
                client.choose_format([redacted], has_vectors=False)
            else:
                await metadata_reply(replace(call, client=client), None)
            if client is not _SPARK:
                _require_common_types(redacted or (await call.head()).definition)
            able.append(name)
        except Unsupported as error:
            unable.append(f"Not by {name}: {error.message.partition(', which')[0]}.")
    return " ".join([f"Readable by {', '.join(able)}.", *unable])


def _require_common_types(definition: Definition) -> None:
    """No reader feature announces the other types, so such a table is served and then fails."""
    if others := definition.schema.types - _COMMON_TYPES:
        raise Unsupported(f"This table has columns of type {' and '.join(sorted(others))}")


async def _fetch(url: str) -> None:
    timeout = aiohttp.ClientTimeout(total=_FETCH_SECONDS)
    place = url.partition("?")[0]
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=False) as session,
            session.get(URL(url, encoded=True), headers={"Range": "bytes=0-3"}) as reply,
        ):
            if reply.status != 206:
                raise BrokenTable(f"The signed URL of {place} gave {reply.status} {reply.reason}.")
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = error.strerror if isinstance(error, OSError) else type(error).__name__
        raise BrokenTable(
            f"Cannot fetch the signed URL of {place}: {cause or 'timeout'}."
        ) from None


def _reach(call: Call, url: str) -> str | None:
    """A warning if only this network could fetch the URL."""
    remedy = "Set publicEndpoint or proxy under `storage`."
    if url.startswith(f"{call.endpoint}/files/"):
        if not call.settings.public_url:
            return None  # The URL will name whichever host the recipient used.
        url, remedy = call.settings.public_url, "Change publicUrl."
    host = URL(url).host or ""
    try:
        private = not ip_address(host).is_global
    except ValueError:
        private = "." not in host or host.endswith(_PRIVATE_SUFFIXES)
    if not private:
        return None
    return f"File URLs name the private address {host}, which outsiders cannot reach. {remedy}"
