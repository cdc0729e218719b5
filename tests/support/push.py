"""A recipient's ends of push, on loopback, and a provider with a table that tenants share."""

import gzip
import json
import os
import re
import signal
import threading
from pathlib import Path
from xml.sax.saxutils import escape

import duckdb
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from pyiceberg.table import StaticTable
from standardwebhooks import Webhook

from sharing_server.push import data_files, delivery
from sharing_server.push.formats import delta
from tests.support.administered import table_path
from tests.support.processes import eventually
from tests.support.rows import deltalake_rows, rows_of
from tests.support.web import StandIn

ORDERS = "sales.eu.orders"
FORMATS = ("delta", "iceberg", "parquet", "csv")
KEYS = {"access_key_id": "a-customers-key-id", "secret_access_key": "a-customers-secret"}
PUSHING = {
    "jobs": {"enabled": True},
    "outbound": {"allowedNetworks": ["127.0.0.1/32"]},
    "watchIntervalSeconds": 0.05,
}


class Receiver(StandIn):
    """Takes calls. `statuses` has the answer for a path, and a held path answers when released."""

    def __init__(self):
        self.calls, self.statuses, self.held = [], {}, {}
        super().__init__()

    def answer(self, request):
        status = self.statuses.get(request.route, 204)
        self.calls.append((request.route, status, dict(request.headers), request.body))
        if hold := self.held.get(request.route):
            hold.wait(60)
        return status, b"", {"Location": f"{self.url}/elsewhere"}

    def hold(self, path):
        return self.held.setdefault(path, threading.Event())

    def tries(self, path):
        return [(headers, body) for route, _, headers, body in self.calls if route == path]

    def events(self, path, secret):
        """The calls that it took, as the specification's own library verifies them."""
        taken = (call[2:] for call in self.calls if call[0] == path and call[1] < 300)
        return [Webhook(secret).verify(body, headers) for headers, body in taken]

    def versions(self, path, secret):
        events = self.events(path, secret)
        return [each["data"]["version"] for each in events if each["type"] == "table.changed"]


class FolderStore(StandIn):
    """The XML API of S3 and of Google over a folder, with faults. It checks no signature."""

    def __init__(self, folder):
        self.folder, self.requests, self.fault = Path(folder), [], lambda request: None
        self.overwrites = False
        self._writing = threading.Lock()
        super().__init__()

    def destination(self, prefix, **keys):
        location = f"s3://bucket/{prefix}"
        return {"location": location, "endpoint": self.url, "options": KEYS, "every": "0s", **keys}

    def table(self, prefix, name=ORDERS):
        return self.folder.joinpath("bucket", prefix, *name.split("."))

    def written(self, part):
        return [r.route for r in self.requests if r.command == "PUT" and part in r.route]

    def answer(self, request):
        self.requests.append(request)
        if request.route == "/token":
            return 200, {"access_token": "google-token"}
        return self.fault(request) or self.serve(request)

    def serve(self, request):
        path = self.folder / request.route.lstrip("/")
        if "list-type" in request.query:
            return 200, self._listing(path, request.query)
        if request.command == "GET":
            return (200, path.read_bytes()) if path.is_file() else (404, b"")
        with self._writing:
            if request.command == "DELETE":
                path.unlink(missing_ok=True)
                return 204, b""
            conditions = request.headers["If-None-Match"], request.headers[_GENERATION]
            if any(conditions) and path.exists() and not self.overwrites:
                return 412, b""
            if len(request.body) == int(request.headers["Content-Length"]):
                path.parent.mkdir(parents=True, exist_ok=True)
                (self.folder / "upload").write_bytes(request.body)
                (self.folder / "upload").rename(path)
        return 200, b""

    def _listing(self, bucket, query):
        start = bucket / query["prefix"].rpartition("/")[0]
        names = (str(file.relative_to(bucket)) for file in start.rglob("*") if file.is_file())
        after = query.get("continuation-token", "")
        names = sorted(n for n in names if n.startswith(query["prefix"]) and n > after)
        page = "".join(f"<Contents><Key>{escape(name)}</Key></Contents>" for name in names[:5])
        if len(names) > 5:
            page += f"<NextContinuationToken>{escape(names[4])}</NextContinuationToken>"
        return f"<ListBucketResult>{page}</ListBucketResult>".encode()


