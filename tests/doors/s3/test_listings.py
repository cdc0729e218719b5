"""ListObjects in both versions, and ListBuckets."""

import shutil

import pytest
from botocore.exceptions import ClientError

from tests.support.gateway import Bucket
from tests.support.logs import Log, metadata, protocol


@pytest.fixture
def bucket(serve, tmp_path):
    log = Log(tmp_path / "t")
    log.commit(*(log.data(f"f{n}", id=[n]) for n in range(3)))
    return Bucket(serve({"t": log, "t-2": log, "é&+%": log}))


def items_of(bucket, call, page_size=1000, **options):
    """Keys and common prefixes, in the order of their pages."""
    pages = bucket.client.get_paginator(call).paginate(
        Bucket=bucket.name, PaginationConfig={"PageSize": page_size}, **options
    )
    items = []
    for page in pages:
        keys = [each["Key"] for each in page.get("Contents", ())]
        keys += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
        assert len(keys) <= page_size
        items += sorted(keys)
    return items


def rolled_up(keys, prefix, delimiter):
    def item(key):
        before, found, _ = key.removeprefix(prefix).partition(delimiter)
        return prefix + before + found

    return sorted({item(key) for key in keys if key.startswith(prefix)})


def test_version_1_gives_what_version_2_does(bucket):
    keys = items_of(bucket, "list_objects_v2")
    assert len(keys) == 21
    assert items_of(bucket, "list_objects") == items_of(bucket, "list_objects", 8) == keys
    page = bucket.client.list_objects(Bucket=bucket.name, Marker=keys[3], MaxKeys=2)
    assert [each["Key"] for each in page["Contents"]] == keys[4:6]
    assert (page["Marker"], page["IsTruncated"]) == (keys[3], True)


@pytest.mark.parametrize("call", ["list_objects", "list_objects_v2"])
@pytest.mark.slow
def test_any_delimiter(bucket, call):
    keys = items_of(bucket, "list_objects_v2")
    for prefix in ("", "s3/s/d/", "s3/s/d/t", "s3/s/d/t/_delta_log/0"):
        for delimiter in ("/", ".", "-", "a/", "_log/", "é", "s3", "nowhere"):
            for size in (1000, 3):
                found = items_of(bucket, call, size, Prefix=prefix, Delimiter=delimiter)
                assert found == rolled_up(keys, prefix, delimiter), (prefix, delimiter, size)


def test_bad_arguments(bucket):
    for options in ({"MaxKeys": -1}, {"ContinuationToken": "?"}, {"EncodingType": "base64"}):
        with pytest.raises(ClientError, match="InvalidArgument"):
            bucket.client.list_objects_v2(Bucket=bucket.name, **options)
    with pytest.raises(ClientError, match="does not support versions"):
        bucket.client.list_object_versions(Bucket=bucket.name)


@pytest.mark.parametrize("region", ["us-east-1", "eu-central-1", "auto"])
def test_the_bucket_is_listed_and_read_in_any_region(serve, tmp_path, region):
    bucket = Bucket(serve({"t": Log(tmp_path / "t")}), region=region)
    assert [each["Name"] for each in bucket.client.list_buckets()["Buckets"]] == [bucket.name]
    assert bucket.get(bucket.listed()[0])


def test_buckets_are_listed_only_with_keys(serve, tmp_path):
    bucket = Bucket(serve({"t": Log(tmp_path / "t")}), secretAccessKey="wrong")
    with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
        bucket.client.list_buckets()


@pytest.mark.slow
def test_refused_tables_are_passed_over_and_say_why_themselves(serve, tmp_path):
    (good := Log(tmp_path / "good")).append(1)
    (broken := Log(tmp_path / "broken")).path(1).write_text("not json\n")
    (vacuumed := Log(tmp_path / "vacuumed")).append(1)
    (vacuumed.root / "1.parquet").unlink()
    shutil.rmtree((gone := Log(tmp_path / "gone")).root)
    refused = {
        "b_feature": Log(tmp_path / "feature", protocol("fromTheFuture"), metadata()),
        "c_policy": {"location": good, "rowFilter": "lacking = 1"},
        "d_broken": broken,
        "e_gone": gone,
    }
    tables = {"a": good, **refused, "f_vacuumed": vacuumed, "z": good}
    bucket = Bucket(serve(tables, rewriteLocation="copies"))
    own = [*bucket.listed("s/d/a/"), *bucket.listed("s/d/z/")]
    for prefix in ("", "s/d/"):
        for options in ({}, {"PaginationConfig": {"PageSize": 2}}):
            assert [k for k in bucket.listed(prefix, **options) if "vacuumed" not in k] == own
    for name in refused:
        with pytest.raises(ClientError, match=r"\(request "):
            bucket.listed(f"s/d/{name}/")
