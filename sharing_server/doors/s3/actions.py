"""The actions of the synthetic Delta log, as Arrow structs. Everything here blocks."""

import json
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.configuration import TIMESTAMP_NTZ, VARIANT, TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.skipping.portable_bounds import bounded_columns
from sharing_server.delta.statistics.struct_stats import (
    STATISTICS_COLUMNS,
    quoted_name,
    stats_as_json,
)
from sharing_server.rewrite.shown_schema import bare, edited
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.partitions import partition_value
from sharing_server.scan.engines.files import EngineBatch
from sharing_server.scan.engines.snapshots import EngineSnapshot
from sharing_server.text_columns import join

DATA_FOLDER = "data/"

_PARTS = ("elementType", "keyType", "valueType")
_RETENTION = dict.fromkeys(
    ("delta.deletedFileRetentionDuration", "delta.logRetentionDuration"), "interval 36500 days"
)
"""Without these, Spark refuses to travel back over a week, though every listed version is kept."""

_TEXTS, _MAP = pa.list_(pa.string()), pa.map_(pa.string(), pa.string())
ACTIONS = pa.schema(
    {
        "protocol": pa.struct(
            {
                **dict.fromkeys(("minReaderVersion", "minWriterVersion"), pa.int32()),
                **dict.fromkeys(("readerFeatures", "writerFeatures"), _TEXTS),
            }
        ),
        "metaData": pa.struct(
            {
                **dict.fromkeys(("id", "name", "description"), pa.string()),
                "format": pa.struct({"provider": pa.string(), "options": _MAP}),
                "schemaString": pa.string(),
                "partitionColumns": _TEXTS,
                "configuration": _MAP,
                "createdTime": pa.int64(),
            }
        ),
        "add": pa.struct(
            {
                "path": pa.string(),
                "partitionValues": _MAP,
                **dict.fromkeys(("size", "modificationTime"), pa.int64()),
                "dataChange": pa.bool_(),
                "stats": pa.string(),
            }
        ),
    }
)


def table_actions(snapshot: EngineSnapshot) -> list[dict[str, object]]:
    """Gives the protocol and metadata actions.

    Void columns are left out, as readers refuse them.
    """
    shown, logged = snapshot.configuration, snapshot.configuration.metadata
    protocol: dict[str, object] = {"minReaderVersion": 1, "minWriterVersion": 2}
    if features := sorted(shown.column_features & {TIMESTAMP_NTZ, VARIANT}):
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
        protocol |= {"readerFeatures": features, "writerFeatures": features}
    voids = dict.fromkeys(c.physical_path for c in shown.schema.walk() if c.type == "void")
    description = snapshot.description or logged.get("description")
    texts = {"id": snapshot.table_id, "name": logged.get("name"), "description": description}
    metadata = {
        **{key: text for key, text in texts.items() if isinstance(text, str)},
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(_as_stored(bare(edited(shown.schema, voids)))),
        "partitionColumns": [column.name for column in _partition_columns(shown)],
        "configuration": _RETENTION | _statistics_properties(shown),
        "createdTime": created if isinstance(created := logged.get("createdTime"), int) else 0,
    }
    return [{"protocol": protocol}, {"metaData": metadata}]


def _as_stored(kind: Any) -> Any:
    """Replaces the types that only Spark knows, in a schema's JSON, by those that files hold."""
    if isinstance(kind, str):
        return "string" if kind.startswith(("char(", "varchar(")) else kind
    if kind["type"] == "udt":
        return _as_stored(kind["sqlType"])
    if kind["type"] == "struct":
        return kind | {"fields": [f | {"type": _as_stored(f["type"])} for f in kind["fields"]]}
    return kind | {part: _as_stored(kind[part]) for part in _PARTS if part in kind}


def adds(batch: EngineBatch, shown: TableConfiguration) -> pa.StructArray:
    """Gives an add action for each file of a batch."""
    files, count = batch.files, len(batch)
    columns = [
        join(DATA_FOLDER, files["name"]),
        _partition_values(files, shown),
        files["size"],
        files["time"],
        pa.repeat(False, count),
        _statistics(batch, shown),
    ]
    return pa.StructArray.from_arrays(columns, fields=list(ACTIONS.field("add").type))


def _statistics(batch: EngineBatch, shown: TableConfiguration) -> pa.Array:
    """Gives each file's statistics as JSON.

    They are written anew, since the log's own text differs between a commit and its checkpoint.
    `deltalake`'s Arrow datasets take a missing bound for a null one and a missing count for 0, and
    then lose rows under a filter. So a file has the bounds of all the named columns, or of none.
    """
    members = {"numRecords": batch.records, "tightBounds": pa.repeat(False, len(batch))}
    is_complete = pa.repeat(True, len(batch))
    for each in batch.bounds:
        is_known = pc.or_(each.low.is_valid(), pc.equal(each.null_count, batch.records))
        is_complete = pc.and_(is_complete, is_known.fill_null(False))
    if names := [each.column.name for each in batch.bounds]:
        for key, part in (("minValues", "low"), ("maxValues", "high"), ("nullCount", "null_count")):
            columns = [getattr(each, part) for each in batch.bounds]
            members[key] = pa.StructArray.from_arrays(columns, names, mask=pc.invert(is_complete))
    return stats_as_json(pa.record_batch(members).to_struct_array(), shown.schema)


def _statistics_properties(shown: TableConfiguration) -> dict[str, str]:
    """Gives the table property that names the columns with bounds, unless those are all or none."""
    stored = [c for c in shown.schema.columns if c not in shown.partition_columns]
    names = [quoted_name(column.name) for column in bounded_columns(stored)]
    return {STATISTICS_COLUMNS: ",".join(names)} if 0 < len(names) < len(stored) else {}


def _partition_values(files: FileBatch, shown: TableConfiguration) -> pa.Array:
    columns = _partition_columns(shown)
    partitions, indices = files.partition_values()
    with reporting_file_faults("a partition value"):
        maps = [
            [(column.name, _partition_text(values.get(column.name), column)) for column in columns]
            for values in partitions
        ]
    return pa.array(maps, _MAP).take(indices)


def _partition_text(text: str | None, column: Column) -> str | None:
    return _padded(text, column) if text and column.type == "decimal" else text or None


@lru_cache(maxsize=4096)
def _padded(text: str, column: Column) -> str:
    """Gives a decimal with all the digits of its scale, as Delta's kernel takes no other."""
    return f"{partition_value(text, column).as_py():f}"


def _partition_columns(shown: TableConfiguration) -> list[Column]:
    return [column for column in shown.partition_columns if column.type != "void"]
