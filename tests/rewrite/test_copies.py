"""Clients of the parquet format get plain copies of the files that they could not read."""

import io
import json
import shutil
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

from tests.support.features import People, nested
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
from tests.support.rows import column
from tests.support.servers import DELTA, EITHER, pages

PLAIN = {"use_delta_format": False}


@pytest.fixture
def serve(serve):
    return lambda tables, **settings: serve(tables, **{"rewriteLocation": "copies"} | settings)


@pytest.fixture
def vectors(tmp_path):
    """1: two files. 2: deletes 2. 3: deletes 3 too. 4: restores 2. 5: deletes the whole file."""
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    file = log.data("masked", id=[1, 2, 3, 4])
    log.commit(file, log.data("whole", id=[5]))
    for vector in (log.vector([1]), log.vector([1, 2], "i"), log.vector([2], "p")):
        log.commit(remove(file), file := masked(file, vector))
    log.commit(remove(file))
    return log


def fetched(file):
    data = requests.get(file["url"]).content
    assert len(data) == file["size"]
    return pq.read_table(io.BytesIO(data))


def test_vectors_are_applied_and_only_where_there_are_some(serve, vectors):
    server = serve({"t": vectors})
    snapshots = [column(server.rows(version=version, **PLAIN)) for version in range(1, 6)]
    assert snapshots == [[1, 2, 3, 4, 5], [1, 3, 4, 5], [1, 4, 5], [1, 2, 4, 5], [5]]

    answer = server.query(version=3)
    copy, original = sorted(answer.files, key=lambda file: file["name"] == "whole")
    assert original["id"] in [file["id"] for file in server.query(version=1).files]
    assert fetched(copy)["id"].to_pylist() == [1, 4]
    assert json.loads(copy["stats"]) == {
        "numRecords": 2,
        "minValues": {"id": 1},
        "maxValues": {"id": 4},
        "nullCount": {"id": 0},
    }
    for totals in (answer.metadata, server.metadata(version=3).metadata):
        assert (totals["numFiles"], totals["size"]) == (2, copy["size"] + original["size"])
    assert server.query("t", EITHER, version=3).names == ["masked", "whole"]


def test_a_difference_of_vectors_is_exactly_the_deleted_or_restored_rows(serve, vectors):
    server = serve({"t": vectors})
    changes = server.change_rows(starting_version=2)
    assert sorted((r["_commit_version"], r["_change_type"], r["id"]) for r in changes) == [
        *((2, "delete", 2), (3, "delete", 3), (4, "insert", 2)),
        *((5, "delete", 1), (5, "delete", 2), (5, "delete", 4)),
    ]
    assert changes == server.change_rows(starting_version=2, use_delta_format=True)


def test_vectors_count_rows_across_batches_and_row_groups(serve, tmp_path):
    log, ids = Log(tmp_path / "t", protocol("deletionVectors"), metadata()), range(30_000)
    pq.write_table(pa.table({"id": ids}), log.root / "file", row_group_size=10_000)
    log.commit(file := add("file", size=(log.root / "file").stat().st_size))
    deleted = [0, 4095, 4096, 9999, 10_000, 25_000, 29_999]
    log.commit(remove(file), masked(file, log.vector(deleted)))
    server = serve({"t": log})
    assert column(server.rows(**PLAIN)) == [id for id in ids if id not in deleted]
    assert column(server.change_rows(starting_version=2)) == deleted


def test_a_file_that_fails_its_page_checksums_is_not_copied(serve, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(field("name", "string")))
    rows, path = pa.table({"name": ["first", "middle", "zeroth"]}), log.root / "file"
    pq.write_table(rows, path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"middle", b"muddle"))
    log.commit(masked(add("file", size=path.stat().st_size), log.vector([0])))
    assert "is corrupt" in serve({"t": log}).query().refusal()


def test_a_window_removes_the_very_copies_that_it_added(serve, vectors):
    live = {}
    files = serve({"t": vectors}).query(startingVersion=0).files
    for file in sorted(files, key=lambda file: file["version"]):
        if file["kind"] == "add":
            live[file["id"]] = file["size"]
        else:
            assert live.pop(file["id"]) == file["size"]
    assert (len(files), len(live)) == (9, 1)


def test_ids_outlast_the_copies_and_agree_across_replicas_and_pages(serve, vectors, tmp_path):
    def ids(answers):
        return [(file["version"], file["id"]) for answer in answers for file in answer.files]

    first, second = serve({"t": vectors}), serve({"t": vectors})
    whole = first.changes(startingVersion=0)
    assert second.changes(startingVersion=0).names == whole.names
    shutil.rmtree(tmp_path / "copies")
    assert ids(pages(second.changes, startingVersion=0, maxFiles=2)) == ids([whole])
    assert column(first.change_rows(starting_version=2, ending_version=2)) == [2]


@pytest.mark.slow
def test_mapped_names_become_logical_at_every_depth(serve, tmp_path):
    server = serve({"t": (log := People(tmp_path / "t"))})
    for version in range(1, log.version + 1):
        assert server.rows(version=version, **PLAIN) == server.rows(version=version)
    assert column(server.rows(**PLAIN)) == [1, 3, 4, 5, 6, 7]
    answer = server.query(predicateHints=["country = 'DE'"])
    assert "col-" not in answer.text
    assert [file["partitionValues"] for file in answer.files] == [{"country": "DE"}] * 2
    assert column(server.change_rows(starting_version=2)) == [2, 6, 7]


