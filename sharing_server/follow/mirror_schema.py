"""A mirror's columns and partitions: the source's, in types that any Delta reader has."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.delta.schema.columns import Schema
from sharing_server.delta.schema.values import FLOATS
from sharing_server.follow.definition import Definition
from sharing_server.rows.raw_values import date_text, time_text

Partition = tuple[str | None, ...]
"""The logged value of each partition column."""

_STAND_INS = {"void": "string", "char": "string", "varchar": "string"}
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class MirrorSchema:
    """Fits a shared table's rows to a mirror, and sorts them into its partitions."""

    def __init__(self, definition: Definition, partitioned_by: Sequence[str]) -> None:
        self.text = json.dumps(_portable(json.loads(definition.plain_schema)))
        self.schema = Schema(self.text, mapped=False)
        self.partitioned_by = list(partitioned_by)
        self.partition_columns = [
            c for name in partitioned_by for c in self.schema.columns if c.name == name
        ]
        self.columns_with_floats = [
            column
            for column in self.schema.columns
            if any(part.type in FLOATS for part in column.walk())
            and column not in self.partition_columns
        ]
        self.arrow = arrow_schema(self.schema.columns)
        self._names_in_rows = definition.row_schema.names[: len(self.arrow)]

    def conformed(self, rows: pa.Table | pa.RecordBatch) -> pa.Table:
        """Gives rows in the mirror's names and types, without the columns of the change."""
        own = pa.table(rows).select(self._names_in_rows)
        return own.rename_columns(self.arrow.names).cast(self.arrow)

    def by_partition(self, rows: pa.Table) -> Iterator[tuple[Partition, pa.Table]]:
        if not len(rows):
            return
        # Columns go by number, as Arrow would read a name with a period as a path.
        keys = {str(number): rows[name] for number, name in enumerate(self.partitioned_by)}
        groups = [rows]
        if any(len(values.unique()) > 1 for values in keys.values()):
            numbered = pa.table({**keys, "row": pa.arange(0, len(rows))})
            lists = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
            groups = [rows.take(positions.values) for positions in lists["row_list"]]
        for group in groups:
            yield tuple(partition_text(group[name][0]) for name in self.partitioned_by), group


def partition_text(value: pa.Scalar) -> str | None:
    """Writes a value in its one spelling (Delta protocol, "Partition Value Serialization")."""
    kind = value.type
    if not value.is_valid:
        return None
    if pa.types.is_timestamp(kind):
        text = time_text(value.value)
        return f"{text}Z" if kind.tz else text.replace("T", " ")
    if pa.types.is_date(kind):
        return date_text(value.value)
    if pa.types.is_decimal(kind):
        return f"{value.as_py():f}"
    text = str(value.cast(pa.string()))
    return _NON_FINITE.get(text, text) if pa.types.is_floating(kind) else text or None


def _portable(kind: Any) -> Any:
    if isinstance(kind, str):
        if kind.startswith("interval "):
            return "integer" if kind.split()[1] in ("year", "month") else "long"
        return _STAND_INS.get(kind.partition("(")[0], kind)
    match kind["type"]:
        case "udt":
            return _portable(kind["sqlType"])
        case "struct":
            fields = [
                each | {"type": _portable(each["type"]), "nullable": True}
                for each in kind["fields"]
            ]
            return kind | {"fields": fields}
    parts = kind.keys() & {"elementType", "keyType", "valueType"}
    return kind | {part: _portable(kind[part]) for part in parts}
