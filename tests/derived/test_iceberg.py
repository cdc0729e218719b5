"""Iceberg tables as sources. tests/spark has those that only Spark can write."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField, TimeType, UUIDType

from tests.support.engines import read
from tests.support.folders import table_id
from tests.support.iceberg_sources import IcebergLake, in_catalog
from tests.support.processes import eventually, run
from tests.support.rows import column, events, rows_of
from tests.support.servers import DELTA
from tests.support.shares import downloaded_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

MOMENT = datetime(2017, 11, 16, 22, 31, 8, 123456, UTC)


@pytest.fixture
def lake(tmp_path):
    return IcebergLake(tmp_path / "ice")


def people(*ids):
    tenants = [["a", "b"][id % 2] for id in ids]
    return pa.table({"id": ids, "tenant": tenants, "email": [f"secret{id}" for id in ids]})


def by_tenant(lake, *ids):
    table = lake.catalog.create_table("db.t", people(1).schema)
    table.update_spec().add_identity("tenant").commit()
    table.append(people(*ids))
    return table


def with_uuids(lake):
    fields = (("id", LongType()), ("key", UUIDType()), ("at", TimeType()))
    schema = Schema(*(NestedField(id, *field) for id, field in enumerate(fields, 1)))
    table = lake.catalog.create_table("db.t", schema)
    rows = {"id": [1, 2], "key": [UUID(int=255).bytes, None], "at": [time(1, 2, 3, 4), None]}
    table.append(pa.table(rows, schema.as_arrow()))
    return table


def edit_metadata(table, edit):
    metadata = json.loads((path := Path(table.metadata_location)).read_text())
    edit(metadata)
    (edited := path.with_name(f"edited-{path.name}")).write_text(json.dumps(metadata))
    return edited


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_each_snapshot_is_a_version_at_once_and_the_source_is_left_alone(lake, serve, tmp_path):
    table = lake.create(people(1, 2))
    server = serve({"t": in_catalog()}, **lake.settings)
    assert server.version().version == 0
    for id in range(3, 6):
        table.append(people(id))
        assert (server.version().version, column(server.rows())) == (id - 2, [*range(1, id + 1)])
    before = table.current_snapshot().snapshot_id
    table.delete("id = 3")
    table.append(people(6))
    table.manage_snapshots().rollback_to_snapshot(before).commit()
    table.transaction().set_properties(owner="nobody").commit_transaction()
    untouched = stamps(lake.folder)
    changes = server.change_rows(starting_version=4)
    assert sorted((c["_commit_version"], c["_change_type"], c["id"]) for c in changes) == [
        (4, "delete", 3),
        (5, "insert", 6),
        (6, "delete", 6),
        (6, "insert", 3),
    ]
    assert (server.version().version, server.rows()) == (6, rows_of(table.scan().to_arrow()))
    followed = run(
        "follow", server.url(), "--available-now", "--starting-version", "5", folder=tmp_path
    )
    assert events(followed) == [(5, "insert", 6), (6, "delete", 6), (6, "insert", 3)], followed.log
    assert stamps(lake.folder) == untouched


def test_expired_snapshots_become_one_version(lake, serve):
    table = lake.create(people(1))
    server = serve({"t": in_catalog()}, **lake.settings)
    first = table_id(server)
    table.append(people(2))
    table.append(people(3))
    gone = table.snapshots()[:-1]
    table.maintenance.expire_snapshots().by_ids([each.snapshot_id for each in gone]).commit()
    Path(gone[0].manifest_list).unlink()
    assert (server.version().version, table_id(server)) == (1, first)
    assert column(server.change_rows(starting_version=1)) == [2, 3]
    table.append(people(4))
    Path(table.current_snapshot().manifest_list).unlink()  # The metadata still names it.
    table.manage_snapshots().rollback_to_snapshot(table.snapshots()[0].snapshot_id).commit()
    table.append(people(5))
    assert (server.version().version, column(server.rows())) == (2, [1, 2, 3, 5])


def test_a_partition_filter_needs_no_copies_and_closes_when_files_mix(lake, serve):
    table = by_tenant(lake, 1, 2, 3, 4)
    tables = {"t": in_catalog(), "own": in_catalog(partitionFilter={"tenant": "a"})}
    server = serve(tables, **lake.settings)
    (path,) = Path(lake.warehouse).glob("db/t/data/tenant=a/*.parquet")
    assert (server.query("own").names, column(server.rows("own"))) == ([path.name], [2, 4])
    table.update_spec().remove_field("tenant").commit()
    table.append(people(5, 6))
    assert server.query("own").status == 403
    assert (
        server.rows() == rows_of(read("deltalake_gateway", server)) == rows_of(people(*range(1, 7)))
    )
    assert sorted(file["kind"] for file in server.query(startingVersion=1).files) == ["add"]


def test_no_rename_lifts_a_policy(lake, serve):
    table = lake.create(people(1))
    server = serve({"t": in_catalog(hideColumns="email")}, **lake.settings)
    assert server.rows() == [{"id": 1, "tenant": "b"}]
    table.update_schema().rename_column("email", "contact").commit()
    with table.update_schema() as update:
        update.union_by_name(pa.schema({"email": pa.string()}))
    answer = server.query()
    assert answer.status == 403 or "secret" not in repr(server.rows())


def test_a_dropped_column_does_not_go_out_without_the_history(lake, serve):
    table = lake.create(people(1))
    table.update_schema().delete_column("email").commit()
    server = serve({"t": in_catalog(historyShared=False)}, **lake.settings)
    answer = server.query(capabilities=DELTA)
    stored = pq.read_table(pa.BufferReader(requests.get(answer.files[0]["url"]).content))
    assert "secret" not in answer.text + repr(stored.to_pylist())
    assert server.rows() == [{"id": 1, "tenant": "b"}]


def test_an_imported_files_other_columns_do_not_go_out(lake, serve):
    table = lake.create(people(1))
    (task,) = table.scan().plan_files()
    pq.write_table(people(1).append_column("password", [["hush"]]), task.file.file_path)
    mapping = table.schema().name_mapping.model_dump_json()
    table.transaction().set_properties(
        {"schema.name-mapping.default": mapping}
    ).commit_transaction()
    server = serve({"t": in_catalog()}, **lake.settings)
    (file,) = server.query().files
    assert pq.read_table(pa.BufferReader(requests.get(file["url"]).content)) == people(1)


def test_hints_skip_files_by_the_manifests_bounds(lake, serve):
    table = lake.create(people(1, 2))
    table.append(people(3, 4))
    server = serve({"t": in_catalog()}, **lake.settings)
    counts = [len(server.query(predicateHints=[f"id >= {id}"]).files) for id in (2, 3, 5)]
    assert counts == [2, 1, 0]


def test_converted_files_are_purged_and_their_loss_is_noticed(lake, serve, tmp_path):
    table = with_uuids(lake)
    server = serve({"t": in_catalog()}, **lake.settings)
    first = table_id(server)
    assert server.rows() == [
        {"at": "01:02:03.000004", "id": 1, "key": str(UUID(int=255))},
        {"at": None, "id": 2, "key": None},
    ]
    table.delete("id = 1")
    assert column(server.rows()) == [2]
    (folder,) = tmp_path.glob(".sharing-server/derived/*/files")
    assert len([*folder.iterdir()]) == 2
    purged = run("purge", "s.d.t", "-c", "config-0.yaml", folder=tmp_path)
    assert "removed 1 copies" in purged.output
    (kept,) = folder.iterdir()
    assert (column(server.rows()), table_id(server)) == ([2], first)
    kept.unlink()
    again = serve({"t": in_catalog()}, jobs={"enabled": True}, **lake.settings)
    eventually(lambda: table_id(again) != first, seconds=60)
    assert column(again.rows()) == [2]


def test_replicas_that_lose_a_race_leave_no_files(lake, serve, tmp_path):
    table, shared = with_uuids(lake), {"rewriteLocation": str(tmp_path / "shared")}
    replicas = [
        serve({"t": in_catalog()}, stateDir=str(tmp_path / name), **shared, **lake.settings)
        for name in ("one", "two")
    ]
    with ThreadPoolExecutor(2) as pool:
        for id in range(3, 9):
            assert {*pool.map(lambda replica: len(replica.query().names), replicas)} == {id - 2}
            table.append(pa.Table.from_pylist([{"id": id}], table.schema().as_arrow()))
    assert len([*tmp_path.glob("shared/derived/*/files/*")]) == 6


def test_the_types_and_defaults_of_version_3(lake, serve):
    """Spark writes none of these, so they are added to a table's metadata."""
    struct = {
        "type": "struct",
        "fields": [{"id": 30, "name": "n", "type": "int", "required": False}],
    }
    new = {
        "nothing": ("unknown", None, None),
        "price": ("decimal(9, 2)", "14.20", Decimal("14.20")),
        "since": ("timestamptz", "2017-11-16T22:31:08.123456+00:00", MOMENT),
        "flag": ("boolean", False, False),
        "bytes": ("binary", "00FF", b"\0\xff"),
        "at": ("time", "22:31:08", "22:31:08.000000"),
        "list": ({"type": "list", "element-id": 31, "element": "long"}, [1, None], [1, None]),
        "struct": (struct, {"30": 7}, {"n": 7}),
        "exact": ("timestamp_ns", "2017-11-16T22:31:08.123456789", None),
        "place": ("geometry(srid:4326)", None, None),
    }

    def add_columns(metadata):
        metadata |= {"format-version": 3, "last-column-id": 31}
        for id, (name, (kind, default, _)) in enumerate(new.items(), 10):
            field = {"id": id, "name": name, "type": kind, "initial-default": default}
            metadata["schemas"][0]["fields"].append(field)

    lake.point("t", edit_metadata(lake.create(pa.table({"id": [1]})), add_columns))
    tables = {"t": in_catalog(hideColumns=["exact", "place"]), "whole": in_catalog()}
    server = serve(tables, **lake.settings)
    expected = {name: value for name, (_, _, value) in list(new.items())[:-2]}
    assert downloaded_rows(server).to_pylist() == [{"id": 1, **expected}]
    assert "uses timestampNanos" in server.query("whole", DELTA).refusal()


