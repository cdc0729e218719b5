"""What a source no longer has leaves the server's log too: in time, or at once by `purge`."""

import shutil
import time

import pyarrow as pa
import pytest
import time_machine

from sharing_server.config.settings import Settings
from sharing_server.derived import table as derived_table
from sharing_server.derived.folders import table as folder_table
from sharing_server.derived.past import expire_past
from sharing_server.jobs.targets import all_tables
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from tests.support.folders import always_listing, as_parquet, put, table_id
from tests.support.iceberg_sources import IcebergLake, in_catalog
from tests.support.processes import run
from tests.support.rows import column, deltalake_rows
from tests.support.servers import config_of
from tests.support.views import traces_of

pytestmark = pytest.mark.slow


def purge(name, folder):
    return run("purge", name, "-c", "config-0.yaml", folder=folder)


def test_a_purge_leaves_no_statistic_and_spares_the_versions_after_the_delete(serve, tmp_path):
    lake = IcebergLake(tmp_path / "ice")
    source = lake.create(pa.table({"id": [1, 2], "email": ["ada@x", "bob@x"]}))
    server = serve({"t": in_catalog()}, **lake.settings)
    first = table_id(server)
    source.delete("id = 1")
    source.append(pa.table({"id": [3], "email": ["cy@x"]}))
    assert server.version().version == 2 and traces_of("ada@x", tmp_path)
    for _ in range(2):
        assert purge("s.d.t", tmp_path).status == 0
        assert traces_of("ada@x", tmp_path) == []
        assert (table_id(server), server.version().version) == (first, 2)
    assert "earliest usable version is 2" in server.query(version=0).refusal()
    source.append(pa.table({"id": [4], "email": ["di@x"]}))
    assert column(server.change_rows(starting_version=2)) == [3, 4]
    assert column(server.rows()) == [2, 3, 4]

    lake.catalog.drop_table("db.t")
    [place] = tmp_path.glob(".sharing-server/derived/*")
    assert f"delete {place}" in purge("s.d.t", tmp_path).log and traces_of("bob@x", tmp_path)


def test_a_purge_reaches_a_folder_that_only_a_view_reads(serve, tmp_path):
    folder = tmp_path / "exports"
    erased = put(folder, "who=ada-x/a.parquet", id=pa.array([1], pa.uint8()), email=["ada@x"])
    put(folder, "who=bob-x/a.parquet", id=pa.array([2], pa.uint8()), email=["bob@x"])
    view = {"sql": "SELECT id FROM f", "tables": {"f": as_parquet(str(folder))}}
    server = serve({"t": {"view": view}})
    assert column(server.rows()) == [1, 2] and len(traces_of("ada@x", tmp_path)) == 2
    erased.unlink()
    assert purge(str(folder), tmp_path).status == 0
    assert traces_of("ada@x", tmp_path) == traces_of("ada-x", tmp_path) == []
    assert column(server.rows()) == [2]
    shutil.rmtree(folder)
    assert purge(str(folder), tmp_path).status == 0
    assert traces_of("bob@x", tmp_path) == []


def test_a_reader_of_changes_fails_at_a_file_that_is_gone_and_a_mirror_recovers(serve, tmp_path):
    put(tmp_path / "exports", "a.parquet", id=[1, 2])
    server = serve({"t": as_parquet(tmp_path / "exports")}, prepare=always_listing)
    follow = ["follow", server.url("t"), "--mirror", "mirror", "--available-now"]
    assert run(*follow, folder=tmp_path).status == 0
    put(tmp_path / "exports", "a.parquet", id=[3, 4])
    with pytest.raises(FileNotFoundError):
        server.change_rows(starting_version=1)
    assert "Taking a new snapshot" in run(*follow, folder=tmp_path).log
    assert column(deltalake_rows(tmp_path / "mirror")) == [3, 4]


async def test_old_commits_go_behind_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_table, "LISTING_SECONDS", 0)
    monkeypatch.setattr(derived_table, "CHECKPOINT_INTERVAL", 2)
    settings = Settings.from_values(config_of({"t": as_parquet("exports")}), tmp_path)
    state = ServerState.build(settings, {}, Keyring.from_settings(settings))
    table = state.tables.at((await all_tables(state))[0].location)
    for email in ("ada@x", "bob@x", "cy@x"):
        put(tmp_path / "exports", "a.parquet", email=[email])
        before = await table.latest_snapshot()
    for days, is_kept in ((29, True), (31, False)):
        with time_machine.travel(time.time() + days * 86_400):
            await expire_past(table)
        assert bool(traces_of("ada@x", tmp_path)) == is_kept
    table.forget()
    after = await table.latest_snapshot()
    assert (after.configuration.id, after.version) == (before.configuration.id, 2)
