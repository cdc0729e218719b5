"""GetObject's conditions and parts, and the presigned URLs that boto3 makes by default."""

from datetime import timedelta

import pytest
import requests

from tests.support.gateway import Bucket, checkpoint, log_file
from tests.support.logs import Log


@pytest.fixture
def server(serve, tmp_path):
    (log := Log(tmp_path / "t")).append(1)
    return serve({"t": log, "u": log, "é+%": log})


def test_conditions_on_the_time(server):
    bucket = Bucket(server)
    for key, about in bucket.described().items():
        at, tag = about["LastModified"].replace(microsecond=0), about["ETag"]
        before = at - timedelta(seconds=1)
        for options, code in (
            ({"IfModifiedSince": at}, "304"),
            ({"IfModifiedSince": before}, None),
            ({"IfUnmodifiedSince": at}, None),
            ({"IfUnmodifiedSince": before}, "PreconditionFailed"),
            ({"IfUnmodifiedSince": before, "IfMatch": tag}, None),
            ({"IfModifiedSince": at, "IfNoneMatch": '"other"'}, None),
            ({"IfModifiedSince": before, "IfNoneMatch": tag}, "304"),
            ({"IfNoneMatch": f'"other", W/{tag}'}, "304"),
        ):
            assert bucket.refusal(key, **options) == code, (key, options)


def test_an_object_has_one_part(server):
    bucket = Bucket(server)
    for key in bucket.listed():
        part, whole = bucket.client.get_object(**bucket.at(key), PartNumber=1), bucket.get(key)
        assert (part["Body"].read(), part["PartsCount"]) == (whole, 1)
        assert part["ContentRange"] == f"bytes 0-{len(whole) - 1}/{len(whole)}"
    head = bucket.client.head_object(**bucket.at(key), PartNumber=1)
    assert head["ContentLength"] == len(whole)
    assert bucket.refusal(key, PartNumber=2) == "InvalidPartNumber"
    assert bucket.refusal(key, PartNumber=0) == "InvalidArgument"
    assert bucket.refusal(key, PartNumber=1, Range="bytes=0-1") == "InvalidRequest"


def presigned(bucket, call, seconds=60, **parameters):
    url = bucket.client.generate_presigned_url(call, parameters, seconds)
    assert "AWSAccessKeyId=" in url
    return url


def test_an_old_style_url_gives_its_object(server):
    bucket = Bucket(server, signature_version=None)
    for table in ("t", "é+%"):
        key = f"{bucket.path(table)}/{log_file(1)}"
        url = presigned(bucket, "get_object", **bucket.at(key))
        assert requests.get(url).content == bucket.get(key)
        assert requests.get(url, headers={"Range": "bytes=1-4"}).content == bucket.get(key)[1:5]
    assert requests.head(presigned(bucket, "head_object", **bucket.at(key))).ok


def test_an_old_style_url_opens_nothing_else(server):
    bucket = Bucket(server, signature_version=None)
    url = presigned(bucket, "get_object", **bucket.at(log_file(1)))
    query = url.partition("?")[2]
    for other in (
        *(url.replace(log_file(1), key) for key in (log_file(0), checkpoint(1), "")),
        url.replace("/t/", "/u/"),
        url.replace("Expires=1", "Expires=2"),
        url[:-1] + str(9 - int(url[-1])),
        *(f"{url}&{more}" for more in ("list-type=2", "partNumber=1", "acl", "prefix=s3/")),
        *(f"{bucket.access['endpoint']}/{path}?{query}" for path in ("delta-sharing", "")),
        presigned(bucket, "get_object", -5, **bucket.at(log_file(1))),
        presigned(bucket, "get_object", 8 * 24 * 3600, **bucket.at(log_file(1))),
    ):
        assert requests.get(other).status_code in (403, 404), other
    assert requests.get(f"{server.endpoint}/s3-access?{query}").status_code == 401
    for method in ("HEAD", "PUT", "DELETE"):
        assert requests.request(method, url).status_code == 403
    listing = requests.get(presigned(bucket, "list_objects_v2", Bucket=bucket.name))
    assert listing.status_code == 403 and 'signature_version="s3v4"' in listing.text
