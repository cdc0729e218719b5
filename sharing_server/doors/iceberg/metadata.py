"""A table's metadata file (Iceberg specification, "Table Metadata").

Each Delta version is a snapshot without a parent, that overwrites the table. Engines can travel to
one, and refuse to read the difference between two, which they would get wrong.
"""

import json
from collections.abc import Sequence
from datetime import date
from hashlib import sha256
from uuid import UUID

from sharing_server.delta.schema.columns import Column
from sharing_server.doors.iceberg.schemas import Json, iceberg_schema, name_mapping
from sharing_server.scan.engines.history import Version
from sharing_server.scan.engines.snapshots import EngineSnapshot

_FIRST_SNAPSHOT_ID = 10**12
_LAST_UNUSED_PARTITION_ID = 999


def snapshot_id(version: int) -> int:
    """Gives the Iceberg snapshot id of a Delta version.

    It ends in the version, but cannot be taken for it, and is never 0.
    """
    return _FIRST_SNAPSHOT_ID + version


def table_uuid(snapshot: EngineSnapshot) -> str:
    return snapshot.table.uuid_of(snapshot.configuration)


def day_number(day: date | None) -> int:
    """Gives a day as it stands in an object's name: its ordinal, or 0 for none."""
    return day.toordinal() if day else 0


def listable(history: Sequence[Version]) -> Sequence[Version]:
    """Gives the versions since a partition column last had another type.

    Polars could read none else.
    """
    current = history[-1].configuration.schema

    def fits(column: Column) -> bool:
        now = current.find([column.name]) or column
        return (now.type, now.parameters) == (column.type, column.parameters)

    for index in reversed(range(len(history))):
        if not all(map(fits, history[index].configuration.partition_columns)):
            return history[index + 1 :]
    return history


def table_metadata(snapshot: EngineSnapshot, history: Sequence[Version], location: str) -> Json:
    current, last = iceberg_schema(snapshot.configuration), history[-1]
    schemas = [iceberg_schema(version.configuration) for version in history]
    distinct = list({id(schema): schema for schema in schemas}.values())
    # Engines read bounds in the current types, so a version with other types gets none.
    kinds = {id(schema): "b" if schema.has_types_of(current) else "n" for schema in distinct}
    snapshots, time = [], 0
    for version, schema in zip(history, schemas, strict=True):
        name = f"snap-{version.number}-{day_number(snapshot.today)}{kinds[id(schema)]}.avro"
        time = max(time, version.timestamp)
        snapshots.append(
            {
                "snapshot-id": snapshot_id(version.number),
                "sequence-number": version.number + 1,
                "timestamp-ms": time,
                "schema-id": schema.json["schema-id"],
                "manifest-list": f"{location}/metadata/{name}",
                "summary": {"operation": "overwrite", "delta-version": str(version.number)},
            }
        )
    specs = {schema.spec_id: schema.partition_fields for schema in distinct}
    partition_ids = [field["field-id"] for fields in specs.values() for field in fields]
    comment = snapshot.description or last.configuration.metadata.get("description")
    return {
        "format-version": 2,
        "table-uuid": table_uuid(snapshot),
        "location": location,
        "last-sequence-number": last.number + 1,
        "last-updated-ms": time,
        "last-column-id": max(id for schema in distinct for id in schema.ids.values()),
        "schemas": list({schema.json["schema-id"]: schema.json for schema in distinct}.values()),
        "current-schema-id": current.json["schema-id"],
        "partition-specs": [{"spec-id": id, "fields": fields} for id, fields in specs.items()],
        "default-spec-id": current.spec_id,
        "last-partition-id": max(partition_ids, default=_LAST_UNUSED_PARTITION_ID),
        "sort-orders": [{"order-id": 0, "fields": []}],
        "default-sort-order-id": 0,
        "properties": {
            "schema.name-mapping.default": json.dumps(name_mapping(distinct)),
            # Or Spark would answer min() and max() from bounds, which are wider than the values.
            "write.metadata.metrics.default": "counts",
            **({"comment": comment} if isinstance(comment, str) and comment else {}),
        },
        "current-snapshot-id": snapshot_id(last.number),
        "refs": {"main": {"snapshot-id": snapshot_id(last.number), "type": "branch"}},
        "snapshots": snapshots,
        "snapshot-log": [
            {key: s[key] for key in ("snapshot-id", "timestamp-ms")} for s in snapshots
        ],
        "metadata-log": [],
    }


def metadata_name(snapshot: EngineSnapshot, versions: int, content: bytes) -> str:
    """Gives the name of a metadata file.

    ClickHouse wants a number and a UUID. The UUID holds what it takes to write the file again.
    """
    digits = f"{versions:08x}{day_number(snapshot.today):08x}{sha256(content).hexdigest()[:16]}"
    return f"{snapshot.version:05}-{UUID(digits)}.metadata.json"
