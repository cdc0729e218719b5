"""Views without a server: their tables, and their rows as DuckDB computes them."""

import importlib.util
import math
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.settings import Settings
from sharing_server.config.views import ViewSettings
from sharing_server.derived.kinds import open_derived
from sharing_server.derived.views.children import run_in_a_child
from sharing_server.derived.views.plans import ViewPlan
from sharing_server.derived.views.tasks import FirstRows
from sharing_server.shares.view_locations import view_location


def view_of(sql, tables, **keys):
    """The keys of a table that is a view. `tables` maps names to paths, or to a source's keys."""
    sources = {n: each if isinstance(each, dict) else str(each) for n, each in tables.items()}
    return {"view": {"sql": sql, "tables": sources, "refresh": "0s", **keys}}


class Views:
    """One process's tables. Two of these in one folder are replicas."""

    def __init__(self, folder, **settings):
        self.folder = folder
        self.tables = TableRegistry(
            Settings.from_values({"version": 1, **settings}, folder), open_derived
        )

    def table(self, sql, tables, **keys):
        view = ViewSettings.from_values(view_of(sql, tables, **keys)["view"], self.folder)
        return self.tables.at(view_location(view, "s.d.t"))

    async def plan(self, sql, tables):
        return await ViewPlan.of(self.tables, self.table(sql, tables).view)

    async def rows(self, sql, tables):
        plan = await self.plan(sql, tables)
        return await run_in_a_child(
            self.tables, FirstRows(await plan.query(), plan.layout, 1 << 30)
        )


def exact_rows(table):
    """A table's rows in a fixed order, as texts in which NaN equals itself and -0.0 equals 0.0."""

    def plain(value):
        if isinstance(value, float):
            return "nan" if math.isnan(value) else value + 0.0
        return value

    def values(column):
        if pa.types.is_timestamp(column.type):  # Python has no years before 1.
            column = column.cast(pa.int64())
        return map(plain, column.to_pylist())

    return sorted(map(repr, zip(*map(values, table.columns), strict=True)))


def tpch():
    """A connection with TPC-H's generator and queries, and no way to fetch other extensions."""
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    package = Path(importlib.util.find_spec("duckdb_extension_tpch").origin).parent
    connection.load_extension(str(next(package.rglob("*.duckdb_extension"))))
    return connection


def tpch_queries(connection):
    """TPC-H's queries by number. A view needs a name for the one column that they leave without."""
    queries = dict(connection.sql("SELECT query_nr, query FROM tpch_queries()").fetchall())
    queries[18] = queries[18].replace("sum(l_quantity)", "sum(l_quantity) AS quantity", 1)
    return queries


def traces_of(text, folder):
    """Lists the files in a folder's stateDir that hold a text."""

    def holds(path):
        if path.suffix == ".parquet":
            return text in str(pq.read_table(path).to_pylist())
        return path.is_file() and text.encode() in path.read_bytes()

    return [path for path in (folder / ".sharing-server").rglob("*") if holds(path)]
