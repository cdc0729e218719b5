"""With copies, Spark's default options read any table, and a redacted one in either format."""

import pytest

from tests.spark.connector.recipient import Sink, both_formats, drained
from tests.spark.tables import collected

FEED = {"readChangeFeed": True, "startingVersion": 0}


@pytest.fixture
def modern(table):
    table.create("PARTITIONED BY (area)", enableDeletionVectors="true", columnMapping_mode="name")
    table.append(0, 12, files=2)
    table.sql("DELETE FROM THIS WHERE id = 1")
    table.merge(8, 15)
    table.sql("UPDATE THIS SET n = 100 WHERE id = 3")
    table.sql("RESTORE TABLE THIS TO VERSION AS OF 1")
    table.sql("DELETE FROM THIS WHERE id IN (2, 7)")
    return table


def test_streams_with_default_options(modern, share):
    shared = share(modern, None, rewriteLocation="copies")
    assert drained(shared, **FEED) == drained(modern, **FEED)

    def stop_midway(batch):
        assert batch < 1, "stopped"

    sink, options = Sink(), {"maxFilesPerTrigger": 2, "skipChangeCommits": True}
    with pytest.raises(Exception, match="stopped"):
        sink.drain(shared.stream(**options), after_batch=stop_midway)
    expected = collected(modern.read()) + collected(modern.source(20, 23))
    modern.append(20, 23)
    modern.sql("DELETE FROM THIS WHERE id = 0")
    assert sink.drain(shared.stream(**options)) == sorted(expected, key=repr)


@both_formats
def test_a_redacted_table(modern, share, format):
    policy = {"location": modern, "hideColumns": ["n"], "rowFilter": "n < 9 AND area IS NOT NULL"}
    shared = share(policy, format, rewriteLocation="copies")

    def part(frame):
        return collected(frame.where(policy["rowFilter"]).drop("n"))

    assert collected(shared.read()) == part(modern.read())
    assert collected(shared.read(versionAsOf=3).where("id > 3")) == part(
        modern.read(versionAsOf=3).where("id > 3")
    )
    feed = modern.read(**FEED).replace({"update_preimage": "delete", "update_postimage": "insert"})
    assert collected(shared.read(**FEED)) == drained(shared, **FEED) == part(feed)