_GENERATION = "x-goog-if-generation-match"


class Orders:
    """A table whose files each have the rows of several tenants."""

    def __init__(self, folder):
        self.path = folder / "lake/orders"
        self.append((1, "a"), (2, "b"), (3, "a"))

    def append(self, *rows):
        values = [{"id": id, "tenant": t, "amount": 10 * id, "email": f"{id}@x"} for id, t in rows]
        write_deltalake(self.path, pa.Table.from_pylist(values), mode="append")
        return self.version

    def update(self, id, **values):
        DeltaTable(self.path).update(new_values=values, predicate=f"id = {id}")
        return self.version

    def delete(self, id):
        DeltaTable(self.path).delete(f"id = {id}")
        return self.version

    @property
    def version(self):
        return DeltaTable(self.path).version()


def serve_orders(administered, table=None, **settings):
    """Gives a server that runs jobs, with the tenants a and b, and the table that they share."""
    orders, server = Orders(administered.folder), administered.serve(**PUSHING | settings)
    server.admin.put("/shares/sales")
    keys = {"location": str(orders.path), "rowFilter": "tenant = ${recipient.tenant}"}
    server.admin.put(table_path(ORDERS), **keys | (table or {}))
    for name in "ab":
        server.admin.put(f"/recipients/{name}", shares=["sales"], properties={"tenant": name})
    return server, orders


def status(server, path):
    return server.admin.get(f"/recipients/{path}")["status"]


def reached(server, path, version, table=ORDERS):
    """Waits until a webhook or a destination has dealt with a version."""
    eventually(lambda: status(server, path)["versions"].get(table) == version)


def in_state(server, path, state):
    return eventually(lambda: (found := status(server, path))["state"] == state and found)


def manifests(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("manifests/*.json"))]


def kill_jobs(server):
    os.kill(int(re.findall(r"Started process (\d+) for the jobs", server.log)[-1]), signal.SIGKILL)


def batch_rows(folder):
    """What a loader has that applies each batch with a manifest in turn, as DuckDB reads them."""
    rows = []
    for manifest in manifests(folder):
        if manifest["kind"] == "snapshot":
            rows = []
        for file in manifest["files"]:
            found = duckdb.connect().sql(f"FROM '{folder / file['path']}'").to_arrow_table()
            assert len(found) == file["rows"]
            for row in rows_of(found):
                assert (
                    row.pop("_commit_version", manifest["tableVersion"]) == manifest["tableVersion"]
                )
                (rows.remove if row.pop("_change_type", "") == "delete" else rows.append)(row)
    return rows_of(rows)


def add(server, store, format, owner="a", **keys):
    """Makes a destination that is named after its format, and gives its path."""
    path = f"{owner}/destinations/{format}"
    server.admin.put(f"/recipients/{path}", **store.destination(format, format=format) | keys)
    return path


def delivered(store, format, table=ORDERS):
    folder = store.table(format, table)
    if format == "delta":
        return deltalake_rows(folder)
    if format == "iceberg":
        hint = (folder / "metadata/version-hint.text").read_text()
        opened = StaticTable.from_metadata(f"file://{folder}/metadata/v{hint}.metadata.json")
        return rows_of(opened.scan().to_arrow())
    return batch_rows(folder)


def all_bytes(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for path in files
    )


def rows_for(orders, where, *without):
    rows = deltalake_rows(orders.path, where=where)
    return rows_of([{key: row[key] for key in row.keys() - {*without}} for row in rows])


def in_small_steps():
    """To `prepare` a worker: it stages after each file, and keeps none that is replaced."""
    delivery.STAGING_SECONDS = delivery.RETAINED_SECONDS = 0
    data_files.FILE_BYTES = delta._VERSIONS_PER_CHECKPOINT = 1
