"""`rewrite --spark`, on two executors that are processes of their own, against MinIO."""

import base64
import os
import re
import signal
from pathlib import Path

import pyarrow as pa
import pyspark
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.minio import KEY, SECRET
from tests.support.processes import Command, eventually, run
from tests.support.rows import column, deltalake_rows
from tests.support.store_proxy import StoreProxy
from tests.support.tenants import caught_up

MASK_KEY = "the-mask-key-" * 3
FILES, TENANTS = 24, 3


@pytest.fixture
def spark_env(tmp_path):
    """Spark logs all that it can, and records the events that its UI is drawn from."""
    home, installed = tmp_path / "spark", Path(pyspark.__file__).parent
    for name in ("conf", "events"):
        (home / name).mkdir(parents=True)
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(installed / name)
    (home / "conf/spark-defaults.conf").write_text(
        f"spark.eventLog.enabled true\nspark.eventLog.dir {home}/events\n"
        "spark.eventLog.compress false\nspark.ui.enabled false\nspark.driver.host 127.0.0.1\n"
        "spark.redaction.regex nothing\nspark.executor.extraJavaOptions -XX:TieredStopAtLevel=1\n"
    )
    (home / "conf/log4j2.properties").write_text(
        "rootLogger.level = debug\nrootLogger.appenderRef.all.ref = all\n"
        "appender.all.type = Console\nappender.all.name = all\nappender.all.target = SYSTEM_ERR\n"
    )
    return {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13"}


def executors_of(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            if b"CoarseGrainedExecutorBackend" in Path(f"/proc/{child}/cmdline").read_bytes():
                yield int(child)
            else:
                yield from executors_of(child)


def stored(minio, prefix):
    """The bytes of each copy and each manifest, without the random part of copies' names."""
    found = {}
    for entry in minio.client.list_objects_v2(Bucket="lake", Prefix=prefix).get("Contents", ()):
        body = minio.client.get_object(Bucket="lake", Key=entry["Key"])["Body"].read()
        name = entry["Key"].removeprefix(prefix).partition("-")[0]
        found[name] = re.sub(rb"-\w+\.pack", b"", body)
    return found


def test_executors_make_what_the_server_would_and_one_may_die(provider, minio, spark_env):
    root = provider.folder / "people"
    for start in range(0, 90 * FILES, 90):
        ids = range(start, start + 90)
        rows = {
            "id": ids,
            "tenant": [id % TENANTS for id in ids],
            "email": [f"{id}@x" for id in ids],
        }
        write_deltalake(root, pa.table(rows), mode="append")
    DeltaTable(root).delete("id < 5")
    proxy = StoreProxy(minio.endpoint, latency=0.02)
    provider.table.update(location=minio.upload(root, "cluster/people"), partitionFilter={})
    provider.table.update(rowFilter="tenant = ${recipient.tenant}", maskColumns={"email": "hash"})
    del provider.config["shares"][1]
    options = {"access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}
    storage = [{"prefix": "s3://lake", "endpoint": proxy.endpoint, "options": options}]
    provider.save(storage=storage, maskKey=MASK_KEY, rewriteLocation="s3://lake/cluster/spark")
    tokens = [provider.add(f"r{tenant}", tenant) for tenant in range(TENANTS)]

    command = Command(["rewrite", "--spark", "local-cluster[2,1,1024]"], provider.folder, spark_env)
    try:
        eventually(
            lambda: not command.process.is_alive() or re.search(r" [1-9]\d* of 24 ", command.log),
            180,
        )
        executors = list(executors_of(command.process.pid))
        assert len(executors) == 2, command.log[-3000:]
        os.kill(executors[0], signal.SIGKILL)
        assert command.wait(300) == 0, command.log[-3000:]
    finally:
        command.stop()
    assert command.output == f"s.d.t for all tenants, version {FILES}: {FILES} packs are ready\n"
    assert len(set(re.findall(r"s\.d\.t: \d+ of 24 copies", command.log))) > 1

    home = Path(spark_env["SPARK_HOME"])
    files = [p for name in ("events", "work") for p in (home / name).rglob("*") if p.is_file()]
    said = command.log.encode() + b"".join(path.read_bytes() for path in files)
    assert b"ExecutorLostFailure" in said and b"SparkListenerEnvironmentUpdate" in said
    for secret in (SECRET.encode(), MASK_KEY.encode()):
        assert secret not in said and base64.b64encode(secret)[:12] not in said

    proxy.latency, by_spark = 0, stored(minio, "cluster/spark/")
    server = provider.serve()
    for tenant, token in enumerate(tokens):
        expected = column(deltalake_rows(root, where=f"tenant = {tenant}"))
        assert column(server.with_token(token).rows()) == expected
    assert stored(minio, "cluster/spark/") == by_spark
    server.stop()
    server = provider.serve(rewriteLocation="s3://lake/cluster/server")
    for token in tokens:
        server.with_token(token).query()
    assert stored(minio, "cluster/server/") == by_spark
    proxy.stop()


def test_jobs_send_only_large_copies_to_spark(tenants, work, spark_env):
    def spark_jobs():
        logs = Path(spark_env["SPARK_HOME"], "events").rglob("events*")
        return sum(path.read_text().count("SparkListenerJobStart") for path in logs)

    Path(spark_env["SPARK_HOME"], "conf/log4j2.properties").unlink()
    tenants.append()
    tenants.table["historyShared"] = False
    server = tenants.serve(jobs={"enabled": False, "spark": "local[1]", "sparkBytes": "20KB"})
    worker = work(tenants.path, env=spark_env)
    server.with_token("r0").query()
    caught_up(server, tenants.append(), ["copies"])
    assert spark_jobs() == 0
    caught_up(server, tenants.append(5000), ["copies"])
    worker.stop()
    assert (spark_jobs(), len(tenants.stored("*.pack"))) == (1, 3)
    assert server.with_token("r1").rows() == tenants.expected(1)


def test_failures_are_explained(provider, spark_env):
    provider.table["hideColumns"] = "tenant"
    provider.save(rewriteLocation="copies")
    provider.add("acme", 1)
    (provider.log.root / "tenant=1/11").write_text("not Parquet")
    Path(spark_env["SPARK_HOME"], "conf/log4j2.properties").unlink()

    def failure(master, **env):
        command = run("rewrite", "--spark", master, folder=provider.folder, env=spark_env | env)
        assert command.status == 1
        return command.log

    assert "s.d.t for acme: A file of this table is corrupt" in failure("local[1]")
    assert "cannot start Spark with the master nonsense" in failure("nonsense")
