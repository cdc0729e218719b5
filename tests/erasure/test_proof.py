"""`purge --prove` names each file that holds a row, and is clean once none does."""

import json
import os
import threading
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from sharing_server.erasure import folder_search
from tests.support.erasure import ADA, erase, found, prove
from tests.support.folders import always_listing, as_parquet, put
from tests.support.iceberg_sources import IcebergLake, in_catalog
from tests.support.logs import (
    CHANGE_FEED,
    Log,
    add,
    field,
    mapped,
    masked,
    metadata,
    protocol,
    remove,
)
from tests.support.manual import examples
from tests.support.processes import eventually, run
from tests.support.rows import column
from tests.support.servers import config_of
from tests.support.tenants import BY_TENANT, JOBS
from tests.support.unity import CatalogStandIn
from tests.support.views import view_of

pytestmark = pytest.mark.slow
BY_EMAIL = f"email = '{ADA}'"
PEOPLE = {
    "id": [1, 17, 30],
    "email": ["aa@example.com", ADA, "zoe@example.com"],
    "land": ["de", "de", "fr"],
}


@pytest.fixture
def people(tmp_path):
    write_deltalake(tmp_path / "lake/people", pa.table(PEOPLE), configuration=CHANGE_FEED)
    return tmp_path / "lake/people"


