"""`rows/` gives the values that Spark reads from the same table directly."""

import io
import json

import pyarrow.parquet as pq
import pytest
import requests
import yaml
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from sharing_server.follow import changes
from tests.spark.tables import SparkTable, read_leniently
from tests.support.corpus import WITH_DATA, shared, unpack
from tests.support.processes import run
from tests.support.servers import DELTA, Server, config_of
from tests.support.stored import STORED

EXACTLY = {
    "ignoreNullFields": "false",
    "timestampFormat": "yyyy-MM-dd G HH:mm:ss.SSSSSS",
    "timestampNTZFormat": "yyyy-MM-dd G HH:mm:ss.SSSSSS",
}


def texts(frame):
    return sorted(text for (text,) in frame.select(F.to_json(F.struct("*"), EXACTLY)).collect())


def require_followed_alike(direct, url, folder):
    """Spark reads our rows too, so that both sides are printed in one way."""
    (batch,) = changes(url, available_now=True)
    pq.write_table(batch.rows.read_all(), folder / "rows.parquet", store_schema=False)
    ours = direct.sparkSession.read.schema(direct.schema).parquet(str(folder / "rows.parquet"))
    expected = texts(direct)
    assert texts(ours) == expected
    return expected


def require_copied_alike(direct, server, table, folder):
    (copies := folder / "copied").mkdir()
    for file in server.query(table, DELTA).files:
        (copies / file["id"]).write_bytes(requests.get(file["url"]).content)
    assert texts(direct.sparkSession.read.schema(direct.schema).parquet(str(copies))) == texts(
        direct
    )


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = unpack(tmp_path_factory.mktemp("tables"))
    config = {shared(name): folder / name for name in WITH_DATA}
    for number, stored in enumerate(STORED.values()):
        config[f"t{number}"] = log = stored.write(folder / f"t{number}")
        config[f"copied{number}"] = {"location": log, "hideColumns": "pin"}
    (folder / "config.yaml").write_text(yaml.safe_dump(config_of(config, rewriteLocation="copies")))
    server = Server(["serve", "-c", "config.yaml"], folder)
    yield server
    server.stop()


@pytest.mark.parametrize("name", WITH_DATA)
def test_the_corpus(spark, tables, tmp_path, name):
    with read_leniently(SparkTable(spark, tables.folder / name)) as direct:
        rows = require_followed_alike(direct, tables.url(shared(name)), tmp_path)
    assert len(rows) == WITH_DATA[name]


@pytest.mark.parametrize("name", [name for name in STORED if STORED[name].spark_reads])
def test_files_of_other_writers(spark, tables, tmp_path, name):
    number = list(STORED).index(name)
    direct = spark.read.format("delta").load(str(tables.folder / f"t{number}"))
    require_followed_alike(direct, tables.url(f"t{number}"), tmp_path)
    if not isinstance(STORED[name].values, str):  # A partition value is not in a copy.
        require_copied_alike(direct.drop("pin"), tables, f"copied{number}", tmp_path)


def require_alike_everywhere(table, serve, folder, mirrored=True):
    server = serve({"t": table, "u": {"location": table, "hideColumns": "id"}}, rewriteLocation="c")
    require_followed_alike(table.read(), server.url(), folder)
    require_copied_alike(table.read().drop("id"), server, "u", folder)
    said = run("follow", server.url(), "--mirror", "m", "--available-now", folder=folder)
    assert said.status == 0, said.log
    if mirrored:
        assert texts(table.spark.read.format("delta").load(str(folder / "m"))) == texts(
            table.read()
        )


