"""Turns one Parquet file into its plain copy, a batch at a time. Everything here blocks."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server.delta.arrow_types import arrow_type, arrow_value
from sharing_server.delta.parquet_files import open_parquet
from sharing_server.delta.schema import Column
from sharing_server.rewrite.columns import conformed, is_stored_plainly, position_of
from sharing_server.rewrite.faults import SchemaMismatch, decoding
from sharing_server.rewrite.orders import Order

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


def could_stay(order: Order) -> bool:
    """Whether it is worth looking at the file's schema, for `can_stay`."""
    recipe = order.recipe
    return not (order.without or order.is_difference or recipe.is_lossy or recipe.source.maps_by_id)


def can_stay(order: Order, stored: pa.Schema) -> bool:
    return is_stored_plainly(stored, _columns(order))


def write_copy(
    order: Order, marked: BitMap64, source: BinaryIO, target: BinaryIO
) -> Iterator[None]:
    """Pauses after each batch. `marked` has the rows to keep of a difference, or else to drop."""
    with decoding():
        reader = open_parquet(source, buffer_size=_READ_BYTES, pre_buffer=False)
    if marked and marked.max() >= reader.metadata.num_rows:
        raise SchemaMismatch("its deletion vector marks a row beyond its end")
    schema = pa.schema({column.name: arrow_type(column) for column in _columns(order)})
    notes = {k: v for k, v in (reader.metadata.metadata or {}).items() if k in _CALENDAR_NOTES}
    writer = pq.ParquetWriter(
        target, schema, store_schema=False, dictionary_pagesize_limit=_DICTIONARY_BYTES
    )
    with writer, ThreadPoolExecutor(1) as writing:
        writer.add_key_value_metadata(notes)
        start, written = 0, writing.submit(lambda: None)
        for stored in _batches(reader, order):
            rows = pa.record_batch([_column(stored, c, order) for c in _columns(order)], schema)
            if (keep := _kept(stored, start, order, marked)) is not None:
                rows = rows.filter(keep)
            if len(rows):
                written.result()  # One batch is written while the next is read.
                written = writing.submit(writer.write_batch, rows)
            start += len(stored)
            yield
        written.result()


def _columns(order: Order) -> list[Column]:
    return [*order.recipe.columns, *([_CHANGE_TYPE] if order.is_change_file else [])]


def _batches(reader: pq.ParquetFile, order: Order) -> Iterator[pa.RecordBatch]:
    fields, about, test = reader.schema_arrow, reader.metadata, order.recipe.row_test
    wanted = [*_columns(order), *(test.inputs if test else ())]
    positions = {position_of(column, fields, _by_id(column, order)) for column in wanted}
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


def _column(stored: pa.RecordBatch, column: Column, order: Order) -> pa.Array:
    if column in order.recipe.source.partition_columns:
        text, kind = order.partition.get(column.physical_name), arrow_type(column)
        try:
            value = arrow_value(text, column).cast(kind) if text else pa.scalar(None, kind)
        except ValueError as error:
            raise SchemaMismatch(f"its partition value for {column.name}: {error}") from None
        return pa.repeat(value, len(stored))
    values = conformed(stored, column, _by_id(column, order))
    if column is _CHANGE_TYPE and order.recipe.row_test:
        # One image of an update may be filtered out, and nothing says which two belong together.
        values = pc.replace_substring(values, "update_preimage", "delete")
        values = pc.replace_substring(values, "update_postimage", "insert")
    return values


def _kept(stored: pa.RecordBatch, start: int, order: Order, marked: BitMap64) -> pa.Array | None:
    keep = None
    if marked or order.is_difference:
        here = (marked & BitMap64(range(start, start + len(stored)))).to_array()
        positions = pa.Array.from_buffers(pa.int64(), len(here), [None, pa.py_buffer(here)])
        ranks = pc.inverse_permutation(pc.subtract(positions, start), max_index=len(stored) - 1)
        keep = ranks.is_valid() if order.is_difference else ranks.is_null()
    if test := order.recipe.row_test:
        passing = test.keeps({c.name: _column(stored, c, order) for c in test.inputs})
        keep = pc.and_(pa.repeat(True, len(stored)) if keep is None else keep, passing)
    return keep


def _by_id(column: Column, order: Order) -> bool:
    return order.recipe.source.maps_by_id and column is not _CHANGE_TYPE
