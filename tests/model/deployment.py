"""A server, its files and its tables, beside the model of them."""

import itertools
import shutil
import tempfile
from pathlib import Path

import yaml
from hypothesis.stateful import RuleBasedStateMachine

from sharing_server.atomic_files import write_atomically
from tests.model.access import Access
from tests.model.choices import (
    FILED,
    FILED_PERSON,
)
from tests.model.crawl import Holder
from tests.model.lake import Table
from tests.support.administered import ADMIN, AdminApi
from tests.support.minio import free_port
from tests.support.processes import run
from tests.support.servers import Server


class Deployment(RuleBasedStateMachine):
    """What all steps work on. `fault` is planted in each process."""

    def __init__(self, fault=None):
        super().__init__()
        self.folder, self.prepare = Path(tempfile.mkdtemp()).resolve(), fault
        self.lake = {name: Table(self.folder / "lake" / name) for name in "abc"}
        self.model, self.numbers, self.port = Access(), itertools.count(), free_port()
        self.holders, self.saved, self.versions_had, self.last_terms = {}, {}, {}, {}
        self.void = {}
        """The deleted shares that a recipient's keys still name, as they last were."""
        self.server = self.last_filed = self.crawled = None
        self.commands = 0

    def teardown(self):
        if self.server:
            self.server.kill()
        shutil.rmtree(self.folder, ignore_errors=True)  # Its jobs may write a moment longer.

    def _deleted(self, place):
        if len(place) == 1:
            self._void(place[0])
        self.model.delete(place)
        if len(place) > 1 and "exempt" in (share := self.model.shares[place[0]]):
            share["exempt"] = [e for e in share["exempt"] if not e.startswith(".".join(place[1:]))]

    def _void(self, share):
        for name, person in self.model.people.items():
            if share in person.keys["shares"] and (share == FILED or name == FILED_PERSON):
                self.void[person.number, share] = self.model.shares[share]

    def _has_returned(self, share):
        for person in self.model.people.values():
            if self.void.get((person.number, share)) == self.model.shares[share]:
                del self.void[person.number, share]
                person.keys["shares"] = sorted({*person.keys["shares"], share})

    def _issued(self, name, profile):
        self.model.people[name].secrets.add(secret := profile["bearerToken"])
        self.holders[secret] = Holder(self.server.endpoint, secret)

    def start(self):
        self.commands += 1
        self._write_config()
        self.server = Server(["serve", "-c", "config.yaml"], self.folder, prepare=self.prepare)
        self.server.admin = self.admin = AdminApi(self.server)

    def _apply_files(self, is_watched=True):
        if not is_watched:
            self.server.kill()
            self.start()
        else:
            self._write_config()
            self.server.settled()

    def _write_config(self):
        shares = [self._as_written((FILED,))] if FILED in self.model.shares else []
        tokens = [{"name": "ops", "token": ADMIN, "role": "admin"}]
        config = {
            "version": 1,
            "host": "127.0.0.1",
            "listen": "127.0.0.1",
            "port": self.port,
            "admin": {"port": 0, "tokens": tokens, "allowedLocations": ["lake"]},
            "limits": {"unauthenticatedPerSecond": 100_000},
            "shares": shares,
        }
        write_atomically(self.folder / "config.yaml", yaml.safe_dump(config))

    def _as_written(self, place):
        keys = self._as_sent(place, self.model.find(place)) | {"name": place[-1]}
        for kind in keys.keys() & {"schemas", "tables"}:
            keys[kind] = [self._as_written((*place, name)) for name in keys[kind]]
        return keys

    def _as_sent(self, place, keys):
        if len(place) == 3:
            return keys | {"location": self.lake[place[2]].location}
        return keys | ({"discover": str(self.folder / "lake")} if keys.get("discover") else {})

    def _run(self, *arguments):
        self.commands += 1
        return run(*arguments, folder=self.folder, prepare=self.prepare)

    def _recipient(self, *arguments):
        command = self._run("recipient", *arguments)
        assert command.status == 0, command.log
        self._apply_files()
        return command.output
