"""Our signer against AWS's own, at a fixed time."""

from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, quote, urlsplit

import botocore.auth
import botocore.client
import botocore.session
import pyarrow as pa
import pytest
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from sharing_server.config.storage import StorageSettings
from sharing_server.storage.aws.bucket import AwsBucket
from sharing_server.storage.sigv4 import AwsKeys, S3Signer
from tests.support.logs import ODD_NAMES

NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize("token", [None, "a/b+c="])
@pytest.mark.parametrize(
    ("endpoint", "bucket", "style"),
    [
        ("https://s3.eu-west-1.amazonaws.com", "lake", "virtual"),
        ("https://s3.eu-west-1.amazonaws.com", "my.lake", "path"),
        ("http://127.0.0.1:9000", "lake", "path"),
        ("https://files.example.com:443/s3", "lake", "path"),
    ],
)
def test_urls_equal_botocores(monkeypatch, tmp_path, endpoint, bucket, style, token):
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: NOW)
    client = botocore.session.Session().create_client(
        "s3",
        "eu-west-1",
        endpoint_url=endpoint,
        aws_access_key_id="key",
        aws_secret_access_key="secret",
        aws_session_token=token,
        config=Config(signature_version="s3v4", s3={"addressing_style": style}),
    )
    # With a region and keys given, nothing is looked up.
    options = {"access_key_id": "key", "secret_access_key": "secret", "region": "eu-west-1"}
    entry = {"prefix": f"s3://{bucket}", "endpoint": endpoint, "options": options}
    options |= {"session_token": token} if token else {}
    ours = AwsBucket(bucket, StorageSettings.from_values(entry, tmp_path))
    signer = ours.signer("t/", int(NOW.timestamp()), 900)

    paths = [quote(name) for name in ODD_NAMES]
    for name, path, signature in zip(
        ODD_NAMES, paths, signer.signatures(pa.array(paths)), strict=True
    ):
        ours = urlsplit(f"{signer.prefix}{path}{signer.query}{signature}")
        theirs = urlsplit(
            client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": f"t/{name}"}, 900)
        )
        assert (ours[:3], parse_qs(ours.query)) == (theirs[:3], parse_qs(theirs.query))


def test_the_reported_expiry_is_never_later_than_the_credentials():
    expires = NOW + timedelta(minutes=40)
    keys = AwsKeys("key", "secret", "token", expires)
    signer = S3Signer("https://example.com/", "r", keys, int(NOW.timestamp()), 3600)
    assert signer.expires_ms == expires.timestamp() * 1000


@pytest.mark.parametrize(
    ("role", "operation"), [(None, "GetFederationToken"), ("arn:aws:iam::1:role/r", "AssumeRole")]
)
@pytest.mark.parametrize(
    ("region", "partition", "domain"),
    [("cn-north-1", "aws-cn", "amazonaws.com.cn"), ("eusc-de-east-1", "aws-eusc", "amazonaws.eu")],
)
def test_what_aws_is_asked_for_directory_credentials(
    monkeypatch, tmp_path, role, operation, region, partition, domain
):
    asked = {}

    def call(client, name, request):
        asked.update(request, name=name, host=client.meta.endpoint_url)
        keys = dict.fromkeys(("AccessKeyId", "SecretAccessKey", "SessionToken"), "x")
        return {"Credentials": keys | {"Expiration": NOW}}

    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", call)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    options = {"access_key_id": "key", "secret_access_key": "secret", "region": region}
    options |= {"directory_role_arn": role} if role else {}
    entry = StorageSettings.from_values({"prefix": "s3://lake", "options": options}, tmp_path)
    AwsBucket("lake", entry).directory_keys("orders", 60)
    assert (asked["name"], asked.get("RoleArn"), asked["DurationSeconds"]) == (operation, role, 900)
    assert asked["host"] == f"https://sts.{region}.{domain}"
    assert f'"arn:{partition}:s3:::lake/orders/*"' in asked["Policy"]
    assert "kms:Decrypt" in asked["Policy"]


def presigned(tmp_path, endpoint, **options):
    options |= {"access_key_id": "key", "secret_access_key": "secret"}
    entry = {"prefix": "s3://lake", "endpoint": endpoint, "options": {"region": "r-1"} | options}
    bucket = AwsBucket("lake", StorageSettings.from_values(entry, tmp_path))
    signer = bucket.signer("t/", int(NOW.timestamp()), 900)
    return f"{signer.prefix}a{signer.query}{signer.signatures(pa.array(['a']))[0]}"


@pytest.mark.parametrize(
    ("endpoint", "options", "url"),
    [
        ("https://oss-cn-hangzhou.aliyuncs.com", {}, "lake.oss-cn-hangzhou.aliyuncs.com"),
        ("https://lake.cos.ap-beijing.myqcloud.com", {}, "lake.cos.ap-beijing.myqcloud.com"),
        ("https://store.example.com", {"addressing_style": "virtual"}, "lake.store.example.com"),
        ("https://s3.r-1.amazonaws.com", {"addressing_style": "path"}, "s3.r-1.amazonaws.com/lake"),
        (None, {"region": "eusc-de-east-1"}, "lake.s3.eusc-de-east-1.amazonaws.eu"),
    ],
)
def test_where_the_bucket_goes_in_a_url(monkeypatch, tmp_path, endpoint, options, url):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert presigned(tmp_path, endpoint, **options).startswith(f"https://{url}/t/a?")


def test_a_requester_pays_url_equals_botocores(monkeypatch, tmp_path):
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: NOW)
    request = AWSRequest("GET", "http://127.0.0.1:9/lake/t/a?x-amz-request-payer=requester")
    botocore.auth.S3SigV4QueryAuth(Credentials("key", "secret"), "s3", "r-1", 900).add_auth(request)
    ours = presigned(tmp_path, "http://127.0.0.1:9", requester_pays="True")
    assert parse_qs(urlsplit(ours).query) == parse_qs(urlsplit(request.url).query)
