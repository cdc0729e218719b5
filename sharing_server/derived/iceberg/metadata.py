"""An Iceberg table's metadata, and the steps by which a derived log catches up with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from sharing_server.errors import UnsupportedTable

Json = Mapping[str, Any]

_FORMAT_VERSIONS = (1, 2, 3)
_MOST_SNAPSHOTS = 100
"""How many snapshots become a version each. Any before them are one version together."""


@dataclass(frozen=True)
class Step:
    """One state of the table that is to become a version, unless the log has it already."""

    snapshot_id: int | None
    """None for a table without a snapshot."""
    logged_at: int
    """The time of the snapshot's entry in `snapshot-log`. After a rollback it has several."""
    schema: Json
    schemas: Sequence[Json]
    """The schemas that its files may have been written under, oldest first."""


class TableMetadata:
    """A metadata file of any format version ("Table Metadata")."""

    def __init__(self, json: Json) -> None:
        if json["format-version"] not in _FORMAT_VERSIONS:
            raise UnsupportedTable(
                f"This Iceberg table has format version {json['format-version']}, which this "
                "server does not know. The provider must upgrade the server."
            )
        self._json = json
        self.uuid: str = json.get("table-uuid") or ""
        self.last_column_id: int = json["last-column-id"]
        schemas = json.get("schemas") or [json["schema"]]
        self._schemas = {schema.get("schema-id", 0): schema for schema in schemas}
        self._schema = self._schemas[json.get("current-schema-id", max(self._schemas))]
        specs = json.get("partition-specs") or [{"spec-id": 0, "fields": json["partition-spec"]}]
        self.specs: dict[int, Sequence[Json]] = {spec["spec-id"]: spec["fields"] for spec in specs}
        self.default_spec_id: int = json.get("default-spec-id", 0)
        self.snapshots: dict[int, Json] = {s["snapshot-id"]: s for s in json.get("snapshots") or ()}

    @property
    def has_every_schema(self) -> bool:
        """Whether no schema has been expired, so that every rename shows."""
        return sorted(self._schemas) == [*range(len(self._schemas))]

    @cached_property
    def schemas(self) -> list[Json]:
        return [self._schemas[id] for id in sorted(self._schemas)]

    @cached_property
    def name_mapping(self) -> Sequence[Json] | None:
        """The ids of the columns of files that have none ("Name Mapping Serialization")."""
        text = (self._json.get("properties") or {}).get("schema.name-mapping.default")
        return orjson.loads(text) if text else None

    def identity_positions(self, spec_id: int) -> dict[int, int]:
        """Gives the place in a spec's partitions of each column that is there as it is, by id."""
        fields = enumerate(self.specs[spec_id])
        return {f["source-id"]: place for place, f in fields if f["transform"] == "identity"}

    def is_unpartitioned(self, spec_id: int) -> bool:
        return all(field["transform"] == "void" for field in self.specs[spec_id])

    @cached_property
    def current(self) -> Step:
        id = self._json.get("current-snapshot-id")
        log = self._json.get("snapshot-log") or [{"timestamp-ms": 0}]
        return Step(None if id == -1 else id, log[-1]["timestamp-ms"], self._schema, self.schemas)

    def steps_after(self, snapshot_id: int | None, logged_at: int) -> Iterator[Step]:
        """Yields the states that the table has had since one, as far as they are not expired.

        They come from `snapshot-log`, and not from the snapshots' parents: that has rollbacks too,
        and none of the states that only a branch has had. Each changes the schema or the rows.
        """
        log = [(e["snapshot-id"], e["timestamp-ms"]) for e in self._json.get("snapshot-log") or ()]
        if (snapshot_id, logged_at) in log:
            later = log[len(log) - log[::-1].index((snapshot_id, logged_at)) :]
        else:
            later = [entry for entry in log if entry[1] > logged_at]
        has_own_schema = True
        for id, at in [entry for entry in later if entry[0] in self.snapshots][-_MOST_SNAPSHOTS:]:
            snapshot, schema, schemas = self.snapshots[id], self._schema, self.schemas
            # A rollback brings back a snapshot's rows, but not its schema.
            has_own_schema &= snapshot["timestamp-ms"] == at
            has_own_schema &= snapshot.get("schema-id") in self._schemas
            if has_own_schema:
                schema = self._schemas[snapshot["schema-id"]]
                schemas = schemas[: schemas.index(schema) + 1]
            if snapshot_id is None or snapshot.get("parent-snapshot-id"):  # Else it is all new.
                yield Step(snapshot_id, logged_at, schema, schemas)
            yield Step(snapshot_id := id, logged_at := at, schema, schemas)
        yield self.current

    def only_rearranges(self, earlier_id: int | None, snapshot_id: int | None) -> bool:
        """Whether a snapshot has the very rows of another, as after a compaction."""
        snapshot = self.snapshots.get(snapshot_id or 0, {})
        is_replacement = (snapshot.get("summary") or {}).get("operation") == "replace"
        follows = snapshot.get("parent-snapshot-id") == earlier_id
        return snapshot_id == earlier_id or (is_replacement and follows)
