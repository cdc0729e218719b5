"""`columns`, the allow-list."""

import json

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.support.features import SECRET
from tests.support.leaks import all_obtainable
from tests.support.logs import CHANGE_FEED, Log, field, mapped, metadata, protocol
from tests.support.processes import run
from tests.support.rows import column
from tests.support.servers import DELTA, PARQUET
from tests.support.stored import array, map_of, struct


@pytest.fixture
def serve(serve):
    return lambda tables: serve(tables, rewriteLocation="copies")


def write(root, id, home, **more):
    rows = pa.table({"id": [id], "home": [home], "items": [[home, None]], **more})
    write_deltalake(root, rows, mode="append", schema_mode="merge", configuration=CHANGE_FEED)


@pytest.mark.slow
def test_what_is_added_later_stays_private_and_disturbs_no_stream(serve, tmp_path):
    write(root := tmp_path / "t", 1, {"city": "Bonn"})
    server = serve({"t": {"location": root, "columns": ["ID", "home.city", "items.city"]}})
    before = server.query(startingVersion=0)
    write(root, 2, {"city": "Oslo", SECRET: SECRET}, **{f"new-{SECRET}": [SECRET]})

    homes = [{"city": "Bonn"}, {"city": "Oslo"}]
    expected = [{"home": h, "id": n + 1, "items": [h, None]} for n, h in enumerate(homes)]
    assert server.rows() == server.rows(use_delta_format=True) == expected
    assert SECRET.encode() not in all_obtainable(server, range(2))
    for format in (PARQUET, DELTA):
        after = server.changes("t", format, startingVersion=0, includeHistoricalMetadata=True)
        assert len(after.all("metaData")) == 1
        assert after.metadata["id"] == before.metadata["id"]
        assert column(server.change_rows(starting_version=0, use_delta_format=format == DELTA)) == [
            1,
            2,
        ]
    after = server.query(startingVersion=0)
    assert (after.metadata, after.files[0]["id"]) == (before.metadata, before.files[0]["id"])


def test_a_struct_is_shared_whole_only_where_that_is_spelt_out(serve, tmp_path):
    write(root := tmp_path / "t", 1, {"city": "Bonn", "zip": 53111})
    lists = {"t": ["id", "home.*"], "bare": ["id", "home"], "in_array": ["id", "items"]}
    server = serve({name: {"location": root, "columns": each} for name, each in lists.items()})
    assert server.rows() == [{"home": {"city": "Bonn", "zip": 53111}, "id": 1}]
    assert "home" not in server.query("bare").refusal(403) + server.query("in_array").refusal(403)
    checked = run("check", "-c", "config-0.yaml", folder=tmp_path)
    assert checked.status == 1
    assert "List those to share (home.city, home.zip), or write home.*" in checked.output


def test_fields_in_arrays_and_maps(serve, tmp_path):
    inner = struct(a="long", b="string")
    fields = field("m", map_of("string", array(inner))), field("tags", array("string"))
    log = Log(tmp_path / "t", protocol(), metadata(*fields))
    kind = pa.map_(pa.string(), pa.list_(pa.struct({"a": pa.int64(), "b": pa.string()})))
    log.commit(log.data("f", m=pa.array([[("k", [{"a": 1, "b": SECRET}])]], kind), tags=[["x"]]))
    policies = {"t": {"columns": ["m.a", "tags"]}, "hidden": {"hideColumns": "m.b"}}
    server = serve({name: {"location": log, **policy} for name, policy in policies.items()})
    assert server.rows() == server.rows("hidden") == [{"m": [["k", [{"a": 1}]]], "tags": ["x"]}]


def test_a_name_follows_its_column_back_through_renames(serve, tmp_path):
    def named(*names):
        fields = (mapped(name, "long", id) for id, name in enumerate(names))
        return metadata(*fields, configuration={"delta.columnMapping.mode": "name"})

    log = Log(tmp_path / "t", protocol("columnMapping"), named("id", "a", "b"))
    log.commit(log.data("file", **{"col-0": [1], "col-1": [2], "col-2": [3]}))
    log.commit(named("id", "b", "a", "added"))
    server = serve({"t": {"location": log, "columns": ["id", "b", "added"]}})
    assert server.rows() == [{"added": None, "b": 2, "id": 1}]
    assert server.rows(version=1) == [{"a": 2, "id": 1}]
    log.commit(named("id", "c", "a", "added"))
    assert server.query().refusal(403)
    assert "columns: there is no column b" in server.log


@pytest.mark.slow
def test_a_listed_name_opens_nothing_of_another_shape_in_the_past(serve, tmp_path):
    def replaced(**columns):
        write_deltalake(root, pa.table(columns), mode="overwrite", schema_mode="overwrite")

    root = tmp_path / "t"
    replaced(id=[1], home=[SECRET], note=[{"private": SECRET}])
    replaced(id=[2], home=[{"city": "Bonn"}], note=["public"])
    server = serve({"t": {"location": root, "columns": ["id", "home.city", "note"]}})
    assert server.rows(version=0) == [{"id": 1}]
    assert SECRET.encode() not in all_obtainable(server, range(2))


def test_an_unlisted_partition_column_is_in_no_reply(serve, tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"id": [1], "p": [SECRET]}), partition_by=["p"])
    server = serve({"t": {"location": tmp_path / "t", "columns": "id"}})
    assert json.loads(server.metadata().metadata["schemaString"])["fields"][1:] == []
    assert server.rows() == [{"id": 1}]
    assert SECRET.encode() not in all_obtainable(server, range(1))
