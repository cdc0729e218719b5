"""Tenants, who get what jobs make: slices, a view, an Iceberg table, calls and deliveries."""

import json
import time
from collections import Counter
from datetime import UTC, datetime

from standardwebhooks import Webhook

from sharing_server.tokens.secrets import new_secret
from tests.soak.admin import under
from tests.soak.doors import Doors, Refused, bag, read_apart
from tests.soak.readers import RIGHT, Reader, StreamReader
from tests.soak.writer import tenant_of
from tests.support.minio import KEY, SECRET
from tests.support.push import Receiver

SLICE = "tenants.d.slice"


def rows_of_tenant(tenant, rows):
    return Counter(row for row in rows if tenant_of(row[0]) == tenant)


def onboard(cluster, tenant):
    """Gives the new recipient's token."""
    api, token = cluster.survivor.admin, new_secret()
    api.put(f"/recipients/t{tenant}", shares=["tenants"], properties={"tenant": tenant})
    api.post(f"/recipients/t{tenant}/rotate", secret=token)
    return token


def readers_for_jobs(soak):
    tokens = [onboard(soak.cluster, tenant) for tenant in range(3)]
    pushed = [WebhookReader(soak, 0), DestinationReader(soak, 1)]
    time.sleep(2)  # The delay within which every replica knows them.
    return [
        TenantStream(soak, "changes", "slice", 0, tokens[0]),
        TenantStream(soak, "query", "hashed", 1, tokens[1]),
        TenantSnapshots(soak, 2, tokens[2]),
        ViewReader(soak, tokens[0]),
        IcebergReader(soak, tokens[0]),
        *pushed,
    ]


class TenantStream(StreamReader):
    """Follows one tenant's rows, and passes over the versions that a long poll says it may."""

    def __init__(self, soak, method, table, tenant, token):
        super().__init__(soak, method, f"tenants.d.{table}", token)
        self._tenant = tenant

    def expected(self, version):
        return rows_of_tenant(self._tenant, self.writer.truth[version])

    def _read_from(self, first):
        if self.method == "changes":
            waiting = {"waitAfterVersion": self.version, "timeoutSeconds": 0.5}
            reply = self.doors.ask("version", self.table, ownChangesOnly="true", **waiting)
            for version in range(first, int(reply.headers.get("Unchanged-Until", -1)) + 1):
                assert self.expected(version) == self.rows, f"missing rows: {version} was passed"
                self.version = version
        super()._read_from(self.version + 1)


class TenantSnapshots(Reader):
    def __init__(self, soak, tenant, token):
        super().__init__(soak, "slices")
        self._tenant, self._token = tenant, token

    def step(self):
        start, landed = time.monotonic(), self.writer.published
        table = self.random.choice([SLICE, "tenants.d.hashed"])
        door = self.random.choice(["sharing", "iceberg", "export"])
        try:
            named, rows = getattr(Doors(self.replicas, self.random, self._token, table), door)(None)
        except Refused as refusal:
            return self.excuse(refusal, start, landed)
        assert named >= landed, f"slices: stale: version {named} after {landed} had landed"
        expected = rows_of_tenant(self._tenant, self.writer.truth[named])
        assert rows == expected, f"slices: wrong rows at version {named}: {rows}"
        return RIGHT