def test_the_manuals_steps_end_in_a_receipt_without_the_value(serve, people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = serve({"t": {"location": people, "hideColumns": "land"}}, rewriteLocation="copies")
    assert column(server.rows()) == [1, 17, 30]
    (original,), (copy,) = people.glob("*.parquet"), tmp_path.glob("copies/v1/*/copies/*")
    before = prove(tmp_path, BY_EMAIL)
    assert found(before) == {str(original): "holds", str(copy): "holds"}

    exec(examples("docs/erasure.md", "python")[0])
    after = prove(tmp_path, BY_EMAIL)
    assert (after["warnings"], found(after)) == ([], {})
    receipt = after["receipt"]
    assert receipt["conditionDigest"] == before["receipt"]["conditionDigest"]
    assert receipt["conditionDigest"] != prove(tmp_path, "id = 17")["receipt"]["conditionDigest"]
    assert receipt["columns"] == ["email"]
    assert receipt["searchedFiles"]["table"] == sum(map(Path.is_file, people.rglob("*")))
    assert "ada@" not in json.dumps([before, after])
    assert column(server.rows()) == [1, 30]

    (config,) = tmp_path.glob("config-*.yaml")
    keys = ["n" * 32, "${file:.sharing-server/signing-key}"]
    config.write_text(f"{config.read_text()}signingKeys: {json.dumps(keys)}\n")
    assert prove(tmp_path, BY_EMAIL)["receipt"]["otherDigests"] == [receipt["conditionDigest"]]


def test_files_that_no_commit_names_and_the_log_are_searched(serve, people, tmp_path):
    serve({"t": people})
    (table := DeltaTable(people)).delete(BY_EMAIL)
    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    (change_file,) = people.glob("_change_data/*")
    pq.write_table(pa.table(PEOPLE), orphan := people / ".left-by-a-crash")
    (notes := people / "notes.csv").write_text(f"id,email\n17,{ADA}\n")
    (people / "other.csv").write_text(f"id,email\n18,n{ADA}\n")
    (cut := people / "cut.parquet").write_bytes(orphan.read_bytes()[:-20])
    done = prove(tmp_path, BY_EMAIL)
    assert found(done) == {
        str(change_file): "holds",
        str(orphan): "holds",
        str(notes): "has the value",
        str(cut): "cannot",
        str(people / f"_delta_log/{1:020}.json"): "names",
    }
    assert "2 files of its past" in done["warnings"][0]


@pytest.mark.parametrize(
    ("condition", "is_a_bound"),
    [("id = 17", False), ("id = 30", True), ("email IN ('x', 'zoe@example.com')", True)],
)
def test_bounds_in_commits_and_checkpoints(serve, people, tmp_path, condition, is_a_bound):
    serve({"t": people})
    DeltaTable(people).create_checkpoint()
    in_the_log = {Path(file).name for file in found(prove(tmp_path, condition)) if "_log" in file}
    assert in_the_log == ({f"{0:020}.json", f"{0:020}.checkpoint.parquet"} if is_a_bound else set())


def test_a_delete_is_found_a_thousand_commits_later(serve, tmp_path):
    log = Log(tmp_path / "t")
    log.commit(remove(log.append(17)))
    for _ in range(1003):
        log.commit({"commitInfo": {"operation": "MERGE", "predicate": "t.id = s.id AND n = 17"}})
    log.commit({"commitInfo": {"operationParameters": {"predicate": '["(id#3L = 170)"]'}}})
    log.commit({"commitInfo": {"operationParameters": {"predicate": '["id#3L IN (5,17)"]'}}})
    serve({"t": log})
    done = prove(tmp_path, "id = 17")
    assert found(done) == {f"{log}/1.parquet": "holds", str(log.path(log.version)): "names"}
    assert "1.parquet" in done["warnings"][0]


def test_partition_values_are_tested_and_never_shown(serve, tmp_path):
    write_deltalake(tmp_path / "t", pa.table(PEOPLE), partition_by=["email"])
    serve({"t": tmp_path / "t"})
    DeltaTable(tmp_path / "t").delete("id = 17")
    (file,) = (tmp_path / "t").glob("email=ada*/*")
    done = prove(tmp_path, f"{BY_EMAIL} AND land = 'de'")
    assert found(done)[f"{tmp_path}/t/email=*/{file.name}"] == "holds"
    assert "example" not in json.dumps(done)
    assert "holds" not in found(prove(tmp_path, f"{BY_EMAIL} AND land = 'fr'")).values()


def test_marked_rows_mapped_and_dropped_columns_and_files_elsewhere(serve, tmp_path):
    id, email = mapped("id", "long", 1), mapped("email", "string", 2)
    mapping = {"delta.columnMapping.mode": "name"}
    features = protocol("columnMapping", "deletionVectors")
    log = Log(tmp_path / "t", features, metadata(id, email, configuration=mapping))
    rows = {"col-1": [17, 18], "col-2": [ADA, "bo@example.com"]}
    log.commit(masked(log.data("marked.parquet", **rows), log.vector([0])))
    for folder in ("declared", "undeclared"):
        log.data(f"../{folder}/a.parquet", **rows)
        log.commit(outside := add((tmp_path / folder / "a.parquet").as_uri()))
        log.commit(remove(outside))
    log.commit(metadata(id, configuration=mapping))
    serve({"t": {"location": log, "auxiliaryLocations": [str(tmp_path / "declared")]}})
    assert found(prove(tmp_path, BY_EMAIL)) == {
        f"{log}/marked.parquet": "holds",
        f"{tmp_path}/declared/a.parquet": "holds",
        f"file://{tmp_path}/undeclared/a.parquet": "lies",
    }


def test_a_field_of_a_struct(serve, tmp_path):
    contact = {"type": "struct", "fields": [field("email", "string"), field("city", "string")]}
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("contact", contact)))
    log.commit(log.data("a.parquet", id=[17], contact=[{"email": ADA, "city": "Ulm"}]))
    server = serve({"t": {"location": log, "hideColumns": "contact.email"}})
    server.rows()
    assert sorted(found(prove(tmp_path, f"contact.{BY_EMAIL}")).values()) == ["does not", "holds"]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({}, "holds"),
        ({"hideColumns": "email"}, "does not"),
        ({"maskColumns": {"email": "hash"}}, "does not"),
    ],
)
def test_packs_are_named_whether_or_not_they_show_the_column(tenants, keys, reason):
    tenants.append(), tenants.append()
    tenants.table |= keys
    caller = tenants.serve().with_token("r1")
    caller.rows()
    condition = "email = '7@only-for-t1.example'"
    packs = found(prove(tenants.folder, condition, config=tenants.path), "copies")
    assert [*packs.values()] == [reason] and len(tenants.stored("*.pack")) == 2
    erase(tenants.root, condition)
    caller.rows()
    assert found(prove(tenants.folder, condition, config=tenants.path)) == {}
    assert not any(map(Path.exists, map(Path, packs)))


