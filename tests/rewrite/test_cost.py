"""Which files are read and copied under a policy, and which copies are shared."""

import json
from collections import Counter
from datetime import date
from random import Random

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from sharing_server.config.files import ConfigFiles
from sharing_server.jobs.preparing import Preparer
from sharing_server.jobs.targets import all_tables, targets_of
from sharing_server.rewrite import making
from sharing_server.scan import copy_plans
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from tests.support.gateway import Bucket, entries_of, loaded
from tests.support.leaks import copies_in
from tests.support.logs import Log, field, masked, metadata, protocol, remove
from tests.support.pitfalls import PITFALLS
from tests.support.processes import run
from tests.support.rows import column
from tests.support.servers import DELTA, pages

SETTINGS = {"rewriteLocation": "copies", "maskKey": "k" * 32}


def table_of(root, files, features=()):
    """File n has the ids 10n to 10n + 2, for the tenants 0 to 2, in the year 2000 + n."""
    columns = {"id": "long", "tenant": "long", "x": "double", "day": "date"}
    about = metadata(*(field(*each) for each in columns.items()), partition_by=["day"])
    log = Log(root, protocol(*features), about)
    log.files = []
    for n in range(files):
        ids = [10 * n + tenant for tenant in range(3)]
        rows = {"id": ids, "tenant": [0, 1, 2], "x": [float(id) for id in ids]}
        file = log.data(f"f{n}", {"day": str(date(2000 + n, 6, 6))}, **rows)
        bounds = {
            "minValues": {k: v[0] for k, v in rows.items()},
            "maxValues": {k: v[-1] for k, v in rows.items()},
        }
        file["add"]["stats"] = json.dumps({"numRecords": 3, "nullCount": {"id": 0}, **bounds})
        log.files.append(file)
    log.commit(*log.files)
    return log


@pytest.mark.parametrize(
    ("policy", "asked"),
    [
        ({"hideColumns": "x"}, {"predicateHints": ["id = 31"]}),
        ({"columns": ["id", "day"]}, {"limitHint": 2}),
        ({"maskColumns": {"day": "year"}}, {"predicateHints": ["day = '2003-01-01'"]}),
        ({"rowFilter": "tenant = 1"}, {"predicateHints": ["day = '2003-06-06'"]}),
        ({"rowFilter": "tenant = 1"}, {"limitHint": 1}),
    ],
)
def test_only_what_a_query_selects_is_copied(serve, tmp_path, policy, asked):
    server = serve({"t": {"location": table_of(tmp_path / "t", 8), **policy}}, **SETTINGS)
    names = server.query(**asked).names
    assert len(names) == 1
    assert [path.name for path in copies_in(tmp_path)] == names


@pytest.mark.slow
def test_a_large_table_is_not_copied_for_its_metadata(serve, tmp_path):
    server = serve(
        {"t": {"location": table_of(tmp_path / "t", 101), "hideColumns": "x"}}, **SETTINGS
    )
    assert column(server.rows(jsonPredicateHints=json.dumps(ID_IS_31))) == [30, 31, 32]
    assert len(copies_in(tmp_path)) == 1
    assert not {"size", "numFiles"} & server.metadata().metadata.keys()
    assert server.metadata("t", DELTA).metadata["size"] == 2**63 - 1
    assert run("rewrite", "-c", "config-0.yaml", folder=tmp_path).status == 0
    about = server.metadata().metadata
    assert (about["numFiles"], about["size"]) == (
        101,
        sum(p.stat().st_size for p in copies_in(tmp_path)),
    )


ID_IS_31 = {
    "op": "equal",
    "children": [
        {"op": "column", "name": "id", "valueType": "long"},
        {"op": "literal", "value": "31", "valueType": "long"},
    ],
}


def test_no_hint_tells_of_a_hidden_row_or_value(serve, tmp_path):
    """A copy has no bounds for doubles, so its source's would rule out more than its own."""
    log = table_of(tmp_path / "t", 2, ["deletionVectors"])
    deleted = table_of(tmp_path / "deleted", 1, ["deletionVectors"])
    deleted.commit(remove(deleted.files[0]), masked(deleted.files[0], deleted.vector([0])))
    tables = {
        "filtered": {"location": log, "rowFilter": "tenant = 1"},
        "masked": {"location": log, "maskColumns": {"x": "blank"}, "hideColumns": "tenant"},
        "purged": {"location": deleted, "purgeDeletedRows": True},
    }
    server = serve(tables, **SETTINGS)
    for table, name in (("filtered", "x"), ("masked", "x"), ("masked", "tenant"), ("purged", "x")):
        inside, outside = (server.query(table, predicateHints=[f"{name} < {n}"]) for n in (0.5, -5))
        assert inside.names == outside.names, table


