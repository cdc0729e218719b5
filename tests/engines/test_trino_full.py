"""Trino reads through both doors, with the catalog files of the recipients' page."""

import json
import re
from contextlib import ExitStack
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.gateway import access_of
from tests.support.logs import Log, masked, metadata, protocol, remove
from tests.support.manual import examples, shared_as_in_the_manual
from tests.support.partitioned import (
    VALUES,
    filters,
    in_small_manifests,
    name_of,
    partitioned_tables,
)
from tests.support.processes import run
from tests.support.rows import column, deltalake_rows, rows_of
from tests.support.servers import Server
from tests.support.short_tokens import require_renewal, with_short_tokens
from tests.support.trino import QueryFailed, Trino

FIRST_SNAPSHOT_ID = 10**12
BOTH_DOORS = pytest.mark.parametrize("catalog", ["sales", "delta"])
TRINO_TYPES = {
    "STRING": "VARCHAR",
    "BINARY": "VARBINARY",
    "TIMESTAMP": "TIMESTAMP(3) WITH TIME ZONE",
    "TIMESTAMP_NTZ": "TIMESTAMP(6)",
}


def with_small_manifests_and_short_tokens():
    in_small_manifests()
    with_short_tokens()


def write_events(root, **options):
    """Four versions: three appends and a delete."""
    for ids in (range(4), range(4, 8), range(8, 12)):
        rows = {
            "id": ids,
            "area": [["north", "a b%", None][id % 3] for id in ids],
            "text": [f"é{id}" * 30 for id in ids],
            "level": [id / 10 for id in ids],
            "cost": pa.array([Decimal(id) / 4 for id in ids], pa.decimal128(9, 2)),
            "day": [date(2024, 2, 18 + id) for id in ids],
            "time": [datetime(2024, 1, 1, id, 0, 0, 1000 * id, UTC) for id in ids],
            "list": [[id, None] for id in ids],
            "map": pa.array([{"k": id} for id in ids], pa.map_(pa.string(), pa.int64())),
            "struct": [{"n": id} for id in ids],
        }
        write_deltalake(root, pa.table(rows), mode="append", **options)
    DeltaTable(root).delete("id = 5")
    return root


def write_vectors(root):
    log = Log(root, protocol("deletionVectors"), metadata())
    log.commit(file := log.data("file", id=[1, 2, 3]))
    log.commit(remove(file), masked(file, log.vector([1])))
    return log


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trino")
    parted = write_events(folder / "parted", partition_by=["area"])
    growing = {name: Log(folder / name) for name in ("growing", "growing_without_history")}
    tables = {
        "flat": write_events(folder / "flat"),
        "parted": parted,
        "latest": {"location": parted, "historyShared": False},
        "filtered": {"location": parted, "rowFilter": "id >= 3", "hideColumns": ["text"]},
        "vectors": write_vectors(folder / "vectors"),
        "empty": Log(folder / "empty"),
        **{n: {"location": log, "historyShared": n == "growing"} for n, log in growing.items()},
        **partitioned_tables(folder),
    }

    def start(*arguments):
        flags = "--share", "sales", "--oauth", "--profile-out", "oauth.share"
        run("recipient", "add", "oauth", *flags, folder=folder)
        return Server(arguments, folder, prepare=with_small_manifests_and_short_tokens)

    with ExitStack() as stack:
        server = shared_as_in_the_manual(start, folder, tables, rewriteLocation="copies")
        stack.callback(server.stop)
        profile, oauth = (
            json.loads((folder / f"{n}.share").read_text()) for n in ("acme", "oauth")
        )
        access = access_of(server.with_token(profile["bearerToken"]))
        blanks = {
            "ENDPOINT": profile["endpoint"],
            "TOKEN": profile["bearerToken"],
            "S3_ENDPOINT": access["endpoint"],
            "S3_KEY": access["accessKeyId"],
            "S3_SECRET": access["secretAccessKey"],
            "S3_ROOT": access["root"],
            "METASTORE": str(folder / "metastore"),
        }

        def from_the_page(language):
            texts = examples("docs/reading.md", language, "Trino")
            return [re.sub(r"\w+", lambda word: blanks.get(word[0], word[0]), t) for t in texts]

        catalogs = {re.search(r"(\w+)\.properties", t)[1]: t for t in from_the_page("properties")}
        credential = f"oauth2.credential={oauth['clientId']}:{oauth['clientSecret']}"
        catalogs["oauth"] = re.sub(r"oauth2\.token=.*", credential, catalogs["sales"])
        trino = Trino(folder / "trino", catalogs)
        stack.callback(trino.stop)
        trino.wait_until_ready()
        scripts = [script.split(";")[:-1] for script in from_the_page("sql")]
        answers = [[trino.rows(statement) for statement in script][-1] for script in scripts]
        registered = {"orders"}

        def rows(catalog, table, rest="", select="*"):
            if catalog == "delta" and (name := table.partition("$")[0]) not in registered:
                path = f"{access['root']}/sales/eu/{name}"
                trino.rows(f"CALL delta.system.register_table('eu', '{name}', '{path}')")
                registered.add(name)
            return trino.rows(f'SELECT {select} FROM {catalog}.eu."{table}" {rest}')

        yield SimpleNamespace(
            folder=folder, server=server, oauth=oauth, growing=growing, answers=answers, rows=rows
        )