def test_views(serve, people, tmp_path):
    views = {
        "same": view_of("SELECT id, email FROM p", {"p": people}),
        "other": view_of("SELECT land, max(email) AS last FROM p GROUP BY 1", {"p": people}),
        "ids": view_of("SELECT id + 16 AS id FROM p", {"p": people}),
    }
    server = serve({"t": people, **views})
    assert [len(server.rows(name)) for name in views] == [3, 2, 3]
    reasons = found(prove(tmp_path, BY_EMAIL), "views").values()
    assert sorted(reasons) == ["does not", "does not", "holds"]
    erase(people, BY_EMAIL)
    assert found(prove(tmp_path, BY_EMAIL)) == found(prove(tmp_path, "id = 17")) == {}
    assert found(prove(tmp_path, BY_EMAIL, table="s.d.same")) == {}


def test_an_iceberg_table_and_a_folder(serve, tmp_path):
    lake = IcebergLake(tmp_path / "ice")
    iceberg = lake.create(pa.table(PEOPLE))
    (original,) = lake.folder.rglob("*.parquet")
    file = put(tmp_path / "folder", "year=2026/a.parquet", **PEOPLE)
    tables = {"t": in_catalog(), "f": as_parquet(tmp_path / "folder")}
    server = serve(tables, prepare=always_listing, **lake.settings)
    assert server.rows() and server.rows("f")
    with iceberg.update_schema() as schema:
        schema.rename_column("email", "mail")
    iceberg.delete(f"mail = '{ADA}'")
    assert found(prove(tmp_path, f"mail = '{ADA}'")) == {str(original): "holds"}
    original.unlink()
    assert found(prove(tmp_path, f"mail = '{ADA}'")) == {}

    in_2026 = f"{BY_EMAIL} AND year = 2026"
    assert [*found(prove(tmp_path, in_2026, table="s.d.f")).values()] == ["holds"]
    put(file.parent, file.name, id=[1], email=["aa@example.com"], land=["de"])
    assert found(prove(tmp_path, in_2026, table="s.d.f")) == {}


def test_it_stays_clean_while_the_table_is_written(serve, people, tmp_path):
    server = serve({"t": {"location": people, "hideColumns": "email"}})
    erase(people, BY_EMAIL)
    is_over = threading.Event()

    def keep_writing():
        while not is_over.wait(0.05):
            DeltaTable(people).update({"id": "id + 100"}, predicate="land = 'fr'")
            server.query()  # It makes copies. To fetch one would fail if a purge came between.

    (writer := threading.Thread(target=keep_writing)).start()
    try:
        outcomes = [prove(tmp_path, BY_EMAIL) for _ in range(3)]
    finally:
        is_over.set(), writer.join()
    assert [*map(found, outcomes)] == [{}, {}, {}]
    assert outcomes[0]["version"] < outcomes[-1]["version"]


def move_after_the_first_listing():
    """As a compaction and a vacuum would."""
    search, moved = folder_search.FolderSearch._content_of, []

    async def content_of(self, stored):
        path = Path(str(stored.folder.location / stored.file.name))
        if path.name == "1.parquet" and not moved:
            moved.append(path.rename(path.with_name("moved.parquet")))
        return await search(self, stored)

    folder_search.FolderSearch._content_of = content_of


def test_a_row_that_moves_during_the_search_is_found(serve, tmp_path):
    (log := Log(tmp_path / "t")).append(17)
    serve({"t": log})
    done = prove(tmp_path, "id = 17", prepare=move_after_the_first_listing)
    assert found(done) == {f"{log}/moved.parquet": "holds"}


