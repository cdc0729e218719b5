"""Deliveries to a store whose faults a test can choose. Other readers read them back."""

import gzip
import json
import os
import signal
import threading
from datetime import date
from functools import partial

import pyarrow as pa
import pytest
import yaml
from deltalake import DeltaTable, write_deltalake

from tests.support.administered import table_path
from tests.support.clock import day_from
from tests.support.processes import Command, eventually
from tests.support.push import (
    FORMATS,
    ORDERS,
    PUSHING,
    add,
    all_bytes,
    delivered,
    in_small_steps,
    in_state,
    kill_jobs,
    manifests,
    reached,
    rows_for,
    serve_orders,
    status,
)
from tests.support.rows import deltalake_rows

pytestmark = pytest.mark.slow

OF_A = "tenant = 'a'"


def test_each_format_follows_the_table(administered, store):
    server, orders = serve_orders(administered)
    paths = [add(server, store, format) for format in FORMATS]

    def widen():
        row = {"id": [9], "tenant": ["a"], "note": ["new"]}
        write_deltalake(orders.path, pa.table(row), mode="append", schema_mode="merge")
        return orders.version

    steps = [
        (lambda: 0, 1),
        (lambda: orders.append((4, "a"), (4, "a"), (5, "b")), 1),
        (lambda: orders.append((6, "b")), 0),
        (lambda: orders.update(2, amount=1), 0),  # Another tenant's, in a file with a's rows.
        (lambda: orders.update(1, amount=1), 1),
        (lambda: orders.delete(4), 0),
        (lambda: DeltaTable(orders.path).optimize.compact() and orders.version, None),
        (widen, None),
        (lambda: DeltaTable(orders.path).delete() and orders.version, 0),
    ]
    for step, new_files in steps:
        store.requests.clear()
        version = step()
        for path, format in zip(paths, FORMATS, strict=True):
            reached(server, path, version)
            assert delivered(store, format) == rows_for(orders, OF_A), (format, version)
        for format in FORMATS[:2] if new_files is not None else ():
            assert len(store.written(f"/{format}/sales/eu/orders/data/")) == new_files
    batches = [(m["kind"], m["tableVersion"]) for m in manifests(store.table("csv"))]
    changes = [("changes", version) for version in (1, 4, 5)]
    assert batches == [("snapshot", 0), *changes, ("snapshot", 7), ("changes", 8)]
    assert [sum(f["rows"] for f in m["files"]) for m in manifests(store.table("csv"))][2] == 2

    def usage():
        return server.admin.get("/usage", by="recipient,door", door="destination")["items"]

    files = [p for p in store.folder.rglob("0*-*") if p.suffix in (".parquet", ".csv")]
    size = sum(path.stat().st_size for path in files)
    eventually(lambda: [each["downloadedBytes"] for each in usage()] == [size])
    assert any(r["action"] == "delivery" and r["files"] for r in server.audit())


def test_a_tightened_policy_leaves_nothing_of_the_old_and_an_ended_grant_stops(administered, store):
    server, orders = serve_orders(administered)
    own = {}
    for format in FORMATS:
        for name in ("notes.txt", "data/0000000001-mine.parquet", "snapshots/mine.csv"):
            (path := store.table(format) / name).parent.mkdir(parents=True, exist_ok=True)
            own[path] = path.write_text("the customer's own")
    paths = [add(server, store, format, every="1d") for format in FORMATS]
    for path in paths:
        reached(server, path, 0)
    assert b"3@x" in all_bytes(store.folder)
    orders.append((4, "a"))
    server.admin.patch(table_path(ORDERS), hideColumns=["email"])
    for path, format in zip(paths, FORMATS, strict=True):
        reached(server, path, 1)
        assert delivered(store, format) == rows_for(orders, OF_A, "email")
    assert b"@x" not in all_bytes(store.folder) and b"email" not in all_bytes(store.table("delta"))
    assert all(path.read_text() == "the customer's own" for path in own)

    server.admin.delete("/recipients/a/shares/sales")
    eventually(lambda: all(status(server, path)["versions"] == {} for path in paths))
    store.requests.clear()
    witness = add(server, store, "delta", "b", location="s3://bucket/of-b")
    reached(server, witness, orders.append((5, "a"), (6, "b")))
    assert all("of-b" in request.path for request in store.requests)


def test_every_spaces_the_deliveries_unless_one_is_asked_for(administered, store):
    server, orders = serve_orders(administered)
    slow, quick = add(server, store, "csv", every="1h"), add(server, store, "delta")
    reached(server, slow, 0)
    for id in (4, 5):
        reached(server, quick, orders.append((id, "a")))
    assert status(server, slow)["versions"] == {ORDERS: 0}
    server.admin.post("/jobs/destination:a:csv/run")
    reached(server, slow, 2)
    assert [m["tableVersion"] for m in manifests(store.table("csv"))] == [0, 2]


