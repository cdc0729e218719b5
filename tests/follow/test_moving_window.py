"""`follow` on a table with a `window`, whose rows leave without a commit."""

from datetime import date
from functools import partial

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from sharing_server.follow import client
from tests.support.clock import day_from
from tests.support.front import Front
from tests.support.processes import Command, eventually, fail_while, run
from tests.support.rows import column, deltalake_rows, printed


@pytest.fixture
def today(tmp_path):
    (path := tmp_path / "today").write_text("2026-03-10")
    return path


def set_day(today, day):
    today.with_name("next").write_text(f"2026-03-{day:02}")
    today.with_name("next").replace(today)


@pytest.fixture
def windowed(serve, tmp_path, today):
    """Ids 7 to 11 are of those days in March, and the last two days are shared."""

    def windowed(partition_by=("day",), **options):
        rows = pa.table({"id": range(7, 12), "day": [date(2026, 3, day) for day in range(7, 12)]})
        write_deltalake(tmp_path / "t", rows, partition_by=list(partition_by))
        plain = {"location": tmp_path / "t", "historyShared": False}
        tables = {"t": plain | {"window": {"column": "day", "last": "2d"}} | options, "u": plain}
        return serve(tables, prepare=partial(day_from, today), rewriteLocation="copies")

    return windowed


def ids(mirror):
    return any(mirror.glob("_delta_log/*.json")) and column(deltalake_rows(mirror))


@pytest.mark.parametrize("layout", [{}, {"partition_by": [], "hideColumns": ["day"]}])
@pytest.mark.slow
def test_a_mirror_equals_the_table_on_each_day(windowed, today, sync, mirror, layout):
    server = windowed(**layout)
    for day, expected in ((10, [8, 9, 10, 11]), (12, [10, 11]), (20, []), (11, [9, 10, 11])):
        set_day(today, day)
        sync(server)
        assert ids(mirror) == column(server.rows()) == expected
        assert sync(server) == ""


@pytest.mark.parametrize(("name", "place"), [("s.d.t", "m"), ("s", "m/d/t")])
@pytest.mark.slow
def test_a_running_mirror_moves_with_the_window(windowed, today, tmp_path, name, place):
    url = f"{windowed().profile}#{name}"
    follower = Command(["follow", url, "--mirror", "m", "--poll-seconds", 0.05], tmp_path)
    try:
        eventually(lambda: ids(tmp_path / place) == [8, 9, 10, 11])
        set_day(today, 12)
        eventually(lambda: ids(tmp_path / place) == [10, 11])
    finally:
        follower.kill()
    assert follower.log.count("Taking a new snapshot") == 1


def without_the_date():
    name = "delta-sharing-capabilities"
    client._HEADERS[name] = client._HEADERS[name].replace("includewindowdate=true;", "")


@pytest.mark.slow
def test_a_mirror_that_was_stored_without_its_date(windowed, today, sync, mirror):
    server = windowed()
    sync(server, prepare=without_the_date)
    set_day(today, 12)
    assert "window of days has moved" in sync(server)
    assert ids(mirror) == [10, 11]


@pytest.mark.slow
def test_a_failed_commit_does_not_count_as_the_new_day(windowed, today, sync, mirror, tmp_path):
    server = windowed()
    sync(server)
    set_day(today, 12)
    failing = partial(fail_while, today, "deltalake.DeltaTable.create_write_transaction")
    arguments = ["follow", server.url(), "--mirror", mirror, "--available-now"]
    assert run(*arguments, folder=tmp_path, prepare=failing).status == 1
    assert ids(mirror) == [8, 9, 10, 11]
    sync(server)
    assert (ids(mirror), DeltaTable(mirror).version()) == ([10, 11], 1)


@pytest.mark.slow
def test_a_snapshot_that_spans_midnight_counts_as_the_day_before(windowed, today, sync, mirror):
    def after(request, body):
        if request.route.endswith("/query"):
            set_day(today, 11)
        return body

    with Front(windowed(), after=after) as front:
        sync(front)
        assert ids(mirror) == [8, 9, 10, 11]
        sync(front)
    assert ids(mirror) == [9, 10, 11]


@pytest.mark.slow
def test_a_stream_stops_once_the_window_has_moved(windowed, today, drain):
    server = windowed()
    assert column(printed(drain(server))) == [8, 9, 10, 11]
    assert drain(server).status == 0
    set_day(today, 11)
    command = drain(server)
    assert (command.status, command.output) == (1, "")
    assert "window of days has moved" in command.log


@pytest.mark.slow
def test_the_server_tells_only_the_date_and_only_if_asked(windowed):
    server = windowed(partition_by=[], hideColumns=["day"])
    for ask in (server.query, server.metadata):
        for format in ("responseformat=parquet", "responseformat=delta"):
            asking = f"{format};includewindowdate=true"
            unasked = ask("t", format).metadata
            assert "windowDate" not in unasked | ask("u", asking).metadata
            assert ask("t", asking).metadata == unasked | {"windowDate": "2026-03-10"}
