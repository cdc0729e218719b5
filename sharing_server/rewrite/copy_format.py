"""How the rows of one original become the bytes of a copy. Everything here blocks.

A file id stands for the same bytes whether they are a file of their own or a slice of a pack, and
whichever others were written beside them. So both ways of making copies go through this.
"""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server.delta.schema.arrow_types import arrow_field_with_ids, arrow_schema
from sharing_server.delta.schema.columns import Column
from sharing_server.rewrite.presentation import Presentation
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.rows.data_file import CHANGE_TYPE, DataFile
from sharing_server.rows.parquet_writing import parquet_writers

LEAST_GROUP_BYTES = 1 << 20

# Each row group starts a dictionary, so one that will not pay ends early.
_DICTIONARY_BYTES = 128 << 10
_LEAST_DICTIONARY_BYTES = 16 << 10


class Original:
    """The rows of a task's original that are left by its deletion vectors."""

    def __init__(self, task: CopyTask, marked: BitMap64, source: BinaryIO) -> None:
        """Opens the file. `marked` has the rows to keep of a difference, or else those to drop."""
        logged = task.spec.source
        partition = {c: task.partition.get(c.physical_name) for c in logged.partition_columns}
        self.file = DataFile(source, partition, by_id=logged.maps_by_id)
        self._marked, self._keeps_marked = marked, task.is_difference

    def batches(self, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        return filter(len, self.file.batches(columns, self._marked, keep_marked=self._keeps_marked))


class CopyFormat:
    """The values and the Parquet options of one task's copy."""

    def __init__(self, task: CopyTask, original: Original) -> None:
        spec, self.columns = task.spec, columns_of(task)
        if spec.keeps_layout:
            self.schema = pa.schema(map(arrow_field_with_ids, self.columns))
        else:
            self.schema = arrow_schema(map(spec.presentation.shown, self.columns))
        self._splits_updates = bool(spec.row_test and task.is_change_file)
        self._notes = original.file.calendar.notes_once_rebased
        # Iceberg's Spark reader fails on booleans in later versions of pages.
        self._open = parquet_writers(self.schema, store_schema=False, data_page_version="1.0")

    def shown(self, rows: pa.RecordBatch, presentation: Presentation) -> pa.RecordBatch:
        """Turns rows of `columns` into those that a recipient is shown."""
        values = [*map(presentation.values, rows.columns, self.columns)]
        if self._splits_updates:
            values[-1] = _without_updates(values[-1])
        return pa.record_batch(values, self.schema)

    def writer(self, target: Any, row_count: int | None) -> pq.ParquetWriter:
        """Opens a copy for writing. Only a filtered one has its `row_count`."""
        fitting = _DICTIONARY_BYTES if row_count is None else row_count // 2
        limit = min(_DICTIONARY_BYTES, max(_LEAST_DICTIONARY_BYTES, fitting))
        writer = self._open(target, dictionary_pagesize_limit=limit)
        writer.add_key_value_metadata(self._notes)
        return writer


class RowGroupBuilder:
    """Gathers a copy's rows, a batch of the original at a time, until they make a row group."""

    def __init__(self) -> None:
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0

    def add_whole(self, batch: pa.RecordBatch) -> None:
        self._held.append(batch)
        self._held_bytes += batch.nbytes

    def add_part(self, rows: pa.RecordBatch) -> None:
        """Adds a filter's rows of one batch, which are a slice of more."""
        # A copy, as the slice would keep the others' rows in memory, and weigh by their nulls.
        own = pa.concat_batches([rows])
        self._held.append(own)
        self._held_bytes += pa.ipc.get_record_batch_size(own)

    def take(self, least_bytes: int = LEAST_GROUP_BYTES) -> pa.RecordBatch | None:
        """Takes out the rows held so far, once there are enough."""
        if not self._held or self._held_bytes < least_bytes:
            return None
        rows = self._held[0] if len(self._held) == 1 else pa.concat_batches(self._held)
        self._held, self._held_bytes = [], 0
        return rows


def columns_of(task: CopyTask) -> list[Column]:
    """Gives the columns that are read for a task's copy."""
    return [*task.spec.columns, *([CHANGE_TYPE] if task.is_change_file else [])]


def _without_updates(kinds: pa.Array) -> pa.Array:
    """Turns the images of updates into deletes and inserts.

    One image of an update may be filtered out, and nothing says which two belong together.
    """
    kinds = pc.replace_substring(kinds, "update_preimage", "delete")
    return pc.replace_substring(kinds, "update_postimage", "insert")
