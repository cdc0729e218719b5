"""A recipient's view of the S3 gateway and of the Iceberg catalog, with botocore as its client."""

import io
import json

import botocore.session
import fastavro
from botocore.config import Config
from deltalake import DeltaTable

from tests.support.rows import deltalake_rows

CATALOG = "/iceberg/v1/shares/s/namespaces"


def log_file(version, kind="json"):
    return f"_delta_log/{version:020}.{kind}"


def checkpoint(version):
    return log_file(version, "checkpoint.parquet")


def access_of(caller):
    answer = caller.get("/s3-access")
    assert answer.status == 200, answer.text
    return answer.lines[0]


def storage_options(access):
    keys = {"access_key_id": access["accessKeyId"], "secret_access_key": access["secretAccessKey"]}
    return keys | {
        "endpoint_url": access["endpoint"],
        "region": access["region"],
        "allow_http": "true",
    }


def loaded(caller, table="t"):
    answer = caller.get(f"{CATALOG}/d/tables/{table}")
    assert answer.status == 200, answer.text
    return answer.lines[0]


def records_in(avro):
    return list(fastavro.reader(io.BytesIO(avro)))


def entries_of(bucket, snapshot):
    """The data files of an Iceberg snapshot."""
    files = []
    for manifest in records_in(bucket.get(snapshot["manifest-list"])):
        content = bucket.get(manifest["manifest_path"])
        assert len(content) == manifest["manifest_length"]
        files += [entry["data_file"] for entry in records_in(content)]
    return files


class Bucket:
    """Keys are from the folder of s.d.t, unless they are whole s3:// URLs."""

    def __init__(self, caller, signature_version="s3v4", **changes):
        self.access = access = access_of(caller) | changes
        self.name, _, self.root = access["root"].removeprefix("s3://").partition("/")
        self.client = botocore.session.Session().create_client(
            "s3",
            access["region"],
            endpoint_url=access["endpoint"],
            aws_access_key_id=access["accessKeyId"],
            aws_secret_access_key=access["secretAccessKey"],
            aws_session_token=access.get("sessionToken"),
            config=Config(
                signature_version=signature_version,
                retries={"total_max_attempts": 1},
                s3={"addressing_style": "path"},
            ),
        )

    def at(self, key):
        whole = key.split("/", 3)[3] if key.startswith("s3://") else f"{self.root}/s/d/t/{key}"
        return {"Bucket": self.name, "Key": whole}

    def get(self, key, **options):
        return self.client.get_object(**self.at(key), **options)["Body"].read()

    def refusal(self, key, **options):
        """The error's code, or None if there is none."""
        try:
            self.get(key, **options)
        except self.client.exceptions.ClientError as error:
            return error.response["Error"]["Code"]

    def listed(self, prefix="s/d/t/", **options):
        """Keys and common prefixes, from the root or else from the table's folder."""
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=f"{self.root}/{prefix}", **options
        )
        items = (
            item
            for page in pages
            for kind in ("Contents", "CommonPrefixes")
            for item in page.get(kind, ())
        )
        keys = ((item.get("Key") or item["Prefix"]).removeprefix(f"{self.root}/") for item in items)
        return [key.removeprefix("s/d/t/") for key in keys]

    def described(self, table="t", folder=""):
        """What a listing says of each object in a table's folder, by the key from that."""
        prefix = f"{self.root}/s/d/{table}/"
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix + folder
        )
        items = (item for page in pages for item in page.get("Contents", ()))
        return {item["Key"].removeprefix(prefix): item for item in items}

    def path(self, table="t"):
        return f"{self.access['root']}/s/d/{table}"

    def table(self, table="t", version=None):
        return DeltaTable(self.path(table), version, storage_options(self.access))

    def rows(self, table="t", version=None):
        return deltalake_rows(
            self.path(table), version, storage_options=storage_options(self.access)
        )


def is_a_dead_end(commit):
    """Whether a commit tells of no file, and stops any reader that replays it."""
    first, second = map(json.loads, commit.splitlines())
    return first["protocol"]["readerFeatures"] == ["loadTheTableAgain"] and "commitInfo" in second
