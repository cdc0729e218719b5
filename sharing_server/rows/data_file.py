"""One Parquet file of a Delta table, read as batches of the table's logical columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.delta.schema.columns import Column
from sharing_server.rows.calendars import Calendar
from sharing_server.rows.columns import converted, nulls, position_of
from sharing_server.rows.faults import SchemaMismatch
from sharing_server.rows.partitions import partition_value
from sharing_server.rows.row_groups import RowGroups

CHANGE_TYPE = Column("_change_type", ("_change_type",), "string")
"""The column that a change file has beside the table's."""

DECODING_BYTES = 80 << 20
"""The memory to allow for reading a file's batches, and writing them in another form."""

_WIDEST_FIXED_BYTES = 16


class DataFile:
    """A data file or a change file, with what the log says about it."""

    def __init__(
        self,
        source: BinaryIO | pa.NativeFile,
        partition: Mapping[Column, str | None] | None = None,
        *,
        by_id: bool = False,
    ) -> None:
        """Opens a file and reads its footer.

        `partition` has each partition column's value as logged. `by_id` is the mapping mode.
        """
        self._groups = RowGroups(source)
        self._partition = partition or {}
        self._by_id = by_id
        self.calendar = Calendar.of(self._groups.footer.metadata or {})

    def batches(
        self,
        columns: Sequence[Column],
        marked: BitMap64 | None = None,
        *,
        keep_marked: bool = False,
    ) -> Iterator[pa.RecordBatch]:
        """Yields the rows that are not `marked`, or else only those. A batch may be empty."""
        for _, batches in self.row_groups(columns, marked, keep_marked=keep_marked):
            yield from batches

    def row_groups(
        self,
        columns: Sequence[Column],
        marked: BitMap64 | None = None,
        *,
        keep_marked: bool = False,
    ) -> Iterator[tuple[range, Iterator[pa.RecordBatch]]]:
        """Yields each row group's range of bytes and its `batches`, which only then are read."""
        marked = marked or BitMap64()
        if marked and marked.max() >= self._groups.footer.num_rows:
            raise SchemaMismatch("its deletion vector marks a row beyond its end")
        constants = {c: partition_value(text, c) for c, text in self._partition.items()}
        positions = [
            None if c in constants else position_of(c, self._groups.fields, self._by_id)
            for c in columns
        ]
        stored = sorted({position for position in positions if position is not None})
        schema = arrow_schema(columns)

        def batches(index: int, start: int) -> Iterator[pa.RecordBatch]:
            for batch in self._groups.read(index, stored, self._least_row_bytes(columns)):
                arrays, count = dict(zip(stored, batch.columns, strict=True)), len(batch)
                if marked:
                    mask = marked_mask(marked, start, len(batch))
                    keep = mask if keep_marked else pc.invert(mask)
                    arrays, count = {k: v.filter(keep) for k, v in arrays.items()}, keep.true_count
                start += len(batch)
                values = [
                    _unstored(column, constants.get(column), count)
                    if position is None
                    else converted(arrays[position], column, self._by_id, self.calendar)
                    for column, position in zip(columns, positions, strict=True)
                ]
                yield pa.record_batch(values, schema)

        for index, span in enumerate(self._groups.spans()):
            if marked.range_cardinality(span.start, span.stop) != (0 if keep_marked else len(span)):
                yield self._groups.bytes_of(index), batches(index, span.start)

    def _least_row_bytes(self, columns: Sequence[Column]) -> int:
        """Gives the bytes to allow for a row, whatever the file stores.

        Missing and partition columns take memory too, though the file does not hold them.
        """
        leaves = sum(not part.children for column in columns for part in column.walk())
        texts = sum(len(text or "") for text in self._partition.values())
        return _WIDEST_FIXED_BYTES * leaves + texts


def _unstored(column: Column, partition_value: pa.Scalar | None, count: int) -> pa.Array:
    return nulls(count, column) if partition_value is None else pa.repeat(partition_value, count)


def positions_among(marked: BitMap64, start: int, count: int) -> pa.Array:
    """Gives the marked positions among `count` rows from `start`, counted from `start`."""
    here = (marked & BitMap64(range(start, start + count))).to_array()
    positions = pa.Array.from_buffers(pa.int64(), len(here), [None, pa.py_buffer(here)])
    return pc.subtract(positions, start)


def marked_mask(marked: BitMap64, start: int, count: int) -> pa.Array:
    """Gives a mask of the marked rows among `count` rows from `start`."""
    positions = positions_among(marked, start, count)
    return pc.inverse_permutation(positions, max_index=count - 1).is_valid()
