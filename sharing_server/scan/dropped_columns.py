"""Finds the files that still hold a dropped column. Dropping one rewrites no file.

Footers are read only where the log shows that a column has gone.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.delta.statistics.visible_stats import has_other_columns
from sharing_server.rows.columns import position_of
from sharing_server.rows.table_files import TableFolders
from sharing_server.scan.footers import Footers, has_finding
from sharing_server.storage.folder import StoredFile

# Writers keep these beside a table's own columns, for the change feed and for row tracking.
_BOOKKEEPING = re.compile(r"_change_type|__is_cdc|_row-id-col-.*|_row-commit-version-col-.*")
_BYTES_PER_COLUMN = 300


class DroppedColumns:
    """What one process knows of one table's dropped columns."""

    def __init__(self) -> None:
        self._paths: set[tuple[str, ...]] = set()
        """The columns of all schemas that it has come upon."""
        self._searched: range = range(0)

    @classmethod
    async def of(cls, latest: LatestSnapshot) -> "DroppedColumns":
        """Gives the table's cached record, brought up to date with its latest schemas."""

        async def new() -> DroppedColumns:
            return cls()

        known = await latest.cached(DroppedColumns, new)
        await known._note_schemas(latest)
        return known

    def may_be_in(self, files: FileBatch, configuration: TableConfiguration) -> bool:
        """Whether the log shows that some of these files might hold a dropped column. Blocks."""
        paths = {column.physical_path for column in configuration.schema.walk()}
        return (
            not self._paths <= paths
            or _has_unused_ids(configuration)
            or has_other_columns(files, configuration.schema)
        )

    async def _note_schemas(self, latest: LatestSnapshot) -> None:
        """Notes the columns of the recent schemas of a table without column mapping.

        There no writer should leave a file with a dropped column, so the recent log will do.
        """
        if latest.configuration.mapped or latest.version in self._searched:
            return
        first = min(max(self._searched.stop - 1, latest.checkpoint_version), latest.version)
        for each in await latest.configurations_between(first, latest.version):
            self._paths = self._paths | {column.physical_path for column in each.schema.walk()}
        self._searched = range(max(self._searched.stop, latest.version + 1))

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_COLUMN * len(self._paths)

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


async def dropped_column_mask(
    latest: LatestSnapshot,
    folders: TableFolders,
    files: FileBatch,
    configuration: TableConfiguration,
) -> pa.Array:
    """Marks the files that hold a column which a configuration lacks."""
    columns, by_id = configuration.schema.columns, configuration.maps_by_id

    async def examine(file: StoredFile, footer: pq.ParquetFile) -> str:
        own = [field for field in footer.schema_arrow if not _BOOKKEEPING.fullmatch(field.name)]
        return "has a dropped column" if _has_others(own, columns, by_id) else ""

    known = await DroppedColumns.of(latest)
    is_possible = len(files) > 0 and await threads.compute(known.may_be_in, files, configuration)
    question = ("dropped columns", configuration.schema.text, configuration.mapped, by_id)
    footers = Footers(latest, folders, question, examine)
    return has_finding(await footers.findings(files, is_possible))


def _has_unused_ids(configuration: TableConfiguration) -> bool:
    """Whether column mapping's ids have a gap, which shows that a column was dropped.

    Column mapping counts its ids up and never reuses one.
    """
    highest = configuration.properties.get("delta.columnMapping.maxColumnId")
    count = sum(column.field_id is not None for column in configuration.schema.walk())
    return configuration.mapped and str(highest) != str(count)


def _has_others(fields: Iterable[pa.Field], columns: Sequence[Column], by_id: bool) -> bool:
    fields = list(fields)
    positions = ((position_of(column, fields, by_id), column) for column in columns if fields)
    owners = {position: column for position, column in positions if position is not None}
    return any(
        position not in owners or _holds_others(field.type, owners[position], by_id)
        for position, field in enumerate(fields)
    )


def _holds_others(kind: pa.DataType, column: Column, by_id: bool) -> bool:
    if column.type == "struct" and pa.types.is_struct(kind):
        return _has_others(kind, column.children, by_id)
    if column.type == "map" and pa.types.is_map(kind):
        parts = zip((kind.key_type, kind.item_type), column.children, strict=True)
        return any(_holds_others(part, child, by_id) for part, child in parts)
    if column.type == "array" and hasattr(kind, "value_type"):
        return _holds_others(kind.value_type, column.children[0], by_id)
    return False
