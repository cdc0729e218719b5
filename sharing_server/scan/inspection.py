"""Looks into original files, for what a reader would get wrong.

What is found depends on the file alone, so that it has the same name in every version and on every
replica. Statistics only spare the reading where they prove a file harmless.
"""

from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server import memory, threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.parquet.batches import BATCH_BYTES
from sharing_server.delta.parquet.ranged_reads import fetch_columns
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import TIMESTAMPS
from sharing_server.delta.skipping.bounds import statistics_bounds
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rows.far_times import (
    MICROSECONDS_PER_DAY,
    SAFE_DAYS,
    far_times_in,
    risky_leaves,
)
from sharing_server.rows.pitfalls import pitfall_of
from sharing_server.scan.footers import Examine, Footers, has_finding
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.reader import Engine
from sharing_server.storage.folder import StoredFile
from sharing_server.storage.scratch import scratch_file

_MAY_HAVE_FAR_TIMES = "?"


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
            return pitfall or (_MAY_HAVE_FAR_TIMES if risky_leaves(footer.metadata) else "")

        async def examine(file: StoredFile, footer: pq.ParquetFile) -> str:
            return await threads.compute(judge, footer)

        question = ("pitfalls", engine.name, spec.digest, [column.name for column in columns])
        footers = replace(self._footers(ascii(question), examine), is_asked_again=True)
        found = await footers.findings(files, among)
        is_open = pc.equal(found["finding"], _MAY_HAVE_FAR_TIMES).fill_null(False)
        far = await self.far_times(files, is_open, spec.source)
        return Inspected(found["size"], found["rows"], pc.if_else(is_open, far, has_finding(found)))

    async def far_times(
        self, files: FileBatch, among: pa.Array, configuration: TableConfiguration
    ) -> pa.Array:
        """Marks those files under a mask that hold times which many readers get wrong."""
        if among.true_count:
            among = pc.and_(among, await threads.compute(may_have_far_times, files, configuration))
        return has_finding(await self._footers("far times", self._far_times).findings(files, among))

    def _footers(self, question: str, examine: Examine) -> Footers:
        return Footers(self.latest, self.table.folders(self.latest), question, examine)

    async def _far_times(self, file: StoredFile, footer: pq.ParquetFile) -> str:
        if not (paths := risky_leaves(footer.metadata)):
            return ""
        with scratch_file(self.table.settings.state_dir) as scratch:
            image, leaves = await fetch_columns(*file, paths.__contains__, scratch)
            async with memory.BUDGET.holding(2 * BATCH_BYTES):
                async for is_far in threads.compute_in_steps(far_times_in(image, [*leaves])):
                    if is_far:
                        return "has far times"
        return ""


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
