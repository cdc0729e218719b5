"""Types that this server never reads, versions without a schema, and far INT96 times."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.gateway import CATALOG, Bucket
from tests.support.logs import Log, add, cdc, field, masked, metadata, protocol, remove
from tests.support.rows import column
from tests.support.servers import DELTA
from tests.support.stored import UTC_TIME, array

POINT = bytes.fromhex("0101000000000000000000f03f0000000000000040")
OPAQUE = {
    "geometry(OGC:CRS84)": ("geospatial", pa.array([POINT])),
    "geography(OGC:CRS84, SPHERICAL)": ("geospatial", pa.array([POINT])),
    "timestamp_nanos": ("timestampNanos", pa.array([1], pa.timestamp("ns", "UTC"))),
    "timestamp_nanos_ntz": ("timestampNanos", pa.array([1], pa.timestamp("ns"))),
}


@pytest.mark.parametrize("type", OPAQUE)
def test_a_new_type_goes_to_readers_that_announce_it_and_to_others_hidden(serve, tmp_path, type):
    feature, values = OPAQUE[type]
    log = Log(tmp_path / "t", protocol(feature), metadata(field("id", "long"), field("x", type)))
    log.commit(log.data("file", id=[7], x=values))
    server = serve({"t": log, "hidden": {"location": log, "hideColumns": ["x"]}})
    answer = server.query(capabilities=f"{DELTA},{feature.lower()}", predicateHints=["id = 7"])
    assert answer.names == ["file"]
    assert answer.all("protocol")[0]["deltaProtocol"]["readerFeatures"] == [feature]
    for refused in (
        server.query(),
        server.query(capabilities=DELTA),
        server.get(f"{CATALOG}/d/tables/t"),
    ):
        assert refused.status == 400
        assert feature in refused.text and "column x with hideColumns" in refused.text
    for format in (False, True):
        assert server.rows("hidden", use_delta_format=format) == [{"id": 7}]
    assert Bucket(server).rows("hidden") == [{"id": 7}]


def test_a_feature_that_no_column_uses_keeps_nobody_out(serve, tmp_path):
    (log := Log(tmp_path / "t", protocol("geospatial", "timestampNanos"), metadata())).append(1)
    server = serve({"t": log})
    assert server.rows(use_delta_format=True) == server.rows() == [{"id": 1}]


@pytest.mark.parametrize("schema", [{"schemaString": ""}, {"schemaString": None}])
def test_a_version_without_a_schema_between_two_that_have_one(serve, tmp_path, schema):
    first = (log := Log(tmp_path / "t")).append(1)
    log.commit({"metaData": metadata()["metaData"] | schema}, remove(first))
    log.commit({"commitInfo": {}})
    log.commit(metadata(), log.data("later", id=[2]))
    server = serve({"t": log})
    expected = [(1, "add", "1.parquet"), (2, "remove", "1.parquet"), (4, "add", "later")]
    assert server.query(startingVersion=0).actions == server.changes(startingVersion=0).actions
    assert server.query(startingVersion=0).actions == expected
    assert server.query(startingVersion=3).actions == expected[2:]
    assert server.query(version=2).files == server.query(version=3).files == []
    assert column(Bucket(server).rows(version=1)) == [1]


def test_rows_that_are_added_without_a_schema_are_refused(serve, tmp_path):
    (log := Log(tmp_path / "t")).append(1)
    log.commit({"metaData": metadata()["metaData"] | {"schemaString": ""}}, log.data("f", x=[1]))
    log.commit(metadata())
    assert "version 2" in serve({"t": log}).query(startingVersion=0).refusal()


FAR, NEAR = datetime(9999, 12, 31, tzinfo=UTC), datetime(2020, 1, 1, tzinfo=UTC)


def int96(log, name, times, stats=None, **more):
    rows = pa.table({"id": range(len(times)), "at": pa.array(times, UTC_TIME), **more})
    pq.write_table(rows, log.root / name, use_deprecated_int96_timestamps=True)
    return add(name, stats, size=(log.root / name).stat().st_size)


def years(rows):
    return sorted(int(row["at"][:4]) for row in rows)


@pytest.mark.slow
@pytest.mark.parametrize("use_delta_format", [True, False])
def test_the_python_client_gets_copies_of_far_int96_times(serve, tmp_path, use_delta_format):
    about = metadata(field("id", "long"), field("at", "timestamp"))
    log = Log(tmp_path / "t", protocol("deletionVectors"), about)
    far, near = int96(log, "far", [FAR, FAR.replace(year=1600)]), int96(log, "near", [NEAR] * 2)
    log.commit(far, near)
    log.commit(*map(remove, (far, near)), *(masked(f, log.vector([0])) for f in (far, near)))
    log.commit(cdc(int96(log, "changes", [FAR], _change_type=["insert"])))
    server, how = serve({"t": log}), {"use_delta_format": use_delta_format}
    assert years(server.rows(version=1, **how)) == [1600, 2020, 2020, 9999]
    assert years(server.rows(**how)) == [1600, 2020]
    assert years(server.change_rows(starting_version=2, **how)) == [2020, 9999, 9999]

    # Only that file is copied, and only for that client.
    assert server.query(capabilities=DELTA).names == ["far", "near"]
    server.headers["User-Agent"] = "Delta-Sharing-Python/1.4.2"
    vectors = {f["name"][:4]: "deletionVector" in f for f in server.query(capabilities=DELTA).files}
    assert (vectors.pop("near"), [*vectors.values()]) == (True, [False])


def test_far_times_are_found_inside_arrays_and_not_looked_for_against_statistics(serve, tmp_path):
    log = Log(tmp_path / "nested", protocol(), metadata(field("at", array("timestamp"))))
    rows = pa.table({"at": pa.array([[NEAR, FAR]], pa.list_(UTC_TIME))})
    pq.write_table(rows, log.root / "file", use_deprecated_int96_timestamps=True)
    log.commit(add("file", size=(log.root / "file").stat().st_size))
    known = Log(tmp_path / "known", protocol(), metadata(field("at", "timestamp")))
    bounds = {side: {"at": "2020-01-01T00:00:00.000Z"} for side in ("minValues", "maxValues")}
    (known.root / "unread").write_text(json.dumps("no Parquet"))
    known.commit(add("unread", {"numRecords": 1, **bounds}))
    server = serve({"t": log, "known": known})
    server.headers["User-Agent"] = "Delta-Sharing-Python/1.4.2"
    assert server.query(capabilities=DELTA).names != ["file"]
    assert server.query("known", DELTA).names == ["unread"]
