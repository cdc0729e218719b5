"""What DuckDB is fed from each kind of source."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sharing_server.derived.views.failures import ViewFailure
from tests.support.iceberg_sources import IcebergLake
from tests.support.logs import Log, add, mapped, masked, metadata, protocol
from tests.support.rows import rows_of
from tests.support.views import Views

ALL = "SELECT * FROM t"


@pytest.fixture
def views(tmp_path):
    return Views(tmp_path)


async def test_sources_are_read_with_their_vectors_mapping_and_partitions(views, tmp_path):
    columns = mapped("id", "long", 1), mapped("part", "string", 2), mapped("later", "double", 3)
    stored = [column["metadata"]["delta.columnMapping.physicalName"] for column in columns]
    mapping = {"delta.columnMapping.mode": "name"}
    log = Log(
        tmp_path / "t",
        protocol("deletionVectors", "columnMapping"),
        metadata(*columns, partition_by=["part"], configuration=mapping),
    )
    old = log.data("old", {stored[1]: "a"}, **{stored[0]: [1, 2, 3]})
    new = log.data("new", {stored[1]: "b"}, **{stored[0]: [4, 5], stored[2]: [float("nan"), 0.0]})
    log.commit(masked(old, log.vector([1])), new)
    found = await views.rows("SELECT id, part FROM t WHERE later > 1 OR later IS NULL", {"t": log})
    assert [tuple(row.values()) for row in rows_of(found)] == [(1, "a"), (3, "a"), (4, "b")]
    assert rows_of(await views.rows("SELECT id FROM t WHERE later > 1", {"t": log})) == [{"id": 4}]
    assert rows_of(await views.rows("SELECT count(*) AS n FROM t", {"t": log})) == [{"n": 4}]


async def test_a_file_outside_a_source_is_read_only_from_its_auxiliary_locations(views, tmp_path):
    other, log = Log(tmp_path / "other"), Log(tmp_path / "t")
    other.append(7)
    log.commit(add((other.root / "1.parquet").as_uri()))
    with pytest.raises(ViewFailure, match="outside its folder"):
        await views.rows(ALL, {"t": log})
    allowed = {"location": str(log), "auxiliaryLocations": [str(other)]}
    assert rows_of(await views.rows(ALL, {"t": allowed})) == [{"id": 7}]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
async def test_a_view_joins_an_iceberg_table_and_a_parquet_folder(tmp_path):
    lake, folder = IcebergLake(tmp_path / "ice"), tmp_path / "names/kind=a"
    trips = lake.create(pa.table({"id": [1, 2, 3], "miles": [10, 20, 30]}))
    folder.mkdir(parents=True)
    pq.write_table(pa.table({"id": [1, 2, 4]}), folder / "first.parquet")
    os.utime(folder / "first.parquet", (1, 1))
    sources = {"t": "catalog://ice/db.t", "n": {"location": "names", "format": "parquet"}}
    views, sql = Views(tmp_path, **lake.settings), "SELECT * FROM t JOIN n USING (id)"
    table = views.table(sql, sources)
    assert (await table.refresh()).head.snapshot.version == 0
    trips.delete("id = 1")
    trips.update_schema().rename_column("miles", "length").commit()
    assert (await table.refresh()).head.snapshot.version == 1
    assert rows_of(await views.rows(sql, sources)) == [{"id": 2, "length": 20, "kind": "a"}]
