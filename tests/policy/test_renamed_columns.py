"""`renameColumns`: recipients go on seeing a column's former name, and the table keeps its id."""

import json
from datetime import date

import pyarrow as pa
import pytest
import requests
from deltalake import write_deltalake

from tests.support.changing_columns import MASK_KEY, Orders, column_names, ids_in_order, places
from tests.support.gateway import CATALOG, Bucket
from tests.support.logs import Log, mapped, metadata, protocol
from tests.support.processes import run
from tests.support.rows import column
from tests.support.servers import DELTA, PARQUET, route

pytestmark = pytest.mark.slow
NEW_NAMES = {"amount": "total", "region": "area", "home": "address", "city": "town"}
RENAMES = {"total": "amount", "area": "region", "address": "home", "address.town": "city"}
POLICIES = {
    "originals": ({}, {}),
    "trimmed": ({"startVersion": 1}, {"startVersion": 1}),
    "listed": (
        {"columns": ["id", "amount", "home.city"]},
        {"columns": ["id", "total", "address.town"]},
    ),
    "hidden": ({"hideColumns": ["amount", "region"]}, {"hideColumns": ["total", "area"]}),
    "masked": (
        {"maskColumns": {"amount": "hash", "home.city": "last4", "region": "hash"}},
        {"maskColumns": {"total": "hash", "address.town": "last4", "area": "hash"}},
    ),
    "filtered": (
        {"rowFilter": "`amount` > 10 AND home.city <> 'total' AND region IN ('eu', 'x')"},
        {"rowFilter": "`total` > 10 AND address.town <> 'total' AND area IN ('eu', 'x')"},
    ),
    "sliced": ({"partitionFilter": {"region": "eu"}}, {"partitionFilter": {"area": "eu"}}),
}


def downloaded(server, table):
    url, token = f"{server.endpoint}{route(table)}/export?format=csv", f"Bearer {server.token}"
    return requests.get(url, headers={"Authorization": token}).text


@pytest.fixture
def orders(tmp_path):
    orders = Orders(tmp_path / "t")
    orders.append(1, 2, 3, 5)
    return orders


@pytest.mark.parametrize("policy", POLICIES)
def test_each_policy_goes_on_as_if_nothing_had_been_renamed(serve, orders, tmp_path, policy):
    twin = Orders(tmp_path / "twin")
    twin.append(1, 2, 3, 5)
    twin.rename()
    orders.rename(**NEW_NAMES)
    old, new = POLICIES[policy]
    renamed = {"location": orders, "renameColumns": RENAMES}
    tables = {"twin": {"location": twin, **old}, "old": renamed | old, "new": renamed | new}
    for table in (orders, twin):
        table.append(6, 7)
    server = serve(tables, maskKey=MASK_KEY)

    def seen(table):
        schemas = [
            line | line.get("deltaMetadata", {})
            for format in (PARQUET, DELTA)
            for line in server.query(table, format, startingVersion=1).all("metaData")
        ]
        return {
            "metadata": [
                (each["id"], json.loads(each["schemaString"]), each["partitionColumns"])
                for each in schemas
            ],
            "ids": ids_in_order(server, table, 1),
            "rows": [server.rows(table, use_delta_format=each) for each in (False, True)],
            "changes": server.change_rows(table, starting_version=1, use_delta_format=True),
            "hinted": [
                len(server.query(table, format, predicateHints=[hint]).files)
                for format in (PARQUET, DELTA)
                for hint in ("amount = 30", "total = 30", "region = 'us'", "area = 'us'")
            ],
            "stats": sorted(file["stats"] for file in server.query(table).files),
            "gateway": [Bucket(server).rows(table, version) for version in (1, 3)],
            "iceberg": server.get(f"{CATALOG}/d/tables/{table}").lines[0]["metadata"]["schemas"],
            "download": sorted(downloaded(server, table).splitlines()),
        }

    expected = seen("twin")
    assert expected["changes"] and len(expected["download"]) - 1 == len(expected["rows"][0])
    assert seen("old") == expected
    assert old == new or seen("new") == expected


def test_the_key_can_be_set_before_the_rename(serve, orders):
    tables = {}
    for name, (old, new) in POLICIES.items():
        tables[name] = {"location": orders, **old}
        tables[f"{name}_ready"] = {"location": orders, "renameColumns": RENAMES, **new}
    server = serve(tables, maskKey=MASK_KEY)

    def seen(table):
        files = server.query(table, DELTA, version=1).files
        return server.metadata(table).metadata["id"], server.rows(table), [f["id"] for f in files]

    expected = [*map(seen, POLICIES)]
    for names in ({}, {"city": "town", "amount": "total"}, NEW_NAMES):
        orders.rename(**names)
        assert [seen(f"{name}_ready") for name in POLICIES] == expected, names


