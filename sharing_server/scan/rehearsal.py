"""What readers would get of a table's latest version, found out without making a copy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.parquet.ranged_reads import read_footer
from sharing_server.delta.schema.columns import Schema
from sharing_server.delta.skipping.evaluation import skip_files
from sharing_server.delta.snapshot import Snapshot
from sharing_server.policy.partition_filter import PartitionFilter
from sharing_server.rewrite.spec import CopySpec, copy_spec_for
from sharing_server.rewrite.tasks import CopyTask, tasks_of, with_copy_ids
from sharing_server.rows.faults import decoding, reporting_file_faults
from sharing_server.rows.table_files import TableFolders, find
from sharing_server.scan.authorised_files import authorised_files
from sharing_server.scan.copy_sources import CopySource
from sharing_server.scan.decisions import VersionPlan, choose_snapshot, plan_version
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.reader import OWN_READER, Reader, Requirements
from sharing_server.scan.spec import ScanSpec

_FILES_AT_ONCE = 4096


@dataclass(frozen=True)
class Prospect:
    """What one reader would get."""

    _plan: VersionPlan

    @property
    def shown(self) -> TableConfiguration:
        return self._plan.source.shown(self._plan.snapshot.configuration)

    @property
    def visible(self) -> Schema:
        """The columns that are not hidden, under the names and types that the log gives them."""
        source, logged = self._plan.source, self._plan.snapshot.configuration
        if isinstance(source, CopySource) and self._plan.table.policy.redaction:
            return source.spec(logged).visible
        return logged.schema

    @property
    def requirements(self) -> Requirements:
        return self._plan.source.requirements

    async def tasks(self, files: FileBatch) -> list[CopyTask]:
        """Lists the copies that the reader would get in place of some of these files."""
        source, logged = self._plan.source, self._plan.snapshot.configuration
        if not isinstance(source, CopySource):
            return []
        return await threads.compute(source.tasks, [(await source.with_ids(files, logged), logged)])


@dataclass(frozen=True)
class Rehearsal:
    """One table's latest version, under one policy."""

    _table: GrantedTable
    _snapshot: Snapshot
    _unfiltered: bool

    @classmethod
    async def of(cls, table: GrantedTable, *, unfiltered: bool) -> Self:
        """With `unfiltered`, it has also the files that the policy's filters rule out."""
        if unfiltered:
            policy = replace(table.grant.policy, partition_filter=PartitionFilter.of({}))
            table = replace(table, grant=replace(table.grant, policy=policy))
        snapshot = await choose_snapshot(table, ScanSpec(), OWN_READER)
        return cls(table.with_window_date(snapshot), snapshot, unfiltered)

    @property
    def configuration(self) -> TableConfiguration:
        """The protocol and metadata as the log has them."""
        return self._snapshot.configuration

    @property
    def folders(self) -> TableFolders:
        return self._table.folders(self._snapshot.latest)

    async def prospect(self, reader: Reader) -> Prospect:
        """Plans for one reader, or raises the refusal that it would meet."""
        return Prospect(await plan_version(self._table, self._snapshot, reader, self._table.today))

    async def files(self) -> FileSet:
        """Loads the originals in which the recipient may have rows."""
        files, policy = await authorised_files(self._table, self._snapshot), self._table.policy
        if self._unfiltered or not policy.redaction.row_filter:
            return files
        spec = self._spec
        if not spec.row_predicate:
            return files
        return await threads.compute(skip_files, files, spec.row_predicate, self.configuration)

    async def footer(self, key: str) -> tuple[pq.ParquetFile, int]:
        """Reads an original's footer from the store itself, and gives it with the file's size."""
        folder, file = await find(key, self.folders)
        with reporting_file_faults(file.name), decoding():
            return await read_footer(folder, file), file.size

    def readings(self, files: FileBatch) -> list[CopyTask]:
        """Lists a task for each file that reads all which the recipient may see of it. Blocks."""
        spec = self._spec
        return tasks_of(with_copy_ids(files, spec, change_feed=False, forced=True), spec)

    @property
    def _spec(self) -> CopySpec:
        redaction = self._table.policy.redaction.at(self._snapshot.version)
        return copy_spec_for(self.configuration, self.configuration, redaction)


def in_batches(files: FileSet, most: int | None) -> Iterator[FileBatch]:
    """Yields all the files, or `most` of them spread evenly from the first to the last. Blocks."""
    held: list[pa.RecordBatch] = []
    for part, rows in _chosen(files, most):
        for first in range(0, len(rows), _FILES_AT_ONCE):
            held.append(part.batch.rows.take(rows.slice(first, _FILES_AT_ONCE)))
            if sum(map(len, held)) >= _FILES_AT_ONCE:
                yield FileBatch.concat(held)
                held = []
    if held:
        yield FileBatch.concat(held)


def _chosen(files: FileSet, most: int | None) -> Iterator[tuple[MaskedBatch, pa.Array]]:
    count, start = len(files), 0
    if most is None or count <= most:
        yield from ((part, _rows_of(part)) for part in files)
        return
    wanted = [n * (count - 1) // (most - 1) for n in range(most)]
    for part in files:
        end = start + len(part)
        if own := [at - start for at in wanted if start <= at < end]:
            yield part, _rows_of(part).take(own)
        start = end


def _rows_of(part: MaskedBatch) -> pa.Array:
    return pa.arange(0, len(part)) if part.mask is None else pc.indices_nonzero(part.mask)
