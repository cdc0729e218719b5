"""Recipients that check every answer. A step ends well, or in TryAgain, or in an AssertionError."""

import io
import json
from collections import Counter
from contextlib import contextmanager

import pyarrow.parquet as pq
import requests

from tests.soak.writer import bag
from tests.support.servers import DELTA, PARQUET, pages

FILTER = "n < 50"
_SIGNS = {"add": 1, "insert": 1, "update_postimage": 1}


class TryAgain(Exception):
    """The request failed, and said so."""


class Reader:
    def __init__(self, replicas, writer, random, table):
        self.replicas, self.writer, self.random, self.table = replicas, writer, random, table

    def expected(self, version):
        rows = self.writer.truth[version]
        return rows if self.table == "whole" else Counter(row for row in rows if row[1] < 50)

    def ask(self, route, *arguments, oldest=None, **fields):
        """Of any replica. `oldest` is the oldest version that the request needs."""
        replica = self.random.choice(self.replicas)
        with _may_be_cut(replica.is_victim):
            answer = getattr(replica.caller, route)(self.table, *arguments, **fields)
        if answer.status == 200:
            return answer
        error = answer.lines[0]
        assert error["errorCode"] and error["requestId"] in error["message"], answer.text
        is_gone = oldest is not None and oldest <= self.writer.oldest
        if answer.status == 400 and is_gone and "no longer in the table's log" in answer.text:
            raise TryAgain("400, cleaned up")
        assert answer.status == 503, f"a passing fault was taken for a lasting one: {answer.text}"
        raise TryAgain("503")

    def all_pages(self, route, **fields):
        format = self.random.choice([PARQUET, DELTA])
        if (size := self.random.choice([None, 2, 5])) is None:
            return [self.ask(route, format, **fields)]
        return pages(lambda **more: self.ask(route, format, **more), maxFiles=size, **fields)

    def download(self, file):
        with _may_be_cut(True):
            reply = requests.get(file["url"], timeout=60)
        if reply.status_code == 503:
            raise TryAgain("503")
        assert reply.status_code == 200, reply.text
        assert len(reply.content) == file["size"], "a file arrived short, and nothing said so"
        return pq.read_table(io.BytesIO(reply.content))


class SnapshotReader(Reader):
    def step(self):
        latest = self.writer.published
        version = self.random.choice([None, None, max(0, latest - self.random.randrange(45))])
        least_id = self.random.choice([0, max(self.writer.truth[latest])[0] - 20])
        hints = [f"id >= {least_id}"] if least_id else None
        oldest = latest if version is None else version
        answers = self.all_pages("query", version=version, predicateHints=hints, oldest=oldest)

        (named,) = {answer.version for answer in answers}
        assert version in (None, named), f"version {named} was given for {version}"
        assert named >= oldest, f"stale: version {named} was given after {latest} had landed"
        rows = sum((bag(self.download(f)) for a in answers for f in a.files), Counter())
        expected = self.expected(named)
        wanted = Counter(row for row in expected if row[0] >= least_id)
        assert wanted <= rows <= expected, f"wrong rows at version {named}"


class StreamReader(Reader):
    """Follows the change feed, or with the route `query` the files that come and go."""

    def __init__(self, route, *arguments):
        super().__init__(*arguments)
        self.route, self.version, self.rows = route, -1, Counter()

    def step(self):
        landed, first = self.writer.published, self.version + 1
        waiting = {"waitAfterVersion": self.version, "timeoutSeconds": 0.3}
        latest = self.ask("version", **self.random.choice([{}, waiting])).version
        assert latest >= landed, f"stale: version {latest} was given after {landed} had landed"
        if (last := min(latest, first + self.random.randrange(20))) < first:
            return
        answers = self.all_pages(self.route, startingVersion=first, endingVersion=last)
        files = [file for answer in answers for file in answer.files]
        assert all(first <= file["version"] <= last for file in files), "a stray version"

        rows = self.rows.copy()
        for version in range(first, last + 1):
            for file in (file for file in files if file["version"] == version):
                self._apply(file, rows)
            assert rows == self.expected(version), f"wrong rows in the changes of {version}"
        self.version, self.rows = last, +rows

    def _apply(self, file, rows):
        for row in self.download(file).to_pylist():
            kind = row["_change_type"] if file["kind"] == "cdc" else file["kind"]
            rows[row["id"], row["n"]] += _SIGNS.get(kind, -1)


@contextmanager
def _may_be_cut(is_excused):
    try:
        yield
    except (requests.RequestException, json.JSONDecodeError) as error:
        assert is_excused, f"a running replica gave no answer: {error!r}"
        raise TryAgain("cut") from None
