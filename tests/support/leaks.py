"""Gathers all that a recipient can obtain of s.d.t, to search it for planted values."""

import io
import itertools
import re
import zipfile
from base64 import urlsafe_b64decode
from contextlib import suppress

import pyarrow.parquet as pq
import requests

from tests.support.gateway import CATALOG, Bucket
from tests.support.servers import DELTA, PARQUET, route

_NAMED = rb"s3://[\w/.-]+?\.(?:avro|parquet)|data/[0-9a-f-]+\.parquet"


def all_obtainable(caller, versions):
    """The bytes of every reply and every file, and the values in those, decompressed."""
    answers = [caller.get("/shares/s/all-tables")]
    for format in (PARQUET, DELTA):
        for at in ({}, *({"version": version} for version in versions)):
            answers += [caller.metadata("t", format, **at), caller.query("t", format, **at)]
        answers.append(caller.query("t", format, maxFiles=1, limitHint=9, includeRefreshToken=True))
        for start in versions[:-1]:
            answers.append(
                caller.query("t", format, startingVersion=start, includeHistoricalProtocol=True)
            )
            for history in (True, False):
                answers.append(
                    caller.changes(
                        "t", format, startingVersion=start, includeHistoricalMetadata=history
                    )
                )
    found = [f"{answer.headers}{answer.text}".encode() for answer in answers]
    for url in {file["url"] for answer in answers if answer.status == 200 for file in answer.files}:
        data = requests.get(url).content
        found += [data, _decoded(data)]
    for end in (
        line["endStreamAction"] for a in answers for line in a.lines if "endStreamAction" in line
    ):
        tokens = filter(None, (end.get("nextPageToken"), end.get("refreshToken")))
        found += [urlsafe_b64decode(token.split(".")[1] + "==") for token in tokens]
    return b"".join([*found, *_through_the_other_doors(caller, versions)])


def _through_the_other_doors(caller, versions):
    """Every object that is listed or named, those whose names can be guessed, and downloads."""
    bucket, table = Bucket(caller), caller.get(f"{CATALOG}/d/tables/t")
    kinds = ("json", "checkpoint.parquet")
    keys = [f"_delta_log/{version:020}.{kind}" for version in versions for kind in kinds]
    with suppress(bucket.client.exceptions.ClientError):
        keys += bucket.listed()
    yield f"{keys}{table.text}".encode()
    if table.status == 200:
        latest = table.lines[0]["metadata"]["snapshots"][-1]["manifest-list"]
        keys += [re.sub(r"snap-\d+", f"snap-{version}", latest) for version in versions]
        keys.append(table.lines[0]["metadata-location"])
    seen = set()
    while keys:
        if (key := keys.pop()) not in seen:
            seen.add(key)
            try:
                data = bucket.get(key)
            except bucket.client.exceptions.ClientError as error:
                yield str(error).encode()
                continue
            yield (data := data + _decoded(data))
            keys += [name.decode() for name in re.findall(_NAMED, data)]
    for format, version in itertools.product(("csv", "parquet", "xlsx"), (None, versions[0])):
        url, asked = f"{caller.endpoint}{route('t')}/export", {"format": format, "version": version}
        data = requests.get(url, asked, headers={"Authorization": f"Bearer {caller.token}"}).content
        yield data + _decoded(data)


def _decoded(data):
    if data.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        return b"".join(map(archive.read, archive.namelist()))
    return (
        repr(pq.read_table(io.BytesIO(data)).to_pylist()).encode() if data[:4] == b"PAR1" else b""
    )


def copies_in(folder):
    return sorted(folder.glob("copies/v1/*/copies/*.parquet"))
