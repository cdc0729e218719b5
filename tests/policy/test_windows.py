"""`window` and `historyWindow`, which move by themselves."""

import os
import time
from datetime import UTC, date, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import partial

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from sharing_server.atomic_files import write_atomically
from tests.support.clock import day_from, offset_from
from tests.support.gateway import Bucket, is_a_dead_end
from tests.support.leaks import copies_in
from tests.support.logs import Log, field, metadata, protocol, remove
from tests.support.processes import eventually, run
from tests.support.rows import column
from tests.support.servers import DELTA

DAYS = [date(2026, 3, day) for day in (7, 8, 9, 10, 11)]
VALUES = {
    "date": DAYS,
    "start of day": [datetime(2026, 3, day.day, tzinfo=UTC) for day in DAYS],
    "end of day": [datetime(2026, 3, day.day, 23, 59, 59, 999999, UTC) for day in DAYS],
}


@pytest.fixture
def today(tmp_path):
    (path := tmp_path / "today").write_text("2026-03-10")
    return path


@pytest.fixture
def windowed(serve, tmp_path, today):
    """Ids 7 to 11 are of those days in March, and id 0 has no day."""

    def windowed(values=DAYS, partition_by=(), files=1, **settings):
        for _ in range(files):
            rows = pa.table({"id": [7, 8, 9, 10, 11, 0], "day": [*values, None]})
            write_deltalake(tmp_path / "t", rows, partition_by=list(partition_by), mode="append")
        table = {"location": tmp_path / "t", "historyShared": False}
        table["window"] = {"column": "Day", "last": "2d"}
        return serve({"t": table}, prepare=partial(day_from, today), **settings)

    return windowed


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("is_partition", [True, False])
@pytest.mark.slow
def test_a_window_moves_at_midnight_and_keeps_the_id(windowed, today, kind, is_partition):
    settings = {"partition_by": ["day"]} if is_partition else {"rewriteLocation": "copies"}
    server = windowed(VALUES[kind], **settings)
    assert column(server.rows()) == [8, 9, 10, 11]
    before = server.metadata().metadata
    today.write_text("2026-03-11")
    assert column(server.rows()) == column(server.rows(use_delta_format=True)) == [9, 10, 11]
    after, files = server.metadata().metadata, server.query().files
    assert after["id"] == before["id"]
    assert (after["numFiles"], after["size"]) == (len(files), sum(file["size"] for file in files))


def test_a_window_goes_by_the_real_date(serve, tmp_path):
    now = datetime.now(UTC)
    rows = pa.table({"id": [1, 2], "at": [now - timedelta(days=9), now - timedelta(days=5)]})
    write_deltalake(tmp_path / "t", rows)
    table = {"location": tmp_path / "t", "window": {"column": "at", "last": "1w"}}
    assert column(serve({"t": table | {"historyShared": False}}, rewriteLocation="c").rows()) == [2]


@pytest.mark.parametrize("partition_by", [["day"], []])
def test_midnight_changes_no_reply_that_is_being_paged_or_refreshed(windowed, today, partition_by):
    server = windowed(partition_by=partition_by, files=3, rewriteLocation="copies")
    whole, first = server.query(includeRefreshToken=True), server.query(maxFiles=1)
    today.write_text("2026-03-11")
    rest = server.query(maxFiles=99, pageToken=first.end["nextPageToken"])
    assert sorted(first.names + rest.names) == whole.names != server.query().names
    assert server.query(refreshToken=whole.end["refreshToken"]).names == whole.names


def test_a_file_whose_rows_all_stay_inside_is_not_copied_again(windowed, today, tmp_path):
    server = windowed([DAYS[-1]] * 5, rewriteLocation="copies")
    names = server.query().names
    today.write_text("2026-03-11")
    assert server.query().names == names == [path.name for path in copies_in(tmp_path)]


def test_a_window_that_cannot_be_applied_refuses(windowed, tmp_path):
    server, cause = windowed([*map(str, DAYS)]), "is of type string, not a date"
    assert server.query().refusal(403) and server.metadata().refusal(403)
    checked = run("check", "-c", "config-0.yaml", folder=tmp_path)
    assert (checked.status, cause in checked.output, cause in server.log) == (1, True, True)


def test_partitions_of_far_years(serve, tmp_path):
    log = Log(
        tmp_path / "t",
        protocol(),
        metadata(field("id", "long"), field("day", "date"), partition_by=["day"]),
    )
    log.commit(*(log.data(day, {"day": day}, id=[1]) for day in ("+10000-01-01", "-0001-01-01")))
    table = {"location": log, "historyShared": False, "window": {"column": "day", "last": "1d"}}
    assert serve({"t": table}).query().names == ["+10000-01-01"]


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def age(log, *days):
    for version, old in enumerate(days):
        os.utime(log.path(version), (then := time.time() - old * 86_400, then))


