"""A view's job on two executors that are processes of their own, against MinIO."""

from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from tests.spark.test_cluster import spark_env  # noqa: F401
from tests.support.logs import Log, field, masked, metadata, protocol
from tests.support.minio import KEY, SECRET
from tests.support.processes import Command, eventually
from tests.support.views import view_of

SQL = """SELECT k, sum(x / 7) AS total, CAST(count(*) / 3 AS decimal(5,2)) AS third, max(at) AS at
FROM t WHERE current_date > '2020-01-01' GROUP BY k"""


def test_spark_refreshes_a_view_to_the_very_values_that_duckdb_gave(
    serve,
    minio,
    tmp_path,
    spark_env,  # noqa: F811
):
    columns = (
        field("k", "long"),
        field("x", "double"),
        field("at", "timestamp"),
        field("v", "binary"),
    )
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(*columns))

    def rows(name, keys):
        times = pa.array(range(len(keys)), pa.timestamp("us", "UTC"))
        return log.data(name, k=keys, x=[1.1**n for n in range(len(keys))], at=times)

    log.commit(rows("first", [n % 3 for n in range(300)]))
    options = {"access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}
    server = serve(
        {"t": view_of(SQL, {"t": minio.upload(log.root, "viewed/t")}, key=["k"])},
        storage=[{"prefix": "s3://lake", "endpoint": minio.endpoint, "options": options}],
        rewriteLocation="s3://lake/viewed/own",
        jobs={"enabled": False, "spark": "local-cluster[2,1,1024]"},
    )
    assert len(server.rows()) == 3
    log.commit(masked(rows("second", [1, 2, 5]), log.vector([1])))
    minio.upload(log.root, "viewed/t")

    worker = Command(["work", "-c", tmp_path / "config-0.yaml"], tmp_path, spark_env)
    try:
        eventually(lambda: server.version().version == 1 or "The job view" in worker.log, 240)
        assert "The job view" not in worker.log, worker.log.partition("The job view")[2][:2000]
    finally:
        worker.stop()
    changes = server.change_rows(starting_version=1)
    assert sorted((row["k"], row["_change_type"], row["third"]) for row in changes) == [
        (1, "update_postimage", Decimal("33.67")),
        (1, "update_preimage", Decimal("33.33")),
        (5, "insert", Decimal("0.33")),
    ]
    stored = minio.client.list_objects_v2(Bucket="lake", Prefix="viewed/own/derived/")["Contents"]
    assert sum("/files/" in entry["Key"] for entry in stored) == 3
    events = Path(spark_env["SPARK_HOME"], "events").rglob("*")
    said = worker.log.encode() + b"".join(path.read_bytes() for path in events if path.is_file())
    assert b"A view" in said and SECRET.encode() not in said
