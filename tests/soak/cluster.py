"""Two replicas and their workers, on PostgreSQL and on MinIO, each behind a proxy."""

import itertools
import os
import re
import subprocess
import threading
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace

import requests
import yaml

from sharing_server.atomic_files import write_atomically
from sharing_server.jobs.job import replica_name
from tests.soak.thread_count import name_threads_for_linux
from tests.soak.writer import LOCATION
from tests.support.administered import ADMIN, AdminApi
from tests.support.clock import offset_from
from tests.support.iceberg_sources import IcebergLake, in_catalog
from tests.support.minio import KEY, SECRET, Minio, free_port
from tests.support.postgres import Postgres
from tests.support.processes import Command
from tests.support.servers import TOKEN, Caller, Server, config_of
from tests.support.store_proxy import StoreProxy
from tests.support.views import view_of

FILTER = "n < 50"
_STALL_SECONDS = 20
_OF_A_TENANT = {"location": LOCATION, "rowFilter": "tenant = ${recipient.tenant}"}


def _prepare(clock, bug):
    name_threads_for_linux()
    offset_from(clock)
    # Through another process, the log is kept also while this one cannot write to files.
    os.dup2(subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=2).stdin.fileno(), 2)
    if bug:
        bug()


class _PatientServer(Server):
    starting_seconds = 180  # It waits for the database.


class Replica:
    def __init__(self, folder, is_victim, bug):
        """Only the victim is ever killed, so that whatever the other leaks adds up."""
        self.is_victim, self.port, self.admin_port = is_victim, free_port(), free_port()
        self.config, self.state = folder / f"{self.port}.yaml", folder / f"state-{self.port}"
        self.clock = folder / f"{self.port}.clock"
        self.caller = Caller(f"http://127.0.0.1:{self.port}/delta-sharing", TOKEN, folder)
        self._prepare = partial(_prepare, self.clock, bug)
        self.tracebacks = []
        self.step_clock(0)

    def start(self):
        self.server = _PatientServer(
            ["serve", "-c", self.config], self.config.parent, None, self._prepare
        )
        self.admin = AdminApi(self.server)

    def start_worker(self):
        self.worker = Command(["work", "-c", self.config], self.config.parent, None, self._prepare)

    def kill(self):
        self._kill(self.server)

    def kill_worker(self):
        self._kill(self.worker)

    def _kill(self, command):
        command.kill()
        before, found, rest = command.log.partition("Traceback")
        if found:
            self.tracebacks.append(before[-300:] + found + rest[:3000])

    def is_named_by(self, worker):
        return worker.startswith(f"{replica_name(SimpleNamespace(state_dir=self.state))}/")

    def step_clock(self, seconds):
        write_atomically(self.clock, str(seconds))

    def require_no_stall(self):
        """`/healthz` waits for nothing but the event loop."""
        try:
            requests.get(f"http://127.0.0.1:{self.port}/healthz", timeout=_STALL_SECONDS)
        except requests.Timeout:
            raise AssertionError("something holds the replica's event loop") from None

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
    def __init__(self, folder, bug, *, has_jobs, has_a_small_disk):
        """With jobs, it also shares tenants' slices, a view and an Iceberg table."""
        super().__init__()
        self.has_jobs, self.has_a_small_disk = has_jobs, has_a_small_disk
        self.is_in_a_lull = False
        self.victim_lock = threading.Lock()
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
        self.iceberg = IcebergLake(folder / "iceberg") if self.has_jobs else None
        for replica in self.replicas:
            replica.link = StoreProxy(self._database)
            self.callback(replica.link.stop)
        if self.has_a_small_disk:
            self.victim.state.mkdir()
            mount = ["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", self.victim.state]
            subprocess.run(mount, check=True)
            self.callback(subprocess.run, ["umount", "--lazy", self.victim.state], check=True)
        self.configure()
        for replica in self.replicas:
            replica.start()
            self.callback(replica.kill)
            if self.has_jobs:
                replica.start_worker()
                self.callback(replica.kill_worker)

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
            link = replica.link.endpoint.removeprefix("http://")
            config = config_of(
                tables,
                port=replica.port,
                metricsPort=replica.port + 1,
                admin=admin | {"port": replica.admin_port},
                database=re.sub("@[^/]+", f"@{link}", self._database),
                stateDir=str(replica.state),
                signingKeys=["k" * 32],
                storage=storage,
                rewriteLocation="s3://lake/copies",
                cacheBytes=(1 << 20) + edit,
                indexBytes=256 << 10,
                watchIntervalSeconds=0.05,
                limits={"unauthenticatedPerSecond": 1000},
            )
            if self.has_jobs:
                config = self._with_jobs(config)
            write_atomically(replica.config, yaml.safe_dump(config))

    def _with_jobs(self, config):
        tables = {
            "slice": _OF_A_TENANT,
            "hashed": _OF_A_TENANT | {"maskColumns": {"tenant": "hash"}},
            "view": view_of(f"SELECT id, n FROM t WHERE {FILTER}", {"t": LOCATION}, refresh="3s"),
            "iceberg": in_catalog(),
        }
        (share,) = config_of(tables)["shares"]
        exempt = {"name": "tenants", "exempt": ["d.view", "d.iceberg"]}
        return (
            config
            | self.iceberg.settings
            | {
                "shares": [*config["shares"], share | exempt],
                "maskKey": "m" * 32,
                "jobs": {"enabled": False, "leaseSeconds": 2},
                "outbound": {"allowedNetworks": ["127.0.0.1/32"]},
            }
        )
