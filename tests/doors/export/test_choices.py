"""Downloads of some rows, and of changes."""

import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from sharing_server.doors.export import row_changes
from tests.support.features import People
from tests.support.push import Orders, rows_for
from tests.support.rows import deltalake_rows, rows_of
from tests.support.servers import TOKEN, route


def download(server, table="t", **parameters):
    url, headers = f"{server.endpoint}{route(table)}/export", {"Authorization": f"Bearer {TOKEN}"}
    return requests.get(url, {"format": "jsonl", **parameters}, headers=headers)


def lines(reply):
    assert reply.ok, reply.text
    return rows_of([json.loads(line) for line in reply.content.splitlines()])


def refusal(reply):
    assert reply.status_code == 400, reply.text
    return reply.json()["message"].partition(" (request")[0]


def applied(rows, changes):
    rows = [*rows]
    for change in changes:
        row = {key: value for key, value in change.items() if not key.startswith("_")}
        (rows.remove if change["_change_type"] == "delete" else rows.append)(row)
    return rows_of(rows)


def test_where_meets_only_what_is_shown(serve, tmp_path):
    orders = Orders(tmp_path)
    orders.append((4, "a"), (5, "b"), (6, "a"))
    policy = {
        "hideColumns": "tenant",
        "rowFilter": "tenant = 'a'",
        "maskColumns": {"email": "blank"},
    }
    server = serve({"t": orders.path, "part": {"location": orders.path, **policy}})
    for where in ("amount > 30", "tenant = 'b' OR id IN (1, 6)", "email LIKE '4%'", "false"):
        assert lines(download(server, where=where)) == deltalake_rows(orders.path, where=where)
    assert lines(download(server, "part", where="amount > 30", columns="id")) == [
        {"id": 4},
        {"id": 6},
    ]
    assert len(lines(download(server, "part", where="amount > 10", limit=2))) == 2
    assert lines(download(server, "part", where="email = '1@x'")) == []
    assert len(lines(download(server, "part", where="email = ''"))) == 4
    assert download(server, format="csv", where="id > 9", columns="id").text == '"id"\r\n'
    hidden, unknown = (
        refusal(download(server, "part", where=f"{c} = 'b'")) for c in ("tenant", "x")
    )
    assert hidden.replace("tenant", "x") == unknown == "where: there is no column x"
    for where in (
        "",
        "id +",
        "id = 'x'",
        "id = ${recipient.id}",
        "(" * 900,
        "1" * 4001,
        "sum(id) > 1",
    ):
        assert refusal(download(server, where=where)).startswith("where")


def test_since_gives_the_rows_that_differ(serve, tmp_path):
    orders = Orders(tmp_path)
    part = {"location": orders.path, "rowFilter": "tenant = 'a'", "hideColumns": "email"}
    server = serve({"t": orders.path, "part": part, "now": part | {"historyShared": False}})
    first = rows_for(orders, "tenant = 'a'", "email")
    orders.append((4, "a"), (4, "a"), (5, "b"))
    orders.update(2, amount=0), orders.update(3, email="new"), orders.update(1, amount=0)
    changes = lines(reply := download(server, "part", since=0))
    assert applied(first, changes) == rows_for(orders, "tenant = 'a'", "email")
    assert sorted((c["_change_type"], c["id"], c["_commit_version"]) for c in changes) == [
        *[("delete", 1, 4), ("insert", 1, 4), ("insert", 4, 4), ("insert", 4, 4)]
    ]
    assert lines(download(server, "part", since=reply.headers["Delta-Table-Version"])) == []
    assert lines(download(server, "part", since=1, version=3)) == []
    assert lines(download(server, since=3, where="amount = 0", columns="id")) == [
        {"_change_type": "insert", "_commit_version": 4, "id": 1}
    ]
    assert "history is not shared" in refusal(download(server, "now", since=0))
    assert "does not exist yet" in refusal(download(server, since=5))
    assert "version 1 or an earlier" in refusal(download(server, since=2, version=1))

    write_deltalake(
        orders.path, pa.table({"id": [7], "more": [1]}), mode="append", schema_mode="merge"
    )
    assert [(c["id"], c["more"]) for c in lines(download(server, since=4))] == [(7, 1)]
    write_deltalake(orders.path, pa.table({"id": ["x"]}), mode="overwrite", schema_mode="overwrite")
    assert "Download it whole" in refusal(download(server, since=4))


def with_small_buckets():
    row_changes._ROWS_PER_BUCKET = 50


@pytest.mark.slow
def test_changes_between_any_two_versions(serve, tmp_path):
    chance, root = random.Random(1), tmp_path / "t"
    for _ in range(4):
        values = {"n": [chance.randrange(40) for _ in range(200)], "p": chance.choices("xy", k=200)}
        write_deltalake(root, pa.table(values), mode="append", partition_by="p")
        DeltaTable(root).update({"n": "n + 1"}, predicate=f"n % 7 = {chance.randrange(7)}")
    write_deltalake(root, pa.table(values), mode="append")
    DeltaTable(root).optimize.compact()
    last = DeltaTable(root).version()
    server = serve({"t": root, "people": People(tmp_path / "people")}, prepare=with_small_buckets)
    for since in range(last):
        changes = lines(download(server, since=since))
        assert applied(deltalake_rows(root, since), changes) == deltalake_rows(root)
    assert lines(download(server, since=last - 1)) == []

    def people(**asked):
        reply = download(server, "people", format="parquet", columns="id", **asked)
        assert reply.ok, reply.text
        return rows_of(pq.read_table(io.BytesIO(reply.content)))

    assert applied(people(version=3), people(since=3)) == people() != people(version=3)
