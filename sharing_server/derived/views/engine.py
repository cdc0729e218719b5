"""A DuckDB that sees only the rows that it is fed: no file, no network and no extension.

Only the child process imports this.
"""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.derived.views.failures import ViewFailure, ViewInterrupted
from sharing_server.derived.views.sources import TableFiles
from sharing_server.derived.views.store_access import StoreAccess

FILE_POSITION = "file_position"
"""The column that says which of a table's files a row is from."""

_BATCH_ROWS = 16_384
_BYTES_PER_THREAD = 128 << 20
_LONGEST_CAUSE = 500


class _Feed:
    """Some columns of a table, which DuckDB can read any number of times through Arrow's C API."""

    def __init__(self, engine: "DuckEngine", table: TableFiles, positions: Sequence[int]) -> None:
        self._engine, self._table = engine, table
        self._columns = [table.columns[position] for position in positions]
        kinds = (_without_zones(arrow_type(column)) for column in self._columns)
        self._schema = pa.schema(zip((f"c{each}" for each in positions), kinds, strict=True))
        self.schema = self._schema.append(pa.field(FILE_POSITION, pa.int32()))

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for position, batch in self._engine.access.batches(self._table, self._columns):
                values = batch.rename_columns(self._schema.names).cast(self._schema).columns
                values.append(pa.repeat(pa.scalar(position, pa.int32()), len(batch)))
                yield pa.record_batch(values, self.schema)
        except Exception as error:
            self._engine.feed_failure = error  # DuckDB passes on only its text.
            raise


class DuckEngine:
    """One database in memory, which spills into the scratch folder."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, access: StoreAccess) -> None:
        self._connection, self.access = connection, access
        self.feed_failure: Exception | None = None

    def feed(self, name: str, table: TableFiles, positions: Sequence[int]) -> None:
        """Offers some columns of a table under a name, each as `c` and its position."""
        feed = _Feed(self, table, positions or [table.cheapest_column])
        self._connection.register(f"{name}_feed", feed)
        # DuckDB takes any feed for one row, and would order joins blindly. It does count a range.
        stand_ins = ", ".join(["CASE WHEN range < 0 THEN error('') END"] * len(feed.schema))
        self.run(
            f"CREATE TEMP VIEW {name} AS FROM {name}_feed UNION ALL "
            f"SELECT {stand_ins} FROM range({table.rough_rows}) WHERE range < 0"
        )

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        yield from self._connection.sql(sql).to_arrow_reader(_BATCH_ROWS)


@contextmanager
def duck_engine(access: StoreAccess, memory_bytes: int) -> Iterator[DuckEngine]:
    """Opens an engine, and turns its errors into the view's."""
    # With this module, DuckDB 1.5 has pyarrow apply its filters, which compares NaN differently.
    sys.modules["pyarrow.dataset"] = None  # type: ignore[assignment]
    settings: dict[str, Any] = {
        "memory_limit": f"{memory_bytes}B",
        "threads": max(1, min(pa.cpu_count(), memory_bytes // _BYTES_PER_THREAD)),
        "temp_directory": str(access.scratch / "spilled"),
        "max_temp_directory_size": f"{shutil.disk_usage(access.scratch).free // 2}B",
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "allow_community_extensions": False,
        "python_enable_replacements": False,
    }
    with duckdb.connect(config=settings) as connection:
        connection.execute(
            "SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; "
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        engine = DuckEngine(connection, access)
        try:
            yield engine
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise engine.feed_failure or _failure(error) from None


def _failure(error: Exception) -> Exception:
    cause = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")[:_LONGEST_CAUSE]
    if "max_temp_directory_size" in str(error) or getattr(error, "errno", None):
        return ViewInterrupted(f"the disk of stateDir has too little room: {cause}")
    if "Out of Memory" in cause:
        return ViewFailure(f"it needs more than viewMemoryBytes: {cause}")
    return ViewFailure(cause)


def _without_zones(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _without_zones(field.type)) for field in kind)
    if pa.types.is_map(kind):
        return pa.map_(_without_zones(kind.key_type), _without_zones(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(_without_zones(kind.value_type))
    return pa.timestamp("us") if pa.types.is_timestamp(kind) else kind