def test_a_window_keeps_its_column(serve, tmp_path):
    def named(day):
        fields = mapped("id", "long", 1), mapped(day, "date", 2)
        return metadata(*fields, configuration={"delta.columnMapping.mode": "name"})

    log = Log(tmp_path / "t", protocol("columnMapping"), named("day"))
    log.commit(log.data("a", **{"col-1": [1, 2], "col-2": [date(2000, 1, 1), date(2200, 1, 1)]}))
    keys = {"location": log, "historyShared": False, "window": {"column": "day", "last": "1d"}}
    server = serve({"old": keys, "t": keys | {"renameColumns": {"on": "day"}}})
    expected = server.metadata("old").metadata["id"], server.rows("old")
    for name in ("day", "on"):
        log.commit(named(name))
        assert (server.metadata().metadata["id"], server.rows()) == expected
    assert column(expected[1]) == [2]


@pytest.mark.parametrize("keys", [{}, {"hideColumns": "note"}])
def test_files_keep_their_order_for_a_stream_that_saw_the_new_name(serve, orders, keys):
    orders.rename(amount="total")
    orders.append(6, 7, 8, 9)
    renamed = keys | {"renameColumns": {"total": "amount"}}
    server = serve({"old": {"location": orders, **keys}, "t": {"location": orders, **renamed}})
    were, are = (ids_in_order(server, table, 3) for table in ("old", "t"))
    assert places(were) == places(are) and {*were[0]}.isdisjoint(are[0])


def test_a_column_that_is_renamed_twice_and_released(serve, orders):
    orders.rename(amount="total")
    orders.append(6)
    orders.rename(total="sum")
    keys = {"renameColumns": {"sum": "amount"}, "columnsSince": {"sum": 2}, "rowFilter": "sum > 10"}
    server = serve({"t": {"location": orders, **keys}})
    assert "amount" not in column_names(server.metadata(version=1))
    for version in (3, 4):
        assert column(server.rows(version=version), "amount") == [20, 30, 50, 60]
    explained = run(
        "explain", "s.d.t", "--as", "default", "-c", "config-0.yaml", folder=server.folder
    )
    assert "shown, as amount, from version 2 on" in explained.output


def test_a_released_column_stays_out_of_the_past_under_a_new_name(serve, orders):
    orders.append(6)
    orders.rename(note="remark")
    server = serve({"t": {"location": orders, "columnsSince": {"note": 2}}})
    found = [column_names(server.metadata(version=version))[4:] for version in (1, 2, 3)]
    assert found == [[], ["note"], ["remark"]]


def test_names_that_clash_are_refused_until_both_columns_have_their_own(serve, orders, tmp_path):
    orders.rename(amount="total")
    orders.add_column("amount")
    orders.append(6)
    policies = {
        "clash": {"renameColumns": {"total": "amount"}},
        "other": {"renameColumns": {"note": "amount", "amount": "x"}, "columns": ["note"]},
        "missing": {"renameColumns": {"totl": "sum"}},
        "t": {"renameColumns": {"total": "amount", "amount": "remark"}},
    }
    server = serve({name: {"location": orders, **keys} for name, keys in policies.items()})
    for name in ("clash", "other", "missing"):
        for format in (PARQUET, DELTA):
            assert "total" not in server.query(name, format).refusal(403)
    checked = run("check", "-c", "config-0.yaml", folder=tmp_path).output
    assert "total and amount would both be shown as amount" in checked
    assert "note cannot be shown as amount, which is or was the name of another column" in checked
    assert "renameColumns: there is no column totl" in checked
    rows = [row for row in server.rows(use_delta_format=True) if row["id"] == 6]
    assert [(row["amount"], row["remark"]) for row in rows] == [(60, "private")]


def test_a_hidden_name_still_covers_the_other_column_that_bore_it(serve, orders):
    orders.rename(amount="old_amount")
    orders.add_column("amount")
    orders.rename(amount="total")
    keys = {"renameColumns": {"total": "amount"}, "hideColumns": "amount"}
    server = serve({"t": {"location": orders, **keys}})
    assert column_names(server.metadata()) == ["id", "region", "home", "note"]


def test_a_table_without_column_mapping_is_copied_under_the_names_to_show(serve, tmp_path):
    root, rows = tmp_path / "t", pa.table({"id": [1, 2], "amount": [10, 20], "area": ["a", "b"]})
    write_deltalake(root, rows, partition_by=["area"])
    rows = rows.rename_columns(["id", "total", "area"])
    write_deltalake(root, rows, mode="overwrite", schema_mode="overwrite", partition_by=["area"])
    keys = {"location": root, "renameColumns": {"total": "amount", "area": "region"}}
    server = serve({"old": root, "t": keys, "listed": keys | {"columns": ["id", "total"]}})
    expected = [{"amount": 10, "id": 1, "region": "a"}, {"amount": 20, "id": 2, "region": "b"}]
    assert server.rows() == server.rows(version=0) == Bucket(server).rows() == expected
    assert places(ids_in_order(server, "t", 1)) == places(ids_in_order(server, "old", 1))
    for hint in ("amount = 20", "region = 'b'"):
        assert len(server.query(predicateHints=[hint]).files) == 1
    assert column(server.rows("listed"), "amount") == [10, 20]
    assert server.query("listed", version=0).status == 403
