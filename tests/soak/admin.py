"""An admin who keeps changing one recipient's access, and knows what may be in force when."""

import itertools
import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace

import requests

from sharing_server.tokens.secrets import new_secret, secret_hash
from tests.soak.writer import LOCATION
from tests.support.administered import table_path

TABLE = "moving.d.t"
STATED_DELAY_SECONDS = 2
_PURGE_SECONDS = 150
HIDDEN = "hidden"
POLICIES = {
    "whole": ({}, lambda id, n: (id, n)),
    "low": ({"rowFilter": "n < 50"}, lambda id, n: n < 50 and (id, n)),
    "high": ({"rowFilter": "n >= 50"}, lambda id, n: n >= 50 and (id, n)),
    "hidden": ({"hideColumns": "n"}, lambda id, n: (id, HIDDEN)),
    "blank": ({"maskColumns": {"n": "blank"}}, lambda id, n: (id, None)),
}
"""Each one's keys, and what it makes of a row."""


def under(policy, rows):
    return Counter(filter(None, (POLICIES[policy][1](*row) for row in rows)))


@dataclass
class Access:
    """What one change left the tenant with. Times are the monotonic clock's."""

    token: str = field(repr=False)
    is_granted: bool
    policy: str
    sent: float = -math.inf
    acknowledged: float = math.inf
    released_at: int | None = 0
    """The first version that shows n, which the server fills in. None until it has answered."""

    def shown(self, version, rows):
        """Gives what a version's rows may look like."""
        late, since = under(self.policy, rows), self.released_at
        early = Counter((id, HIDDEN) for id, _ in late.elements())
        return [early, late] if since is None else [early if version < since else late]


class Admin:
    def __init__(self, cluster, random):
        self._cluster, self._random = cluster, random
        self.done, self.purges, self._next_purge = Counter(), [], time.monotonic() + 20
        first, api = Access(new_secret(), True, "whole"), cluster.survivor.admin
        api.put("/shares/moving")
        api.put(table_path(TABLE), **self._table(first))
        api.put("/recipients/tenant", shares=["moving"])
        api.post("/recipients/tenant/rotate", secret=first.token)
        self.timeline = [replace(first, acknowledged=time.monotonic())]
        self._require_everywhere()

    def possible(self, start):
        """All that may have been in force on some replica at some time since then."""
        found = []
        for access in reversed(self.timeline[:]):
            found.append(access)
            if self._deadline(access) < start:
                return found
        return found

    def step(self):
        now = self.timeline[-1]
        kind = (
            self._random.choice(["policy", "policy", "revoke", "rotate"])
            if now.is_granted
            else "grant"
        )
        if now.is_granted and time.monotonic() > self._next_purge:
            kind, self._next_purge = "purge", time.monotonic() + _PURGE_SECONDS
        self.done[kind] += 1
        if kind == "purge":
            return self._purge()
        change = {
            "policy": {"policy": self._random.choice(sorted(POLICIES.keys() - {now.policy}))},
            "rotate": {"token": new_secret()},
        }.get(kind, {"is_granted": kind == "grant"})
        self.timeline.append(
            new := replace(now, **change, sent=time.monotonic(), acknowledged=math.inf)
        )
        if kind == "policy":
            new.released_at = None
            reply = self._insist("PUT", f"{table_path(TABLE)}?widen=true", self._table(new))
            release = reply.json().get("columnsSince", {}).get("n", 0)
            new.released_at = release["version"] if isinstance(release, dict) else release
        elif kind == "rotate":
            self._insist("POST", "/recipients/tenant/rotate", {"secret": new.token, "grace": 0})
        else:
            self._insist("PUT", "/recipients/tenant", {"shares": ["moving"] * new.is_granted})
        new.acknowledged = time.monotonic()
        self._require_everywhere()
        # A change that is soon undone would not show whether it holds after the stated delay.
        time.sleep(self._random.choice([0, 1, 4, 8]))

    def _purge(self):
        """After some tries that may fail halfway it gets a lull, or copies would pile up."""
        self.purges.append(span := [time.monotonic(), math.inf])
        request = "POST", f"{table_path(TABLE)}/purge", None
        if self._insist(*request, attempts=range(2)) is None:
            self._cluster.is_in_a_lull = True
            self._insist(*request)
            self._cluster.is_in_a_lull = False
        span[1] = time.monotonic()

    def _deadline(self, access):
        """No replica can learn of a change while the database is away."""
        deadline = access.acknowledged + STATED_DELAY_SECONDS
        for stopped, back in self._cluster.outages[:]:
            if stopped <= deadline and back >= access.sent:
                deadline = max(deadline, back + STATED_DELAY_SECONDS)
        return deadline

    def _insist(self, method, path, body, attempts=None):
        """A change that got no answer may have been stored, so it is repeated until one comes."""
        for _ in attempts or itertools.count():
            reply = self._ask(self._random.choice(self._cluster.replicas), method, path, body)
            if reply is not None and reply.status_code != 503:
                assert reply.ok or "has that token already" in reply.text, reply.text
                return reply
            time.sleep(0.1)

    def _require_everywhere(self):
        access = self.timeline[-1]
        wanted = access.policy, access.is_granted, [secret_hash(access.token)[:12]]
        for replica in self._cluster.replicas:
            while True:
                asked = time.monotonic()
                replies = [
                    self._ask(replica, "GET", path)
                    for path in (table_path(TABLE), "/recipients/tenant")
                ]
                if all(replies):
                    table, tenant = (reply.json() for reply in replies)
                    if (
                        table["comment"],
                        bool(tenant["shares"]),
                        [s["id"] for s in tenant["secrets"]],
                    ) == wanted:
                        break
                    assert asked < self._deadline(access), "an acknowledged change was lost"
                time.sleep(0.1)

    def _ask(self, replica, *request):
        try:
            return replica.admin.request(*request)
        except requests.RequestException as error:
            is_at_work = request[1].endswith("/purge") and isinstance(error, requests.ReadTimeout)
            assert replica.is_victim or is_at_work, "a running replica gave no answer"

    def _table(self, access):
        keys = {"location": LOCATION, "comment": access.policy, "historyShared": True}
        return keys | POLICIES[access.policy][0]
