"""Signatures, and how keys end."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import requests
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.gateway import CATALOG, Bucket, access_of
from tests.support.logs import Log
from tests.support.processes import eventually
from tests.support.servers import route

KEY = "_delta_log/_last_checkpoint"


def signed(access, path, *, headers=None, service="s3", region="us-east-1", at=None, body=None):
    request = AWSRequest("GET", access["endpoint"] + path, headers, body)
    auth = S3SigV4Auth(
        Credentials(access["accessKeyId"], access["secretAccessKey"]), service, region
    )
    request.context["timestamp"] = f"{at or datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    auth._modify_request_before_signing(request)
    text = auth.string_to_sign(request, auth.canonical_request(request))
    auth._inject_signature_to_request(request, auth.signature(text, request))
    return dict(request.headers)


def test_every_part_of_a_signature_is_checked(serve, tmp_path):
    log = Log(tmp_path / "t")
    access, path = access_of(serve({"t": log, "u": log})), f"/delta-sharing/s3/s/d/t/{KEY}"
    good = signed(access, path, headers={"Range": "bytes=0-3"})

    def outcome(headers, path=path, method="GET"):
        reply = requests.request(method, access["endpoint"] + path, headers=headers)
        return (
            reply.status_code
            if reply.ok or not reply.text
            else re.search("<Code>(.*?)<", reply.text)[1]
        )

    def changed(old, new):
        return good | {"Authorization": good["Authorization"].replace(old, new)}

    assert outcome(good) == 206
    assert outcome(good, method="HEAD") == 403
    for headers, other_path in (
        *((good | {"Range": "bytes=0-4"}, path), (good | {"Host": "other.test"}, path)),
        *((good, path.replace("/t/", "/u/")), (good, f"{path}?x=1"), (changed(";range", ""), path)),
        (signed(access | {"secretAccessKey": "wrong"}, path), path),
    ):
        assert outcome(headers, other_path) == "SignatureDoesNotMatch"
    late, early = (datetime.now(UTC) + timedelta(minutes=m) for m in (-16, 16))
    for headers, code in (
        *(({}, "AccessDenied"), ({"Authorization": "Bearer test-token"}, "AccessDenied")),
        *((changed("host;", ""), "AccessDenied"), (good | {"x-amz-extra": "1"}, "AccessDenied")),
        (signed(access, path, region="eu-west-1"), 200),
        (signed(access, path, service="sts"), "AuthorizationHeaderMalformed"),
        (good | {"X-Amz-Date": "yesterday"}, "AuthorizationHeaderMalformed"),
        *((signed(access, path, at=at), "RequestTimeTooSkewed") for at in (late, early)),
        (signed(access, path, body=b"payload"), "XAmzContentSHA256Mismatch"),
        (signed(access | {"accessKeyId": "AKIAOTHER"}, path), "InvalidAccessKeyId"),
    ):
        assert outcome(headers) == code


@pytest.mark.slow
def test_a_presigned_url(serve, tmp_path):
    bucket = Bucket(serve({"t": Log(tmp_path / "t")}))
    url = bucket.client.generate_presigned_url("get_object", bucket.at(KEY), ExpiresIn=2)
    assert requests.get(url).json()["version"] == 0
    assert requests.get(url.replace("Expires=2", "Expires=99")).status_code == 403
    eventually(lambda: "has expired" in requests.get(url).text)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (("remove", "acme"), "InvalidAccessKeyId"),
        (("ungrant", "acme", "s"), "NoSuchKey"),
        (("rotate", "acme", "--grace", "1s", "--profile-out", "-"), "SignatureDoesNotMatch"),
    ],
)
@pytest.mark.slow
def test_keys_end_with_the_secret_or_the_grant(provider, change, code):
    token = provider.add("acme", 1, "--expires", "2031-01-01")
    bucket = Bucket(provider.serve().with_token(token))
    (file, _) = bucket.listed("s/d/t/data/")
    assert (bucket.access["expirationTime"], bucket.refusal(file)) == ("2031-01-01T00:00:00Z", None)
    assert provider.recipient(*change).status == 0
    eventually(lambda: bucket.refusal(KEY) == code)
    assert bucket.refusal(file) == code


@pytest.mark.slow
def test_keys_are_held_to_addresses_and_kept_out_of_logs(provider):
    token = provider.add("acme", 1)
    server = provider.serve()
    bucket = Bucket(server.with_token(token))
    with (provider.folder / "recipients/acme.yaml").open("a") as file:
        file.write("allowedIps: [192.0.2.0/24]\n")
    eventually(lambda: bucket.refusal(KEY) == "AccessDenied")
    assert bucket.access["secretAccessKey"] not in server.log + str(server.audit())


@pytest.mark.slow
def test_each_door_is_audited_measured_limited_and_can_be_shut(provider):
    token = provider.add("acme", 1)
    server = provider.serve(metricsPort=0)
    caller = server.with_token(token)
    bucket, loaded = Bucket(caller), caller.get(f"{CATALOG}/d/tables/t").lines[0]
    headers = {"Authorization": f"Bearer {token}"}

    def statuses():
        return {
            "iceberg": (
                caller.get(f"{CATALOG}/d/tables/t").status,
                bucket.refusal(loaded["metadata-location"]),
            ),
            "s3": (caller.get("/s3-access").status, bucket.refusal(KEY)),
            "export": (
                requests.get(f"{caller.endpoint}{route('t')}/export", headers=headers).status_code,
                None,
            ),
        }

    working = statuses()
    assert set(working.values()) == {(200, None)}
    assert server.settled().audited("export")
    seen = {
        (r["door"], r["action"])
        for r in server.audit()
        if (r["recipient"], r["table"]) == ("acme", "t")
    }
    assert seen == {
        *(("iceberg", "iceberg_load_table"), ("iceberg", "s3_iceberg_object")),
        *(("s3", "s3_delta_object"), ("export", "export")),
    }
    for _, action in seen - {("iceberg", "iceberg_load_table")}:
        assert server.metric(f'sharing_bytes_total{{action="{action}"}}') > 0

    for door in working:
        provider.save(doors={door: False})
        shut = (404, None if door == "export" else "NoSuchKey")
        eventually(lambda door=door, shut=shut: statuses() == working | {door: shut})
    provider.save(doors={}, limits={"requestsPerSecond": 1})
    eventually(
        lambda: (
            statuses()
            == {"iceberg": (429, "SlowDown"), "s3": (429, "SlowDown"), "export": (429, None)}
        )
    )
