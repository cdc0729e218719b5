"""Usage that the database does not take is reported, takes bounded room, and counts once later."""

import sqlite3
from contextlib import closing

import pytest

from sharing_server.admin import usage_spool
from sharing_server.admin.usage_recorder import UsageRecorder
from sharing_server.config.settings import Settings
from sharing_server.database.connection import Database, DatabaseUnavailable
from sharing_server.database.ledger import Ledger
from sharing_server.telemetry.audit import Event
from tests.support.processes import eventually

REFUSE = "CREATE TRIGGER refuse BEFORE INSERT ON usage BEGIN SELECT RAISE(ABORT, 'no quota'); END"
ACCEPT = "DROP TRIGGER refuse"
TOTAL = "SELECT sum(requests) FROM usage"


def execute(folder, sql):
    with closing(sqlite3.connect(folder / ".sharing-server/admin.sqlite")) as connection:
        return connection.execute(sql).fetchone()


def spooled(folder):
    return list(folder.glob(".sharing-server/usage/*"))


@pytest.fixture
def workers(tmp_path):
    settings = Settings.from_values({"version": 1, "admin": {"port": 0}}, tmp_path)
    with (database := Database(settings)).reading():
        return [UsageRecorder(database, lambda: settings) for _ in range(2)]


async def record(workers, times):
    for number in range(times):
        for worker in workers:
            worker.count(Event("id", "query", "::1", f"r{number % 3}", status=200), Ledger())
            await worker.flush()


async def test_batches_are_merged_while_inserts_fail(workers, tmp_path, caplog):
    execute(tmp_path, REFUSE)
    await record(workers, 20)
    assert len(spooled(tmp_path)) == 2
    assert caplog.text.count("Cannot add usage to the database: no quota") == len(workers)
    execute(tmp_path, ACCEPT)
    await workers[0].flush()
    assert (execute(tmp_path, TOTAL), spooled(tmp_path), workers[0].failure) == ((40,), [], None)


async def test_nothing_is_merged_into_a_batch_that_may_have_been_added(
    workers, tmp_path, monkeypatch
):
    add = UsageRecorder._add

    def add_without_an_answer(self, text):
        add(self, text)
        raise DatabaseUnavailable("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(UsageRecorder, "_add", add_without_an_answer)
        await record(workers, 5)
    await workers[0].flush()
    assert execute(tmp_path, TOTAL) == (10,)


async def test_beyond_its_bound_usage_adds_up_in_memory(workers, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(usage_spool, "_MERGED_BYTES", 0)
    monkeypatch.setattr(usage_spool, "_MOST_BYTES", 2000)
    execute(tmp_path, REFUSE)
    await record(workers, 20)
    assert 2000 <= sum(path.stat().st_size for path in spooled(tmp_path)) < 3000
    assert "in memory only" in caplog.text
    await workers[0].close()  # One ends during the fault, and one after it.
    execute(tmp_path, ACCEPT)
    await workers[1].close()
    assert execute(tmp_path, TOTAL) == (40,)


@pytest.mark.slow
def test_the_metrics_tell_of_it(administered):
    server, acme = administered.serve_sales(metricsPort=0)
    execute(administered.folder, REFUSE)
    assert acme.get("/shares").status == 200
    server.admin.get("/usage")
    eventually(lambda: server.metric("sharing_usage_failing") == 1)
    eventually(lambda: server.metric("sharing_usage_spooled_bytes") > 0)
    execute(administered.folder, ACCEPT)
    assert server.admin.items("/usage")
    eventually(lambda: server.metric("sharing_usage_") == 0)
