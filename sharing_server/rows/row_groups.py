"""A data file's row groups, read by top-level field."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import BinaryIO

import pyarrow as pa

from sharing_server.delta.parquet.batches import BATCH_BYTES, BatchReader
from sharing_server.delta.parquet.ranged_reads import start_of_chunk
from sharing_server.rows.faults import LARGEST_VALUE_BYTES, ValueTooLarge, decoding

_MOST_ROWS = 128 << 10
_CAUTIOUS_ROWS = 128


class RowGroups:
    """Gives stored values in batches that are bounded in bytes, or says what is wrong."""

    def __init__(self, source: BinaryIO | pa.NativeFile) -> None:
        with decoding():
            self._reader = BatchReader(source, _CAUTIOUS_ROWS)
        self.footer = self._reader.footer
        self.fields: pa.Schema = self._reader.file.schema_arrow
        self._leaves = _spans([_leaf_count(field.type) for field in self.fields])

    def spans(self) -> list[range]:
        """Gives the range of the file's rows that each group holds."""
        indices = range(self.footer.num_row_groups)
        return _spans([self.footer.row_group(index).num_rows for index in indices])

    def bytes_of(self, index: int) -> range:
        """Gives the range of the file's bytes that reading a group takes."""
        group = self.footer.row_group(index)
        chunks = [group.column(leaf) for leaf in range(group.num_columns)]
        ends = (start_of_chunk(chunk) + chunk.total_compressed_size for chunk in chunks)
        # Old writers left a header out of a chunk's size, so readers take a little more.
        return range(min(map(start_of_chunk, chunks), default=0), max(ends, default=0) + 100)

    def read(
        self, index: int, positions: Sequence[int], least_row_bytes: int
    ) -> Iterator[pa.RecordBatch]:
        """Reads a row group's top-level fields at these positions, which must be ascending."""
        leaves = [leaf for position in positions for leaf in self._leaves[position]]
        group = self.footer.row_group(index)
        for chunk in map(group.column, leaves):  # The footer may show it before it is decoded.
            if chunk.total_uncompressed_size > 2 * LARGEST_VALUE_BYTES * max(1, group.num_rows):
                raise ValueTooLarge(chunk.path_in_schema)
        most = max(1, min(_MOST_ROWS, BATCH_BYTES // max(1, least_row_bytes)))
        with decoding():
            for batch in self._reader.read(index, leaves, most):
                _require_values_within_limit(batch)
                yield batch


def _require_values_within_limit(batch: pa.RecordBatch) -> None:
    if batch.nbytes > LARGEST_VALUE_BYTES:
        for name, values in zip(batch.schema.names, batch.columns, strict=True):
            if any(values.slice(row, 1).nbytes > LARGEST_VALUE_BYTES for row in range(len(values))):
                raise ValueTooLarge(name)


def _leaf_count(kind: pa.DataType) -> int:
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _spans(lengths: Sequence[int]) -> list[range]:
    return [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