def test_a_table_that_is_made_anew_has_another_id(lake, serve):
    lake.create(people(1))
    server = serve({"t": in_catalog()}, **lake.settings)
    ids = {table_id(server)}
    for id, options in ((2, {}), (3, {"location": f"{lake.warehouse}/elsewhere"})):
        lake.catalog.drop_table("db.t")
        assert "does not have it" in server.query().refusal()
        lake.create(people(id), **options)
        assert (server.version().version, column(server.rows())) == (0, [id])
        ids.add(table_id(server))
    assert len(ids) == 3


def test_nothing_is_read_outside_the_allowed_locations(lake, serve, tmp_path):
    private = lake.create(people(7), "private", location=str(tmp_path / "private"))
    (secret,) = (tmp_path / "private/data").iterdir()
    for name, edit in {
        "moved": lambda metadata: metadata.update(location=private.location()),
        "borrowing": lambda metadata: metadata["snapshots"][0].update(
            {"manifest-list": private.current_snapshot().manifest_list}
        ),
    }.items():
        lake.point(name, edit_metadata(lake.create(people(1), name), edit))
    pq.write_table(people(8), outside := tmp_path / "private/plain.parquet")
    lake.create(people(1), "naming").add_files([str(outside)])
    apart = lake.create(people(9), "apart", properties={"write.data.path": f"{lake.warehouse}/d"})
    tables = {
        name: in_catalog(name) for name in ("private", "moved", "borrowing", "naming", "apart")
    }
    tables["listed"] = in_catalog("apart", auxiliaryLocations=f"{lake.warehouse}/d")
    server = serve(tables, **lake.settings)
    for name in ("private", "moved", "borrowing", "naming"):
        assert "allowedLocations" in server.query(name).refusal()
    assert "auxiliaryLocations" in server.query("apart").refusal()
    assert server.rows("listed") == rows_of(apart.scan().to_arrow())
    assert secret.name not in repr(
        [*map(Path.read_text, tmp_path.glob(".sharing-server/d*/**/*.json"))]
    )


