"""The index is only a cache: whatever is done to it, answers stay those of `deltalake`."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import yaml

from sharing_server.delta.index import segment, store
from sharing_server.rewrite import rewriter
from tests.delta.index.miniature import (
    FILES,
    HINT,
    checkpointed,
    file,
    files_in,
    in_miniature,
    require_right,
    truncate,
)
from tests.support.holding import held_while
from tests.support.logs import Log, add, masked, metadata, protocol
from tests.support.processes import eventually
from tests.support.servers import config_of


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


def test_one_query_gets_past_many_damaged_entries(serve, log, index):
    for name in "xyz":
        log.commit(*(file(number, name) for number in range(300)))
    serve(log).query()
    for path in files_in(index, "????????????????.arrow"):
        overwrite(path)
    assert len(serve(log).query().files) == 3900


def read_only():
    def refusing(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    shutil.rmtree, store.FileLock = lambda *arguments, **options: None, refusing


def test_damage_on_a_disk_that_has_become_read_only(serve, log, index):
    serve(log).query()
    for path in files_in(index, "????????????????.arrow"):
        overwrite(path)
    require_right(server := serve(log, read_only), log)
    eventually(lambda: f"Cannot write to the index in {index} (Read-only" in server.log)


def hold_copies(held, waiting):
    held_while(held, "sharing_server.rewrite.rewriter.make_copies")
    make_copies = rewriter.make_copies
    rewriter.make_copies = lambda *arguments: waiting.touch() or make_copies(*arguments)


def test_harm_while_a_query_waits_for_copies(serve, index, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    log.commit(masked(log.data("d", id=[1, 2]), log.vector([0])), *map(add, map(str, range(999))))
    log.checkpoint()
    (held := tmp_path / "held").touch()
    server = serve(log, partial(hold_copies, held, tmp_path / "waiting"), rewriteLocation="copies")
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(server.query)
        eventually((tmp_path / "waiting").exists)
        for path in files_in(index, "*.arrow"):
            truncate(path, to=0)
        held.unlink()
        assert len(answer.result().files) == 1000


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
    eventually(lambda: f"Cannot write to the index in {index}" in server.log)


@pytest.mark.parametrize("most", [0, 100_000, 1_500_000])
def test_it_keeps_to_index_bytes(start, log, index, tmp_path, most):
    tables = {"t": log} | {name: checkpointed(tmp_path / name) for name in "uv"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of(tables, indexBytes=most)))
    server = start("serve", "-c", "config.yaml", prepare=in_miniature)
    for name in "tuvt":
        assert len(server.query(name).files) == FILES
        assert sum(path.stat().st_size for path in files_in(index)) <= most
    assert bool(files_in(index, "manifest")) == (most > 100_000)
