"""What long lists, oversized changes and wide pages cost a recipient that has no part in them."""

import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date, timedelta
from decimal import Decimal
from statistics import quantiles

import pyarrow as pa
import requests

from benchmarks import contenders
from benchmarks.bench import sampled
from benchmarks.report import Ratio
from tests.support.administered import ADMIN, table_path
from tests.support.logs import Log, field, metadata, protocol
from tests.support.minio import free_port
from tests.support.pages import Visitor
from tests.support.servers import TOKEN

_VALUES, _FILES, _COLUMNS, _SECONDS = 10_000, 100, 1400, 2
_TYPES = {"store": "string", "number": "long", "day": "date", "price": "decimal(10,2)"}
_LITERALS = ",".join(map(str, range(0, 6000, 2)))
_POLICIES = {
    "`IN` of 10,000 strings": {"rowFilter": "store IN (${recipient.store})"},
    "`NOT IN` of 10,000 integers": {"rowFilter": "number NOT IN (${recipient.number})"},
    "`IN` of 10,000 dates and as many decimals": {
        "rowFilter": "day IN (${recipient.day}) AND price IN (${recipient.price})"
    },
    "a `partitionFilter` of 10,000 values": {"partitionFilter": {"region": "${recipient.store}"}},
    "`IN` of 3,000 literals": {"rowFilter": f"number IN ({_LITERALS})"},
}


def _row(n):
    day = date(1970, 1, 1) + timedelta(days=n)
    return {"store": f"store-{n:05}", "number": n, "day": day, "price": Decimal(n).scaleb(-2)}


