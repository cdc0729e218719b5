"""Gathers all that a recipient can obtain of s.d.t, to search it for planted values."""

import io
from base64 import urlsafe_b64decode

import pyarrow.parquet as pq
import requests

from tests.support.servers import DELTA, PARQUET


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
        found += [data, repr(pq.read_table(io.BytesIO(data)).to_pylist()).encode()]
    for end in (
        line["endStreamAction"] for a in answers for line in a.lines if "endStreamAction" in line
    ):
        tokens = filter(None, (end.get("nextPageToken"), end.get("refreshToken")))
        found += [urlsafe_b64decode(token.split(".")[1] + "==") for token in tokens]
    return b"".join(found)


def copies_in(folder):
    return sorted(folder.glob("copies/v1/*/copies/*.parquet"))
