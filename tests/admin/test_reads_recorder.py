"""Reads and charges count once in any order, take bounded room, and are forgotten in time."""

import asyncio
import itertools
import random
import time

import pytest
from sqlalchemy import func, select

from sharing_server.admin import usage_tally
from sharing_server.admin.edits.outcome import accept_all
from sharing_server.admin.transactions import Transactions
from sharing_server.admin.usage_recorder import UsageRecorder
from sharing_server.config.files import ConfigFiles
from sharing_server.config.settings import Settings
from sharing_server.database import tables
from sharing_server.database.backup import back_up, merge_records, opened_backup
from sharing_server.database.charges import REMEMBERED_SECONDS, settle_charges
from sharing_server.database.connection import Database
from sharing_server.database.ledger import Ledger
from sharing_server.database.ledger_file import LedgerFile
from sharing_server.database.reads import find_reads
from sharing_server.database.record_filters import RecordFilter
from sharing_server.database.spans import MOST_SPANS, united
from sharing_server.state import ServerState
from sharing_server.telemetry.audit import Event
from sharing_server.telemetry.readings import Charge, Reading
from sharing_server.tokens.keyring import Keyring

pytestmark = pytest.mark.slow


@pytest.fixture
def settings(tmp_path, database):
    keys = {"version": 1, "admin": {"port": 0}, "readsKeptDays": 30, "database": database}
    return Settings.from_values(keys, tmp_path)


@pytest.fixture
def stored(settings):
    with (database := Database(settings)).reading():
        pass
    yield database
    database.close()


def column(database, *columns):
    with database.reading() as connection:
        return [row[0] for row in connection.execute(select(*columns))]


def read(recipient="acme", version=1, terms="a"):
    event = Event("id", "query", "::1", recipient, status=200, granted=("s", "d", "t"))
    event.first_version = event.last_version = version
    event.reading = Reading("snapshot", terms, lambda: {"row_filter": terms})
    event.charges = [Charge(f"version {version}", 0, 10)]
    return event


def test_runs_hold_every_number_in_bounded_room():
    numbers = random.Random(1).sample(range(100_000), 3000)
    for some in (numbers[:150], numbers):
        runs = united([n, n + 1] for n in some)
        held = {n for start, end in runs for n in range(start, end)}
        assert len(runs) <= MOST_SPANS and (held == {*some} if len(some) == 150 else held > {*some})


def test_a_transfer_and_its_retries_cost_the_same_in_any_order(stored):
    tries = [(0, 40, "broken"), (0, 60, "broken"), (50, 100, "finished")]
    with stored.writing() as connection:

        def billed(id, at, start, end, transfer):
            charge = {"id": id, "began": at, "time": at + 0.5, "transfer": transfer}
            return settle_charges(connection, [charge | {"start": start, "end": end}])[0]

        for id, order in enumerate(itertools.permutations(range(3))):
            assert sum(billed(str(id), at, *tries[at]) for at in order) == 100
            assert [billed(str(id), at, 0, 100, "finished") for at in (5, 5)] == [100, 100]
        days = (0, 0.9, 1.1, 1.2)
        assert [billed("x", n * REMEMBERED_SECONDS, 0, 9, None) for n in days] == [9, 0, 9, 0]


async def test_replicas_that_add_at_once_lose_and_repeat_nothing(stored, settings, tmp_path):
    async def replica(number):
        own = settings.model_copy(update={"state_dir": tmp_path / str(number)})
        recorder = UsageRecorder(stored, lambda: own)
        for first in range(0, 50, 10):
            for version in random.sample(range(first, first + 10), 10):
                recorder.count(read(version=version), Ledger())
            await recorder.flush()
        await recorder.close()

    await asyncio.gather(*map(replica, range(4)))
    reads = tables.reads.c
    assert column(stored, func.sum(reads.requests)) == [200]
    assert column(stored, func.sum(reads.data_bytes)) == [500]
    assert column(stored, func.sum(tables.usage.c.data_bytes)) == [500]


async def test_memory_is_bounded_and_usage_still_counts(stored, settings, monkeypatch, caplog):
    monkeypatch.setattr(usage_tally, "_MOST_BYTES", 50_000)
    recorder = UsageRecorder(stored, lambda: settings)
    for number in range(100):
        recorder.count(read(version=number, terms=f"{number}" * 1000), Ledger())
    await recorder.close()
    assert 5 < len(column(stored, tables.reads.c.id)) < 20
    assert column(stored, tables.usage.c.data_bytes) == [1000]
    assert caplog.text.count("new reads are missing") == 1


async def test_reads_are_kept_for_the_stated_time(stored, settings, monkeypatch):
    recorder, now = UsageRecorder(stored, lambda: settings), time.time()
    for days in (32, 29, 0):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda days=days: now - days * 86_400)
            recorder.count(read(f"r{days}"), Ledger())
    await recorder.close()
    assert sorted(column(stored, tables.reads.c.recipient)) == ["r0", "r29"]
    assert (
        len(column(stored, tables.billed.c.id)) == len(column(stored, tables.read_terms.c.id)) == 1
    )
    assert len(column(stored, tables.usage.c.id)) == 3


async def test_terms_may_hold_any_text(stored, settings):
    recorder = UsageRecorder(stored, lambda: settings)
    recorder.count(read("idp:\ud800\0", terms="é\ud800\0"), Ledger())
    await recorder.close()
    anything = RecordFilter({}, "", ("0001-01-01", "9999-12-31"))
    with stored.reading() as connection:
        [found] = find_reads(connection, wanted=anything, after=None, count=2)
    assert found["terms"] == {"row_filter": "é?\0"}


async def test_a_restore_adds_the_reads_that_only_the_backup_has(stored, settings, tmp_path):
    recorder, reads = UsageRecorder(stored, lambda: settings), tables.reads
    for name in ("lost", "kept", "behind", "behind"):
        recorder.count(read(name), Ledger())
    await recorder.flush()
    back_up(stored, tmp_path / "backup")
    recorder.count(read("kept"), Ledger())
    await recorder.close()
    with stored.writing() as live, opened_backup(tmp_path / "backup") as backup:
        live.execute(reads.delete().where(reads.c.recipient == "lost"))
        live.execute(reads.update().where(reads.c.recipient == "behind").values(requests=1))
        merge_records(backup, live)
        found = live.execute(select(reads.c.recipient, reads.c.requests))
        assert dict(found.all()) == {"lost": 1, "kept": 2, "behind": 2}


def test_the_trail_of_an_outage_arrives_once(stored, settings, tmp_path):
    ledger_file = LedgerFile(tmp_path / "ledger.json")
    transactions = Transactions(ConfigFiles(settings), stored, ledger_file)
    state = ServerState.build(settings, {}, Keyring(["key"]))
    transactions.in_state_dir(
        state, "files", lambda change: change.note("recipient.delete", "a", {}, None), accept_all
    )
    waiting = ledger_file.read()[1]
    for _ in range(2):  # As when two workers have both read the file.
        ledger_file.add(waiting)
        outcome = transactions.in_database(state, "ops", lambda change: None, accept_all)
    assert column(stored, tables.trail.c.summary) == ["Deleted the recipient a."]
    assert ledger_file.read()[1] == [] == column(stored, tables.ledger.c.id)
    assert not outcome.state.revision.ledger.local_entries()
