"""Engines get copies of exactly those files whose footers have bounds that hide a NaN."""

from math import nan

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from tests.support.engines import ENGINES, duck
from tests.support.filters import Condition, differences
from tests.support.leaks import copies_in
from tests.support.logs import Log, add, field, metadata, protocol
from tests.support.stored import array, struct


def by_duckdb(rows, path):
    with duck() as connection:
        connection.from_arrow(rows).write_parquet(str(path))


WRITERS = {
    "pyarrow": lambda rows, path: pq.write_table(rows, path, row_group_size=3),
    "with page bounds": lambda rows, path: pq.write_table(rows, path, write_page_index=True),
    "polars": lambda rows, path: polars.from_arrow(rows).write_parquet(path),
    "duckdb": by_duckdb,
}


def added(log, name):
    return add(name, size=(log.root / name).stat().st_size)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_files_of_every_writer(serve, tmp_path, engine):
    values = [4, None, 4, 4, nan, 4]
    rows = pa.table({"x": values, "y": pa.array(values, pa.float32())})
    write_deltalake(tmp_path / "first", rows)
    log = Log(tmp_path / "t", protocol(), metadata(field("x", "double"), field("y", "float")))
    next((tmp_path / "first").glob("*.parquet")).rename(log.root / "deltalake")
    for name, write in WRITERS.items():
        write(rows, log.root / name.replace(" ", "_"))
    log.commit(*(added(log, name.replace(" ", "_")) for name in ["deltalake", *WRITERS]))
    conditions = [
        Condition(name, operator, rows[name][0]) for name in "xy" for operator in ("<>", ">", "=")
    ]
    with ENGINES[engine](serve({"t": log}), "s", "t", None) as opened:
        assert not differences(opened, conditions)
        assert len(opened.rows("true")) == 5 * len(rows)


@pytest.mark.parametrize("engine", ["pyiceberg_catalog", "deltalake_gateway"])
def test_only_a_file_that_hides_nan_is_copied(serve, tmp_path, engine):
    columns = field("x", "double"), field("s", struct(y="double")), field("a", array("double"))
    log = Log(tmp_path / "t", protocol(), metadata(*columns))
    server = serve({"t": log}, rewriteLocation="copies")

    def copies_after(x=4.0, y=4.0, item=4.0, **options):
        name = f"{log.version}.parquet"
        rows = {"x": [4.0, x], "s": [{"y": 4.0}, {"y": y}], "a": [[4.0], [item]]}
        pq.write_table(pa.table(rows), log.root / name, **options)
        log.commit(added(log, name))
        with ENGINES[engine](server, "s", "t", None) as opened:
            assert len(opened.rows("true")) == 2 * log.version
        return len(copies_in(tmp_path))

    assert copies_after() == copies_after(x=None) == copies_after(item=nan) == 0
    assert copies_after(x=nan, write_statistics=False) == 0
    assert copies_after(x=nan) == 1
    assert copies_after(y=nan) == 2
