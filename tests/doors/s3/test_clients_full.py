"""boto3, s3fs and rclone get from the gateway what they get from MinIO, with the same objects."""

import json
import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.gateway import Bucket
from tests.support.manual import PROJECT, examples, gateway_preamble, shared_as_in_the_manual
from tests.support.minio import KEY, SECRET
from tests.support.rows import column, deltalake_rows
from tests.support.servers import Server, config_of

PYTHON = PROJECT / ".tools/s3-clients/bin/python"
RCLONE = PROJECT / ".tools/engines/bin/rclone"
DIFFERENCES = {
    "a table in capitals": lambda pages: pages[0]["KeyCount"] > 0,
    "a chosen header": lambda answer: answer[1] is None,
    "tags": lambda answer: answer == "400 InvalidRequest",
    "versions": lambda answer: answer == "400 InvalidRequest",
    "another bucket": lambda answer: answer == "404 NoSuchKey",
}
"""The calls in which the gateway differs, with what it answers. docs/doors.md has the same list."""


def output_of(*command, env, folder=None):
    env = os.environ | {"RCLONE_CONFIG": os.devnull, "PYTHONPATH": ""} | env
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def stores(minio, tmp_path_factory):
    """The endpoint, key and secret of the gateway and of MinIO."""
    root = (folder := tmp_path_factory.mktemp("clients")) / "t"
    for id in range(3):
        rows = pa.table({"id": range(12 * id, 12 * id + 12), "p": [*range(6)] * 2})
        write_deltalake(root, rows, mode="append", partition_by=["p"])
    DeltaTable(root).delete("p > 0 AND id < 24")
    tables = {"t": root, "é&+%": {"location": root, "rowFilter": "p = 0", "historyShared": False}}
    (folder / "config.yaml").write_text(json.dumps(config_of(tables, rewriteLocation="copies")))
    server = Server(["serve", "-c", "config.yaml"], folder)
    try:
        bucket = Bucket(server)
        minio.client.create_bucket(Bucket=bucket.name)
        for each in bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]:
            at = {"Bucket": bucket.name, "Key": each["Key"]}
            got = bucket.client.get_object(**at)
            minio.client.put_object(**at, Body=got["Body"].read(), ContentType=got["ContentType"])
        ours = [bucket.access[name] for name in ("endpoint", "accessKeyId", "secretAccessKey")]
        yield ours, (minio.endpoint, KEY, SECRET)
    finally:
        server.stop()


def test_boto3_and_s3fs(stores):
    def answers(store):
        names = "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"
        env = dict(zip(names, store, strict=True)) | {"AWS_DEFAULT_REGION": "us-east-1"}
        script = Path(__file__).with_name("client_calls.py")
        return json.loads(output_of(PYTHON, script, "delta-sharing", env=env))

    ours, theirs = map(answers, stores)
    assert ours.keys() == theirs.keys() and len(ours) > 200
    for name, answer in ours.items():
        if name in DIFFERENCES:
            assert answer != theirs[name] and DIFFERENCES[name](answer), name
        else:
            assert answer == theirs[name], name


@pytest.mark.parametrize("flags", [[], ["--s3-list-version=2", "--s3-list-chunk=3", "--fast-list"]])
def test_rclone(stores, tmp_path, flags):
    env = {}
    for remote, store in zip(("OURS", "THEIRS"), stores, strict=True):
        names = "TYPE", "PROVIDER", "ENDPOINT", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"
        values = zip(names, ("s3", "Other", *store), strict=True)
        env |= {f"RCLONE_CONFIG_{remote}_{name}": value for name, value in values}

    def rclone(*arguments):
        return output_of(RCLONE, *arguments, *flags, "--retries=1", env=env)

    for path, *command in (
        ("", "lsf", "--recursive", "--format=ps"),
        ("/s3/s/d", "lsf"),
        ("/s3/s/d/t", "size", "--json"),
        ("/s3/s/d", "hashsum", "sha1", "--download"),
        (f"/s3/s/d/t/_delta_log/{1:020}.json", "cat", "--offset=10", "--count=2000"),
    ):
        ours, theirs = (
            sorted(rclone(*command, f"{remote}:delta-sharing{path}").splitlines())
            for remote in ("ours", "theirs")
        )
        assert ours and ours == theirs, command
    assert rclone("lsf", "ours:") == "delta-sharing/\n"
    rclone("copy", "ours:delta-sharing", tmp_path)
    rclone("check", "theirs:delta-sharing", tmp_path)
    again = rclone("sync", "ours:delta-sharing", tmp_path, "--combined=-").splitlines()
    assert {line[0] for line in again} == {"="}  # Nothing seems to have changed.


def test_the_manuals_recipes(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = shared_as_in_the_manual(start, tmp_path)
    exec(gateway_preamble(), names := {})
    s3, given = names["s3"], f"s3, path = {names['s3']!r}, {names['path']!r}\n"
    recipes = examples("docs/reading.md", "python", "S3 clients")
    counts = [output_of(PYTHON, "-c", f"{given}{r}print(len(files))", env={}) for r in recipes]
    assert counts == ["1\n", "1\n"]

    (script,) = examples("docs/reading.md", "sh", "S3 clients")
    env = {"S3_ENDPOINT": s3["endpoint"], "S3_ROOT": s3["root"].removeprefix("s3://")}
    env |= {"S3_KEY": s3["accessKeyId"], "S3_SECRET": s3["secretAccessKey"]}
    env["PATH"] = f"{RCLONE.parent}:{os.environ['PATH']}"
    for expected in ([1, 2, 3], [1, 3], [1]):
        output_of("sh", "-ec", script, env=env)
        assert column(deltalake_rows(tmp_path / "copy-of-orders")) == expected
        DeltaTable(tmp_path / "orders").delete(f"id = {2 if len(expected) == 3 else 3}")

    # Another filter changes the log's files, but neither their sizes nor their times.
    write_deltalake(tmp_path / "orders", pa.table({"id": [5, 6]}), mode="overwrite")
    config = json.loads((tmp_path / "config.yaml").read_text())
    for id in (5, 6):
        config["shares"][0]["schemas"][0]["tables"][0] |= {
            "rowFilter": f"id = {id}",
            "historyShared": False,
        }
        (tmp_path / "config.yaml").write_text(json.dumps(config))
        server.settled()
        output_of("sh", "-ec", script, env=env)
        assert column(deltalake_rows(tmp_path / "copy-of-orders")) == [id]
