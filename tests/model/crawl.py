"""Asks every door for all that one secret can get of a table, and gives the cells that came."""

import io
import re
from functools import cached_property

import fastavro
import pyarrow.parquet as pq
import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.model.lake import CELL
from tests.support.pages import Visitor
from tests.support.servers import DELTA, PARQUET, route

_NAMED = re.compile(r"s3://[\w/.-]+?\.(?:avro|parquet)")
_pool = urllib3.PoolManager(retries=urllib3.Retry(2, allowed_methods=None, status=0), timeout=60)


def _fetch(method, url, headers=None, body=None):
    reply = _pool.request(method, url, headers=headers, json=body)
    assert reply.status < 500 and reply.status != 429, (url, reply.data)
    return reply


def _text(data):
    if data.startswith(b"PAR1"):
        return repr((data, pq.read_table(io.BytesIO(data)).to_pylist()))
    if data.startswith(b"Obj\x01"):
        return repr([*fastavro.reader(io.BytesIO(data))])
    return data.decode(errors="replace")


def _cells(texts):
    return {cell.decode() for text in texts for cell in CELL.findall(text.encode())}


class Holder:
    """Has a secret, and keeps all that it gets with it: S3 keys, a session, and files' URLs."""

    def __init__(self, endpoint, secret):
        self._endpoint, self._headers = endpoint, {"Authorization": f"Bearer {secret}"}
        self._secret, self._access, self._cookie, self._urls = secret, None, None, {}

    def is_admitted(self):
        reply = self._ask("GET", "/s3-access")
        if reply.status == 200 and not self._access:
            self._access = reply.json()
            cookies = Visitor(f"{self._endpoint}/portal/", self._secret).session.cookies
            self._cookie = "; ".join(map("=".join, cookies.items()))
        return reply.status == 200

    def crawl(self, name, versions):
        """By door. `versions` are those to ask for beside the latest."""
        found = {"earlier URLs": self._files(self._urls.pop(name, ()))}
        for door, format in (("parquet", PARQUET), ("delta", DELTA)):
            found[door] = self._sharing(name, format, versions)
        found["download"] = self._downloads(name, versions)
        found["iceberg"] = self._iceberg(name)
        found["gateway"] = self._gateway(name, versions) if self._access else []
        found["portal"] = self._portal(name) if self._cookie else []
        return {door: _cells(texts) for door, texts in found.items()}

    def _ask(self, method, path, body=None, format=PARQUET):
        headers = self._headers | {"delta-sharing-capabilities": format}
        return _fetch(method, self._endpoint + path, headers, body)

    def _sharing(self, name, format, versions):
        replies = [self._ask("POST", f"{route(name)}/query", {}, format)]
        if replies[0].status not in (401, 404):
            asked = [{"version": version} for version in versions] + [{"startingVersion": 1}]
            replies += [self._ask("POST", f"{route(name)}/query", body, format) for body in asked]
            replies.append(
                self._ask("GET", f"{route(name)}/changes?startingVersion=1", None, format)
            )
        texts = [reply.data.decode() for reply in replies]
        urls = {url for text in texts for url in re.findall(r'"(http://[^"]+/files/[^"]+)"', text)}
        self._urls.setdefault(name, set()).update(urls)
        return texts + self._files(urls)

    def _files(self, urls):
        return [_text(_fetch("GET", url).data) for url in urls]

    def _downloads(self, name, versions):
        path = f"{route(name)}/export?format=csv"
        replies = [self._ask("GET", path)]
        if replies[0].status == 200:
            replies += [self._ask("GET", f"{path}&version={version}") for version in versions]
        return [reply.data.decode() for reply in replies]

    def _iceberg(self, name):
        reply = self._ask(
            "GET", "/iceberg/v1/shares/{}/namespaces/{}/tables/{}".format(*name.split("."))
        )
        texts, seen = [reply.data.decode()], set()
        for text in texts:
            for url in sorted({*_NAMED.findall(text)} - seen):
                seen.add(url)
                texts.append(self._object(url))
        return texts

    def _gateway(self, name, versions):
        root = "/".join([self._access["root"], *name.split(".")])
        bucket, _, prefix = root.removeprefix("s3://").partition("/")
        prefix = f"{prefix}/_delta_log/".replace("/", "%2F")
        listing = self._object(f"s3://{bucket}?list-type=2&prefix={prefix}")
        keys = {*re.findall(r"_delta_log/[\w.]+", listing)}
        if keys:
            keys |= {
                f"_delta_log/{v:020}.{k}" for v in versions for k in ("json", "checkpoint.parquet")
            }
        texts = [self._object(f"{root}/{key}") for key in sorted(keys)]
        paths = {p for text in texts for p in re.findall(r"""["']path["']: ?["']([^"']+)""", text)}
        return texts + [self._object(f"{root}/{path}") for path in paths]

    def _object(self, url):
        request = AWSRequest("GET", url.replace("s3:/", self._access["endpoint"], 1))
        self._signer.add_auth(request)
        return _text(_fetch("GET", request.url, dict(request.headers)).data)

    @cached_property
    def _signer(self):
        keys = Credentials(self._access["accessKeyId"], self._access["secretAccessKey"])
        return S3SigV4Auth(keys, "s3", self._access["region"])

    def _portal(self, name):
        url = f"{self._endpoint}/portal/download?name={name}"
        return [_fetch("GET", url, {"Cookie": self._cookie}).data.decode()]
