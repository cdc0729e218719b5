"""What `check` and a table's page say of files. tests/engines holds it against real clients."""

import pytest
import yaml

from sharing_server.admin import file_check
from sharing_server.admin.lookup import shared_table
from sharing_server.admin.views.table_facts import table_facts
from sharing_server.config.settings import Settings
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from tests.support import broken_tables
from tests.support.logs import Log, field, metadata, protocol
from tests.support.odd_types import with_odd_type
from tests.support.processes import run
from tests.support.servers import config_of
from tests.support.stored import STORED

CAUSES = {
    "a_corrupt_footer": "is corrupt",
    "corrupt_pages": "is corrupt",
    "a_missing_file": "is gone",
    "a_missing_deletion_vector": "is gone",
    "text_for_a_number": "does not fit its schema",
}


@pytest.fixture
def facts(tmp_path):
    async def facts(table, **keys):
        settings = Settings.from_values(config_of({"t": table}, **keys), tmp_path)
        state = ServerState.build(settings, {}, Keyring(["k" * 32]))
        return await table_facts(state, await shared_table(state, "s.d.t"))

    return facts


def check(folder, tables, **settings):
    (folder / "config.yaml").write_text(yaml.safe_dump(config_of(tables, **settings)))
    return run("check", folder=folder)


def unable(facts):
    return [client for client, obstacle in facts.clients.items() if obstacle]


@pytest.mark.parametrize(("name", "cause"), CAUSES.items())
async def test_nobody_is_said_to_read_a_table_with_a_broken_file(facts, tmp_path, name, cause):
    found = await facts(broken_tables.UNREADABLE[name](tmp_path / "t"))
    assert [cause in obstacle for obstacle in found.clients.values()] == [True] * 6


@pytest.mark.slow
def test_check_fails_for_a_broken_file(tmp_path):
    tables = {name: write(tmp_path / name) for name, write in broken_tables.UNREADABLE.items()}
    checked = check(tmp_path, tables)
    assert checked.status == 1
    for name, cause in CAUSES.items():
        assert f"FAIL s.d.{name}: A file of this table {cause}" in checked.output


@pytest.mark.slow
async def test_a_page_reads_few_footers_and_check_reads_all(facts, tmp_path, monkeypatch):
    log, seen, real = Log(tmp_path / "t"), [], file_check._facts
    log.commit(*(log.data(f"{id}", id=[id]) for id in range(200)))
    monkeypatch.setattr(file_check, "_facts", lambda *given: seen.append(1) or real(*given))
    (log.root / "100").unlink()
    found = await facts(log)
    assert (len(seen), found.is_sampled, unable(found)) == (64, True, [])
    assert "is gone" in check(tmp_path, {"t": log}).output


async def test_only_those_who_need_a_copy_lack_the_room(facts, tmp_path):
    log = broken_tables.a_file_for_which_iceberg_needs_a_copy(tmp_path / "t")
    found = await facts(log, copyBytes=100)
    assert (unable(found), found.is_sampled) == (["Iceberg readers"], False)
    assert "no room" in found.clients["Iceberg readers"]
    assert not unable(await facts(log))
    assert not list(tmp_path.rglob("copies"))


async def test_the_room_is_that_of_the_copies_and_not_of_the_originals(facts, tmp_path):
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("big", "string")))
    log.commit(log.data("a", id=[1] * 9999, big=[f"{n * n}" for n in range(9999)]))
    assert (log.root / "a").stat().st_size > 20_000
    assert not unable(await facts({"location": log, "hideColumns": ["big"]}, copyBytes=20_000))


async def test_a_door_is_split_where_only_some_of_its_engines_fail(facts, tmp_path):
    clients = (await facts(with_odd_type(tmp_path / "t", "interval"))).clients
    assert clients["Delta readers of the S3 gateway (except DuckDB and ClickHouse)"] is None
    assert "interval" in clients["DuckDB and ClickHouse through the S3 gateway"]


async def test_what_is_hidden_troubles_nobody(facts, tmp_path):
    log = STORED["far dates"].write(tmp_path / "t")
    assert "ClickHouse through Iceberg" in unable(await facts(log))
    assert not unable(await facts({"location": log, "hideColumns": ["x"]}))


async def test_the_files_of_all_tenants_are_looked_at(facts, tmp_path):
    log = broken_tables.a_corrupt_footer(tmp_path / "t")
    assert len(unable(await facts({"location": log, "rowFilter": "id = ${recipient.id}"}))) == 6