@pytest.mark.parametrize(
    ("zone", "stored_as"),
    [
        *(("UTC", "INT96"), ("America/Los_Angeles", "INT96"), ("+05:45", "INT96")),
        *(("Europe/Paris", "TIMESTAMP_MICROS"), ("Asia/Kolkata", "TIMESTAMP_MICROS")),
    ],
)
def test_the_legacy_calendar(table, serve, tmp_path, zone, stored_as):
    day = "date_add(date'0001-01-01', int(id * 397))"
    time = f"cast({day} AS TIMESTAMP) + make_dt_interval(0, int(id % 24), 7, 1.5)"
    rows = table.spark.range(1800).selectExpr("id", f"{day} AS day", f"array({time}) AS times")
    with (
        table.configured("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY"),
        table.configured("spark.sql.parquet.int96RebaseModeInWrite", "LEGACY"),
        table.configured("spark.sql.parquet.outputTimestampType", stored_as),
        table.configured("spark.sql.session.timeZone", zone),
    ):
        rows.write.format("delta").save(str(table))
    notes = pq.read_metadata(next(table.root.glob("*.parquet"))).metadata
    assert notes[b"org.apache.spark.timeZone"] == zone.encode()
    require_alike_everywhere(table, serve, tmp_path)


DOCUMENTS = [
    '{"a": 1, "b": "x", "list": [{"n": 1.5}, {"n": null}, {}, 7], "more": {"z": true, "y": 1e3}}',
    '{"a": "not a number", "b": "%s", "list": [], "unshredded": [1, {"q": 2}]}' % ("é" * 70),
    json.dumps({"a": None, "list": list(range(300))}),
    json.dumps({f"k{n}": n for n in range(300)}),
    *("{}", "null", "5", '"text"', "[1]", None),
]
SHREDDING = (
    "a BIGINT, b STRING, list ARRAY<STRUCT<n: DECIMAL(5, 1)>>, more STRUCT<z: BOOLEAN, y: DOUBLE>"
)


@pytest.mark.parametrize("shredding", [SHREDDING, "TINYINT", "ARRAY<INT>"])
def test_shredded_variants(table, serve, tmp_path, shredding):
    table.create(
        columns="id BIGINT, v VARIANT, s STRUCT<v: VARIANT>", enableVariantShredding="true"
    )
    rows = table.spark.createDataFrame(enumerate(DOCUMENTS), "id BIGINT, text STRING")
    rows = rows.selectExpr("id", "parse_json(text) AS v", "struct(parse_json(text) AS v) AS s")
    with table.configured("spark.sql.variant.forceShreddingSchemaForTest", shredding):
        rows.write.format("delta").mode("append").save(str(table))
    assert "typed_value" in str(pq.read_metadata(next(table.root.glob("*.parquet"))).schema)
    require_alike_everywhere(table, serve, tmp_path)


def test_a_user_defined_type(table, serve, tmp_path):
    vectors = [(1, Vectors.dense(1, 2)), (2, Vectors.sparse(9, {3: 0.5})), (3, None)]
    table.spark.createDataFrame(vectors, ["id", "v"]).write.format("delta").save(str(table))
    require_alike_everywhere(table, serve, tmp_path, mirrored=False)


@pytest.mark.parametrize("is_shredded", [False, True])
def test_variants_as_json_are_what_spark_makes_of_them(table, serve, is_shredded):
    documents = [
        '{"b":[1,-300,7e40,1.25,null],"a":{"é\\n":true}}',
        '"text"',
        "null",
        f'["{"x" * 99}"]',
    ]
    settings = {"enableVariantShredding": "true"} if is_shredded else {}
    table.create(columns="id BIGINT, v VARIANT, at TIMESTAMP_NTZ", **settings)
    frame = table.spark.createDataFrame([*enumerate([*documents, None])], "id BIGINT, text STRING")
    frame = frame.selectExpr("id", "parse_json(text) v", "TIMESTAMP_NTZ '1500-02-03 04:05:06' at")
    frame.write.format("delta").mode("append").save(str(table))
    server = serve({"t": {"location": table, "simplifyTypes": True}}, rewriteLocation="copies")
    files = (io.BytesIO(requests.get(file["url"]).content) for file in server.query().files)
    ours = [row for file in files for row in pq.read_table(file).to_pylist()]
    theirs = table.read().selectExpr("id", "to_json(v)").collect()
    assert {r["id"]: r["v"] and json.loads(r["v"]) for r in ours} == {
        i: v and json.loads(v) for i, v in theirs
    }
    assert {row["at"].isoformat() for row in ours} == {"1500-02-03T04:05:06+00:00"}
