"""`purge --prove` finds a value that only an Iceberg table's metadata still has."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from sharing_server.delta.schema.columns import Schema
from sharing_server.derived.iceberg.layout import Layout
from sharing_server.derived.iceberg.metadata import TableMetadata
from sharing_server.erasure.contents import FileContent, FileSearch, RowSearch
from sharing_server.erasure.criterion import Criterion
from tests.support.erasure import found, prove
from tests.support.iceberg_sources import IcebergLake, in_catalog

pytestmark = pytest.mark.slow
LONG = "ada.lovelace.of.ockham@example.com"


def leave_only_metadata(lake, table):
    """Deletes all rows and their files, and gives the first manifest and the first list."""
    files, [manifest], [listing] = (
        [*lake.folder.rglob(pattern)] for pattern in ("*.parquet", "*-m0.avro", "snap-*.avro")
    )
    table.delete("true")
    for file in files:
        file.unlink()
    return str(manifest), str(listing)


def test_bounds_of_each_type(tmp_path):
    rows = {
        "id": [-17],
        "small": pa.array([7], pa.int32()),
        "born": [date(1815, 12, 10)],
        "seen": pa.array([datetime(2020, 1, 2, 3, 4, 5, 678901, UTC)]),
        "pay": pa.array([Decimal("-12.50")], pa.decimal128(9, 2)),
        "score": pa.array([0.1], pa.float32()),
        "height": [1.65],
        "home": [{"zip": 89073}],
    }
    table = (lake := IcebergLake(tmp_path)).catalog.create_table("db.t", pa.table(rows).schema)
    with table.update_spec() as spec:  # PyIceberg gives the field of a struct no bounds.
        spec.add_field("home.zip", "identity", "zip")
    table.append(pa.table(rows))
    metadata = TableMetadata(table.metadata.model_dump(mode="json"))
    schema = Schema(json.dumps(Layout(metadata, metadata.current, None).shape.schema), mapped=False)
    [manifest] = lake.folder.rglob("*-m0.avro")

    def content(condition):
        criterion = Criterion(condition)
        search = FileSearch(criterion, [RowSearch(criterion.required_test(schema))], True)
        return search.content_of(manifest.name, io.BytesIO(manifest.read_bytes()))

    for column, own, other in [
        ("id", "-17", "17"),
        ("small", "7", "8"),
        ("born", "'1815-12-10'", "'1815-12-11'"),
        ("seen", "'2020-01-02 03:04:05.678901'", "'2020-01-02 03:04:05.678'"),
        ("pay", "-12.5", "-1250"),
        ("score", "0.1", "0.2"),
        ("height", "1.65", "1.66"),
        ("home.zip", "89073", "89074"),
    ]:
        assert content(f"{column} = {own}") is FileContent.TRACE, column
        assert content(f"{column} = {other}") is FileContent.NOTHING, column


@pytest.mark.parametrize("length", [None, 9], ids=["as usual", "as the table says"])
def test_a_cut_text_counts_unless_a_current_file_begins_alike(serve, tmp_path, length):
    lake = IcebergLake(tmp_path / "ice")
    properties = {
        "write.metadata.metrics.default": f"truncate({length})",
        "write.metadata.path": f"{lake.warehouse}/elsewhere",
    }
    table = lake.create(pa.table({"email": [LONG]}), properties=properties if length else {})
    manifest, _ = leave_only_metadata(lake, table)
    with table.update_schema() as schema:
        schema.rename_column("email", "mail")
    serve({"t": in_catalog()}, **lake.settings)
    assert found(prove(tmp_path, f"mail = '{LONG}'"))[manifest] == "names"
    table.append(pa.table({"mail": [f"{LONG}.au"]}))
    assert not found(prove(tmp_path, f"mail = '{LONG}'"))


def test_partition_values_in_manifests_lists_and_folders(serve, tmp_path):
    lake, rows = IcebergLake(tmp_path / "ice"), pa.table({"id": [17]})
    no_bounds = {"write.metadata.metrics.default": "none"}
    table = lake.catalog.create_table("db.t", rows.schema, properties=no_bounds)
    with table.update_spec() as spec:
        spec.add_field("id", "identity", "person")
    table.append(rows)
    manifest, listing = leave_only_metadata(lake, table)
    serve({"t": in_catalog()}, **lake.settings)
    named = found(prove(tmp_path, "id = 17"))
    folder = f"{lake.warehouse}/db/t/data/person=*/"
    assert [named.get(each) for each in (manifest, listing, folder)] == ["names", "names", "is"]
    assert not found(prove(tmp_path, "id = 18"))
