"""A running server, and a recipient's two views of it: the official client and the wire."""

import json
import multiprocessing
import re
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

import delta_sharing
import requests

from tests.support.barrier import with_barrier
from tests.support.processes import Command, eventually
from tests.support.rows import rows_of

TOKEN = "test-token"
ALL_FEATURES = (
    "deletionvectors,columnmapping,timestampntz,typewidening,varianttype,variantshredding"
)
PARQUET = "responseformat=parquet"
DELTA = f"responseformat=delta;readerfeatures={ALL_FEATURES}"
EITHER = f"responseformat=delta,parquet;readerfeatures={ALL_FEATURES}"


def config_of(tables, **settings):
    """`tables` maps a name to a location, or to the keys of a table."""
    entries = [
        {"name": name, "historyShared": True}
        | (table if isinstance(table, dict) else {"location": table})
        for name, table in tables.items()
    ]
    entries = [e | {"location": str(e["location"])} if "location" in e else e for e in entries]
    return {
        "version": 1,
        "host": "127.0.0.1",
        "listen": "127.0.0.1",
        "port": 0,
        "warmTables": False,  # Many tests count what the first request costs.
        "jobs": {"enabled": False},
        "authorization": {"bearerToken": TOKEN},
        "shares": [{"name": "s", "schemas": [{"name": "d", "tables": entries}]}],
        **settings,
    }


class Answer:
    """A reply in either response format."""

    def __init__(self, response):
        self.status = response.status_code
        self.headers = response.headers
        self.text = response.text
        self.lines = [json.loads(line) for line in response.content.splitlines()]

    def all(self, *kinds):
        assert self.status == 200, self.text
        return [line[kind] for line in self.lines for kind in kinds if kind in line]

    def refusal(self, status=400):
        assert self.status == status, self.text
        return self.lines[0]["message"]

    @property
    def version(self):
        assert self.status == 200, self.text
        return int(self.headers["Delta-Table-Version"])

    @property
    def metadata(self):
        first = self.all("metaData")[0]
        return first | first.get("deltaMetadata", {})

    @property
    def end(self):
        return self.lines[-1]["endStreamAction"]

    @property
    def files(self):
        """Each file line, flattened, with its `kind`, `url` and the file's `name`."""
        assert self.status == 200, self.text
        files = []
        for line in self.lines:
            ((kind, file),) = line.items()
            if "deltaSingleAction" in file:
                ((kind, action),) = file["deltaSingleAction"].items()
                file = file | action | {"url": action["path"]}
            if "url" in file:
                name = unquote(urlsplit(file["url"]).path).rpartition("/")[2]
                kind = {"file": "add", "cdf": "cdc"}.get(kind, kind)
                files.append(file | {"kind": kind, "name": name})
        return files

    @property
    def names(self):
        return sorted(file["name"] for file in self.files)

    @property
    def actions(self):
        return sorted((file["version"], file["kind"], file["name"]) for file in self.files)


class Caller:
    """Somebody with an endpoint and a token. Tables are in s.d unless named in full."""

    def __init__(self, endpoint, token, folder):
        self.endpoint, self.token, self.folder = endpoint, token, Path(folder)
        self.headers = {}

    def with_token(self, token):
        return Caller(self.endpoint, token, self.folder)

    def request(self, method, path, capabilities=None, headers=None, **options):
        headers = {
            "Authorization": self.token and f"Bearer {self.token}",
            "delta-sharing-capabilities": capabilities,
            **self.headers,
            **(headers or {}),
        }
        url = self.endpoint + path
        return Answer(requests.request(method, url, headers=headers, timeout=60, **options))

    def get(self, path, **parameters):
        return self.request("GET", path, params=parameters)

    def version(self, table="t", **parameters):
        return self.get(f"{route(table)}/version", **parameters)

    def metadata(self, table="t", capabilities=None, **parameters):
        return self.request("GET", f"{route(table)}/metadata", capabilities, params=parameters)

    def query(self, table="t", capabilities=None, headers=None, **body):
        return self.request("POST", f"{route(table)}/query", capabilities, headers, json=body)

    def changes(self, table="t", capabilities=None, **parameters):
        return self.request("GET", f"{route(table)}/changes", capabilities, params=parameters)

    @property
    def profile(self):
        path = self.folder / f"{urlsplit(self.endpoint).port}-{hash(self.token)}.share"
        profile = {"shareCredentialsVersion": 1, "endpoint": self.endpoint}
        path.write_text(json.dumps(profile | {"bearerToken": self.token}))
        return str(path)

    def url(self, table="t"):
        return f"{self.profile}#{_full_name(table)}"

    def rows(self, table="t", **options):
        return rows_of(delta_sharing.load_as_pandas(self.url(table), **options))

    def change_rows(self, table="t", **options):
        frame = delta_sharing.load_table_changes_as_pandas(self.url(table), **options)
        return rows_of(frame.drop(columns="_commit_timestamp", errors="ignore"))


def audit_records(folder):
    """The records so far. One is written some time after its reply: see `Server.settled`."""
    *whole_lines, _ = (folder / ".sharing-server/audit.jsonl").read_text().split("\n")
    return [json.loads(line) for line in whole_lines]


class Server(Command, Caller):
    starting_seconds = 30

    def __init__(self, arguments, folder, env=None, prepare=None):
        self._barrier, far_end = multiprocessing.Pipe()
        Command.__init__(self, arguments, folder, env, partial(with_barrier, far_end, prepare))
        self.port = int(eventually(self._announcement, self.starting_seconds)[1])
        Caller.__init__(self, f"http://127.0.0.1:{self.port}/delta-sharing", TOKEN, folder)

    def settled(self):
        """Gives a server of one worker, once it has applied its files and written its logs."""
        self._barrier.send(True)
        assert self._barrier.poll(30) and self._barrier.recv(), self.log
        return self

    def audit(self):
        return audit_records(self.folder)

    def audited(self, action):
        return sum(record["action"] == action for record in self.audit())

    def metrics(self):
        port = re.search(r"Metrics are on port (\d+)", self.log)[1]
        return requests.get(f"http://127.0.0.1:{port}/metrics").text

    def metric(self, name):
        lines = self.metrics().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def _announcement(self):
        assert self.process.is_alive(), self.log
        return re.search(r"Serving \S+ on \S+ port (\d+)", self.log)


def route(table):
    return "/shares/{}/schemas/{}/tables/{}".format(*_full_name(table).split("."))


def pages(ask, **fields):
    """Every page of a paged request."""
    answers = [ask(**fields)]
    while token := answers[-1].end.get("nextPageToken"):
        answers.append(ask(**fields, pageToken=token))
    return answers


def _full_name(table):
    return table if "." in table else f"s.d.{table}"
