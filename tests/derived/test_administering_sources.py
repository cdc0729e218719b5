"""Iceberg tables and Parquet folders through the admin API, the console and the commands."""

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.support.administered import ADMIN, table_path
from tests.support.folders import as_parquet, put
from tests.support.iceberg_sources import IcebergLake, in_catalog
from tests.support.pages import column_field, console_of
from tests.support.processes import eventually
from tests.support.rows import column

pytestmark = pytest.mark.slow


@pytest.fixture
def server(administered, tmp_path):
    lake = IcebergLake(tmp_path / "ice")
    lake.create(pa.table({"id": [1, 2], "email": ["a", "b"]}))
    put(tmp_path / "lake/exports", "a.parquet", id=[3], email=["c"])
    admin = {"port": 0, "tokens": [{"name": "ops", "token": ADMIN, "role": "admin"}]}
    admin["allowedLocations"] = ["lake", "catalog://ice"]
    server = administered.serve(admin=admin, **lake.settings)
    server.admin.put("/shares/sales")
    server.acme = server.with_token(server.admin.onboard("acme", shares=["sales"]))
    return server


def rows(server, name):
    eventually(lambda: server.acme.version(f"sales.eu.{name}").status == 200)
    return server.acme.rows(f"sales.eu.{name}")


def test_the_api_adds_them_and_an_export_brings_them_back(server, administered, tmp_path):
    admin, folder = server.admin, as_parquet(str(tmp_path / "lake/exports"))
    admin.put(table_path("sales.eu.trips"), **in_catalog(), rowFilter="id > 1")
    admin.put(table_path("sales.eu.exports"), **folder)
    assert (column(rows(server, "trips")), column(rows(server, "exports"))) == ([2], [3])
    shown = admin.get(table_path("sales.eu.exports"))
    assert shown["format"] == "parquet" and "auxiliaryLocations" not in shown
    for keys, said in (
        (as_parquet(str(tmp_path / "ice")), "outside admin.allowedLocations"),
        (folder | {"accessModes": ["dir"]}, "accessModes: dir is for a Delta table"),
        (folder | {"format": "csv"}, "'delta' or 'parquet'"),
    ):
        assert said in admin.refusal(400, "PUT", table_path("sales.eu.other"), keys)

    assert administered.run("export", "saved").status == 0
    for name in ("trips", "exports"):
        admin.delete(table_path(f"sales.eu.{name}"))
    eventually(lambda: server.acme.version("sales.eu.exports").status == 404)
    imported = administered.run("import", "saved", "--widen")
    assert imported.status == 0, imported.log
    assert (column(rows(server, "trips")), column(rows(server, "exports"))) == ([2], [3])
    checked = administered.run("check")
    assert "ok   sales.eu.exports: version 0, 1 files" in checked.output
    assert "ok   sales.eu.trips: version 0, 1 files" in checked.output


def test_the_console_leads_to_both_kinds(server, tmp_path):
    console = console_of(server)

    def following(page, text):
        return console.open(next(link for link in page.links if text in link))

    def saved(page):
        return page.confirm() if "confirmed" in page.reply.text else page

    catalog = console.open("add-tables", share="sales", location="catalog://ice")
    namespace = following(catalog, "db")
    assert "t Iceberg table" in namespace.text
    saved(namespace.submit({"table-1": "catalog://ice/db.t"}, schema="eu"))
    assert column(rows(server, "t")) == [1, 2]

    folder = console.open("add-tables", share="sales", location=str(tmp_path / "lake/exports"))
    editor = following(folder, "format=parquet")
    assert editor.fields["format"] == "parquet"
    saved(editor.submit({column_field("email"): "hidden"}))
    assert rows(server, "exports") == [{"id": 3}]
    saved(console.open("edit-table", name="sales.eu.exports").submit(comment="Daily"))
    assert server.admin.get(table_path("sales.eu.exports"))["format"] == "parquet"
    assert "Parquet files" in console.open("table", name="sales.eu.exports").text


@pytest.mark.parametrize(
    "replica", [{"signingKeys": ["k" * 32]}, {"database": "sqlite:///elsewhere.sqlite"}]
)
def test_a_replica_refuses_what_it_cannot_agree_on_with_others(serve, tmp_path, replica):
    put(tmp_path / "exports", "a.parquet", id=[1])
    write_deltalake(tmp_path / "delta", pa.table({"id": [2]}))
    view = {"sql": "SELECT id FROM d", "tables": {"d": "delta"}}
    tables = {"t": as_parquet("exports"), "v": {"view": view}, "d": "delta"}
    server = serve(tables, **replica)
    for name in ("t", "v"):
        assert "must set rewriteLocation" in server.query(name).refusal()
    assert column(server.rows("d")) == [2] and "rewriteLocation is not" in server.log
    assert column(serve(tables, rewriteLocation="shared", **replica).rows("t")) == [1]
