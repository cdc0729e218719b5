"""Decodes a Parquet row group in batches that are bounded in bytes.

Parquet readers count in rows, and a footer gives only encoded sizes: a long string that a million
rows repeat is stored once. So a batch's length comes from the most that its rows could take.
"""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server.delta.parquet.opening import open_parquet

BATCH_BYTES = 16 << 20
"""The usual size of a batch."""

_WORST_BATCH_BYTES = 128 << 20
_GROWTH = 8
_VALUE_BYTES = 8
_MOST_ROWS_TO_PEEK = 128 << 10
_READING = {"buffer_size": 256 << 10, "pre_buffer": False}


class BatchReader:
    """Reads one file, in the types that it stores."""

    def __init__(self, source: BinaryIO | pa.NativeFile, cautious_rows: int) -> None:
        """Opens a file. `cautious_rows` is the most to read at once if its footer has no bound."""
        self._source, self._cautious_rows = source, cautious_rows
        self.file = open_parquet(source, **_READING)
        self.footer: pq.FileMetaData = self.file.metadata

    def read(self, group: int, leaves: Sequence[int], most_rows: int) -> Iterator[pa.RecordBatch]:
        """Reads some leaf columns of a row group, by their numbers."""
        return _evened(self._decoded(group, list(leaves), most_rows), most_rows)

    def _decoded(self, index: int, leaves: list[int], most: int) -> Iterator[pa.RecordBatch]:
        group = self.footer.row_group(index)
        chunks = {leaf: group.column(leaf) for leaf in leaves}
        sizes = [
            max(c.total_uncompressed_size, _VALUE_BYTES * c.num_values) for c in chunks.values()
        ]
        repeated = sum(self._repeated_bytes(index, leaf, chunk) for leaf, chunk in chunks.items())
        most = min(most, _WORST_BATCH_BYTES * group.num_rows // max(1, repeated))
        # Nothing tells how these bytes are spread over the rows, or how far prefixes repeat.
        is_unforeseeable = sum(sizes) > _WORST_BATCH_BYTES or any(
            "DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks.values()
        )
        if is_unforeseeable and any(map(_varies_in_size, chunks.values())):
            rows, most = 1, min(most, self._cautious_rows)
        else:
            rows = min(most, BATCH_BYTES * group.num_rows // max(1, sum(sizes) + repeated))
        reader = self.file.reader
        for batch in reader.iter_batches(max(1, rows), [index], leaves, use_threads=False):
            yield batch
            fitting = BATCH_BYTES * len(batch) // max(1, batch.nbytes)
            reader.set_batch_size(max(1, min(most, fitting, _GROWTH * len(batch))))

    def _repeated_bytes(self, index: int, leaf: int, chunk: pq.ColumnChunkMetaData) -> int:
        """Gives a column chunk's bytes if each value were the longest of its dictionary."""
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
            return int(chunk.num_values * self.footer.schema.column(leaf).length)
        if chunk.physical_type != "BYTE_ARRAY" or "DICTIONARY" not in str(chunk.encodings):
            return 0
        if (most := chunk.num_values * chunk.total_uncompressed_size) <= BATCH_BYTES:
            return int(most)
        path = self.footer.schema.column(leaf).path
        peek = pq.ParquetFile(
            self._source, metadata=self.footer, read_dictionary=[path], **_READING
        )
        for batch in peek.reader.iter_batches(1, [index], [leaf], use_threads=False):
            values = only_leaf(batch.column(0))
            if not pa.types.is_dictionary(values.type):  # Decimals.
                return 0
            if len(values.dictionary):  # It comes whole with the first value.
                return int(chunk.num_values * pc.max(pc.binary_length(values.dictionary)).as_py())
            peek.reader.set_batch_size(min(_MOST_ROWS_TO_PEEK, 2 * len(batch)))
        return 0


def _evened(batches: Iterator[pa.RecordBatch], most_rows: int) -> Iterator[pa.RecordBatch]:
    """Joins small batches, and cuts those that came out large."""
    pending: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        step = max(1, len(batch) // max(1, batch.nbytes // BATCH_BYTES))
        for part in (batch.slice(start, step) for start in range(0, len(batch), step)):
            pending.append(part)
            rows, size = rows + len(part), size + part.nbytes
            if 2 * rows >= most_rows or 2 * size >= BATCH_BYTES:
                yield _joined(pending)
                pending, rows, size = [], 0, 0
    if pending:
        yield _joined(pending)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _varies_in_size(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.physical_type == "BYTE_ARRAY" or "." in chunk.path_in_schema


def only_leaf(values: pa.Array) -> pa.Array:
    """Gives the innermost values of a column that was read with a single leaf."""
    while values.type.num_fields:
        values = values.field(0) if pa.types.is_struct(values.type) else values.values
    return values
