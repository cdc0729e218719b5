"""An operator's folder: a config, its recipients, and a table that tenants share."""

import json

import yaml

from tests.support.logs import Log, field, metadata, protocol
from tests.support.processes import run
from tests.support.servers import audit_records, config_of

BY_TENANT = {"tenant": "${recipient.tenant}"}


class Provider:
    """Shares s.d.t sliced by tenant, where tenant n has the ids n1 and n2, and other.d.t whole."""

    def __init__(self, folder, start):
        self.folder, self._start = folder, start
        self.path = folder / "config.yaml"
        columns = field("id", "long"), field("tenant", "integer")
        self.log = Log(folder / "t", protocol(), metadata(*columns, partition_by=["tenant"]))
        for id in (1, 2):
            self.log.commit(*(self.file(tenant, 10 * tenant + id) for tenant in (1, 2)))
        self.config = config_of({"t": {"location": self.log, "partitionFilter": BY_TENANT}})
        del self.config["authorization"]
        (whole,) = config_of({"t": self.log})["shares"]
        self.config["shares"].append(whole | {"name": "other"})
        self.table = self.config["shares"][0]["schemas"][0]["tables"][0]
        self.save()

    def file(self, tenant, id):
        return self.log.data(f"tenant={tenant}/{id}", {"tenant": str(tenant)}, id=[id])

    def save(self, **settings):
        self.config.update(settings)
        self.path.write_text(yaml.safe_dump(self.config))

    def serve(self, *flags, **settings):
        self.save(**settings)
        return self._start("serve", "-c", self.path, *flags)

    def recipient(self, *arguments, **options):
        return run("recipient", *arguments, folder=self.folder, **options)

    def issue(self, *arguments, **options):
        """Runs `recipient add` or `rotate`, and gives the secret."""
        command = self.recipient(*arguments, "--profile-out", "-", **options)
        assert command.status == 0, command.log
        profile = json.loads(command.output)
        return profile.get("bearerToken") or profile["clientSecret"]

    def add(self, name, tenant, *flags):
        return self.issue("add", name, "--share", "s", "--property", f"tenant={tenant}", *flags)

    def audit(self):
        return audit_records(self.folder)
