"""Two replicas on PostgreSQL, and on MinIO behind a proxy."""

import itertools
import os
import re
import subprocess
from contextlib import ExitStack, suppress
from functools import partial

import requests
import yaml

from sharing_server.atomic_files import write_atomically
from tests.soak.writer import LOCATION
from tests.support.administered import ADMIN, AdminApi
from tests.support.clock import offset_from
from tests.support.minio import KEY, SECRET, Minio, free_port
from tests.support.postgres import Postgres
from tests.support.servers import TOKEN, Caller, Server, config_of
from tests.support.store_proxy import StoreProxy

FILTER = "n < 50"


def _prepare(clock, bug):
    offset_from(clock)
    # Through another process, the log is kept also while this one cannot write to files.
    os.dup2(subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=2).stdin.fileno(), 2)
    if bug:
        bug()


class Replica:
    def __init__(self, folder, is_victim, bug):
        """Only the victim is ever killed, so that whatever the other leaks adds up."""
        self.is_victim, self.port, self.admin_port = is_victim, free_port(), free_port()
        self.config, self.state = folder / f"{self.port}.yaml", folder / f"state-{self.port}"
        self.clock = folder / f"{self.port}.clock"
        self.caller = Caller(f"http://127.0.0.1:{self.port}/delta-sharing", TOKEN, folder)
        self._prepare = partial(_prepare, self.clock, bug)
        self.step_clock(0)

    def start(self):
        self.server = Server(["serve", "-c", self.config], self.config.parent, None, self._prepare)
        self.admin = AdminApi(self.server)

    def kill(self):
        self.server.kill()
        _, found, rest = self.server.log.partition("Traceback")
        assert not found, rest[:5000]

    def step_clock(self, seconds):
        write_atomically(self.clock, str(seconds))

    def metric(self, name):
        text = requests.get(f"http://127.0.0.1:{self.port + 1}/metrics").text
        return float(re.search(f"^{name} (.*)", text, re.MULTILINE)[1])

    def state_bytes(self):
        """Without the audit log, which is meant to grow."""
        total = 0
        for folder, _, names in os.walk(self.state):
            for name in set(names) - {"audit.jsonl"}:
                with suppress(FileNotFoundError):
                    total += os.path.getsize(os.path.join(folder, name))
        return total


class Cluster(ExitStack):
    def __init__(self, folder, bug):
        super().__init__()
        with ExitStack() as unless_started:
            unless_started.push(self)
            self._start(folder, bug)
            unless_started.pop_all()

    def _start(self, folder, bug):
        self.minio = Minio(folder)
        self.callback(self.minio.stop)
        self.proxy = StoreProxy(self.minio.endpoint)
        self.callback(self.proxy.stop)
        self.postgres = Postgres()
        self.callback(self.postgres.remove)
        self.outages = []
        """When the database stopped, and when it was back."""
        self.replicas = [Replica(folder, is_victim, bug) for is_victim in (False, True)]
        self.survivor, self.victim = self.replicas
        self._edits, self._database, self._copies = (
            itertools.count(),
            self.postgres.new_database(),
            folder / "data/lake/copies",
        )
        self.configure()
        for replica in self.replicas:
            replica.start()
            self.callback(replica.kill)

    def copies(self):
        """MinIO keeps a folder for each object."""
        return sum("xl.meta" in names for _, _, names in os.walk(self._copies))

    def configure(self):
        """Every fourth edit is to `storage`, after which a replica loads everything anew."""
        edit = next(self._edits)
        store = {
            "endpoint": self.proxy.endpoint,
            "options": {"access_key_id": KEY, "secret_access_key": SECRET},
        }
        storage = [
            {"prefix": LOCATION, "publicEndpoint": self.minio.endpoint, **store},
            {"prefix": "s3://lake/copies", "proxy": True, **store},
            {"prefix": f"s3://unused-{edit // 4}", **store},
        ]
        tables = {"whole": LOCATION, "part": {"location": LOCATION, "rowFilter": FILTER}}
        admin = {
            "tokens": [{"name": "soak", "token": ADMIN, "role": "admin"}],
            "allowedLocations": LOCATION,
        }
        for replica in self.replicas:
            config = config_of(
                tables,
                port=replica.port,
                metricsPort=replica.port + 1,
                admin=admin | {"port": replica.admin_port},
                database=self._database,
                stateDir=str(replica.state),
                signingKeys=["k" * 32],
                storage=storage,
                rewriteLocation="s3://lake/copies",
                cacheBytes=(1 << 20) + edit,
                indexBytes=256 << 10,
                watchIntervalSeconds=0.05,
                limits={"unauthenticatedPerSecond": 1000},
            )
            write_atomically(replica.config, yaml.safe_dump(config))
