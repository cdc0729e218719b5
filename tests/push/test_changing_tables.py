"""Push follows what changes without a commit, and tables whose log the server writes."""

import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.administered import table_path
from tests.support.iceberg_sources import IcebergLake
from tests.support.processes import eventually
from tests.support.push import (
    FORMATS,
    ORDERS,
    Receiver,
    add,
    all_bytes,
    delivered,
    reached,
    rows_for,
    serve_orders,
    status,
)
from tests.support.rows import rows_of
from tests.support.views import view_of

pytestmark = pytest.mark.slow

OF_A = "tenant = 'a'"


def delivery_after(server, paths, change, count=1):
    """Makes a change, and waits until each destination has made so many more deliveries."""
    wanted = server.audited("delivery") + count * len(paths)
    change()
    eventually(lambda: server.audited("delivery") >= wanted)
    assert {status(server, path)["state"] for path in paths} == {"ok"}


def test_a_released_column_arrives_and_its_later_mask_leaves_nothing(administered, store):
    server, orders = serve_orders(administered, {"hideColumns": ["email", "amount"]})
    with Receiver() as receiver:
        secret = server.admin.put("/recipients/a/webhooks/hook", url=f"{receiver.url}/a")["secret"]
        paths = [f"a/destinations/{format}" for format in FORMATS]
        delivery_after(server, paths, lambda: [add(server, store, each) for each in FORMATS])

        def after(change, expected):
            eventually(lambda: receiver.versions("/a", secret))
            receiver.calls.clear()
            delivery_after(server, paths, change)
            for format in FORMATS:
                assert delivered(store, format) == expected(), format
            eventually(lambda: receiver.versions("/a", secret) == [orders.version])

        def patch(**keys):
            return lambda: server.admin.patch(table_path(ORDERS), **keys)

        def masked(*without):
            rows = rows_for(orders, OF_A, *without)
            return rows_of([row | {"email": "****"} for row in rows])

        after(patch(hideColumns=["amount"]), lambda: rows_for(orders, OF_A, "amount"))
        after(patch(maskColumns={"email": "last4"}), lambda: masked("amount"))
        assert b"@x" not in all_bytes(store.folder)
        after(patch(hideColumns=[], columnsSince={"amount": 1}), lambda: masked("amount"))
        after(lambda: orders.append((4, "b")), masked)  # Another tenant's commit releases it.


def test_a_policy_that_is_tightened_during_a_delivery_is_the_one_delivered(administered, store):
    server, orders = serve_orders(administered)
    uploading, tightened = threading.Event(), threading.Event()

    def hold(request):
        if request.command == "PUT" and "/data/" in request.route:
            uploading.set()
            tightened.wait(60)

    store.fault = hold
    path = add(server, store, "delta")
    assert uploading.wait(60)
    server.admin.patch(table_path(ORDERS), hideColumns=["email"])
    server.admin.put("/recipients/b/destinations/witness", **store.destination("b", format="csv"))
    reached(server, "b/destinations/witness", 0)  # So the jobs know of the policy.
    tightened.set()
    reached(server, path, 0)
    assert delivered(store, "delta") == rows_for(orders, OF_A, "email")
    assert len(store.written("/_delta_log/")) == 1 and b"@x" not in all_bytes(store.folder)


def test_views_iceberg_tables_and_folders(administered, store):
    def rows(*ids):
        return pa.table({"id": ids, "tenant": ["ab"[id % 2] for id in ids]})

    lake = IcebergLake(administered.folder / "ice")
    iceberg, folder = lake.create(rows(1, 2, 4)), administered.folder / "lake/folder"
    folder.mkdir()
    pq.write_table(rows(1, 2, 4), folder / "first.parquet")
    administered.config["admin"]["allowedLocations"].append("catalog://ice/db")
    server, orders = serve_orders(administered, **lake.settings)
    tables = {
        "view": view_of("SELECT id, tenant, email FROM o", {"o": orders.path}),
        "iceberg": {"location": "catalog://ice/db.t"},
        "folder": {"location": str(folder), "format": "parquet"},
    }
    for name, keys in tables.items():
        filter = "tenant = ${recipient.tenant}"
        server.admin.put(table_path(f"sales.eu.{name}"), **keys, rowFilter=filter)
    names = [f"sales.eu.{name}" for name in tables]
    formats = {"delta": "0s", "csv": "1d"}
    paths = [add(server, store, each, every=formats[each], tables=names) for each in formats]

    def ids(format, name):
        return [row["id"] for row in delivered(store, format, f"sales.eu.{name}")]

    for path in paths:
        eventually(lambda: len(status(server, path)["versions"]) == 3)  # noqa: B023
    assert [ids("csv", name) for name in tables] == [[1, 3], [2, 4], [2, 4]]
    orders.append((5, "a"))
    iceberg.delete("id = 2")
    pq.write_table(rows(6), folder / "second.parquet")
    for name in names:
        reached(server, paths[0], 1, name)
    assert [ids("delta", name) for name in tables] == [[1, 3, 5], [4], [2, 4, 6]]

    # Neither waits for a commit, or for `every`.
    narrower = {"sql": "SELECT id, tenant, email FROM o WHERE id > 1"}
    server.admin.patch(table_path("sales.eu.view"), view=narrower)
    for path, format in zip(paths, formats, strict=True):
        reached(server, path, 2, "sales.eu.view")
        assert ids(format, "view") == [3, 5]
    assert b"1@x" not in all_bytes(store.folder)
    iceberg.update_schema().rename_column("id", "key").commit()
    reached(server, paths[0], 2, "sales.eu.iceberg")
    server.admin.patch(table_path("sales.eu.iceberg"), renameColumns={"key": "number"})
    renamed = [{"number": 4, "tenant": "a"}]
    eventually(lambda: delivered(store, "delta", "sales.eu.iceberg") == renamed)
    reached(server, paths[1], 2, "sales.eu.iceberg")
    assert delivered(store, "csv", "sales.eu.iceberg") == renamed
