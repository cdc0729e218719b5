"""`purge --prove` on what has been delivered to a recipient's store."""

from itertools import cycle

import pytest

from tests.support.erasure import erase, found, prove
from tests.support.processes import eventually
from tests.support.push import FORMATS, ORDERS, add, delivered, reached, rows_for, serve_orders

pytestmark = pytest.mark.slow


def is_metadata(file):
    return "_delta_log" in file or "/metadata/" in file


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({}, "holds"),
        ({"maskColumns": {"email": "hash"}}, "holds"),
        ({"hideColumns": "email"}, "does not"),
    ],
)
def test_earlier_deliveries_are_named_until_they_are_redelivered(administered, store, keys, reason):
    server, orders = serve_orders(administered, keys, maskKey="k" * 32)
    paths = [add(server, store, format) for format in FORMATS]

    def holders(*flags):
        done = prove(
            administered.folder, "email = '3@x'", *flags, table=ORDERS, config=administered.path
        )
        files = found(done, "destinations")
        return {(f.split("/")[3], why) for f, why in files.items() if not is_metadata(f)}

    def all_reach(version):
        for path in paths:
            reached(server, path, version)

    all_reach(0)
    assert holders() == {(format, reason) for format in FORMATS}
    all_reach(orders.delete(3))
    all_reach(erase(orders.path, "email = '3@x'"))
    assert holders("--redeliver") == {(format, reason) for format in FORMATS}
    all_reach(orders.version)
    eventually(lambda: not holders())
    all_reach(orders.append((4, "a")))
    if not keys:
        expected = rows_for(orders, "tenant = 'a'")
        assert [delivered(store, format) for format in FORMATS] == [expected] * len(FORMATS)


def test_bounds_in_a_delivered_tables_metadata(administered, store):
    server, orders = serve_orders(administered)
    long = "9" * 70
    orders.update(3, email=long)
    paths = [add(server, store, format) for format in ("delta", "iceberg")]
    for path in paths:
        reached(server, path, 1)
    version = orders.delete(3)
    for path in paths:
        reached(server, path, version)

    def named(condition):
        done = prove(administered.folder, condition, table=ORDERS, config=administered.path)
        return {
            f.split("/")[3]: why for f, why in found(done, "destinations").items() if is_metadata(f)
        }

    assert named("id = 3") == {"delta": "names", "iceberg": "names"}
    assert named(f"email = '{long}'") == {"delta": "names"}  # Its manifest has no long bound.


def test_an_ended_grant_and_a_store_that_refuses(administered, store):
    server, orders = serve_orders(administered)
    reached(server, add(server, store, "parquet"), 0)
    server.admin.patch("/recipients/a", shares=[])
    erase(orders.path, "id = 3")

    def reasons():
        done = prove(administered.folder, "id = 3", table=ORDERS, config=administered.path)
        return [*found(done).values()]

    assert reasons() == ["holds"]
    store.fault = lambda request: (403, b"")
    assert reasons() == ["cannot"]


def test_a_journal_entry_that_is_replaced_during_the_search(administered, store):
    server, orders = serve_orders(administered)
    reached(server, add(server, store, "parquet"), 0)
    server.stop()
    erase(orders.path, "id = 3")
    misses = cycle([(404, b""), None])
    store.fault = lambda request: next(misses) if "/_sharing/" in request.route else None
    done = prove(administered.folder, "id = 3", table=ORDERS, config=administered.path)
    assert [*found(done).values()] == ["holds"]