def draft_from_the_second_listing(draft, is_finished):
    """As a writer's would be, that began just before the search and is late to show its file."""
    run, listings = folder_search.FolderSearch.run, count(1)

    async def run_beside_a_draft(self, list_files):
        async def list_more():
            if (number := next(listings)) == 2:
                draft.write_bytes(b"PAR1 and no footer yet")
                os.utime(draft, (0, 0))
            elif number == 3 and is_finished:
                draft.unlink()
            return await list_files()

        await run(self, list_more)

    folder_search.FolderSearch.run = run_beside_a_draft


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_file_is_called_unreadable_only_after_a_second_look(serve, tmp_path, is_finished):
    (log := Log(tmp_path / "t")).append(1)
    serve({"t": log})
    draft = tmp_path / "t/.draft.tmp"
    prepare = partial(draft_from_the_second_listing, draft, is_finished)
    done = prove(tmp_path, "id = 17", prepare=prepare)
    assert found(done) == ({} if is_finished else {str(draft): "cannot"})


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("mail = 'lovelace'", "none of: id, email, land"),
        ("email = lovelace", "a text without quotes"),
        ("id = 'lovelace'", "cannot test id (long)"),
        ("email = 'lovelace", "one condition in SQL"),
        ("email = trim('lovelace')", "one condition in SQL"),
        ("true", "needs a condition on a column"),
        ("", "--prove"),
        ("id = ${recipient.id}", "cannot name a property"),
    ],
)
def test_a_condition_that_cannot_prove_anything_is_refused(serve, people, condition, cause):
    folder = serve({"t": people}).folder
    command = run("purge", "s.d.t", "--prove", condition, "-c", "config-0.yaml", folder=folder)
    assert command.status == 1 and cause in command.log and not command.output
    assert "lovelace" not in command.log


def test_a_condition_that_the_shell_has_split_is_not_quoted(tmp_path):
    (tmp_path / "config.yaml").touch()
    command = run("purge", "s.d.t", "--prove", "email", "=", "lovelace", folder=tmp_path)
    assert command.status == 2 and "in quotes" in command.log and "lovelace" not in command.log


def test_a_table_that_its_catalog_cannot_place_may_be_the_same(serve, people, tmp_path):
    with CatalogStandIn(tmp_path) as catalog:
        alias = {"location": catalog.register("s", "t", people.as_uri()), "hideColumns": "land"}
        settings = catalog.settings(allowedLocations=[str(people)])
        assert serve({"t": people, "alias": alias}, catalogs=settings).rows("alias")
        erase(people, BY_EMAIL)
        catalog.fault = 403, {}
        done = prove(tmp_path, BY_EMAIL)
        assert found(done) == {alias["location"]: "cannot"}
        assert f"{alias['location']} was not purged" in done["warnings"][0]
        catalog.fault = None
        assert not found(prove(tmp_path, BY_EMAIL))

        config = config_of({"t": people}, catalogs=settings)
        config["shares"][0]["schemas"].append({"name": "all", "discover": "catalog://uc/main.s"})
        (tmp_path / "discovering.yaml").write_text(json.dumps(config))
        catalog.fault = 403, {}
        done = prove(tmp_path, BY_EMAIL, config="discovering.yaml")
        assert found(done) == {"catalog://uc/main.s": "cannot"}


def test_purge_names_the_streams_that_a_vacuum_would_break(tenants):
    tenants.append()
    server = tenants.serve()
    version = tenants.update()
    tenants.append()
    for name, last in (("r0", version - 1), ("r1", version), ("r2", version - 1)):
        assert server.with_token(name).changes(startingVersion=0, endingVersion=last).status == 200
    tenants.offboard(2)

    def warnings():
        return run("purge", "s.d.t", "-c", tenants.path, folder=tenants.folder).log

    log = eventually(lambda: "stream" in (log := warnings()) and log)
    assert "stream of r0 on s.d.t. It is at version 0, and must first reach 1." in log
    assert log.count("would break") == 1
    erase(tenants.root, "id < 0")
    assert "would break" not in warnings()


def test_a_dry_run_names_streams_and_views_and_breaks_none(tenants):
    tenants.append()
    view = view_of("SELECT tenant, sum(amount) AS total FROM t GROUP BY 1", {"t": tenants.root})
    tenants.config["shares"][0]["schemas"][0]["tables"] += [
        {"name": "v", "historyShared": True, "rowFilter": BY_TENANT, **view}
    ]
    reader = tenants.serve(**JOBS).with_token("r0")
    assert reader.query("v").files and reader.changes(startingVersion=0).status == 200
    tenants.update()
    eventually(lambda: reader.version("v").version == 1)

    def dry_run():
        return run("purge", "s.d.t", "--dry-run", "-c", tenants.path, folder=tenants.folder)

    done = eventually(lambda: "stream of r0 on s.d.t" in (done := dry_run()).log and done)
    assert "would remove the earlier versions of the view s.d.v" in done.output
    assert reader.changes("v", startingVersion=0).status == 200