def test_what_cannot_be_served_is_refused_with_the_reason(lake, serve):
    later = edit_metadata(
        lake.create(people(1), "later"), lambda m: m.update({"format-version": 4})
    )
    lake.point("later", later)
    twice = lake.create(people(1), "twice")
    (task,) = twice.scan().plan_files()
    cut = lake.create(people(1), "cut")
    (manifest,) = cut.current_snapshot().manifests(cut.io)
    os.truncate(manifest.manifest_path, manifest.manifest_length - 20)
    Path(lake.create(people(1), "garbled").metadata_location).write_text("{")
    lake.create(pa.table({"id": [1], "ID": [2]}), "cased")
    reasons = {
        "later": "format version 4",
        "twice": "names a data file twice",
        "cut": "metadata is corrupt",
        "garbled": "metadata is corrupt",
        "cased": "differ only in case",
    }
    server = serve({name: in_catalog(name) for name in reasons}, **lake.settings)
    assert server.version("twice").version == 0
    with twice.transaction() as changes, changes.update_snapshot().fast_append() as append:
        append.append_data_file(task.file)
    for name, reason in reasons.items():
        assert reason in server.query(name).refusal()


def test_discovery_passes_by_a_table_that_is_listed_with_a_policy(lake, serve):
    for name in ("open", "people", "tmp_1"):
        lake.create(people(1), name)
    lake.catalog.create_namespace("a.b.c")
    lake.catalog.create_table("a.b.c.deep", people(1).schema)
    settings = lake.discovering()
    settings["catalogs"].append(
        settings["catalogs"][0] | {"name": "twin", "iceberg": lake.properties | {"name": "ice"}}
    )
    listed = {"name": "safe", "location": "catalog://twin/db.people", "hideColumns": ["email"]}
    places = ["catalog://ice/db", "catalog://ice/a.b.c"]
    settings["shares"][0]["schemas"][0] |= {
        "tables": [listed],
        "discover": places,
        "exclude": "tmp_*",
    }
    server = serve({}, **settings)

    def names():
        return sorted(t["name"] for t in server.get("/shares/s/all-tables").lines[0]["items"])

    assert names() == ["deep", "open", "safe"]
    assert (server.rows("open"), server.query("deep").files) == (rows_of(people(1)), [])
    lake.create(people(2), "new")
    eventually(lambda: "new" in names())


