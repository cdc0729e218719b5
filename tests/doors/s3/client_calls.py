"""Makes the same calls of any S3 server with boto3 and s3fs, and prints the answers as JSON.

It runs in the environment of requirements.txt, with the server's keys in AWS's variables. Its
argument is the bucket, which holds the tables `t` and `é&+%` under s3/s/d/.
"""

import io
import json
import sys
from datetime import timedelta
from functools import partial
from hashlib import sha256
from urllib.error import HTTPError
from urllib.request import urlopen

import boto3
import s3fs
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError

BUCKET, TABLE = sys.argv[1], "s3/s/d/t"
COMMIT = f"{TABLE}/_delta_log/{1:020}.json"
# Each server has its own tags, times, owners and tokens.
OWN = {"ETag", "LastModified", "Owner", "ContinuationToken", "NextContinuationToken", "NextMarker"}
OF_AN_OBJECT = ("ContentLength", "ContentRange", "AcceptRanges", "ContentType")

client = boto3.client("s3", config=Config(retries={"total_max_attempts": 1}))


def digest(content):
    return sha256(content).hexdigest()


def without_own(value):
    if isinstance(value, dict):
        return {k: without_own(v) for k, v in value.items() if k not in {*OWN, "ResponseMetadata"}}
    return [*map(without_own, value)] if isinstance(value, list) else value


def listed(call, size=1000, **options):
    pages = client.get_paginator(call).paginate(
        Bucket=BUCKET, PaginationConfig={"PageSize": size}, **options
    )
    return [without_own(page | {"Marker": None}) for page in pages]


def read(call, key=COMMIT, **options):
    reply = getattr(client, call)(Bucket=BUCKET, Key=key, **options)
    body = digest(reply["Body"].read()) if "Body" in reply else None
    return [reply["ResponseMetadata"]["HTTPStatusCode"], body, *map(reply.get, OF_AN_OBJECT)]


def presigned(signer, key, **options):
    url = signer.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": key, **options})
    with urlopen(url) as reply:
        return [digest(reply.read()), reply.headers["Content-Disposition"]]


def downloaded(key):
    in_parts = TransferConfig(multipart_threshold=300, multipart_chunksize=300)
    client.download_fileobj(BUCKET, key, target := io.BytesIO(), Config=in_parts)
    return digest(target.getvalue())


def listing_calls():
    prefixes = ["", "s3/s/d", "s3/s/d/", "s3/s/d/é&", f"{TABLE}/", f"{TABLE}/_delta_log/0", "no/"]
    for call in ("list_objects", "list_objects_v2"):
        for prefix in (*prefixes, COMMIT):
            for delimiter in ("", "/", ".", "_log/"):
                options = {"Prefix": prefix} | ({"Delimiter": delimiter} if delimiter else {})
                yield f"{call} {options}", partial(listed, call, **options)
        yield f"{call} in pages", partial(listed, call, 3)
        yield (
            f"{call} of folders in pages",
            partial(listed, call, 1, Prefix="s3/s/d/", Delimiter="/"),
        )
    yield "start after", partial(listed, "list_objects_v2", StartAfter=COMMIT)
    yield "marker", partial(listed, "list_objects", Marker=COMMIT)
    yield "no keys", lambda: without_own(client.list_objects_v2(Bucket=BUCKET, MaxKeys=0))
    yield "a bad encoding", partial(listed, "list_objects_v2", EncodingType="base64")
    yield "a table in capitals", partial(listed, "list_objects_v2", Prefix="s3/s/d/T/")


def object_calls():
    about = client.head_object(Bucket=BUCKET, Key=COMMIT)
    tag, at, second = about["ETag"], about["LastModified"], timedelta(seconds=1)
    variants = {
        **{span: {"Range": f"bytes={span}"} for span in ("0-0", "5-", "-7", "3-99999", "99999-")},
        "its tag": {"IfMatch": tag},
        "another tag": {"IfMatch": '"other"'},
        "not its tag": {"IfNoneMatch": tag},
        "not another tag": {"IfNoneMatch": '"other"'},
        "modified": {"IfModifiedSince": at - 2 * second},
        "not modified": {"IfModifiedSince": at + second},
        "unmodified": {"IfUnmodifiedSince": at + second},
        "not unmodified": {"IfUnmodifiedSince": at - 2 * second},
        **{f"part {number}": {"PartNumber": number} for number in (1, 2)},
        "a part and a range": {"PartNumber": 1, "Range": "bytes=0-1"},
        "a missing key": {"key": f"{TABLE}/missing"},
        "a folder": {"key": f"{TABLE}/_delta_log"},
    }
    for call in ("get_object", "head_object"):
        for name, options in variants.items():
            yield f"{call}: {name}", partial(read, call, **options)
    modern = boto3.client("s3", config=Config(signature_version="s3v4"))
    for key in (each["Key"] for each in client.list_objects_v2(Bucket=BUCKET)["Contents"]):
        yield f"get {key}", partial(read, "get_object", key)
        yield f"download {key}", partial(downloaded, key)
        yield f"presign {key}", partial(presigned, client, key)
        yield f"presign by version 4 {key}", partial(presigned, modern, key)
    yield "a chosen header", partial(presigned, modern, COMMIT, ResponseContentDisposition="inline")
    yield "tags", lambda: client.get_object_tagging(Bucket=BUCKET, Key=COMMIT)["TagSet"]


def bucket_calls():
    yield "buckets", lambda: BUCKET in [each["Name"] for each in client.list_buckets()["Buckets"]]
    yield "head", lambda: client.head_bucket(Bucket=BUCKET)["ResponseMetadata"]["HTTPStatusCode"]
    yield "location", lambda: without_own(client.get_bucket_location(Bucket=BUCKET))
    yield "versioning", lambda: without_own(client.get_bucket_versioning(Bucket=BUCKET))
    yield "versions", lambda: len(client.list_object_versions(Bucket=BUCKET)["Versions"])
    yield "another bucket", lambda: client.list_objects_v2(Bucket="another")


def s3fs_calls():
    fs, root = s3fs.S3FileSystem(), f"{BUCKET}/s3/s/d"

    def opened(path):
        with fs.open(path, block_size=200) as file:
            file.seek(-4, io.SEEK_END)
            return [digest(file.read()), file.seek(0), digest(file.read())]

    for path in (BUCKET, root, f"{root}/t", f"{root}/t/data", f"{BUCKET}/{COMMIT}", f"{root}/no"):
        for name in ("exists", "isdir", "isfile", "size", "ls", "find", "du"):
            fs.invalidate_cache()
            yield f"s3fs {name} {path}", partial(getattr(fs, name), path)
    yield "s3fs walk", lambda: list(fs.walk(root))
    yield "s3fs glob", partial(fs.glob, f"{root}/*/_delta_log/*.json")
    for path in fs.find(root):  # From now on, it takes each size from this listing.
        yield f"s3fs open {path}", partial(opened, path)
    yield "s3fs cat", lambda: {k: digest(v) for k, v in fs.cat(f"{root}/t/data/*").items()}


def answer(call):
    try:
        return call()
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return f"{status} {error.response['Error']['Code']}"
    except HTTPError as error:
        return str(error.code)
    except OSError as error:
        return type(error).__name__


if __name__ == "__main__":
    groups = listing_calls, object_calls, bucket_calls, s3fs_calls
    print(json.dumps({name: answer(call) for group in groups for name, call in group()}))
