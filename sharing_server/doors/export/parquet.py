"""Rows as one Parquet file."""

from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.rows.parquet_writing import parquet_writer

_LEAST_GROUP_BYTES = 8 << 20
_DICTIONARY_BYTES = 128 << 10  # Between two row groups, the writer keeps six times this.


class ParquetWriter:
    """Gathers the rows of small files into row groups of a useful size. Its methods block."""

    def __init__(self, target: BinaryIO, schema: pa.Schema) -> None:
        self._footers: list[pq.FileMetaData] = []
        self._writer = parquet_writer(
            target,
            schema,
            store_schema=False,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
            metadata_collector=self._footers,
        )
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0

    @property
    def footer(self) -> pq.FileMetaData:
        """The file's footer, once it is closed."""
        return self._footers[0]

    def write(self, rows: pa.RecordBatch) -> None:
        self._held.append(rows)
        self._held_bytes += rows.get_total_buffer_size()
        if self._held_bytes >= _LEAST_GROUP_BYTES:
            self.flush()

    def close(self) -> None:
        self.flush()
        self._writer.close()

    def flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.Table.from_batches(self._held))
        self._held, self._held_bytes = [], 0
