"""What a large database costs a poll, a change and a page."""

import time
from contextlib import contextmanager
from itertools import count

import orjson
import requests

from benchmarks import contenders
from benchmarks.bench import sampled
from benchmarks.report import Figure, Ratio
from sharing_server.config.settings import Settings
from sharing_server.database.connection import Database
from sharing_server.database.objects import store_revision
from sharing_server.database.revision import EMPTY, Row
from sharing_server.tokens.secrets import secret_hash
from tests.support.administered import ADMIN, table_path
from tests.support.minio import free_port
from tests.support.pages import Visitor
from tests.support.servers import TOKEN

PAGES = ("", "recipients", "recipients?search=77", "recipient?name=r0", "shares", "tables")
PAGES += ("share?name=s", "table?name=s.d.t0", "edit-table?name=s.d.t0", "usage", "trail")


@contextmanager
def _serving(bench, recipients, tables):
    """All tables are in one schema, and every recipient is granted its share. r0 polls."""
    folder, location = bench.folder / f"{recipients}-{tables}", str(bench.local("thousand"))
    documents = {("share", "s"): {"name": "s"}, ("schema", "s/d"): {"name": "d"}}
    documents |= {
        ("table", f"s/d/t{n}"): {"name": f"t{n}", "location": location} for n in range(tables)
    }
    for n in range(recipients):
        token = {"sha256": secret_hash(f"r{n}" if n else TOKEN), "expires": "2100-01-01T00:00:00Z"}
        documents["recipient", f"r{n}"] = {"version": 1, "shares": ["s"], "tokens": [token]}
    with Database(Settings.from_values({"version": 1}, folder)).writing() as connection:
        store_revision(
            connection,
            EMPTY,
            [Row(*key, orjson.dumps(keys).decode()) for key, keys in documents.items()],
        )
    admin = {
        "port": free_port(),
        "allowedLocations": location,
        "tokens": [{"name": "a", "token": ADMIN, "role": "admin"}],
    }
    with contenders.ours(folder, {}, {}, shares=[], authorization=None, admin=admin) as server:
        server.admin, server.location = f"http://127.0.0.1:{admin['port']}/", location
        requests.get(f"{server.origin}/readyz").raise_for_status()
        yield server


def _seconds(request):
    started = time.perf_counter()
    request().raise_for_status()
    return time.perf_counter() - started


def administration(bench):
    session, numbers = requests.Session(), count()
    session.headers["Authorization"] = f"Bearer {ADMIN}"
    with _serving(bench, 100_000, 10_000) as large:
        with _serving(bench, 1, 1) as single:
            many, one = zip(
                *sampled(lambda: (large.poll_rate("t0"), single.poll_rate("t0")), 7), strict=True
            )
        work = "`/version` with 100,000 recipients and 10,000 tables"
        yield Ratio(work, many, "one of each", one, "/s", at_least=0.91)
        yield Figure("Memory then", [large.memory() / 2**30], "GiB", at_most=1)
        with _serving(bench, 10, 10) as small:
            for kind, path, keys in (
                ("recipient", "/recipients/r5", {"shares": ["s"]}),
                ("table", table_path("s.d.t5"), {"location": large.location}),
                ("share", "/shares/s", {}),
            ):

                def change(server, path=path, keys=keys):
                    body = keys | {"comment": next(numbers)}
                    return _seconds(lambda: session.put(f"{server.admin}api/v1{path}", json=body))

                many, ten = zip(*sampled(lambda: (change(large), change(small)), 25), strict=True)
                yield Ratio(f"Changing one {kind} among them", many, "among ten", ten, at_most=3)
    with _serving(bench, 10_000, 1000) as server:
        browser = Visitor(server.admin, ADMIN).session
        times = [
            sampled(lambda p=page: _seconds(lambda: browser.get(server.admin + p)))
            for page in PAGES
        ]
    slowest = max(times, key=lambda samples: sorted(samples)[2])
    work = f"The slowest of {len(PAGES)} pages of the console, with 10,000 recipients"
    yield Figure(work, slowest, at_most=0.2)