@pytest.mark.slow
def test_pages_limits_and_refreshes_are_those_of_the_whole_copied_table(serve, tmp_path):
    random, root = Random(1), tmp_path / "t"
    for n in range(30):
        rows = {"id": [3 * n, 3 * n + 1, 3 * n + 2], "s": random.choices("abz", k=3)}
        write_deltalake(root, pa.table(rows), mode="append")
    server = serve({"t": {"location": root, "rowFilter": "s LIKE 'b'"}}, **SETTINGS)
    paged, limited = pages(server.query, maxFiles=4), pages(server.query, maxFiles=2, limitHint=7)
    hinted = server.query(predicateHints=["id < 40"], includeRefreshToken=True)
    whole = sorted(server.query().files, key=lambda file: file["id"])

    def ids(*answers):
        return sorted(file["id"] for answer in answers for file in answer.files)

    assert ids(*paged) == [file["id"] for file in whole]
    assert {len(page.files) for page in paged[:-1]} == {4}
    assert len({json.dumps(page.metadata) for page in paged}) == 1  # Spark insists.
    counts = [json.loads(file["stats"])["numRecords"] for file in whole]
    enough = next(n for n in range(len(whole)) if sum(counts[:n]) >= 7)
    assert ids(*limited) == [file["id"] for file in whole[:enough]]
    token = hinted.end["refreshToken"]
    assert ids(server.query(predicateHints=["id < 40"], refreshToken=token)) == ids(hinted)
    assert ids(server.query(predicateHints=["id < 9"], refreshToken=token)) == ids(*paged)


@pytest.mark.parametrize("sql", ["id BETWEEN 30 AND 31", "NOT (id < 30 OR 39 < id) AND x < 31.5"])
def test_a_file_that_statistics_rule_out_is_not_read(serve, tmp_path, sql):
    log = table_of(tmp_path / "t", 6)
    for n in (0, 1, 2, 4, 5):
        (log.root / f"f{n}").write_text("Reading this would fail.")
    server = serve({"t": {"location": log, "rowFilter": sql}}, **SETTINGS)
    assert column(server.rows()) == column(server.change_rows(starting_version=0)) == [30, 31]


def test_filters_that_keep_the_same_rows_share_a_copy(serve, tmp_path):
    log = table_of(tmp_path / "t", 1)
    filters = {"a": "tenant = 1", "b": "tenant IN (1, 9)", "c": "id = 1", "other": "tenant = 2"}
    server = serve(
        {n: {"location": log, "rowFilter": sql} for n, sql in filters.items()}, **SETTINGS
    )
    names = [server.query(name).names for name in filters]
    assert names[0] == names[1] == names[2] != names[3]
    assert len({server.query(name).files[0]["id"] for name in filters}) == 4
    for _ in range(2):
        assert (
            "Kept 2 copies"
            in run("rewrite", "--prune", "-c", "config-0.yaml", folder=tmp_path).output
        )
    for path in copies_in(tmp_path):
        path.unlink()
    assert [column(server.rows(name)) for name in filters] == [[1], [1], [1], [2]]


@pytest.mark.slow
async def test_tenants_are_prepared_from_one_reading_of_each_file(provider, monkeypatch):
    provider.table.update(
        location=str(table_of(provider.folder / "all", 6)), maskColumns={"id": "hash"}
    )
    provider.table.update(rowFilter="tenant = ${recipient.tenant}", partitionFilter={})
    provider.save(**SETTINGS)
    tokens = [provider.add(f"r{tenant}", tenant) for tenant in range(4)]
    fetches, fetched = Counter(), making.fetched
    monkeypatch.setattr(making, "fetched", lambda *a: fetches.update([a[1].name]) or fetched(*a))
    monkeypatch.setattr(making, "_MOST_OUTPUTS", 2)
    monkeypatch.setattr(copy_plans, "_TASKS_AT_ONCE", 10)
    files = ConfigFiles.open(provider.path)
    state = ServerState.build(files.settings, files.recipients, Keyring(["k"]))
    outcomes = Preparer().prepare(
        await targets_of(state, await all_tables(state)), copy_plans.plan_copies
    )
    assert [outcome.files async for _, outcome in outcomes] == [0, 6, 6, 6, 0]
    assert fetches == {f"f{n}": 1 for n in range(6)}

    prepared, server = copies_in(provider.folder), provider.serve()
    for tenant, token in enumerate(tokens[:3]):
        assert column(server.with_token(token).rows(), "x") == [10 * n + tenant for n in range(6)]
    assert copies_in(provider.folder) == prepared


def test_a_bad_file_fails_only_the_tenants_that_need_it(provider):
    provider.table["hideColumns"] = "tenant"
    provider.save(**SETTINGS)
    for tenant in (1, 2):
        provider.add(f"r{tenant}", tenant)
    (provider.log.root / "tenant=1/11").write_text("not Parquet")
    command = run("rewrite", folder=provider.folder)
    assert (command.status, "s.d.t for r1: A file of this table is corrupt" in command.log) == (
        1,
        True,
    )
    assert "s.d.t for r2, version 2: 2 files are ready" in command.output


@pytest.mark.slow
def test_the_copies_that_engines_need_are_prepared_and_spared(serve, tmp_path):
    PITFALLS["foreign_field_ids"](tmp_path / "t")
    server = serve({"t": tmp_path / "t"}, rewriteLocation="copies")
    assert run("rewrite", "-c", "config-0.yaml", folder=tmp_path).status == 0
    prepared = copies_in(tmp_path)
    assert prepared and run("purge", "s.d.t", "-c", "config-0.yaml", folder=tmp_path).status == 0
    assert copies_in(tmp_path) == prepared
    assert entries_of(Bucket(server), loaded(server)["metadata"]["snapshots"][-1])
    assert copies_in(tmp_path) == prepared
