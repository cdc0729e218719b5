"""Looks into original files, for what a reader would get wrong.

What is found depends on the file alone, so that it has the same name in every version and on every
replica. Statistics only spare the reading where they prove a file harmless.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server import memory, threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.parquet.batches import BATCH_BYTES, BatchReader, only_leaf
from sharing_server.delta.parquet.ranged_reads import fetch_columns
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import TIMESTAMPS
from sharing_server.delta.skipping.bounds import statistics_bounds
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rows.far_times import (
    MICROSECONDS_PER_DAY,
    SAFE_DAYS,
    has_far_time,
    risky_leaves,
)
from sharing_server.rows.hidden_nan import has_nan, leaves_that_may_hide_nan
from sharing_server.rows.pitfalls import pitfall_of
from sharing_server.scan.footers import Examine, Footers, has_finding
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.reader import Engine
from sharing_server.storage.folder import StoredFile
from sharing_server.storage.scratch import scratch_file

_ROWS_AT_ONCE = 128 << 10


@dataclass(frozen=True)
class _Search:
    """A fault that a footer can only rule out, so that otherwise the values have to be read."""

    question: str
    """Its name in the index. A finding that leaves the fault open has this and a question mark."""
    leaves: Callable[[pq.FileMetaData], set[str]]
    """A function for the paths of the leaves that may have the fault."""
    is_in: Callable[[pa.Array], bool]

    def left_open_by(self, findings: pa.RecordBatch) -> pa.Array:
        return pc.match_substring(findings["finding"], f"{self.question}?").fill_null(False)

    def through(self, source: pa.NativeFile, leaves: Sequence[int]) -> Iterator[bool]:
        """Reads some leaves of a file, and yields for each batch whether it has the fault."""
        reader = BatchReader(source, _ROWS_AT_ONCE)
        for group in range(reader.footer.num_row_groups):
            for leaf in leaves:
                for batch in reader.read(group, [leaf], _ROWS_AT_ONCE):
                    yield self.is_in(only_leaf(batch.column(0)))


_FAR_TIMES = _Search("far times", risky_leaves, has_far_time)
_HIDDEN_NAN = _Search("hidden NaN", leaves_that_may_hide_nan, has_nan)


@dataclass(frozen=True)
class Inspected:
    """What the footers of some files say, a row for each. Null where one was not read."""

    sizes: pa.Array
    rows: pa.Array
    is_misread: pa.Array
    """The mask of the files that need a copy. It is never null."""


@dataclass(frozen=True)
class Inspection:
    """Tells which of one table's files a reader would misread."""

    table: GrantedTable
    latest: LatestSnapshot

    async def for_engine(
        self, files: FileBatch, among: pa.Array, spec: CopySpec, engine: Engine
    ) -> Inspected:
        """Inspects the files under a mask, for a kind of engine."""
        # Delta readers pass over a partition column inside a file. Not all Iceberg readers do.
        columns = [*spec.columns, *(c for c in spec.visible.columns if c.type == "void")]

        def judge(footer: pq.ParquetFile) -> str:
            pitfall = pitfall_of(footer, columns, for_iceberg=engine is Engine.ICEBERG)
            doubts = (each for each in (_FAR_TIMES, _HIDDEN_NAN) if each.leaves(footer.metadata))
            return pitfall or " ".join(f"{each.question}?" for each in doubts)

        async def examine(file: StoredFile, footer: pq.ParquetFile) -> str:
            return await threads.compute(judge, footer)

        question = ("pitfalls 2", engine.name, spec.digest, [column.name for column in columns])
        footers = replace(self._footers(ascii(question), examine), is_asked_again=True)
        found = await footers.findings(files, among)
        may_be_far, may_hide_nan = _FAR_TIMES.left_open_by(found), _HIDDEN_NAN.left_open_by(found)
        has_pitfall = pc.and_not(has_finding(found), pc.or_(may_be_far, may_hide_nan))
        far = await self.far_times(files, may_be_far, spec.source)
        nan = await self._search(_HIDDEN_NAN, files, pc.and_not(may_hide_nan, far))
        return Inspected(found["size"], found["rows"], pc.or_(has_pitfall, pc.or_(far, nan)))

    async def far_times(
        self, files: FileBatch, among: pa.Array, configuration: TableConfiguration
    ) -> pa.Array:
        """Marks those files under a mask that hold times which many readers get wrong."""
        if among.true_count:
            among = pc.and_(among, await threads.compute(may_have_far_times, files, configuration))
        return await self._search(_FAR_TIMES, files, among)

    def _footers(self, question: str, examine: Examine) -> Footers:
        return Footers(self.latest, self.table.folders(self.latest), question, examine)

    async def _search(self, search: _Search, files: FileBatch, among: pa.Array) -> pa.Array:
        """Marks those files under a mask whose values have a fault."""

        async def examine(file: StoredFile, footer: pq.ParquetFile) -> str:
            if not (paths := await threads.compute(search.leaves, footer.metadata)):
                return ""
            with scratch_file(self.table.settings.state_dir) as scratch:
                image, leaves = await fetch_columns(*file, paths.__contains__, scratch)
                async with memory.BUDGET.holding(2 * BATCH_BYTES):
                    async for is_found in threads.compute_in_steps(
                        search.through(image, [*leaves])
                    ):
                        if is_found:
                            return f"has {search.question}"
            return ""

        return has_finding(await self._footers(search.question, examine).findings(files, among))


def may_have_far_times(files: FileBatch, configuration: TableConfiguration) -> pa.Array:
    """Marks the files whose statistics leave open whether all their times are safe. Blocks."""
    doubtful = pa.repeat(False, len(files))
    for column in time_columns(configuration):
        doubtful = pc.or_(doubtful, pc.invert(_are_safe(files, column)))
    return doubtful


def time_columns(configuration: TableConfiguration) -> list[Column]:
    """Gives the dates and timestamps that a version's files store, at any depth."""
    stored = (c for c in configuration.schema.columns if c not in configuration.partition_columns)
    return [c for top in stored for c in top.walk() if c.type in TIMESTAMPS or c.type == "date"]


def _are_safe(files: FileBatch, column: Column) -> pa.Array:
    bounds = statistics_bounds(files, column)
    unit = 1 if column.type == "date" else MICROSECONDS_PER_DAY
    # A day is left on either side, as the legacy calendar may be off by hours.
    low, high = (SAFE_DAYS.start + 1) * unit, (SAFE_DAYS.stop - 1) * unit
    inside = pc.and_(pc.greater_equal(bounds.low, low), pc.less(bounds.high, high))
    return pc.or_(inside.fill_null(False), pc.invert(bounds.may_have_values))
