"""Tables that are served from the index give the answers of `deltalake`."""

import json
import shutil

import pytest

from tests.delta.index.miniature import (
    FILES,
    checkpointed,
    file,
    files_in,
    require_right,
    truncate,
)
from tests.support.logs import Log, add, mapped, masked, metadata, protocol, remove
from tests.support.processes import eventually
from tests.support.servers import DELTA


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
def test_a_table_that_is_recreated_with_the_same_id(serve, log, is_running):
    require_right(server := serve(log), log)
    shutil.rmtree(log.root)
    log = checkpointed(log.root, name="g")
    require_right(server if is_running else serve(log), log)


def test_servers_that_share_it_build_it_once(serve, log, index):
    servers = [serve(log, warmTables=True) for _ in range(3)]
    for server in servers:
        eventually(lambda server=server: "Loaded 1 tables" in server.log)
    (manifest,) = files_in(index, "manifest")
    segments = json.loads(manifest.read_bytes()[8:])["segments"]
    assert len(files_in(index, "*.arrow")) == len(segments) > 1
    require_right(servers[-1], log)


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
