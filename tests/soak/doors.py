"""Reads a table through each door. A read gives a version and its rows, or raises Refused."""

import io
import json
import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from multiprocessing import get_context

import pyarrow as pa
import pyarrow.parquet as pq
import requests
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from deltalake import DeltaTable, QueryBuilder
from pyroaring import BitMap64

from tests.soak.admin import HIDDEN
from tests.support.gateway import records_in, storage_options
from tests.support.servers import DELTA, PARQUET, pages, route

CUT = "cut"


class Refused(Exception):
    """The request failed, and said so: with a status, or by cutting its connection."""

    def __init__(self, status, text=""):
        super().__init__(status, text)
        self.status, self.text = status, text


def bag(table):
    values = table["n"].to_pylist() if "n" in table.schema.names else [HIDDEN] * len(table)
    return Counter(zip(table["id"].to_pylist(), values, strict=True))


def _retried(request):
    """As real clients do. Otherwise hardly any read of many requests would come to its end."""

    def retried(*arguments, **options):
        for pause in (0.1, 0.3, 0.9, None):
            try:
                return request(*arguments, **options)
            except Refused as refusal:
                if refusal.status not in (CUT, 503) or pause is None:
                    raise
                time.sleep(pause)

    return retried


class Doors:
    """Each request goes to any replica."""

    def __init__(self, replicas, random, token, table):
        self._replicas, self._random, self._token, self._table = replicas, random, token, table

    @_retried
    def ask(self, method, *arguments, **fields):
        replica = self._random.choice(self._replicas)
        with _may_be_cut(replica.is_victim):
            answer = getattr(replica.caller.with_token(self._token), method)(*arguments, **fields)
        if answer.status != 200:
            assert "(request " in answer.text, answer.text
            raise Refused(answer.status, answer.text)
        return answer

    def all_pages(self, method, **fields):
        def page(**more):
            return self.ask(method, self._table, format, **more)

        format, size = self._random.choice([PARQUET, DELTA]), self._random.choice([None, 2, 5])
        return pages(page, maxFiles=size, **fields) if size else [page(**fields)]

    def rows_in(self, file):
        content = _fetch(file["url"]).content
        assert len(content) == file["size"], "a file arrived short, and nothing said so"
        rows = pq.read_table(io.BytesIO(content))
        rows = rows.drop_columns([name for name in rows.schema.names if name.startswith("added")])
        if vector := file.get("deletionVector"):
            start = vector["offset"] + 4  # After its length comes a magic number, and the bitmap.
            stored = _fetch(vector["pathOrInlineDv"]).content
            marked = BitMap64.deserialize(stored[start + 4 : start + vector["sizeInBytes"]])
            rows = rows.filter([position not in marked for position in range(len(rows))])
        return rows

    def sharing(self, version, **hints):
        answers = self.all_pages("query", version=version, **hints)
        (named,) = {answer.version for answer in answers}
        return named, sum((bag(self.rows_in(f)) for a in answers for f in a.files), Counter())

    def export(self, version):
        url = f"{self._random.choice(self._replicas).caller.endpoint}{route(self._table)}/export"
        reply = _fetch(
            url,
            {"format": "parquet", "version": version},
            {"Authorization": f"Bearer {self._token}"},
        )
        return int(reply.headers["Delta-Table-Version"]), bag(
            pq.read_table(io.BytesIO(reply.content))
        )

    def iceberg(self, version):
        """Always the latest, as the catalog chooses."""
        path = "/iceberg/v1/shares/{}/namespaces/{}/tables/{}".format(*self._table.split("."))
        (loaded,) = self.ask("get", path, snapshots="refs").lines
        config, (snapshot,) = loaded["config"], loaded["metadata"]["snapshots"]
        signer = S3SigV4Auth(
            Credentials(config["s3.access-key-id"], config["s3.secret-access-key"]),
            "s3",
            "us-east-1",
        )

        def get(location):
            signer.add_auth(
                request := AWSRequest("GET", config["s3.endpoint"] + location.removeprefix("s3://"))
            )
            return _fetch(request.url, None, dict(request.headers)).content

        rows = Counter()
        for manifest in records_in(get(snapshot["manifest-list"])):
            for entry in records_in(get(manifest["manifest_path"])):
                rows += bag(pq.read_table(io.BytesIO(get(entry["data_file"]["file_path"]))))
        return snapshot["sequence-number"] - 1, rows

    def gateway(self, version):
        """With `deltalake`, which tells a status only within its messages."""
        (access,) = self.ask("get", "/s3-access").lines
        path, options = f"{access['root']}/{self._table.replace('.', '/')}", storage_options(access)
        return read_apart(path, options)


def read_apart(path, options):
    return _apart().submit(_read_with_deltalake, path, options).result()


@cache
def _apart():
    """`deltalake` holds the interpreter while it waits, and the store's proxy needs that."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def _read_with_deltalake(path, options):
    try:
        table = DeltaTable(path, storage_options=options | {"max_retries": "3"})
        rows = QueryBuilder().register("t", table).execute("select * from t").read_all()
    except Exception as error:
        if "No table version found" in str(error):  # The listing of its log was empty.
            raise Refused(404, str(error)) from None
        found = re.search(r"status code.*?\b(\d{3}) ", str(error), re.DOTALL)  # Across lines.
        raise Refused(int(found[1]) if found else CUT, str(error)) from None
    return table.version(), bag(pa.table(rows))


@_retried
def _fetch(url, parameters=None, headers=None):
    with _may_be_cut(True):  # A store that fails midway leaves no other way to say so.
        reply = requests.get(url, parameters, headers=headers, timeout=90)
    if reply.status_code != 200:
        raise Refused(reply.status_code, reply.text)
    return reply


@contextmanager
def _may_be_cut(is_excused):
    try:
        yield
    except (requests.RequestException, json.JSONDecodeError) as error:
        assert is_excused, f"a running replica gave no answer: {error!r}"
        raise Refused(CUT) from None
