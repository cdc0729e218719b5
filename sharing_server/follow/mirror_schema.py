"""A mirror's columns and partitions: the source's, in types that any Delta reader has."""

import json
from collections.abc import Iterator, Sequence

import pyarrow as pa

from sharing_server.delta.schema.values import FLOATS
from sharing_server.follow.definition import Definition
from sharing_server.rows.raw_values import date_text, time_text
from sharing_server.writing.schema import PortableSchema

Partition = tuple[str | None, ...]
"""The logged value of each partition column."""

_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class MirrorSchema(PortableSchema):
    """Fits a shared table's rows to a mirror, and sorts them into its partitions."""

    def __init__(self, definition: Definition, partitioned_by: Sequence[str]) -> None:
        super().__init__(json.loads(definition.plain_schema), partitioned_by)
        self.columns_with_floats = [
            column
            for column in self.schema.columns
            if any(part.type in FLOATS for part in column.walk())
            and column not in self.partition_columns
        ]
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
