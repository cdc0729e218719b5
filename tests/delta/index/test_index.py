"""Tables that are served from the index give the answers of `deltalake`."""

import json
import os
import shutil
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.delta.index.miniature import (
    FILES,
    HINT,
    checkpointed,
    file,
    files_in,
    require_right,
    truncate,
)
from tests.support.logs import Log, add, mapped, masked, metadata, protocol, remove
from tests.support.processes import eventually
from tests.support.servers import DELTA


@pytest.mark.slow
def test_commits_after_a_checkpoint_and_a_restart(serve, log, index):
    server = serve(log)
    require_right(server, log)
    for number in range(12):
        log.commit(remove(file(100 * number)), *(file(FILES + 5 * number + n) for n in range(5)))
        assert f"f{100 * number}" not in server.query().names
    log.commit(remove(file(7)), masked(file(7), log.vector([0], "i")), remove(file(1234)))
    log.commit(*(remove(file(n)) for n in range(2000, 2900)), *(file(n, "g") for n in range(2000)))
    require_right(server, log)
    assert len(server.changes("t", DELTA, startingVersion=log.version).files) == 2900
    assert index.stat().st_mode & 0o777 == 0o700

    server.kill()
    before = {path: path.stat().st_mtime_ns for path in files_in(index, "*.arrow")}
    log.checkpoint()  # The one before it will do.
    require_right(serve(log), log)
    assert len(files_in(index, "manifest")) == 2
    assert before.items() <= {p: p.stat().st_mtime_ns for p in files_in(index, "*.arrow")}.items()


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.slow
def test_a_table_that_is_recreated_with_the_same_id(serve, log, is_running):
    require_right(server := serve(log), log)
    shutil.rmtree(log.root)
    log = checkpointed(log.root, name="g")
    require_right(server if is_running else serve(log), log)


def test_a_log_file_that_is_replaced_under_its_old_size_and_time(serve, tmp_path):
    log = Log(tmp_path / "t")
    log.commit(*map(file, range(300)))
    assert (server := serve(log)).query().names[0] == "f0"
    before = log.path(1).stat()
    log.path(1).write_text(log.path(1).read_text().replace('"path": "f', '"path": "g'))
    os.utime(log.path(1), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert server.query().names[0] == serve(log).query().names[0] == "g0"


def test_a_sidecar_that_is_mended(serve, tmp_path):
    head = protocol("v2Checkpoint"), metadata()
    log = Log(tmp_path / "t", *head)
    log.commit(add("a"), add("b"))
    actions = {"checkpointMetadata": {"version": 1}}, *head, {"sidecar": {"path": "s.parquet"}}
    log.path(1, f"checkpoint.{uuid4()}.json").write_text("\n".join(map(json.dumps, actions)))
    (sidecars := log.root / "_delta_log/_sidecars").mkdir()
    for names in (["a"], ["a", "b"]):
        adds = [{"path": name, "size": 1} for name in names]
        pq.write_table(pa.table({"add": adds}), sidecars / "s.parquet")
        assert serve(log).query().names == names


@pytest.mark.parametrize("damage", ["{garb", json.dumps(add("b"))])
@pytest.mark.slow
def test_an_earlier_entry_does_not_lead_through_a_damaged_commit(serve, tmp_path, damage):
    log = Log(tmp_path / "t")
    log.commit(add("a")), log.checkpoint()
    serve(log).query()
    log.commit(add("b"), add("c")), log.commit(add("d")), log.checkpoint()
    log.path(2).write_text(damage)
    assert serve(log).query().names == ["a", "b", "c", "d"]


@pytest.mark.slow
def test_servers_that_share_it_build_it_once(serve, log, index):
    servers = [serve(log, warmTables=True) for _ in range(3)]
    for server in servers:
        eventually(lambda server=server: "Loaded 1 tables" in server.log)
    (manifest,) = files_in(index, "manifest")
    segments = json.loads(manifest.read_bytes()[8:])["segments"]
    rows = [path for path in files_in(index, "*.arrow") if len(path.suffixes) == 1]
    assert len(rows) == len(segments) > 1
    require_right(servers[-1], log)


@pytest.mark.slow
def test_a_dropped_columns_statistics_stay_out_of_what_is_kept(serve, tmp_path):
    def about(*columns):
        return metadata(*columns, configuration={"delta.columnMapping.mode": "name"})

    kept, dropped = mapped("id", "long", 1), mapped("pin", "string", 2)
    log = Log(tmp_path / "t", protocol("columnMapping"), about(kept, dropped))
    stats = {"numRecords": 1, "minValues": {"col-1": 1, "col-2": "secret"}}
    log.commit(*(add(f"f{number}", stats) for number in range(FILES)))
    log.checkpoint()
    assert "secret" in serve(log).query("t", DELTA).text
    log.commit(about(kept))
    for server in (serve(log), serve(log)):
        assert "secret" in server.query("t", DELTA, version=1).text
        answer = server.query("t", DELTA)
        assert (len(answer.files), "secret" in answer.text) == (FILES, False)


def test_a_large_commit_that_is_cut_short_is_refused(serve, log):
    log.commit(*(file(number, "g") for number in range(FILES)))
    truncate(log.path(2), to=0.9)
    assert "corrupt or only half written" in serve(log).version().refusal()


def test_loading_a_large_table_prepares_for_its_next_commit(serve, log, index):
    server = serve(log)
    server.query(**HINT)
    before = files_in(index)
    log.commit(remove(file(5)), file(FILES))
    assert server.query(**HINT).names == ["f1234"]
    assert files_in(index) == before
