"""Spark reads and streams a whole table, a tenant's slice and a view, while jobs keep them up.

The expected rows are Spark's own, from the source table and without the server.
"""

import pytest

from tests.spark.connector.recipient import Sink, SparkRecipient, both_formats
from tests.spark.tables import collected
from tests.support.processes import eventually
from tests.support.tenants import JOBS, write_recipient
from tests.support.views import view_of

FEED = {"readChangeFeed": True}
BY_AREA = {"rowFilter": "area = ${recipient.area}"}
DOUBLED = "SELECT id, area, n * 2 AS doubled FROM source WHERE id <> 6"


class Shared:
    """One way of sharing a source table, and what the recipient must get of it."""

    def __init__(self, kind, source):
        self.is_sliced, self.is_view = "slice" in kind, "view" in kind
        keys = view_of(DOUBLED, {"source": source}) if self.is_view else {"location": source}
        self.keys = keys | (BY_AREA if self.is_sliced else {})

    def of(self, frame):
        if self.is_view:
            frame = frame.where("id <> 6").withColumn("doubled", frame.n * 2).drop("n")
        return frame.where("area = 'north'") if self.is_sliced else frame

    def changes_of(self, frame):
        """Only a whole table has updates, and a view has its own versions and times."""
        if self.is_sliced or self.is_view:
            frame = frame.replace({"update_preimage": "delete", "update_postimage": "insert"})
        return self.comparable(collected(self.of(frame)))

    def comparable(self, rows):
        own = {"_commit_version", "_commit_timestamp"} if self.is_view else set()
        return sorted(({k: v for k, v in row.items() if k not in own} for row in rows), key=repr)


@both_formats
@pytest.mark.parametrize("kind", ["table", "slice", "view", "slice of a view"])
def test_batches_and_streams_across_commits_and_a_restart(table, serve, tmp_path, kind, format):
    modern = {"enableDeletionVectors": "true", "columnMapping_mode": "name"}
    table.create(**(modern if format == "delta" else {}))
    table.append(0, 12, files=2)
    shared, appended, changed = Shared(kind, table), Sink(), Sink()
    write_recipient(tmp_path / "recipients", "acme", area="north")
    write_recipient(tmp_path / "recipients", "globex", area="a b%")

    def started(**settings):
        return serve({"t": shared.keys}, rewriteLocation="copies", **JOBS, **settings)

    server = started()
    acme = SparkRecipient(table.spark, server.with_token("acme"), format)

    def committed(change, *arguments):
        """Waits for the version, as a view would make one of several commits."""
        before = acme.server.version().version
        change(*arguments)
        eventually(lambda: acme.server.version().version > before, 120)

    assert collected(acme.read()) == collected(shared.of(table.read()))
    if shared.is_sliced:
        assert [*tmp_path.glob("copies/v1/*/copies/*.pack")]
        assert not [*tmp_path.glob("copies/v1/*/copies/*.parquet")]
    committed(table.append, 12, 18)  # Spark starts no delta-format stream at version 0.
    first = acme.server.version().version
    feed = {"startingVersion": first, **FEED}
    assert appended.drain(acme.stream()) == collected(shared.of(table.read()))
    assert changed.drain(acme.stream(**feed))

    query = appended.start(acme.stream(), processingTime="1 second")
    try:
        query.processAllAvailable()
        server.stop()
        started(port=server.port)
        committed(table.append, 18, 24)
        expected = collected(shared.of(table.read()))
        eventually(lambda: len(appended.rows) >= len(expected) or query.exception(), 120)
    finally:
        query.stop()
    assert appended.rows == expected

    committed(table.sql, "UPDATE THIS SET n = -n WHERE id IN (3, 4)")
    committed(table.sql, "UPDATE THIS SET area = if(id = 9, 'south', 'north') WHERE id IN (9, 10)")
    committed(table.sql, "DELETE FROM THIS WHERE id IN (12, 13)")
    expected = shared.changes_of(table.read(startingVersion=2, **FEED))
    assert shared.comparable(changed.drain(acme.stream(**feed))) == expected
    assert collected(acme.read(**feed)) == changed.rows
    assert collected(acme.read()) == collected(shared.of(table.read()))
    assert collected(acme.read(versionAsOf=first).where("id > 5")) == collected(
        shared.of(table.read(versionAsOf=2)).where("id > 5")
    )
