"""Turns one Parquet file into its plain copy, a batch at a time. Everything here blocks."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server.delta.parquet.opening import open_parquet
from sharing_server.delta.schema.arrow_types import arrow_type, arrow_value
from sharing_server.delta.schema.columns import Column
from sharing_server.rewrite.columns import conformed, is_stored_plainly, position_of
from sharing_server.rewrite.faults import SchemaMismatch, decoding
from sharing_server.rewrite.tasks import CopyTask

_CHANGE_TYPE = Column("_change_type", ("_change_type",), "string")
_BATCH_BYTES = 16 << 20
_FIRST_BATCH_ROWS = 4096
_MOST_BATCH_ROWS = 128 << 10
_READ_BYTES = 256 << 10
# Each batch starts a dictionary, so one that will not pay ends early.
_DICTIONARY_BYTES = 128 << 10
# These tell Spark which calendar old dates are in. Other notes may hold the whole schema.
_CALENDAR_NOTES = {
    f"org.apache.spark.{name}".encode() for name in ("version", "legacyDateTime", "timeZone")
}


def could_stay(task: CopyTask) -> bool:
    """Whether it is worth looking at the file's schema, for `can_stay`."""
    spec = task.spec
    return not (task.without or task.is_difference or spec.is_lossy or spec.source.maps_by_id)


def can_stay(task: CopyTask, stored: pa.Schema) -> bool:
    return is_stored_plainly(stored, _columns(task))


def write_copy(
    task: CopyTask, marked: BitMap64, source: BinaryIO, target: BinaryIO
) -> Iterator[None]:
    """Writes a copy, and yields after each batch.

    `marked` has the rows to keep of a difference, or else those to drop.
    """
    with decoding():
        reader = open_parquet(source, buffer_size=_READ_BYTES, pre_buffer=False)
    if marked and marked.max() >= reader.metadata.num_rows:
        raise SchemaMismatch("its deletion vector marks a row beyond its end")
    schema = pa.schema({column.name: arrow_type(column) for column in _columns(task)})
    notes = {k: v for k, v in (reader.metadata.metadata or {}).items() if k in _CALENDAR_NOTES}
    writer = pq.ParquetWriter(
        target, schema, store_schema=False, dictionary_pagesize_limit=_DICTIONARY_BYTES
    )
    with writer, ThreadPoolExecutor(1) as writing:
        writer.add_key_value_metadata(notes)
        start, written = 0, writing.submit(lambda: None)
        for stored in _batches(reader, task):
            rows = pa.record_batch([_column(stored, c, task) for c in _columns(task)], schema)
            if (keep := _kept(stored, start, task, marked)) is not None:
                rows = rows.filter(keep)
            if len(rows):
                written.result()  # One batch is written while the next is read.
                written = writing.submit(writer.write_batch, rows)
            start += len(stored)
            yield
        written.result()


def _columns(task: CopyTask) -> list[Column]:
    return [*task.spec.columns, *([_CHANGE_TYPE] if task.is_change_file else [])]


def _batches(reader: pq.ParquetFile, task: CopyTask) -> Iterator[pa.RecordBatch]:
    fields, about, test = reader.schema_arrow, reader.metadata, task.spec.row_test
    wanted = [*_columns(task), *(test.inputs if test else ())]
    positions = {position_of(column, fields, _by_id(column, task)) for column in wanted}
    names = [fields.names[position] for position in sorted(p for p in positions if p is not None)]
    for index in range(about.num_row_groups):
        group = about.row_group(index)
        rows = _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
        most = max(1, min(rows, _MOST_BATCH_ROWS))
        # A footer gives encoded sizes, and a repeated string takes far more once it is read.
        first = min(most, _FIRST_BATCH_ROWS)
        for batch in _decoded(reader.iter_batches(first, [index], names, use_threads=False)):
            yield batch
            fitting = _BATCH_BYTES * len(batch) // max(1, batch.nbytes)
            reader.reader.set_batch_size(max(1, min(fitting, most)))


def _decoded(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with decoding():
        yield from batches


def _column(stored: pa.RecordBatch, column: Column, task: CopyTask) -> pa.Array:
    if column in task.spec.source.partition_columns:
        text, kind = task.partition.get(column.physical_name), arrow_type(column)
        try:
            value = arrow_value(text, column).cast(kind) if text else pa.scalar(None, kind)
        except ValueError as error:
            raise SchemaMismatch(f"its partition value for {column.name}: {error}") from None
        return pa.repeat(value, len(stored))
    values = conformed(stored, column, _by_id(column, task))
    if column is _CHANGE_TYPE and task.spec.row_test:
        # One image of an update may be filtered out, and nothing says which two belong together.
        values = pc.replace_substring(values, "update_preimage", "delete")
        values = pc.replace_substring(values, "update_postimage", "insert")
    return values


def _kept(stored: pa.RecordBatch, start: int, task: CopyTask, marked: BitMap64) -> pa.Array | None:
    keep = None
    if marked or task.is_difference:
        here = (marked & BitMap64(range(start, start + len(stored)))).to_array()
        positions = pa.Array.from_buffers(pa.int64(), len(here), [None, pa.py_buffer(here)])
        ranks = pc.inverse_permutation(pc.subtract(positions, start), max_index=len(stored) - 1)
        keep = ranks.is_valid() if task.is_difference else ranks.is_null()
    if test := task.spec.row_test:
        passing = test.keeps({c.name: _column(stored, c, task) for c in test.inputs})
        keep = pc.and_(pa.repeat(True, len(stored)) if keep is None else keep, passing)
    return keep


def _by_id(column: Column, task: CopyTask) -> bool:
    return task.spec.source.maps_by_id and column is not _CHANGE_TYPE