@pytest.mark.parametrize(
    ("format", "moments"),
    [
        ("delta", ["/data/", "/_sharing/", "/_delta_log/"]),
        ("iceberg", ["-list.avro", ".metadata.json"]),
        ("parquet", ["/changes/", "/_sharing/", "/manifests/"]),
    ],
)
def test_a_kill_after_any_write_delivers_once(administered, store, format, moments):
    server, orders = serve_orders(administered, jobs={"enabled": False})
    path, worker = add(server, store, format), Command(["work"], administered.folder)

    def kill_at(part, request):
        if request.command == "PUT" and part in request.route:
            store.fault = lambda request: None
            worker.process.kill()

    try:
        reached(server, path, 0)
        for id, part in enumerate(moments, 10):
            store.fault = partial(kill_at, part)
            version = orders.append((id, "a"))
            worker.wait()
            worker = Command(["work"], administered.folder)
            reached(server, path, version)
            assert delivered(store, format) == rows_for(orders, OF_A)
    finally:
        worker.stop()
    assert len([*store.table(format).glob("[a-z]*/*.parquet")]) == 1 + len(moments)
    if format == "parquet":
        assert [m["kind"] for m in manifests(store.table(format))] == ["snapshot"] + ["changes"] * 3


def test_a_worker_that_only_seemed_dead_changes_nothing(administered, store):
    server, orders = serve_orders(administered, jobs={"enabled": False, "leaseSeconds": 1})
    path, sleeper = add(server, store, "delta"), Command(["work"], administered.folder)
    reached(server, path, 0)
    woken, late = threading.Event(), []

    def freeze(request):
        if request.command == "PUT" and "/_sharing/" in request.route:
            store.fault = lambda request: None
            os.kill(sleeper.process.pid, signal.SIGSTOP)
            late.append(request)
            woken.wait(60)

    store.fault = freeze
    orders.append((4, "a"))
    eventually(lambda: late)
    other = Command(["work"], administered.folder)
    try:
        for id in range(5, 9):
            reached(server, path, orders.append((id, "a")))
        woken.set()
        os.kill(sleeper.process.pid, signal.SIGCONT)
        eventually(lambda: "taken over" in sleeper.log)
        reached(server, path, orders.delete(5))
        assert delivered(store, "delta") == rows_for(orders, OF_A)
    finally:
        woken.set()
        sleeper.kill()
        other.stop()


def test_a_long_delivery_goes_on_where_it_failed_and_tidies_up(administered, store):
    server, orders = serve_orders(administered, jobs={"enabled": False})
    for id in range(4, 24):
        orders.append((id, "a"))
    path = add(server, store, "delta")
    store.fault = lambda r: len(store.written("/data/")) > 15 and (403, b"<Code>Denied</Code>")
    worker = Command(["work"], administered.folder, prepare=in_small_steps)
    try:
        assert "403 Denied" in in_state(server, path, "failing")["lastError"]
        assert not (store.table("delta") / "_delta_log").exists()
        store.requests.clear()
        store.fault = lambda request: None
        reached(server, path, 20)
        assert len(store.written("/data/")) < 15
        for change in (lambda: orders.update(5, amount=0), lambda: orders.delete(4)):
            reached(server, path, change())
        eventually(lambda: len([*store.table("delta").glob("data/*")]) == 20)
        assert (store.table("delta") / "_delta_log/_last_checkpoint").exists()
        assert delivered(store, "delta") == rows_for(orders, OF_A)
    finally:
        worker.stop()


def test_places_and_stores_that_will_not_do_are_refused(administered, store):
    server, orders = serve_orders(administered)

    def refusal(code, prefix, owner="a", **keys):
        body = store.destination(prefix, **keys)
        return server.admin.refusal(code, "PUT", f"/recipients/{owner}/destinations/x", body)

    write_deltalake(store.table("taken"), pa.table({"own": [1]}))
    assert "holds somebody else's table" in refusal(409, "taken", format="csv")
    assert "holds somebody else's table" in refusal(409, "taken/sales/eu/orders")
    path = add(server, store, "delta")
    reached(server, path, 0)
    assert "to another recipient" in refusal(409, "delta", "b")
    assert "as delta" in refusal(409, "delta", format="iceberg")
    store.overwrites = True
    assert "no create-only writes" in refusal(400, "new")
    store.overwrites = False
    store.fault = lambda r: r.command == "PUT" and (307, b"", {"Location": f"{store.url}/other"})
    assert "No redirect is followed" in refusal(400, "new")
    store.fault = lambda request: None
    assert not store.written("/other")
    assert [each["name"] for each in server.admin.items("/recipients/a/destinations")] == ["delta"]
    assert not [*store.folder.rglob("_sharing-test*")]

    write_deltalake(store.table("delta"), pa.table({"id": [7]}), mode="append", schema_mode="merge")
    before = all_bytes(store.table("delta"))
    orders.append((4, "a"))
    assert "somebody else has written" in in_state(server, path, "failing")["lastError"]
    assert all_bytes(store.table("delta")) == before

    server.admin.delete("/recipients/a")
    server.admin.put("/recipients/a", shares=["sales"], properties={"tenant": "b"})
    assert server.admin.items("/recipients/a/destinations") == []
    assert "to another recipient" in refusal(409, "delta")


