"""The lines of a reply that describe the table, and the line that ends it."""

import json
from collections.abc import Mapping
from typing import Any

from sharing_server.access.recipient import Grant
from sharing_server.delta.actions.file_set import Totals
from sharing_server.delta.configuration import Protocol, TableConfiguration
from sharing_server.doors.sharing.client import Format
from sharing_server.doors.sharing.directories import access_fields

_WITHHELD_SETTINGS = (
    "io.unitycatalog.tableid",
    # Clients rebuild a log that has no commitInfo, and would fail looking for timestamps in it.
    "delta.enableincommittimestamps",
    "delta.incommittimestampenablementversion",
    "delta.incommittimestampenablementtimestamp",
)
# Spark fails without a size, or queries every file to add one up. This is what it takes by itself
# for a size that it does not know: `spark.sql.defaultSizeInBytes`.
_UNKNOWN_SIZE = 2**63 - 1


def protocol_line(format: Format, protocol: Protocol, version: int | None = None) -> bytes:
    if format is Format.PARQUET:
        return _line("protocol", {"minReaderVersion": 1})
    action: dict[str, Any] = {
        "minReaderVersion": protocol.reader_version,
        "minWriterVersion": protocol.writer_version,
    }
    # Even an empty list is an error under the older protocol versions.
    if protocol.reader_version >= 3:
        action["readerFeatures"] = sorted(protocol.reader_features)
    if protocol.writer_version >= 7:
        action["writerFeatures"] = sorted(protocol.writer_features)
    return _line("protocol", {"version": version, "deltaProtocol": action})


def metadata_line(
    format: Format,
    configuration: TableConfiguration,
    grant: Grant,
    version: int | None = None,
    totals: Totals | None = None,
    *,
    needs_size: bool = False,
    window_date: str | None = None,
) -> bytes:
    logged = configuration.metadata
    action = {
        "id": grant.policy.table_id(configuration.id),
        "name": logged.get("name"),
        "description": grant.table.comment or logged.get("description"),
        "partitionColumns": logged.get("partitionColumns") or [],
    }
    wrapper = {
        "version": version,
        "size": totals.size if totals else _UNKNOWN_SIZE if needs_size else None,
        "numFiles": totals.files if totals else None,
        "windowDate": window_date,
        **access_fields(grant.table),
    }
    if format is Format.PARQUET:
        has_feed = grant.policy.history_shared and configuration.change_feed_enabled
        action["format"] = {"provider": "parquet"}
        action["schemaString"] = _plain_schema(configuration.schema.text)
        action["configuration"] = {"enableChangeDataFeed": "true"} if has_feed else {}
        return _line("metaData", action | wrapper)
    action["format"] = {"provider": "parquet", "options": {}}
    action["schemaString"] = configuration.schema.text
    action["configuration"] = {
        key: value
        for key, value in sorted(configuration.properties.items())
        if value is not None and key.lower() not in _WITHHELD_SETTINGS
    }
    action["createdTime"] = logged.get("createdTime")
    return _line("metaData", {**wrapper, "deltaMetadata": _present(action)})


def end_stream_line(
    expires_ms: int | None, page_token: str | None, refresh_token: str | None = None
) -> bytes:
    return _line(
        "endStreamAction",
        {
            "refreshToken": refresh_token,
            "nextPageToken": page_token,
            "minUrlExpirationTimestamp": expires_ms,
        },
    )


def error_line(message: str, status: int) -> bytes:
    """Ends a reply that has failed midway. Spark retries or not by the status, as for a reply's."""
    return _line("endStreamAction", {"errorMessage": message, "httpStatusErrorCode": status})


def _plain_schema(text: str) -> str:
    """Gives the schema for the parquet format, where a top-level field keeps only its comment."""
    schema = json.loads(text)
    for field in schema["fields"]:
        field["metadata"] = _present({"comment": (field.get("metadata") or {}).get("comment")})
    return json.dumps(schema, separators=(",", ":"), ensure_ascii=False)


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _line(name: str, fields: Mapping[str, Any]) -> bytes:
    # orjson cannot escape to ASCII, and clients split lines at characters such as U+2028.
    return json.dumps({name: _present(fields)}, separators=(",", ":")).encode() + b"\n"
