"""Writes a view's rows as Parquet files in its folder. Everything here blocks."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from uuid import uuid4

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.delta.schema.columns import Schema
from sharing_server.derived.views.failures import ViewFailure
from sharing_server.derived.views.layout import ViewLayout
from sharing_server.derived.views.store_access import StoreAccess
from sharing_server.rewrite.statistics import statistics_of
from sharing_server.rows.data_file import CHANGE_TYPE
from sharing_server.rows.parquet_writing import parquet_writer
from sharing_server.rows.partitions import partition_text
from sharing_server.storage.location import Location
from sharing_server.storage.scratch import scratch_file
from sharing_server.writing.log import LoggedFile

FILE_BYTES = 64 << 20
"""The size at which a file is ended. A changed row has its whole file written again."""
_GROUP_BYTES = 32 << 20
_MOST_PARTITIONS = 10_000

_Partition = dict[str, str | None]


@dataclass(frozen=True)
class FileTarget:
    """Where a view's files go, and in which form."""

    place: Location
    layout: ViewLayout

    def write(
        self, access: StoreAccess, batches: Iterable[pa.RecordBatch], *, changes: bool = False
    ) -> list[LoggedFile]:
        """Writes rows that are sorted by partition. With `changes`, they end in a change type."""
        schema = arrow_schema([*self.layout.columns, *[CHANGE_TYPE] * changes])
        typed = (batch.rename_columns(schema.names).cast(schema) for batch in batches if len(batch))
        runs = (run for batch in typed for run in self._runs(batch))
        files: list[LoggedFile] = []
        for count, (partition, its_runs) in enumerate(groupby(runs, itemgetter(0))):
            if count == _MOST_PARTITIONS:
                raise ViewFailure(f"partitionBy gives over {_MOST_PARTITIONS:,} partitions")
            groups = _row_groups(rows for _, rows in its_runs)
            while (first := next(groups, None)) is not None:
                files.append(self._file(access, partition, first, groups, changes))
        return files

    def _file(
        self,
        access: StoreAccess,
        partition: _Partition,
        first: pa.Table,
        others: Iterator[pa.Table],
        changes: bool,
    ) -> LoggedFile:
        name = f"{'changes' if changes else 'rows'}-{uuid4().hex}.parquet"
        with scratch_file(access.scratch) as content:
            with parquet_writer(content, first.schema, store_schema=False) as writer:
                writer.write_table(first)
                while content.tell() < FILE_BYTES and (group := next(others, None)) is not None:
                    writer.write_table(group)
            size, footer = content.tell(), pq.read_metadata(content)
            content.seek(0)
            access.upload(self.place, name, content)
        schema = Schema(orjson.dumps(self.layout.shape.schema).decode(), mapped=False)
        stats = None if changes else statistics_of(footer, schema)
        return LoggedFile(name, size, time.time_ns() // 1_000_000, partition, stats)

    def _runs(self, batch: pa.RecordBatch) -> Iterator[tuple[_Partition, pa.RecordBatch]]:
        """Cuts a batch where its partition changes, and takes the partition columns out."""
        keys = batch.select(self.layout.partitions)
        ends = {len(batch)}
        for values in keys.columns:
            ends.update(pc.run_end_encode(values).run_ends.to_pylist())
        rows, start = batch.drop_columns(keys.schema.names), 0
        for end in sorted(ends):
            partition = {name: _logged(name, keys[name][start]) for name in keys.schema.names}
            yield partition, rows[start:end]
            start = end


def _logged(name: str, value: pa.Scalar) -> str | None:
    if value.is_valid and pa.types.is_string(value.type) and not value.as_py():
        raise ViewFailure(
            f"the partition column {name} has an empty string, which Delta would turn into null; "
            f"write nullif({name}, '') in the SQL"
        )
    return partition_text(value if pa.types.is_date(value.type) else value.cast(pa.string()))


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = list[pa.RecordBatch](), 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) >= _GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