@pytest.fixture
def history(tmp_path):
    """Version 1 adds 1; 2 swaps it for 2; 3 swaps that for 3; 4 adds 4."""
    log = Log(tmp_path / "t")
    last = log.append(1)
    for id in (2, 3):
        log.commit(remove(last), last := log.data(f"{id}", id=[id]))
    log.append(4)
    age(log, 60, 50, 40, 20, 10)
    return log


def test_history_starts_at_the_version_in_force_when_the_window_began(serve, history):
    server = serve({"t": {"location": history, "historyWindow": "30d"}, "whole": history})
    assert server.metadata().metadata["id"] == server.metadata("whole").metadata["id"]
    assert column(server.rows(version=2)) == [2]
    assert column(server.rows(timestamp=days_ago(29.9).isoformat())) == [2]
    assert column(server.change_rows(starting_version=3)) == [2, 3, 4]
    assert "from version 3 on" in server.changes(startingVersion=2).refusal()

    for moment in (days_ago(45).isoformat(), days_ago(99).isoformat()):
        for answer in (
            *(server.query(version=1), server.metadata(version=0), server.query(timestamp=moment)),
            *(server.query("t", DELTA, startingVersion=1), server.changes(startingVersion=0)),
            *(server.changes(startingTimestamp=moment), server.version(startingTimestamp=moment)),
        ):
            assert "shared for 30d. The earliest usable version is 2:" in answer.refusal()


def test_a_stream_that_falls_behind_is_told_the_earliest_usable_version(serve, history):
    server = serve({"t": {"location": history, "historyWindow": "30d"}})
    before = server.query(startingVersion=3, maxFiles=1)
    age(history, 90, 80, 70, 60, 50)
    rest = server.query(startingVersion=3, maxFiles=1, pageToken=before.end["nextPageToken"])
    assert "The earliest usable version is 4" in rest.refusal()
    assert column(server.rows(version=4)) == [3, 4]


@pytest.mark.slow
def test_the_window_moves_with_no_change_to_the_table(serve, history):
    age(history, 9, 8, 7, 0, 0)
    server = serve({"t": {"location": history, "historyWindow": "2s"}})
    eventually(lambda: server.query(version=2).status == 400)
    assert server.query(version=4).status == 200


def test_a_cleaned_up_log_and_a_start_version_bind_too(serve, history):
    history.checkpoint()
    history.append(5)
    age(history, 60, 50, 40, 35, 32, 1)
    history.clean_up(before=4)
    policy = {"location": history, "historyWindow": "30d"}
    server = serve({"t": policy, "late": policy | {"startVersion": 5}})
    assert "earliest usable version is 4" in server.query(version=1).refusal()
    assert "earliest usable version is 5" in server.query("late", version=4).refusal()


@pytest.mark.slow
def test_an_engine_gets_no_commit_that_would_leave_it_yesterdays_files(serve, tmp_path):
    import time_machine  # The runs on other dependencies lack it, and leave this test out.

    now = datetime.now(UTC)
    midnight = datetime.combine(now.date() + timedelta(days=1), datetime.min.time(), UTC)
    clock, offset = tmp_path / "clock", (midnight - now).total_seconds()
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("day", "date")))
    log.commit(first := log.data("a", id=[1], day=[now.date()]))
    clock.write_text(str(offset - 60))
    table = {"location": log, "historyShared": False, "window": {"column": "day", "last": "9d"}}
    server = serve({"t": table}, prepare=partial(offset_from, clock))

    def move_to(seconds):
        write_atomically(clock, str(offset + seconds))
        eventually(lambda: abs(clock_of_server() - time.time()) < 30)

    def clock_of_server():
        return parsedate_to_datetime(server.get("/shares").headers["Date"]).timestamp()

    with time_machine.travel(time.time() + offset - 60) as traveller:
        move_to(-60)
        bucket = Bucket(server)
        assert bucket.get(f"_delta_log/{1:020}.checkpoint.parquet") and bucket.listed()
        traveller.shift(120)
        move_to(60)
        log.commit(remove(first), log.data("b", id=[1], day=[now.date()]))
        assert is_a_dead_end(bucket.get(f"_delta_log/{2:020}.json"))
        assert bucket.get(f"_delta_log/{2:020}.checkpoint.parquet")
        assert b'"remove"' in Bucket(server).get(f"_delta_log/{2:020}.json")
