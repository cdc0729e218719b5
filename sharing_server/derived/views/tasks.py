"""The pieces of work that the child process does with its engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import pyarrow as pa

from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.derived.views.failures import ViewFailure
from sharing_server.derived.views.layout import ViewLayout
from sharing_server.derived.views.sources import TableFiles
from sharing_server.derived.views.sql.context import SourceScan
from sharing_server.derived.views.writing import FileTarget
from sharing_server.writing.log import LoggedFile

if TYPE_CHECKING:
    from sharing_server.derived.views.engine import DuckEngine

T = TypeVar("T")


class EngineTask(ABC, Generic[T]):
    """Work that is pickled, and done in the child process."""

    @abstractmethod
    def run(self, engine: "DuckEngine") -> T: ...


@dataclass(frozen=True)
class FedQuery:
    """DuckDB's SQL with the columns c0, c1 and so on, and the files of the tables that it reads."""

    sql: str
    scans: Sequence[SourceScan]
    sources: Mapping[str, TableFiles]

    @classmethod
    def all_of(cls, table: TableFiles) -> "FedQuery":
        positions = tuple(range(len(table.columns)))
        scan = SourceScan("whole", "whole", positions)
        return cls(f"SELECT {_names(positions)} FROM whole", [scan], {"whole": table})

    def feed(self, engine: "DuckEngine") -> None:
        for scan in self.scans:
            engine.feed(scan.name, self.sources[scan.source], scan.columns)


@dataclass(frozen=True)
class FirstRows(EngineTask[pa.Table]):
    """Gives some of a query's rows."""

    query: FedQuery
    layout: ViewLayout
    count: int

    def run(self, engine: "DuckEngine") -> pa.Table:
        self.query.feed(engine)
        schema = arrow_schema(self.layout.columns)
        batches = engine.batches(f"FROM ({self.query.sql}) LIMIT {self.count}")
        typed = [batch.rename_columns(schema.names).cast(schema) for batch in batches]
        return pa.Table.from_batches(typed, schema)


@dataclass(frozen=True)
class FileChanges:
    """The files that bring a view from one version to the next."""

    added: Sequence[LoggedFile] = ()
    removed: Sequence[int] = ()
    """Positions among the files of the version before."""
    change_files: Sequence[LoggedFile] = ()


@dataclass(frozen=True)
class WriteDifferences(EngineTask[FileChanges]):
    """Compares a query's rows with those that are stored, as bags, and writes what differs.

    New rows get new files. A file that loses a row is replaced, and the change feed then has files
    of its own, with only the rows that differ.
    """

    query: FedQuery
    target: FileTarget
    stored: TableFiles | None = None

    def run(self, engine: "DuckEngine") -> FileChanges:
        self.query.feed(engine)
        fresh = f"({self.query.sql})"
        if self.target.layout.key:
            engine.run(f"CREATE TEMP TABLE fresh AS {self.query.sql}")
            fresh = "fresh"
            self._require_unique_keys(engine)
        if self.stored is None:
            return FileChanges(self._write(engine, f"FROM {fresh}"))
        engine.feed("stored", self.stored, self._positions)
        both = f"SELECT *, 1 AS n FROM {fresh} UNION ALL SELECT {self._all}, -1 FROM stored"
        engine.run(f"CREATE TEMP TABLE differences AS {self._summed(both)}")
        [(lowest,)] = engine.run("SELECT min(n) FROM differences")
        if lowest is None:
            return FileChanges()
        if lowest > 0:
            return FileChanges(self._write(engine, self._repeated("differences")))
        removed = self._files_losing_rows(engine)
        engine.feed("replaced", self.stored.only(removed), self._positions)
        remaining = self._summed(f"FROM differences UNION ALL SELECT {self._all}, 1 FROM replaced")
        added = self._write(engine, self._repeated(f"({remaining})"))
        return FileChanges(added, removed, self._write(engine, self._changes(), changes=True))

    def _require_unique_keys(self, engine: "DuckEngine") -> None:
        layout = self.target.layout
        key = _names(layout.key)
        texts = ", ".join(f"left(CAST(c{each} AS VARCHAR), 60)" for each in layout.key)
        for values in engine.run(
            f"SELECT {texts} FROM fresh GROUP BY {key} HAVING count(*) > 1 ORDER BY {key} LIMIT 1"
        ):
            names = (layout.columns[each].name for each in layout.key)
            shared = ", ".join(f"{n} = {v!r}" for n, v in zip(names, values, strict=True))
            raise ViewFailure(f"its key does not tell its rows apart: several have {shared}")

    def _files_losing_rows(self, engine: "DuckEngine") -> list[int]:
        same = " AND ".join(f"s.c{n} IS NOT DISTINCT FROM d.c{n}" for n in self._positions)
        lost = f"stored s SEMI JOIN (FROM differences WHERE n < 0) d ON {same}"
        return [each for (each,) in engine.run(f"SELECT DISTINCT file_position FROM {lost}")]

    def _changes(self) -> str:
        kind = "CASE WHEN n < 0 THEN 'delete' ELSE 'insert' END"
        if key := self.target.layout.key:
            is_update = "min(n) OVER same < 0 AND max(n) OVER same > 0"
            image = "CASE WHEN n < 0 THEN 'update_preimage' ELSE 'update_postimage' END"
            kind = f"CASE WHEN {is_update} THEN {image} ELSE {kind} END"
        window = f" WINDOW same AS (PARTITION BY {_names(key)})" if key else ""
        return self._repeated(f"(SELECT *, {kind} AS kind FROM differences{window})", ", kind")

    def _summed(self, counted: str) -> str:
        """Writes a query for each distinct row with the sum of its `n`, unless that is 0."""
        total = "CAST(sum(n) AS BIGINT)"
        return f"SELECT {self._all}, {total} AS n FROM ({counted}) GROUP BY ALL HAVING sum(n) <> 0"

    def _repeated(self, counted: str, more: str = "") -> str:
        """Writes a query that has each row as often as its `n` says, whatever the sign."""
        return f"SELECT {self._all}{more} FROM (SELECT *, unnest(range(abs(n))) FROM {counted})"

    def _write(self, engine: "DuckEngine", sql: str, *, changes: bool = False) -> list[LoggedFile]:
        if partitions := self.target.layout.partitions:
            sql += f" ORDER BY {_names(partitions)}"
        return self.target.write(engine.access, engine.batches(sql), changes=changes)

    @property
    def _positions(self) -> range:
        return range(len(self.target.layout.columns))

    @property
    def _all(self) -> str:
        return _names(self._positions)


def _names(positions: Iterable[int]) -> str:
    return ", ".join(f"c{position}" for position in positions)
