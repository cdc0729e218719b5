"""The index is only a cache: whatever is done to it, answers stay those of `deltalake`."""

import errno
import json
import os
import shutil
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
import yaml
from deltalake import DeltaTable

from sharing_server.delta.actions import key_search
from sharing_server.delta.index import checked_files, segment
from sharing_server.delta.log import checkpoint, delta_log, large_commit, replay
from tests.support.logs import Log, add, field, mapped, masked, metadata, protocol, remove
from tests.support.processes import eventually
from tests.support.servers import DELTA, config_of, pages

FILES = 3000
HINT = {"predicateHints": ["id = 1234"]}


def file(number, name="f"):
    bounds = {"minValues": {"id": number}, "maxValues": {"id": number}, "nullCount": {"id": 0}}
    return add(f"{name}{number}", {"numRecords": 1, **bounds}, {"part": str(number % 7)})


def checkpointed(root, name="f"):
    about = metadata(field("id", "long"), field("part", "long"), partition_by=["part"])
    log = Log(root, protocol("deletionVectors"), about)
    log.commit(*(file(number, name) for number in range(FILES)))
    log.checkpoint()
    return log


@pytest.fixture
def log(tmp_path):
    return checkpointed(tmp_path / "t")


def in_miniature(*more):
    """Makes a small table take every path that a large one does."""
    checkpoint.BATCH_ROWS, checkpoint._LARGEST_PART_IN_MEMORY = 500, 0
    checked_files._WORTH_MAPPING_BYTES = key_search._FILES_WORTH_SORTING = 1
    replay._SMALL_ROWS, replay._MOST_ACTIONS_AT_ONCE = 20, 700
    delta_log.LARGE_COMMIT_BYTES = 10_000
    large_commit._READ_BYTES, large_commit._PARSED_BYTES = 50_000, 20_000
    for each in more:
        each()


@pytest.fixture
def serve(start, tmp_path):
    def serve(log, *prepare, options=(), **settings):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of({"t": log}, **settings)))
        return start(
            "serve", "-c", "config.yaml", *options, prepare=partial(in_miniature, *prepare)
        )

    return serve


@pytest.fixture
def index(tmp_path):
    return tmp_path / ".sharing-server/index"


def files_in(index, pattern="*"):
    return [path for path in index.rglob(pattern) if path.is_file()]


def require_right(server, log):
    live = sorted(pa.table(DeltaTable(log.root).get_add_actions())["path"].to_pylist())
    assert server.query(capabilities=DELTA).names == live
    assert server.query(capabilities=DELTA, **HINT).names == [n for n in live if n[1:] == "1234"]
    paged = pages(partial(server.query, "t", DELTA), maxFiles=400)
    ids = [each["id"] for page in paged for each in page.files]
    assert (ids, sorted(name for page in paged for name in page.names)) == (sorted(ids), live)
    assert server.metadata(capabilities=DELTA).metadata["numFiles"] == len(live)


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


def truncate(path, to=0.5):
    os.truncate(path, int(path.stat().st_size * to))


def overwrite(path):
    with path.open("r+b") as opened:
        opened.seek(path.stat().st_size // 3)
        opened.write(b"\x7f" * (path.stat().st_size // 3))


def truncate_and_delete(path):
    truncate(path, to=0), path.unlink()


@pytest.mark.parametrize("harm", [truncate, overwrite, Path.unlink, truncate_and_delete])
@pytest.mark.parametrize("pattern", ["*", "*.*.arrow", "????????????????.arrow"])
def test_harm_to_it_while_it_runs_and_while_it_does_not(serve, log, index, harm, pattern):
    server = serve(log)
    require_right(server, log)
    for path in files_in(index, pattern):
        harm(path)
    require_right(server, log)
    server.kill()
    for path in files_in(index, pattern):
        harm(path)
    require_right(restarted := serve(log), log)
    if harm in (truncate, overwrite):
        assert str(index) in server.log
    assert "corrupt" not in server.log + restarted.log


def test_its_folder_is_deleted_before_all_of_it_was_opened(serve, log, index):
    serve(log).query()
    server = serve(log)
    server.query(**HINT)
    shutil.rmtree(index)
    require_right(server, log)


def stop_midway():
    write, written = segment.write_batch, []

    def stopping(*arguments):
        write(*arguments)
        written.append(None)
        if len(written) == 3:
            os.kill(os.getpid(), 9)

    segment.write_batch = stopping


def test_a_server_that_is_killed_while_writing_it(serve, log, index):
    with pytest.raises(OSError, match="Connection"):
        serve(log, stop_midway).query()
    left = set(files_in(index, "*.arrow")) | set(files_in(index, "*.tmp"))
    assert (len(left) >= 3, files_in(index, "manifest")) == (True, [])
    require_right(serve(log), log)
    assert not left & set(files_in(index))


def fill_up_after(count):
    write, written = segment.write_batch, []

    def filling(rows, file, name):
        written.append(None)
        if len(written) > count:
            file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(rows, file, name)

    segment.write_batch = filling


@pytest.mark.parametrize("count", [0, 3, 8])
def test_a_full_disk(serve, log, index, count):
    require_right(server := serve(log, partial(fill_up_after, count)), log)
    assert server.log.count(f"Cannot write to the index in {index} (No space left") == 1
    assert not files_in(index, "*.tmp")
    require_right(serve(log), log)


def test_no_usable_folder(serve, log, index):
    index.parent.mkdir()
    index.write_text("in the way")
    require_right(server := serve(log), log)
    assert f"Cannot write to the index in {index}" in server.log


@pytest.mark.parametrize("most", [0, 100_000, 1_500_000])
def test_it_keeps_to_index_bytes(start, log, index, tmp_path, most):
    tables = {"t": log} | {name: checkpointed(tmp_path / name) for name in "uv"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of(tables, indexBytes=most)))
    server = start("serve", "-c", "config.yaml", prepare=in_miniature)
    for name in "tuvt":
        assert len(server.query(name).files) == FILES
        assert sum(path.stat().st_size for path in files_in(index)) <= most
    assert bool(files_in(index, "manifest")) == (most > 100_000)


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
