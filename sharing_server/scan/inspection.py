"""Looks into the footers of original files, for what an engine would misread."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.parquet.ranged_reads import read_footer
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.skipping.bounds import statistics_bounds
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rows.faults import decoding, reporting_file_faults
from sharing_server.rows.pitfalls import Pitfalls, pitfalls_of
from sharing_server.rows.table_files import TableFolders, find
from sharing_server.scan.plain.engines import Engine

_PARALLEL = 32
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
    """Why it needs a copy, if it does. Ends the sentence "A file of this table ..."."""


class Inspector:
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

    def pieces(self) -> Sequence[Self]:
        return (self,)


def _are_safe(files: FileBatch, column: Column) -> list[bool]:
    """Whether each file's statistics show that a column's times need no care."""
    if not column.physical_path:
        return [False] * len(files)
    bounds, unit = statistics_bounds(files, column), 1 if column.type == "date" else _DAY
    low, high = (days * unit for days in _SAFE_DAYS)
    inside = pc.and_(pc.greater_equal(bounds.low, low), pc.less_equal(bounds.high, high))
    return list(pc.or_(inside.fill_null(False), pc.invert(bounds.may_have_values)).to_pylist())
