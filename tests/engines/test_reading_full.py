"""Real engines: filters, history, policies, odd names, and commits in the middle of a read."""

import json
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.rest import RestCatalog

from tests.support.engines import ENGINES, read
from tests.support.features import HIDES, People
from tests.support.logs import Log, field, metadata, protocol
from tests.support.processes import eventually
from tests.support.rows import deltalake_rows

every_engine = pytest.mark.parametrize("engine", ENGINES)
NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)


def ids(*arguments, **options):
    return sorted(read(*arguments, **options)["id"].to_pylist())


@pytest.fixture
def four_files(tmp_path):
    """Their statistics have strings cut short, and times cut to milliseconds."""
    for n in range(4):
        rows = {
            "id": [2 * n, 2 * n + 1],
            "s": [f"{n}{'z' * 80}a", f"{n}{'z' * 80}b"],
            "at": [NOON + timedelta(days=n, microseconds=m) for m in (1, 900)],
            "note": ["x", None if n == 3 else "y"],
            "part": [n, n],
        }
        write_deltalake(tmp_path / "t", pa.table(rows), mode="append", partition_by=["part"])
    for commit in (tmp_path / "t").glob("_delta_log/*.json"):
        commit.write_text(
            commit.read_text().replace(".000900Z", ".000Z").replace(".000001Z", ".000Z")
        )
    return tmp_path / "t"


@every_engine
def test_filters_skip_files_and_lose_no_row(serve, four_files, engine):
    server = serve({"t": four_files})
    literal = {
        "pyiceberg": "'2020-01-04T12:00:00.000500+00:00'",
        "clickhouse": "toDateTime64('2020-01-04 12:00:00.000500', 6, 'UTC')",
    }.get(engine.partition("_")[0], "TIMESTAMPTZ '2020-01-04 12:00:00.000500+00:00'")
    filters = {"id = 5": [5], "part = 2": [4, 5], f"s = '2{'z' * 80}b'": [5], "note IS NULL": [7]}
    filters |= {} if "polars" in engine else {f'"at" > {literal}': [7]}
    for where, expected in filters.items():
        assert ids(engine, server, where=where) == expected, where

    for path in (path for n in (0, 1, 3) for path in four_files.glob(f"part={n}/*")):
        path.write_bytes(b"PAR1" + bytes(200) + path.read_bytes()[204:])  # Reading it would fail.
    for where in ("id = 5", "part = 2"):
        assert ids(engine, server, where=where) == filters[where], where


@pytest.mark.parametrize("engine", [e for e in ENGINES if "duckdb" in e or "clickhouse" in e])
def test_aggregates_are_not_answered_from_widened_bounds(serve, four_files, engine):
    select = 'count(*) AS n, count(note) AS notes, max(s) AS s_, max("at") AS at_, min(id) AS id_'
    found = read(engine, serve({"t": four_files}), select=select).to_pylist()
    last = NOON + timedelta(days=3, microseconds=900)
    assert found == [{"n": 8, "notes": 7, "s_": f"3{'z' * 80}b", "at_": last, "id_": 0}]


@every_engine
def test_time_travel_through_other_schemas(serve, tmp_path, engine):
    root = tmp_path / "t"
    write_deltalake(root, pa.table({"id": [1, 2], "x": [5, 6]}), partition_by=["id"])
    DeltaTable(root).delete("id = 1")
    write_deltalake(
        root, pa.table({"id": [3], "x": [7], "y": ["new"]}), mode="append", schema_mode="merge"
    )
    write_deltalake(
        root,
        pa.table({"id": [4], "x": ["text"]}),
        mode="overwrite",
        schema_mode="overwrite",
        partition_by=[],
    )
    server = serve({"t": root})
    for version in range(4):
        found = read(engine, server, version=version).to_pylist()
        expected = deltalake_rows(root, version)
        assert sorted((r["id"], r["x"]) for r in found) == [(r["id"], r["x"]) for r in expected]


@every_engine
def test_a_partition_column_of_a_new_type_and_many_digits(serve, tmp_path, engine):
    root, wide = tmp_path / "t", pa.array([Decimal("12.50")], pa.decimal128(19, 2))
    write_deltalake(root, pa.table({"id": [1], "p": [1]}), partition_by=["p"])
    write_deltalake(
        root, pa.table({"id": [2], "p": wide}), mode="overwrite", schema_mode="overwrite"
    )
    assert read(engine, serve({"t": root}, rewriteLocation="c"))["p"].to_pylist() == [
        Decimal("12.5")
    ]


@every_engine
def test_a_policy_binds_every_engine(provider, engine):
    provider.table.update(
        location=str(People(provider.folder / "people")), partitionFilter={}, **HIDES
    )
    provider.table.update(maskColumns={"name": "blank"}, historyShared=False)
    token = provider.add("acme", "DE")
    rows = read(engine, provider.serve(rewriteLocation="copies").with_token(token)).to_pylist()
    visible = {"name": "", "country": "DE", "home": {"city": "Bonn"}}
    assert sorted(rows, key=lambda row: row["id"]) == [visible | {"id": id} for id in (1, 3, 6)]


@every_engine
@pytest.mark.parametrize("history", [True, False])
def test_a_reader_sees_one_version_while_a_writer_commits(serve, tmp_path, engine, history):
    def write(version):
        rows = pa.table({"id": [version] * 6, "part": range(6)})
        write_deltalake(tmp_path / "t", rows, mode="overwrite", partition_by=["part"])

    def keep_writing():
        while not stop.is_set():
            write(DeltaTable(tmp_path / "t").version() + 1)

    def has_seen_enough():
        try:
            seen.append(ids(engine, server))
        except duckdb.Error as error:  # It wants the version from when its transaction began.
            assert not history and "reachable state" in str(error)
        return len({each[0] for each in seen}) >= 4

    write(0)
    server = serve({"t": {"location": tmp_path / "t", "historyShared": history}})
    stop, seen = threading.Event(), []
    (writer := threading.Thread(target=keep_writing)).start()
    try:
        eventually(has_seen_enough)
    finally:
        stop.set()
        writer.join()
    assert all(each == [each[0]] * 6 for each in seen)


@pytest.mark.parametrize("engine", [e for e in ENGINES if "catalog" in e])
def test_an_odd_name_and_a_refused_neighbour(serve, tmp_path, engine):
    (log := Log(tmp_path / "t")).append(1)
    refused = Log(tmp_path / "v", protocol("variantType"), metadata(field("v", "variant")))
    server = serve({"Orders-1": log, "é": log, "refused": refused, "broken": tmp_path / "nothing"})
    for name in ["Orders-1"] if "clickhouse" in engine else ["Orders-1", "é"]:
        assert ids(engine, server, name) == [1]
    with pytest.raises(Exception, match="uses variantType"):
        read(engine, server, "refused")


def test_pyiceberg_signs_in_with_oauth(provider):
    added = provider.recipient("add", "acme", "--share", "other", "--oauth", "--profile-out", "-")
    secret, uri = json.loads(added.output)["clientSecret"], f"{provider.serve().endpoint}/iceberg"
    options = {"credential": f"acme:{secret}", "oauth2-server-uri": f"{uri}/v1/oauth/tokens"}
    catalog = RestCatalog("s", uri=uri, warehouse="other", **options)
    assert (catalog.list_namespaces(), catalog.list_tables("d")) == ([("d",)], [("d", "t")])
    assert (catalog.table_exists("d.t"), catalog.table_exists("d.nope")) == (True, False)
    assert len(catalog.load_table("d.t").scan().to_arrow()) == 4
