"""Looks into the footers of original files, for what an engine would misread."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.file_batch import OF_THE_KEY, FileBatch
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.parquet.ranged_reads import read_footer
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.skipping.bounds import statistics_bounds
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.errors import BrokenTable
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.tasks import needs_copy_by_the_log
from sharing_server.rows.faults import decoding, reporting_file_faults
from sharing_server.rows.pitfalls import Pitfalls, pitfalls_of
from sharing_server.rows.table_files import TableFolders, find
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.id_order import IdOrder
from sharing_server.scan.reader import Engine

_PARALLEL = 32
_MOST_FILES_TO_INSPECT = 1000
_SAMPLE = 32
_BYTES_PER_FILE = 400
_SAFE_DAYS = (-25_566, 106_650)  # The years 1900 to 2261.
_DAY = 86_400_000_000
_RISKY_TIMES = (
    "has times as INT96 or in Spark's legacy calendar, not known to lie between 1900 and 2261"
)


@dataclass(frozen=True, slots=True)
class Inspected:
    """What a file's footer says."""

    size: int
    rows: int
    cause: str | None
    """Why the file needs a copy, if it does. Ends the sentence "A file of this table ..."."""


class _Inspector:
    """Inspects one table's files under one schema, and remembers what it found."""

    def __init__(self, spec: CopySpec, engine: Engine) -> None:
        # Delta readers pass over a partition column inside a file. Not all Iceberg readers do.
        self._columns = [*spec.columns, *(c for c in spec.visible.columns if c.type == "void")]
        self._for_iceberg = engine is Engine.ICEBERG
        self._footers: dict[tuple[str, int], tuple[int, int, Pitfalls]] = {}

    async def inspect(self, files: FileBatch, sources: TableFolders) -> list[Inspected]:
        footers = await in_parallel(
            lambda file: self._footer(file, sources), files.tuples("key", "size"), _PARALLEL
        )
        risky = {column for *_, found in footers for column in found.risky_times}
        safe = await threads.compute(lambda: {c: _are_safe(files, c) for c in risky})
        return [
            Inspected(
                size,
                rows,
                found.cause
                or (None if all(safe[c][row] for c in found.risky_times) else _RISKY_TIMES),
            )
            for row, (size, rows, found) in enumerate(footers)
        ]

    async def _footer(
        self, file: tuple[str, int], sources: TableFolders
    ) -> tuple[int, int, Pitfalls]:
        if file not in self._footers:
            folder, stored = await find(file[0], sources)
            with reporting_file_faults(stored.name), decoding():
                footer = await read_footer(folder, stored)
                found = await threads.compute(
                    pitfalls_of, footer, self._columns, for_iceberg=self._for_iceberg
                )
            self._footers[file] = stored.size, footer.metadata.num_rows, found
        return self._footers[file]

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_FILE * len(self._footers)

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


@dataclass(frozen=True)
class Inspection:
    """Tells which of a table's files one kind of engine would misread."""

    _inspector: _Inspector
    _spec: CopySpec
    _folders: TableFolders
    _is_asked_for_all: bool

    @classmethod
    async def of(
        cls, table: GrantedTable, latest: LatestSnapshot, spec: CopySpec, engine: Engine
    ) -> Self:
        async def new_inspector() -> _Inspector:
            return _Inspector(spec, engine)

        inspector = await latest.cached((_Inspector, engine, spec.digest), new_inspector)
        is_asked_for_all = table.grant.table.options.inspect_every_file
        return cls(inspector, spec, table.folders(latest), is_asked_for_all)

    async def covers_all_of(self, files: FileSet) -> bool:
        """Whether to inspect every file. A large table is spared if a sample of it is harmless."""
        if self._is_asked_for_all or len(files) <= _MOST_FILES_TO_INSPECT:
            return True
        if self._spec.is_for_every_file:
            return False
        sample = await threads.compute(IdOrder(OF_THE_KEY).first, files, _SAMPLE)
        try:
            return any(each.cause for each in await self.of_files(sample.parts[0].batch))
        except BrokenTable:  # Whoever asks for that file will be told.
            return False

    async def of_files(self, files: FileBatch) -> list[Inspected]:
        return await self._inspector.inspect(files, self._folders) if len(files) else []

    async def misread_keys(self, files: FileBatch) -> pa.Array:
        """Gives the keys of the files that need a copy only because they would be misread."""
        others = FileBatch(files.rows.filter(pc.invert(needs_copy_by_the_log(files, self._spec))))
        is_misread = [bool(each.cause) for each in await self.of_files(others)]
        return others["key"].filter(pa.array(is_misread, pa.bool_()))


def _are_safe(files: FileBatch, column: Column) -> list[bool]:
    """Whether each file's statistics show that a column's times need no care."""
    if not column.physical_path:
        return [False] * len(files)
    bounds = statistics_bounds(files, column)
    unit = 1 if column.type == "date" else _DAY
    low, high = (days * unit for days in _SAFE_DAYS)
    inside = pc.and_(pc.greater_equal(bounds.low, low), pc.less_equal(bounds.high, high))
    return list(pc.or_(inside.fill_null(False), pc.invert(bounds.may_have_values)).to_pylist())