def test_replicas_that_race_agree_and_are_fresh(lake, serve, tmp_path):
    table, shared = lake.create(people(0)), {"rewriteLocation": str(tmp_path / "shared")}
    replicas = [
        serve({"t": in_catalog()}, stateDir=str(tmp_path / name), **shared, **lake.settings)
        for name in ("one", "two")
    ]
    assert replicas[0].version().version == 0

    def ask(replica, least):
        answer = replica.query()
        assert len(answer.names) == answer.version + 1 >= least
        return answer.metadata["id"], answer.version, tuple(answer.names)

    with ThreadPoolExecutor(4) as pool:
        asked = []
        for id in range(1, 16):
            table.append(people(id))
            asked += [pool.submit(ask, replica, id + 1) for replica in replicas * 2]
        seen = {each.result() for each in asked}
    assert len({(id, version) for id, version, _ in seen}) == len(seen)
    assert len({id for id, _, _ in seen}) == 1
    changes = replicas[1].change_rows(starting_version=0)
    assert sorted((c["_commit_version"], c["id"]) for c in changes) == [(n, n) for n in range(16)]


def dying_at_the_second_commit():
    link = os.link

    def dying(draft, path):
        if str(path).endswith(f"{2:020}.json"):
            os.kill(os.getpid(), signal.SIGKILL)
        link(draft, path)

    os.link = dying


def test_a_kill_between_two_snapshots_loses_neither(lake, serve):
    table = with_uuids(lake)
    dying = serve({"t": in_catalog()}, prepare=dying_at_the_second_commit, **lake.settings)
    first = table_id(dying)
    for id in (3, 4):
        table.append(pa.Table.from_pylist([{"id": id}], table.schema().as_arrow()))
    with pytest.raises(requests.ConnectionError):
        dying.version()
    server = serve({"t": in_catalog()}, **lake.settings)
    changes = server.change_rows(starting_version=1)
    assert sorted((c["_commit_version"], c["id"]) for c in changes) == [(1, 3), (2, 4)]
    assert (table_id(server), column(rows_of(downloaded_rows(server)))) == (first, [1, 2, 3, 4])


def test_a_job_keeps_up_the_tables_that_have_been_read(lake, serve, tmp_path):
    table, _ = lake.create(people(1)), lake.create(people(1), "unread")
    tables = {"t": in_catalog(), "unread": in_catalog("unread")}
    serve(tables, **lake.settings).version()
    serve(tables, jobs={"enabled": True}, **lake.settings)
    (log,) = tmp_path.glob(".sharing-server/derived/*/log-000001/_delta_log")
    for version in (1, 2):
        table.append(people(version + 1))
        eventually((log / f"{version:020}.json").exists, seconds=60)
    assert len([*tmp_path.glob(".sharing-server/derived/*")]) == 1
