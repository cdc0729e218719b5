"""PyIceberg filters rightly on partition columns that it does not select, without any copy."""

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyiceberg import expressions

from tests.support.engines import FIRST_SNAPSHOT_ID, catalog_of
from tests.support.leaks import copies_in
from tests.support.logs import Log, add, field, metadata, protocol
from tests.support.partitioned import VALUES, name_of, partitioned_tables


def ids(table, where, **options):
    return sorted(table.scan(where, ("id",), **options).to_arrow()["id"].to_pylist())


def test_every_type_of_partition(serve, tmp_path):
    tables = partitioned_tables(tmp_path)
    del tables["by_double"]  # It is copied, to become an ordinary column.
    catalog = catalog_of(serve(tables, rewriteLocation="copies"))
    for kind in VALUES.keys() - {"double"}:
        table = catalog.load_table(("d", name_of(kind)))
        whole = table.scan().to_arrow().sort_by("id")
        null, *values = whole["p"].to_pylist()
        every = list(range(len(values)))
        assert null is None and len(set(values)) == len(VALUES[kind][1])
        assert ids(table, "p IS NULL") == [-1] and ids(table, "p IS NOT NULL") == every
        assert ids(table, expressions.EqualTo("p", values[1])) == [1], kind
        assert ids(table, expressions.NotEqualTo("p", values[0])) == every[1:], kind
        in_polars = polars.scan_iceberg(table).sort("id").collect()
        assert in_polars["p"].to_list() == [None, *values], kind
    assert not copies_in(tmp_path)


@pytest.mark.parametrize(
    "policy", [{}, {"rowFilter": "id < 9"}, {"maskColumns": {"area": "last4"}}]
)
def test_originals_copies_and_earlier_versions(serve, tmp_path, policy):
    rows = pa.table({"id": [1, 2, 3], "year": [1, 1, 2], "area": ["north", "south", "south"]})
    write_deltalake(tmp_path / "t", rows, partition_by=["year", "area"])
    write_deltalake(
        tmp_path / "t", rows, mode="overwrite", schema_mode="overwrite", partition_by=[]
    )
    table = catalog_of(serve({"t": {"location": tmp_path / "t"} | policy})).load_table("d.t")
    south = table.scan("id = 2").to_arrow()["area"][0].as_py()
    for version in (0, 1):
        at = {"snapshot_id": FIRST_SNAPSHOT_ID + version}
        assert ids(table, f"year = 1 AND area = '{south}'", **at) == [2]
        assert ids(table, "year = 2 OR id = 1", **at) == [1, 3]
        assert len(polars.scan_iceberg(table, **at).collect()) == 3


def test_a_large_file_of_many_row_groups_from_any_replica(serve, tmp_path):
    about = metadata(field("id", "long"), field("p", "string"), partition_by=["p"])
    log, count = Log(tmp_path / "t", protocol(), about), 2_000_000
    file = log.root / "a.parquet"
    pq.write_table(pa.table({"id": pa.arange(0, count)}), file, row_group_size=50_000)
    log.commit(add(file.name, partition={"p": "x"}, size=file.stat().st_size))
    tables = [catalog_of(serve({"t": log})).load_table("d.t") for _ in "ab"]
    assert ids(tables[0], "p = 'x'") == list(range(count))
    frame = polars.scan_iceberg(tables[0]).collect()
    assert (frame["id"].sum(), set(frame["p"])) == (sum(range(count)), {"x"})

    contents = set()
    for table in tables:
        (task,) = table.scan().plan_files()
        contents.add(content := table.io.new_input(task.file.file_path).open().read())
        assert len(content) == task.file.file_size_in_bytes
    assert len(contents) == 1