def _stores(root):
    fields = [field(*each) for each in (_TYPES | {"region": "string"}).items()]
    log, files = Log(root, protocol(), metadata(*fields, partition_by=["region"])), []
    for first in range(0, 2 * _VALUES, 2 * _VALUES // _FILES):
        rows = [_row(n) for n in range(first, first + 100)]
        columns = {name: [row[name] for row in rows] for name in _TYPES}
        columns["price"] = pa.array(columns["price"], pa.decimal128(10, 2))
        added = log.data(f"{first}.parquet", {"region": rows[0]["store"]}, **columns)
        stats = {"numRecords": len(rows), "minValues": rows[0], "maxValues": rows[-1]}
        added["add"]["stats"] = json.dumps(
            stats, default=lambda value: float(value) if isinstance(value, Decimal) else str(value)
        )
        files.append(added)
    log.commit(*files)
    return log


def _ninetieth(times):
    return [quantiles(times, n=10, method="inclusive")[-1]]


class _Provider:
    """A server with the admin API, and a recipient that only ever asks for a small table."""

    def __init__(self, server, admin_origin, folder):
        self.server, self.admin_origin, self.folder = server, admin_origin, folder
        self.admin, self._small = requests.Session(), requests.Session()
        self.admin.headers["Authorization"] = f"Bearer {ADMIN}"
        self._small.headers["Authorization"] = f"Bearer {TOKEN}"
        self.small_queries(0.2)

    def call(self, method, path, **body):
        reply = self.admin.request(method, f"{self.admin_origin}api/v1{path}", json=body)
        assert reply.ok, reply.text
        return reply

    def small_queries(self, seconds):
        """The seconds that each took. Each must succeed."""
        times, end = [], time.perf_counter() + seconds
        while (started := time.perf_counter()) < end or len(times) < 2:
            url, hint = self.server.url("thousand", "query"), {"predicateHints": ["id = 0"]}
            self._small.post(url, json=hint).raise_for_status()
            times.append(time.perf_counter() - started)
            time.sleep(0.01)
        return times

    def ninetieth(self, seconds=_SECONDS):
        return _ninetieth(self.small_queries(seconds))

    def ninetieth_beside(self, work):
        def repeat():
            while not done.is_set():
                work()

        done = threading.Event()
        with ThreadPoolExecutor(1) as other:
            repeating = other.submit(repeat)
            try:
                return self.ninetieth()
            finally:
                done.set()
                repeating.result()


@contextmanager
def _provider(bench, name):
    (folder := bench.folder / name).mkdir()
    admin = {
        "port": free_port(),
        "allowedLocations": str(folder),
        "tokens": [{"name": "a", "token": ADMIN, "role": "admin"}],
    }
    with contenders.ours(folder, {"thousand": bench.local("thousand")}, {}, admin=admin) as server:
        yield _Provider(server, f"http://127.0.0.1:{admin['port']}/", folder)


def long_lists(bench):
    with _provider(bench, "long-lists") as provider:
        location, script = str(_stores(provider.folder / "t")), provider.folder / "post.lua"
        script.write_text('wrk.method = "POST"; wrk.body = "{}"')
        rows = [_row(n) for n in range(0, 2 * _VALUES, 2)]
        properties = {name: [str(row[name]) for row in rows] for name in _TYPES}
        provider.call("PUT", "/shares/chain")
        provider.call("PUT", "/recipients/chain", shares=["chain"], properties=properties)
        token = provider.call("POST", "/recipients/chain/rotate").json()["profile"]["bearerToken"]
        slowest, idles = 0, []
        for number, (name, policy) in enumerate(_POLICIES.items()):
            table = f"chain.d.t{number}"
            provider.call("PUT", f"{table_path(table)}?widen=true", location=location, **policy)
            url, idle = provider.server.url(table, "query"), provider.ninetieth(seconds=1)
            command = [contenders.TOOLS / "wrk", "-t1", "-c32", f"-d{_SECONDS}s", "-s", script]
            command += ["--timeout", "60s", "-H", f"Authorization: Bearer {token}", url]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as load:
                times = provider.small_queries(_SECONDS)
                said = load.communicate()[0]
            assert "Non-2xx" not in said, said
            requests.post(url, headers={"Authorization": f"Bearer {token}"}).raise_for_status()
            work = f"A small query's 90th percentile beside 32 queries with {name}"
            yield Ratio(work, _ninetieth(times), "idle", idle, at_most=5)
            slowest, idles = max(slowest, *times), idles + idle
    yield Ratio("The slowest of all those small queries", [slowest], "idle", idles)


def oversized_change(bench):
    body = json.dumps({"schemas": [{}] * 1_000_000}, separators=(",", ":")).encode()
    with _provider(bench, "oversized") as provider:

        def refuse():
            reply = provider.admin.put(f"{provider.admin_origin}api/v1/shares/large", body)
            assert reply.status_code == 400, reply.text
            return reply.elapsed.total_seconds()

        def change():
            reply = provider.call("PUT", "/recipients/r", comment=str(time.time()))
            return reply.elapsed.total_seconds()

        changes, refusals = zip(*sampled(lambda: (change(), refuse())), strict=True)
        yield Ratio("Refusing a share of a million schemas", refusals, "one change", changes)
        idle, busy = provider.ninetieth(), provider.ninetieth_beside(refuse)
    yield Ratio("A small query's 90th percentile beside that", busy, "idle", idle, at_most=5)


def wide_editor(bench):
    names = [f"column_{n}" for n in range(_COLUMNS)]
    with _provider(bench, "wide") as provider:
        log = Log(provider.folder / "t", protocol(), metadata(*(field(n, "long") for n in names)))
        provider.call("PUT", "/shares/wide")
        provider.call("PUT", table_path("wide.d.t"), location=str(log), columns=names)
        browser = Visitor(provider.admin_origin, ADMIN).session

        def open_editor():
            browser.get(f"{provider.admin_origin}edit-table?name=wide.d.t").raise_for_status()

        idle, busy = provider.ninetieth(), provider.ninetieth_beside(open_editor)
    work = f"A small query's 90th percentile beside the editor of {_COLUMNS:,} listed columns"
    yield Ratio(work, busy, "idle", idle, at_most=5)
