"""Spark reads the same rows through the server as from the table itself."""

import pytest

from tests.spark.connector.recipient import both_formats, every_history
from tests.spark.tables import collected


@every_history
def test_snapshots_and_changes(written, share, name, format):
    table = written(name)
    shared = share(table, format)
    for options in (
        {},
        {"versionAsOf": 2},
        {"readChangeFeed": True, "startingVersion": 0},
        {"readChangeFeed": True, "startingVersion": 2, "endingVersion": max(2, table.latest - 1)},
    ):
        assert collected(shared.read(**options)) == collected(table.read(**options)), options


@both_formats
def test_timestamps(written, share, format):
    table = written("rewritten")
    shared, second, fourth = share(table, format), table.time_of(2), table.time_of(4)
    for options in (
        {"timestampAsOf": second},
        {"readChangeFeed": True, "startingTimestamp": second, "endingTimestamp": fourth},
    ):
        assert collected(shared.read(**options)) == collected(table.read(**options))


@pytest.mark.parametrize(
    ("name", "format"),
    [("rewritten", "parquet"), ("rewritten", "delta"), ("sidecars", None), ("iceberg_v3", None)],
)
def test_filters_and_limits(written, share, name, format):
    table = written(name)
    shared = share(table, format)
    for condition in (
        "area = 'a b%' AND n > 3",
        "NOT (id = 4) OR area IS NULL",
        "string(id) < '2'",
    ):
        assert collected(shared.read().where(condition)) == collected(table.read().where(condition))
    some, everything = collected(shared.read().limit(7)), collected(table.read())
    assert len(some) == 7
    assert all(row in everything for row in some)


@both_formats
def test_paging_and_end_stream_actions(written, share, format):
    table = written("rewritten")
    shared = share(table, format)
    with (
        table.configured("spark.delta.sharing.queryPagination.enabled", "true"),
        table.configured("spark.delta.sharing.maxFilesPerQueryRequest", "2"),
        table.configured("spark.delta.sharing.query.includeEndStreamAction", "true"),
    ):
        for options in ({}, {"readChangeFeed": True, "startingVersion": 0}):
            assert collected(shared.read(**options)) == collected(table.read(**options))