def typed(rows):
    """Trino's JSON, as the values that `deltalake` gives."""
    parsers = {
        "cost": Decimal,
        "day": date.fromisoformat,
        "time": lambda text: datetime.fromisoformat(text.replace(" UTC", "Z")),
        "map": lambda entries: list(entries.items()),
        "struct": lambda fields: fields if isinstance(fields, dict) else {"n": fields[0]},
    }
    return rows_of([{k: parsers[k](v) if k in parsers else v for k, v in r.items()} for r in rows])


def test_the_manuals_recipes(site):
    assert [column(rows) for rows in site.answers] == [[1, 2, 3]] * 2


@BOTH_DOORS
@pytest.mark.parametrize("table", ["flat", "parted", "vectors", "empty"])
def test_all_rows(site, catalog, table):
    expected = deltalake_rows(site.folder / table)
    assert typed(site.rows(catalog, table)) == expected
    assert site.rows(catalog, table, select="count(*) n") == [{"n": len(expected)}]


@BOTH_DOORS
def test_filters(site, catalog):
    for where in (
        *("id > 7", "area = 'a b%'", "area IS NULL", f"text = '{'é9' * 30}'", "cost <= 0.75"),
        *("day = DATE '2024-02-29'", "time >= TIMESTAMP '2024-01-01 11:00:00.011'", "level > 1"),
    ):
        expected = deltalake_rows(site.folder / "parted", where=where)
        assert expected and typed(site.rows(catalog, "parted", f"WHERE {where}")) == expected, where


@BOTH_DOORS
@pytest.mark.parametrize("kind", VALUES)
def test_filters_on_a_partition_column(site, catalog, kind):
    if (catalog, kind) == ("delta", "binary"):  # As from any Delta table.
        with pytest.raises(QueryFailed, match="Unable to parse value"):
            site.rows(catalog, name_of(kind))
        return
    sql_type, values = VALUES[kind]
    conditions = filters([f"CAST('{v}' AS {TRINO_TYPES.get(sql_type, sql_type)})" for v in values])
    table = f'{catalog}.eu."{name_of(kind)}"'
    # One statement, in which each branch is planned with its own filter.
    branches = (
        f"UNION ALL SELECT id, {n} FROM {table} WHERE {c}" for n, c in enumerate(conditions)
    )
    rows = site.rows(catalog, name_of(kind), " ".join(branches), select="id, -1 AS branch")
    found = {c: column(r for r in rows if r["branch"] == n) for n, c in enumerate(conditions)}
    assert found == conditions


@BOTH_DOORS
def test_policies(site, catalog):
    expected = deltalake_rows(site.folder / "parted")
    assert typed(site.rows(catalog, "latest")) == expected
    shown = [{k: v for k, v in row.items() if k != "text"} for row in expected if row["id"] >= 3]
    assert typed(site.rows(catalog, "filtered")) == shown


@BOTH_DOORS
@pytest.mark.parametrize("table", ["growing", "growing_without_history"])
def test_new_commits_are_seen(site, catalog, table):
    log = site.growing[table]
    for _ in range(2):
        log.commit(remove(log.append(-1)))
        log.append(log.version)
        assert site.rows(catalog, table, "ORDER BY id") == sorted(
            deltalake_rows(log.root), key=lambda row: row["id"]
        )


def test_time_travel(site):
    root = site.folder / "parted"
    for version in range(4):
        rows = site.rows("sales", "parted", f"FOR VERSION AS OF {FIRST_SNAPSHOT_ID + version}")
        assert typed(rows) == deltalake_rows(root, version)
    at = "FOR TIMESTAMP AS OF TIMESTAMP '2026-01-01 00:01:30 UTC'"
    assert column(site.rows("sales", "vectors", at)) == [1, 2, 3]
    with pytest.raises(QueryFailed, match="snapshot ID does not exist"):
        site.rows("sales", "latest", f"FOR VERSION AS OF {FIRST_SNAPSHOT_ID}")


@pytest.mark.parametrize(("table", "partitions"), [("flat", 1), ("parted", 3)])
def test_metadata_tables(site, table, partitions):
    manifests, files, parts, snapshots = (
        site.rows("sales", f"{table}${name}")
        for name in ("manifests", "files", "partitions", "snapshots")
    )
    count = len(DeltaTable(site.folder / table).file_uris())
    assert sum(column(manifests, "added_data_files_count")) == len(files) == count
    assert sum(column(manifests, "added_rows_count")) == sum(column(files, "record_count")) == 11
    assert (len(parts), sum(column(parts, "record_count"))) == (partitions, 11)
    assert column(snapshots, "snapshot_id") == [FIRST_SNAPSHOT_ID + v for v in range(4)]
    summaries = [summary for each in manifests for summary in each["partitions"]]
    assert len(summaries) == (len(manifests) if table == "parted" else 0)


@pytest.mark.parametrize("kind", VALUES)
def test_the_manifests_of_each_type_of_partition(site, kind):
    manifests = site.rows("sales", f"{name_of(kind)}$manifests")
    assert sum(column(manifests, "added_rows_count")) == len(VALUES[kind][1]) + 1


def test_the_history_of_the_delta_connector(site):
    assert column(site.rows("delta", "flat$history"), "version") == [0, 1, 2, 3]


def test_an_oauth_profile_outlasts_its_access_token(site):
    require_renewal(
        site.server, site.oauth, lambda: column(site.rows("oauth", "orders")) == [1, 2, 3]
    )