class _DerivedReader(Reader):
    """Each version has the rows of one state of the source, no older than the last, for good."""

    def __init__(self, soak, name, token):
        super().__init__(soak, name)
        self._doors = Doors(self.replicas, self.random, token, f"tenants.d.{name}")
        self._version, self._rows, self.state = -1, Counter(), 0

    def step(self):
        start, least = time.monotonic(), self.least_state()
        try:
            version, rows = self._doors.sharing(None)
            if 0 <= self._version < version:
                self._require_changes_lead_to(version, rows)
        except Refused as refusal:
            if refusal.status == 400 and self.admin.purges:  # A purge ends a view's past.
                self._version = -1
                return "purged"
            return self.excuse(refusal, start, float("inf"))
        assert version >= self._version, f"{self.name}: stale: it went back to version {version}"
        assert version > self._version or rows == self._rows, f"{self.name}: wrong rows: other ones"
        states = self.states()
        assert rows in states[least:], f"{self.name}: stale or wrong rows in {version}: {rows}"
        self._version, self._rows, self.state = version, rows, states.index(rows, least)
        return RIGHT

    def _require_changes_lead_to(self, version, rows):
        bounds = {"startingVersion": self._version + 1, "endingVersion": version}
        found = self._rows.copy()
        for answer in self._doors.all_pages("query", **bounds):
            for file in answer.files:
                change = found.update if file["kind"] == "add" else found.subtract
                change(bag(self._doors.rows_in(file)))
        assert found == rows, f"{self.name}: wrong rows in the changes up to {version}"

    def is_up_to_date(self):
        return self._rows == self.states()[-1]


class ViewReader(_DerivedReader):
    def __init__(self, soak, token):
        super().__init__(soak, "view", token)
        self._states = []

    def least_state(self):
        return self.state

    def states(self):
        self._states += (under("low", rows) for rows in self.writer.truth[len(self._states) :])
        return self._states


class IcebergReader(_DerivedReader):
    def __init__(self, soak, token):
        super().__init__(soak, "iceberg", token)
        self.name, self._source = "iceberg source", soak.iceberg_writer

    def least_state(self):
        return max(self.state, self._source.published)

    def states(self):
        return self._source.truth


class WebhookReader(Reader):
    """Calls are signed, and none is missed. Only a frozen worker repeats an older one."""

    def __init__(self, soak, tenant):
        super().__init__(soak, "webhook")
        self._tenant, self._receiver, self._told = tenant, Receiver(), -1
        soak.cluster.callback(self._receiver.stop)
        self._secret = soak.cluster.survivor.admin.put(
            f"/recipients/t{tenant}/webhooks/hook", url=f"{self._receiver.url}/hook", tables=[SLICE]
        )["secret"]

    def step(self):
        if not self._receiver.calls:
            return "no call"
        _, _, headers, body = self._receiver.calls.pop(0)
        # The workers' clocks are stepped, so the signature is checked without its time.
        moment = datetime.fromtimestamp(int(headers["webhook-timestamp"]), UTC)
        signed = Webhook(self._secret).sign(headers["webhook-id"], moment, body.decode())
        assert signed in headers["webhook-signature"].split(), "a call is not signed"
        version = json.loads(body)["data"]["version"]
        assert version < len(self.writer.truth), "a call names a version that does not exist"
        self._told = max(self._told, version)
        return RIGHT

    def is_up_to_date(self):
        since = (rows_of_tenant(self._tenant, rows) for rows in self.writer.truth[self._told :])
        return self._told >= 0 and len({frozenset(rows) for rows in since}) == 1


class DestinationReader(Reader):
    """The delivered table is always the tenant's rows of one version, and never goes back."""

    def __init__(self, soak, tenant):
        super().__init__(soak, "destination")
        self._tenant, self._minio, self._state, self._rows = tenant, soak.cluster.minio, 0, None
        soak.cluster.survivor.admin.put(
            f"/recipients/t{tenant}/destinations/lake",
            location="s3://lake/delivered",
            endpoint=soak.cluster.proxy.endpoint,
            options={"access_key_id": KEY, "secret_access_key": SECRET},
            tables=[SLICE],
            every="1s",
        )

    def step(self):
        time.sleep(1)
        path = f"s3://lake/delivered/{SLICE.replace('.', '/')}"
        try:
            _, rows = read_apart(path, self._minio.deltalake_options)
        except Refused:
            return "not readable"
        states = [rows_of_tenant(self._tenant, each) for each in self.writer.truth[self._state :]]
        assert rows in states, f"wrong rows at the destination: {rows}"
        self._state, self._rows = self._state + states.index(rows), rows
        return RIGHT

    def is_up_to_date(self):
        return self._rows == rows_of_tenant(self._tenant, self.writer.truth[-1])