def test_an_edited_journal_opens_no_history(administered, store):
    server, orders = serve_orders(administered)

    def last_entry(prefix):
        path = max(store.table(prefix).glob("_sharing/*"))
        return path, json.loads(gzip.decompress(path.read_bytes()))

    reached(server, add(server, store, "parquet"), 0)
    fingerprint = last_entry("parquet")[1]["source"]["fingerprint"]
    orders.delete(3)
    reached(server, path := add(server, store, "csv"), 1)
    file, entry = last_entry("csv")
    entry["source"] |= {"version": 0, "fingerprint": fingerprint}
    file.write_bytes(gzip.compress(json.dumps(entry).encode()))
    reached(server, path, orders.append((4, "a")))
    assert b"3@x" not in all_bytes(store.table("csv"))
    assert delivered(store, "csv") == rows_for(orders, OF_A)


def test_a_file_defines_one_and_a_hung_store_delays_no_other(provider, store):
    provider.add("acme", 1)
    file, released = provider.folder / "recipients/acme.yaml", threading.Event()
    options = {"access_key_id": "id", "secret_access_key": "${env:ACME_SECRET}"}
    names = [*(f"hung{number}" for number in range(6)), "delta"]
    entries = {name: store.destination(name, options=options) for name in names}
    file.write_text(file.read_text() + yaml.safe_dump({"destinations": entries}))
    store.fault = lambda r: "hung" in r.route and "/data/" in r.route and not released.wait(60)
    provider.save(**PUSHING)
    server = provider._start("serve", "-c", provider.path, env={"ACME_SECRET": "s"})
    folder = store.table("delta", "s.d.t")
    eventually((folder / "_delta_log/00000000000000000000.json").exists)
    kill_jobs(server)
    provider.log.commit(provider.file(1, 13), provider.file(2, 23))
    eventually((folder / "_delta_log/00000000000000000001.json").exists)
    released.set()
    assert deltalake_rows(folder) == [{"id": id, "tenant": 1} for id in (11, 12, 13)]


def test_a_window_moves_without_a_commit(administered, store):
    server, orders = serve_orders(administered, jobs={"enabled": False})
    days = {"id": [1, 2, 3], "day": [date(2030, 1, day) for day in (1, 2, 3)]}
    write_deltalake(orders.path, pa.table(days), mode="overwrite", schema_mode="overwrite")
    window = {"column": "day", "last": "2d"}
    server.admin.patch(table_path(ORDERS), window=window, rowFilter=None)
    paths = [add(server, store, format) for format in ("delta", "parquet")]
    (today := administered.folder / "today").write_text("2030-01-03")
    worker = Command(["work"], administered.folder, prepare=partial(day_from, today))
    try:
        for path in paths:
            reached(server, path, 1)
        first = [row["id"] for row in delivered(store, "delta")]
        today.with_suffix(".new").write_text("2030-01-04")
        today.with_suffix(".new").rename(today)
        for format in ("delta", "parquet"):
            server.admin.post(f"/jobs/destination:a:{format}/run")
            eventually(lambda: [r["id"] for r in delivered(store, format)] == first[1:])  # noqa: B023
    finally:
        worker.stop()
    assert [each["kind"] for each in manifests(store.table("parquet"))] == ["snapshot", "changes"]


def test_batches_start_afresh_if_the_last_version_is_vacuumed(administered, store):
    server, orders = serve_orders(administered)
    reached(server, path := add(server, store, "parquet", every="1d"), 0)
    version = orders.delete(1)
    DeltaTable(orders.path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    server.admin.post("/jobs/destination:a:parquet/run")
    eventually(lambda: status(server, path)["versions"][ORDERS] >= version)
    assert [each["kind"] for each in manifests(store.table("parquet"))] == ["snapshot"] * 2
    assert delivered(store, "parquet") == rows_for(orders, OF_A)