def test_columns_mapped_by_id_are_found_whatever_a_file_calls_them(serve, tmp_path):
    def stored(name, type, id):
        return pa.field(name, type, metadata={"PARQUET:field_id": str(id)})

    items = {"type": "array", "elementType": nested(mapped("a", "long", 3)), "containsNull": True}
    pairs = {"type": "map", "keyType": "string", "valueType": items, "valueContainsNull": True}
    fields = mapped("id", "long", 1), mapped("m", pairs, 2), mapped("added", "date", 4)
    settings = {"delta.columnMapping.mode": "id"}
    log = Log(tmp_path / "t", protocol("columnMapping"), metadata(*fields, configuration=settings))
    inner = pa.map_(pa.string(), pa.list_(pa.struct([stored("x", pa.int64(), 3)])))
    schema = pa.schema([stored("col-1", inner, 2), stored("col-2", pa.int64(), 1)])
    values = {"col-1": [[("k", [{"x": 7}, None]), ("n", None)], None], "col-2": [1, 2]}
    added = log.data("file", id=[0])
    pq.write_table(pa.table(values, schema), log.root / "file")
    log.commit(added)
    assert fetched(serve({"t": log}).query().files[0]).to_pylist() == [
        {"id": 1, "m": [("k", [{"a": 7}, None]), ("n", None)], "added": None},
        {"id": 2, "m": None, "added": None},
    ]


def test_only_files_of_the_narrow_types_are_widened(serve, tmp_path):
    changed = {"delta.typeChanges": [{"fromType": "integer", "toType": "long"}]}
    fields = field("id", "long", **changed), field("cost", "decimal(14,3)", **changed)
    log = Log(tmp_path / "t", protocol("typeWidening"), metadata(*fields))
    narrow = {"id": pa.array([1], pa.int32()), "cost": pa.array([-5], pa.int16())}
    wide = {"id": [2**40], "cost": pa.array([Decimal("0.125")], pa.decimal128(14, 3))}
    log.commit(log.data("narrow", **narrow), log.data("wide", **wide))
    server = serve({"t": log})
    assert server.rows(**PLAIN) == [
        {"cost": Decimal("-5.000"), "id": 1},
        {"cost": Decimal("0.125"), "id": 2**40},
    ]
    files = server.query().files
    assert {file["name"] for file in files} & {"narrow", "wide"} == {"wide"}
    assert fetched(files[0]).schema == fetched(files[1]).schema


@pytest.mark.parametrize(
    ("type", "feature"), [("timestamp_ntz", "timestampNtz"), ("variant", "variantType")]
)
def test_a_type_that_the_format_cannot_carry_is_refused_by_name(serve, tmp_path, type, feature):
    log = Log(tmp_path / "t", protocol(feature), metadata(field("id", "long"), field("x", type)))
    log.append(1)
    server = serve({"t": log, "hidden": {"location": log, "hideColumns": "x"}})
    assert feature in server.query().refusal()
    assert server.rows("hidden", **PLAIN) == [{"id": 1}]


@pytest.mark.slow
def test_a_large_table_is_copied_only_as_far_as_it_is_asked_for(serve, tmp_path):
    settings = {"delta.columnMapping.mode": "name"} | CHANGE_FEED
    about = metadata(
        mapped("id", "long", 1),
        mapped("day", "date", 2),
        partition_by=["day"],
        configuration=settings,
    )
    log = Log(tmp_path / "t", protocol("columnMapping"), about)
    days = [str(date.fromordinal(738_000 + n)) for n in range(101)]
    log.commit(*(log.data(day, {"col-2": day}, **{"col-1": [n]}) for n, day in enumerate(days)))
    server = serve({"t": log})
    assert server.metadata().metadata["numFiles"] == 101
    (file,) = server.query(predicateHints=[f"day = '{days[7]}'"]).files
    assert (fetched(file).to_pylist(), file["partitionValues"]) == ([{"id": 7}], {"day": days[7]})
    assert len(list(tmp_path.glob("copies/*/*/copies/*"))) == 1
    first = server.query(limitHint=3, includeRefreshToken=True)
    assert server.query(limitHint=3, refreshToken=first.end["refreshToken"]).names == first.names
    paged = [file["id"] for page in pages(server.query, maxFiles=40) for file in page.files]
    assert paged == sorted(file["id"] for file in server.query().files)
    assert len(set(paged)) == 101


def test_a_broken_source_is_an_error_until_it_is_mended(serve, vectors):
    server = serve({"t": vectors})
    (vector,) = (
        file["deletionVector"]
        for file in server.query("t", DELTA, version=2).files
        if "deletionVector" in file
    )
    vector = vectors.root / vector["pathOrInlineDv"].partition("?")[0].rpartition("/")[2]
    for file, damage, cause in (
        (
            vector,
            lambda data: data[:-1] + bytes([data[-1] ^ 1]),
            "deletion vector of this table is corrupt",
        ),
        (vectors.root / "masked", lambda data: data[:-9], "is corrupt"),
    ):
        sound = file.read_bytes()
        file.write_bytes(damage(sound))
        assert cause in server.query(version=2).refusal()
        file.unlink()
        assert "vacuumed" in server.query(version=2).refusal()
        file.write_bytes(sound)
    assert column(server.rows(version=2, **PLAIN)) == [1, 3, 4, 5]


def test_a_table_is_never_written_to(serve, vectors):
    before = set(vectors.root.rglob("*"))
    server = serve({"t": vectors}, rewriteLocation=str(vectors.root / "copies"))
    assert "move rewriteLocation" in server.query(version=2).refusal()
    assert serve({"t": vectors}).query(version=2).status == 200
    assert set(vectors.root.rglob("*")) == before
