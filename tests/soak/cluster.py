"""Two replicas, MinIO behind a proxy, and the faults that can befall them."""

import itertools
import time
from contextlib import ExitStack

import yaml

from sharing_server.atomic_files import write_atomically
from tests.soak.readers import FILTER
from tests.soak.writer import LOCATION
from tests.support.minio import KEY, SECRET, Minio, free_port
from tests.support.servers import TOKEN, Caller, Server, config_of
from tests.support.store_proxy import StoreProxy

FAULTS = {"drop": 4, "delay": 3, "truncate": 4, "throttle": 3, "reload": 3, "kill": 2, "stop": 1}
"""How often each happens."""


class Replica:
    def __init__(self, folder, is_victim, prepare):
        """Only the victim is ever killed, so that whatever the other leaks adds up."""
        self.is_victim, self.port = is_victim, free_port()
        self.config = folder / f"{self.port}.yaml"
        self.caller = Caller(f"http://127.0.0.1:{self.port}/delta-sharing", TOKEN, folder)
        self._prepare = prepare

    def start(self):
        self.server = Server(["serve", "-c", self.config], self.config.parent, None, self._prepare)

    def kill(self):
        self.server.kill()
        assert "Traceback" not in self.server.log, self.server.log[-5000:]


class Cluster(ExitStack):
    def __init__(self, folder, prepare):
        super().__init__()
        self.minio = Minio(folder)
        self.callback(self.minio.stop)
        self.proxy = StoreProxy(self.minio.endpoint)
        self.callback(self.proxy.stop)
        self.replicas = [Replica(folder, is_victim, prepare) for is_victim in (False, True)]
        self.survivor, self.victim = self.replicas
        self._edits = itertools.count()
        self._configure()
        for replica in self.replicas:
            replica.start()
            self.callback(replica.kill)

    def suffer(self, fault, seconds):
        if fault == "kill":
            self.victim.kill()
        elif fault == "stop":
            self.minio.stop()
        elif fault == "reload":
            self._configure()
            seconds = 1  # For the edit to apply.
        elif fault == "delay":
            self.proxy.latency = seconds / 2
        else:
            self.proxy.fault = fault
        time.sleep(seconds)
        self.proxy.fault, self.proxy.latency = None, 0
        if fault == "kill":
            self.victim.start()
        elif fault == "stop":
            self.minio.start()

    def _configure(self):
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
        for replica in self.replicas:
            config = config_of(
                tables,
                port=replica.port,
                metricsPort=replica.port + 1,
                stateDir=f"state-{replica.port}",
                signingKeys=["k" * 32],
                storage=storage,
                rewriteLocation="s3://lake/copies",
                cacheBytes=(1 << 20) + edit,
                watchIntervalSeconds=0.05,
            )
            write_atomically(replica.config, yaml.safe_dump(config))
