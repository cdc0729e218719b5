"""hideColumns, rowFilter and purgeDeletedRows."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from tests.support.features import HIDES, SECRET, People
from tests.support.leaks import all_obtainable
from tests.support.logs import CHANGE_FEED, Log, field, mapped, metadata, protocol
from tests.support.rows import column, deltalake_rows
from tests.support.servers import DELTA, pages

both_formats = pytest.mark.parametrize("use_delta_format", [False, True])


@pytest.fixture
def serve(serve):
    return lambda tables: serve(tables, rewriteLocation="copies")


@pytest.fixture
def restricted(provider):
    """Gives the caller of a recipient whose tenant is as given."""
    provider.table.update(location=str(People(provider.folder / "people").root), **HIDES)
    del provider.table["partitionFilter"]

    def restricted(tenant):
        token = provider.add("acme", tenant)
        return provider.serve(rewriteLocation="copies").with_token(token)

    return restricted


@pytest.mark.slow
def test_no_byte_that_a_recipient_can_obtain_holds_a_secret(restricted, serve, provider):
    obtained = all_obtainable(restricted("DE"), range(6))
    assert b"Ada" in obtained
    assert SECRET.encode() not in obtained
    unrestricted = serve({"t": provider.folder / "people"})
    assert SECRET.encode() in all_obtainable(unrestricted, range(2))


def test_both_formats_show_the_same_part(restricted):
    caller = restricted("DE")
    visible = {"country": "DE", "home": {"city": "Bonn"}}
    for use_delta_format in (False, True):
        rows = caller.rows(use_delta_format=use_delta_format)
        assert rows == [
            visible | {"id": i, "name": n} for i, n in ((1, "Ada"), (3, "Cy"), (6, "Di"))
        ]
        changes = caller.change_rows(starting_version=2, use_delta_format=use_delta_format)
        assert [(row["_change_type"], row["id"]) for row in changes] == [
            ("delete", 2),
            ("insert", 6),
        ]


def test_hints_totals_and_pages_tell_nothing_of_what_is_hidden(restricted):
    caller = restricted("DE")
    whole = caller.query()
    for guess in ("a", "z"):
        assert caller.query(predicateHints=[f"`email-{SECRET}` > '{guess}'"]).names == whole.names
    assert caller.query(predicateHints=["name > 'E'"]).names == []
    assert caller.metadata().metadata["numFiles"] == len(whole.files) == 2
    assert caller.metadata().metadata["size"] == sum(file["size"] for file in whole.files)
    assert len(pages(caller.changes, startingVersion=1, endingVersion=1, maxFiles=1)) == 1


@pytest.mark.parametrize("tenant", ["DE' OR 'a' = 'a", "${recipient.tenant}", "%"])
def test_a_property_is_a_value_and_never_sql(restricted, tenant):
    assert restricted(tenant).query().files == []


@pytest.mark.slow
def test_purging_leaves_neither_deleted_rows_nor_dropped_columns(serve, tmp_path):
    log, plain = People(tmp_path / "t"), Log(tmp_path / "plain")
    plain.append(1)
    purged = {"purgeDeletedRows": True, "historyShared": False}
    server = serve(
        {"t": {"location": log, **purged}, "whole": log, "plain": {"location": plain, **purged}}
    )
    obtained = all_obtainable(server, range(5))
    assert b"'Bo'" not in obtained
    assert b"dropped" not in obtained
    assert server.rows() == server.rows(use_delta_format=True) == server.rows("whole")
    assert server.query("plain").names == ["1.parquet"]


@both_formats
def test_an_update_across_the_filter_is_a_delete_or_an_insert(serve, tmp_path, use_delta_format):
    write_deltalake(
        tmp_path / "t", pa.table({"id": [1, 2, 3], "n": [0, 9, 1]}), configuration=CHANGE_FEED
    )
    DeltaTable(tmp_path / "t").update({"n": "CASE WHEN id = 3 THEN 2 ELSE 9 - n END"})
    server = serve({"t": {"location": tmp_path / "t", "rowFilter": "n < 5"}})
    changes = server.change_rows(starting_version=1, use_delta_format=use_delta_format)
    assert [(row["_change_type"], row["id"], row["n"]) for row in changes] == [
        *(("delete", 1, 0), ("delete", 3, 1), ("insert", 2, 0), ("insert", 3, 2)),
    ]


FILTERS = [
    "n = 1 OR NOT (s = 'b')",
    "NOT (n IN (1, 3))",
    "n <> 1 AND s IS NOT NULL",
    "2 < n OR n IS NULL",
    "n NOT BETWEEN -1 AND 1",
    "id = n",
    "s LIKE 'a%' OR upper(s) = 'B'",
    "s NOT LIKE '_'",
    "cost > 0.105 AND cost <= 100",
    "x > 1",
    "NOT (x >= 1)",
    "day >= DATE '2026-01-02'",
    "at < TIMESTAMP '2026-01-01 12:00:00.000001'",
    "flag",
    "NOT flag OR home.city = 'é'",
    "part > 9",
    "false",
]


@pytest.mark.slow
def test_filters_keep_the_rows_that_another_engine_keeps(serve, tmp_path):
    columns = {
        "id": [1, 2, 3, 4],
        "n": pa.array([1, -2, 3, None], pa.int16()),
        "s": ["a'b", "b", None, "é"],
        "cost": pa.array([Decimal(n) for n in ("0.10", "0.11", "100", "-1")], pa.decimal128(38, 2)),
        "x": [0.5, float("nan"), None, 2.0],
        "day": [date(2026, 1, 1), date(2026, 1, 2), None, date(1, 1, 1)],
        "at": [datetime(2026, 1, 1, 12, 0, 0, n, UTC) for n in range(4)],
        "flag": [True, False, None, True],
        "home": [{"city": "é"}, None, {"city": "é"}, {"city": None}],
        "part": [9, 10, None, 10],
    }
    write_deltalake(root := tmp_path / "t", pa.table(columns), partition_by=["part"])
    server = serve({f"t{n}": {"location": root, "rowFilter": sql} for n, sql in enumerate(FILTERS)})
    for n, sql in enumerate(FILTERS):
        files = server.query(f"t{n}").files
        tables = [pq.read_table(io.BytesIO(requests.get(file["url"]).content)) for file in files]
        # Read through a subquery, so that the other engine skips no file that has a NaN.
        expected = deltalake_rows(root, where=f"CASE WHEN {sql} THEN 1 ELSE 0 END + id > id")
        assert sorted(id for t in tables for id in t["id"].to_pylist()) == column(expected), sql
        assert sum(json.loads(file["stats"])["numRecords"] for file in files) == len(expected)


def test_filters_follow_spark_where_arrow_would_not(serve, tmp_path):
    names = ["CORP\\admin", "CORP\\\\admin", "straße", "ΟΔΟΣ", "a\nb", "100%"]
    rows = {"id": range(6), "s": names, "x": pa.array([0.1] + [0.0] * 5, pa.float32())}
    write_deltalake(tmp_path / "t", pa.table(rows))
    kept = {
        r"s NOT LIKE 'CORP\\\\adm%'": [1, 2, 3, 4, 5],
        r"s LIKE '%\\%' OR s LIKE 'a_b' OR s LIKE '.*'": [4, 5],
        "upper(s) = 'STRASSE' OR lower(s) = 'οδος'": [2, 3],
        "x > 0.1": [0],
    }
    server = serve(
        {f"t{n}": {"location": tmp_path / "t", "rowFilter": s} for n, s in enumerate(kept)}
    )
    assert [column(server.rows(f"t{n}")) for n in range(len(kept))] == list(kept.values())


def struct(*fields):
    return {"type": "struct", "fields": list(fields)}


def test_a_dotted_name_hides_all_that_it_could_mean(serve, tmp_path):
    fields = field("id", "long"), field("a.b", "long"), field("a", struct(field("b", "long")))
    log = Log(tmp_path / "t", protocol(), metadata(*fields))
    log.commit(log.data("file", **{"id": [1], "a.b": [2], "a": [{"b": 3}]}))
    assert serve({"t": {"location": log, "hideColumns": "a.b"}}).rows() == [{"id": 1}]


def test_a_filter_reads_only_the_fields_that_it_names(serve, tmp_path):
    inner = struct(field("n", "long"), field(SECRET, "time(6)"))
    log = Log(
        tmp_path / "t", protocol("variantType"), metadata(field("id", "long"), field("a", inner))
    )
    log.commit(log.data("file", id=[1, 2], a=[{"n": 1}, {"n": 2}]))
    hiding = {"location": log, "hideColumns": "a"}
    server = serve(
        {"t": hiding | {"rowFilter": "a.n = 2"}, "u": hiding | {"rowFilter": "a IS NULL"}}
    )
    assert server.rows() == [{"id": 2}]
    assert SECRET not in server.query("u").refusal(403)


def test_a_copy_is_not_reused_once_a_filter_means_another_column(serve, tmp_path):
    def named(first, second):
        inner = [field("n", "long", **{"delta.columnMapping.physicalName": "n"})]
        fields = mapped(first, struct(*inner), 1), mapped(second, struct(*inner), 2)
        mode = {"delta.columnMapping.mode": "name"}
        return metadata(mapped("id", "long", 0), *fields, configuration=mode)

    log = Log(tmp_path / "t", protocol("columnMapping"), named("a", "b"))
    rows = {"col-0": [1, 2], "col-1": [{"n": 1}, {"n": 0}], "col-2": [{"n": 0}, {"n": 1}]}
    log.commit(log.data("file", **rows))
    server = serve({"t": {"location": log, "hideColumns": ["a", "b"], "rowFilter": "a.n = 1"}})
    assert server.rows() == [{"id": 1}]
    log.commit(named("b", "a"))
    assert server.rows() == [{"id": 2}]


@pytest.mark.parametrize("tenant", ["inf", "NaN", "1e999999", "1e-999999"])
@pytest.mark.slow
def test_a_property_that_no_decimal_can_hold_refuses(provider, tenant):
    log = Log(provider.folder / "costs", protocol(), metadata(field("cost", "decimal(9,2)")))
    provider.table.update(location=str(log), rowFilter="cost < ${recipient.tenant}")
    del provider.table["partitionFilter"]
    token = provider.add("acme", tenant)
    assert provider.serve(rewriteLocation="copies").with_token(token).query().refusal(403)


def test_a_policy_that_cannot_be_applied_refuses(serve, tmp_path):
    log = People(tmp_path / "t")
    policies = [
        {"hideColumns": "nope"},
        {"hideColumns": "old"},
        {"rowFilter": "nope = 1"},
        {"rowFilter": "id = 'one'"},
        {"rowFilter": "name = 1"},
        {"rowFilter": "id LIKE '1'"},
        {"rowFilter": "name = ${recipient.absent}"},
    ]
    server = serve({f"t{n}": {"location": log, **policy} for n, policy in enumerate(policies)})
    for table in (f"t{n}" for n in range(len(policies))):
        for answer in (
            server.metadata(table),
            server.query(table, DELTA, version=1),
            server.changes(table, startingVersion=0),
        ):
            assert "nope" not in answer.refusal(403)


def test_renaming_lifts_no_policy_from_earlier_versions(serve, tmp_path):
    def named(*names):
        fields = (mapped(name, "long", id) for id, name in enumerate(names))
        return metadata(*fields, configuration={"delta.columnMapping.mode": "name"})

    log = Log(tmp_path / "t", protocol("columnMapping"), named("id", "a", "b"))
    log.commit(log.data("file", **{"col-0": [1], "col-1": [2], "col-2": [3]}))
    log.commit(named("id", "b", "a", "added"))
    policies = {"t": {"hideColumns": ["b", "added"]}, "filtered": {"rowFilter": "b = 2"}}
    server = serve({name: {"location": log, **policy} for name, policy in policies.items()})
    assert server.rows() == server.rows(version=1) == [{"id": 1}]  # Both have been called b.
    assert len(server.rows("filtered")) == 1
    assert server.query("filtered", version=1).refusal(403)


def test_each_policy_has_its_own_ids_and_copies(serve, tmp_path):
    (log := Log(tmp_path / "t")).append(1, 2)
    server = serve(
        {"a": log, **{f"t{n}": {"location": log, "rowFilter": f"id = {n}"} for n in (1, 2)}}
    )
    answers = [server.query(table) for table in ("a", "t1", "t2")]
    assert len({a.metadata["id"] for a in answers}) == len({a.files[0]["id"] for a in answers}) == 3
    one, two = (answer.files[0] for answer in answers[1:])
    assert requests.get(one["url"].replace(one["name"], two["name"])).status_code == 403
    assert [column(server.rows(table)) for table in ("t1", "t2")] == [[1], [2]]
