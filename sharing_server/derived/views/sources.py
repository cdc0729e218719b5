"""Fixes the version of each table that a view reads, and lists its files for another process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.concurrency import all_of
from sharing_server.delta.actions import deletion_vectors
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.actions.keys import FOREIGN_MARK, foreign_prefix
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.delta.statistics.json_stats import live_rows
from sharing_server.derived.views.failures import ViewFailure, as_view_failure
from sharing_server.derived.views.sql.types import type_of
from sharing_server.shares.view_locations import ViewDefinition, ViewSource
from sharing_server.storage.location import Location

_FILE_COLUMNS = ["key", "size", "partition", *deletion_vectors.COLUMNS]
_USUAL_ROW_BYTES = 50


@dataclass(frozen=True)
class TableFiles:
    """One version of a table, with all that it takes to read its rows without its log."""

    label: str
    """What a failure to read it is said to be about."""
    places: Sequence[Location]
    """The table's location, and then the other folders in which its files may lie."""
    columns: Sequence[Column]
    partition_columns: Sequence[Column]
    maps_by_id: bool
    files: pa.Table
    """A row for each file, with its key, size, partition and deletion vector."""
    rough_rows: int

    @classmethod
    def listed(
        cls, label: str, places: Sequence[Location], table: TableConfiguration, files: FileSet
    ) -> Self:
        """Lists some files of a table, and refuses one outside its places. Blocks."""
        parts = [part.pick(part.batch.rows.select(_FILE_COLUMNS)) for part in files]
        rows = pa.Table.from_batches(parts) if parts else pa.table(dict.fromkeys(_FILE_COLUMNS, ()))
        prefixes = tuple(map(foreign_prefix, places[1:]))
        for key in (*rows["key"].to_pylist(), *rows["dv_key"].drop_null().to_pylist()):
            if FOREIGN_MARK in key and not key.startswith(prefixes):
                raise ViewFailure(
                    f"its log names {key}, outside its folder; add that to its auxiliaryLocations"
                )
        counted = sum(pc.sum(part.pick(live_rows(part.batch))).as_py() for part in files)
        return cls(
            label=label,
            places=places,
            columns=table.schema.columns,
            partition_columns=table.partition_columns,
            maps_by_id=table.maps_by_id,
            files=rows,
            rough_rows=counted or files.totals().size // _USUAL_ROW_BYTES,
        )

    @classmethod
    def written(
        cls, label: str, place: Location, columns: Sequence[Column], names: list[str]
    ) -> Self:
        """Describes plain files that are in no log."""
        return cls(label, [place], columns, (), False, pa.table({"key": pa.array(names, "str")}), 0)

    @property
    def cheapest_column(self) -> int:
        """The position of a column by which to count the rows."""

        def cost(column: Column) -> tuple[bool, ...]:
            is_wide = bool(column.children) or column.type in ("string", "binary")
            return type_of(column) is None, column not in self.partition_columns, is_wide

        return self.columns.index(min(self.columns, key=cost))

    def only(self, positions: Sequence[int]) -> Self:
        return replace(self, files=self.files.take(pa.array(positions, pa.int64())))


@dataclass(frozen=True)
class SourceVersions:
    """A view's sources, each at the version that was its latest a moment ago."""

    tables: TableRegistry
    snapshots: Mapping[ViewSource, LatestSnapshot]

    @classmethod
    async def latest(cls, tables: TableRegistry, view: ViewDefinition) -> Self:
        async def opened(source: ViewSource) -> LatestSnapshot:
            with as_view_failure(_label(source)):
                for place in (source.location, *source.auxiliary_locations):
                    if view.is_stored and place.resolved() != place:
                        raise ViewFailure(f"{place} has become a link; save the view again")
                if source.location.is_in_catalog and not tables.has_catalog(source.location):
                    raise ViewFailure(f'there is no catalog "{source.location.bucket}"')
                return await tables.at(source.location).latest_snapshot()

        # A table that has two names is read at one version.
        distinct = {source.location: source for source in view.sources}
        found = dict(zip(distinct, await all_of(map(opened, distinct.values())), strict=True))
        return cls(tables, {source: found[source.location] for source in view.sources})

    @property
    def columns(self) -> dict[str, Sequence[Column]]:
        return {s.name: each.configuration.schema.columns for s, each in self.snapshots.items()}

    @property
    def versions(self) -> dict[str, dict[str, object]]:
        """The id and the version of each source, as JSON values."""
        return {
            source.name.lower(): {"id": snapshot.configuration.id, "version": snapshot.version}
            for source, snapshot in self.snapshots.items()
        }

    async def files(self) -> dict[str, TableFiles]:
        async def listed(source: ViewSource, snapshot: LatestSnapshot) -> TableFiles:
            places = [source.location, *source.auxiliary_locations]
            if self.tables.is_derived(source.location):
                places.append(self.tables.own_files(source.location))
            with as_view_failure(label := _label(source)):
                files = await snapshot.files()
                return await threads.compute(
                    TableFiles.listed, label, places, snapshot.configuration, files
                )

        found = await all_of(listed(*entry) for entry in self.snapshots.items())
        return {source.name: files for source, files in zip(self.snapshots, found, strict=True)}


def _label(source: ViewSource) -> str:
    return f"the table {source.name} ({source.location})"
