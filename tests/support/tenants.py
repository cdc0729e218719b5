"""A provider whose one live table has all tenants' rows mixed, written by deltalake."""

import pyarrow as pa
import pyarrow.compute as pc
import yaml
from deltalake import DeltaTable, write_deltalake

from sharing_server.tokens.secrets import secret_hash
from tests.support.administered import AdministeredProvider
from tests.support.processes import eventually
from tests.support.rows import rows_of
from tests.support.servers import config_of

BY_TENANT = "tenant = ${recipient.tenant}"
JOBS = {"jobs": {"enabled": True}, "watchIntervalSeconds": 0.05}


def write_recipient(folder, name, **properties):
    """Its token is its name."""
    file = {"version": 1, "shares": ["s"], "properties": properties}
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.yaml").write_text(
        yaml.safe_dump(file | {"tokens": [{"sha256": secret_hash(name)}]})
    )


class Tenants(AdministeredProvider):
    """Shares s.d.t. The recipient rN has the tenant tN, whose emails all say so."""

    def __init__(self, folder, start, database=None, tenants=5):
        super().__init__(folder, start, database)
        self.root, self.tenants, self._next_id = folder / "live", tenants, 0
        self.config["shares"] = config_of({"t": {"location": self.root, "rowFilter": BY_TENANT}})[
            "shares"
        ]
        self.table = self.config["shares"][0]["schemas"][0]["tables"][0]
        self.save(rewriteLocation="copies", maskKey="k" * 32)
        for n in range(tenants):
            self.onboard(n)

    def onboard(self, n):
        write_recipient(self.folder / "recipients", f"r{n}", tenant=f"t{n}")

    def offboard(self, n):
        (self.folder / f"recipients/r{n}.yaml").unlink()

    def append(self, rows=40, tenants=None):
        """Commits one file, with rows of one tenant more than has a recipient."""
        ids = range(self._next_id, self._next_id + rows)
        self._next_id += rows
        owners = [f"t{id % (tenants or self.tenants + 1)}" for id in ids]
        emails = [f"{id}@only-for-{owner}.example" for id, owner in zip(ids, owners, strict=True)]
        data = pa.table({"id": [*ids], "tenant": owners, "email": emails, "amount": [*ids]})
        feed = None if self.root.exists() else {"delta.enableChangeDataFeed": "true"}
        write_deltalake(self.root, data, mode="append", configuration=feed)
        return self.delta.version()

    def update(self, where="id % 3 = 0", **values):
        self.delta.update(values or {"amount": "amount + 1"}, predicate=where)
        return self.delta.version()

    @property
    def delta(self):
        return DeltaTable(self.root)

    def expected(self, n):
        rows = self.delta.to_pyarrow_dataset().to_table(filter=pc.field("tenant") == f"t{n}")
        return rows_of(rows.to_pandas())

    def stored(self, pattern="*"):
        """The objects under rewriteLocation, but for marks."""
        kinds = ("copies", "manifests")
        return {
            path for kind in kinds for path in self.folder.glob(f"copies/v1/*/{kind}/{pattern}")
        }


def job(server, id):
    """A job's status, or {} while there is no such job."""
    return next((each for each in server.admin.items("/jobs") if each["id"] == id), {})


def caught_up(server, version, kinds=("copies", "changes"), table="s.d.t"):
    def has_reached(kind):
        status = job(server, f"{kind}:{table}")
        return (status.get("state"), status.get("version")) == ("idle", version)

    eventually(lambda: all(map(has_reached, kinds)), 90)
