"""Recipients that hold every answer to the model. A step gives its outcome, or fails."""

import time
from collections import Counter
from contextlib import suppress

from deltalake.exceptions import DeltaError

from tests.soak.admin import TABLE, under
from tests.soak.doors import CUT, Doors, Refused
from tests.support.rows import deltalake_rows
from tests.support.servers import TOKEN

RIGHT = "right"
_STALE_COPY_SECONDS = 60  # As docs/erasure.md states.
_SIGNS = {"add": 1, "insert": 1, "update_postimage": 1}


class Reader:
    def __init__(self, soak, name):
        self.name, self.random = name, soak.random(name)
        self.replicas, self.writer, self.admin = soak.cluster.replicas, soak.writer, soak.admin

    def is_up_to_date(self):
        """Whether it has all that the writers have written, if it is of a kind that keeps up."""
        return True

    def excuse(self, refusal, start, oldest):
        """Why a recipient that has access may be refused. `oldest` is the first version needed."""
        if refusal.status in (CUT, 503):
            return str(refusal.status)
        if refusal.status in (400, 404) and oldest <= self.writer.oldest:
            return "cleaned up"
        if (refusal.status == 404 or "is gone" in refusal.text) and any(
            end + _STALE_COPY_SECONDS > start for _, end in self.admin.purges[-9:]
        ):
            return "purged"
        raise AssertionError(
            f"{self.name}: refused for no lasting cause: {refusal.status} {refusal.text}"
        )


class SnapshotReader(Reader):
    """The tenant, whose secret, grant and policy keep changing. Its name is that of a door."""

    def step(self):
        start, landed, random = time.monotonic(), self.writer.published, self.random
        tokens = [*dict.fromkeys(each.token for each in self.admin.timeline[-9:])]
        token = random.choice(tokens[-2:] if random.random() < 0.2 else tokens[-1:])
        version, hints, least_id = None, {}, 0
        if self.name in ("sharing", "export") and random.random() < 0.3:
            version = max(1, landed - random.randrange(45))
        if self.name == "sharing" and random.random() < 0.3:
            least_id = max(self.writer.truth[landed])[0] - 20
            hints = {"predicateHints": [f"id >= {least_id}"]}
        oldest = landed if version is None else version
        try:
            named, rows = getattr(Doors(self.replicas, random, token, TABLE), self.name)(
                version, **hints
            )
        except Refused as refusal:
            possible = self.admin.possible(start)
            if refusal.status in (400, 401, 403, 404, 416) and (
                possible[1:] or not self._opens(possible[0], token)
            ):
                return "access ended or changed"
            return self.excuse(refusal, start, oldest)

        assert version in (None, named), f"{self.name}: version {named} was given for {version}"
        assert named >= oldest, f"{self.name}: stale: version {named} after {landed} had landed"
        policies = [each for each in self.admin.possible(start) if self._opens(each, token)]
        assert policies, f"{self.name}: a leak: a revoked recipient read after the stated delay"
        truth = self.writer.truth[named]
        for expected in (view for each in policies for view in each.shown(named, truth)):
            if Counter(row for row in expected if row[0] >= least_id) <= rows <= expected:
                return RIGHT
        raise AssertionError(f"{self.name}: wrong rows at version {named} under {policies}: {rows}")

    def _opens(self, access, token):
        return access.is_granted and access.token == token


class StreamReader(Reader):
    """Follows the change feed, or with the method `query` the files that come and go."""

    def __init__(self, soak, method, table, token=TOKEN):
        super().__init__(soak, f"{method} of {table}")
        self.method, self.table, self.version, self.rows = method, table, -1, Counter()
        self.doors = Doors(self.replicas, self.random, token, table)

    def expected(self, version):
        return under("whole" if self.table == "whole" else "low", self.writer.truth[version])

    def step(self):
        start, first = time.monotonic(), self.version + 1
        try:
            self._read_from(first)
        except Refused as refusal:
            return self.excuse(refusal, start, float("inf"))
        return RIGHT

    def _read_from(self, first):
        landed, waiting = (
            self.writer.published,
            {"waitAfterVersion": self.version, "timeoutSeconds": 0.3},
        )
        latest = self.doors.ask("version", self.table, **self.random.choice([{}, waiting])).version
        assert latest >= landed, f"stale: version {latest} was given after {landed} had landed"
        if (last := min(latest, first + self.random.randrange(20))) < first:
            return
        answers = self.doors.all_pages(self.method, startingVersion=first, endingVersion=last)
        files = [file for answer in answers for file in answer.files]
        assert all(first <= file["version"] <= last for file in files), "a stray version"
        for version in range(first, last + 1):
            rows = self.rows.copy()
            for file in (file for file in files if file["version"] == version):
                for row in self.doors.rows_in(file).to_pylist():
                    kind = row["_change_type"] if file["kind"] == "cdc" else file["kind"]
                    rows[row["id"], row["n"]] += _SIGNS.get(kind, -1)
            expected = self.expected(version)
            assert rows == expected, f"{self.name}: wrong rows in the changes of {version}"
            self.version, self.rows = version, +rows


class MirrorReader(Reader):
    """What `follow` keeps is always one version of the table, and never goes back."""

    def __init__(self, soak, folder):
        super().__init__(soak, "follow")
        self.folder, self.version = folder, 0

    def step(self):
        time.sleep(1)
        with suppress(DeltaError):  # There is no table yet.
            rows = rows_in(self.folder)
            assert rows in self.writer.truth[self.version :], f"wrong rows in the mirror: {rows}"
            self.version = self.writer.truth.index(rows, self.version)
            return RIGHT
        return "not begun"


def rows_in(folder):
    return Counter((row["id"], row["n"]) for row in deltalake_rows(folder))
