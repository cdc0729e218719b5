"""A small table that is served as a large one is, and a check of its answers."""

import os
from functools import partial

import pyarrow as pa
from deltalake import DeltaTable

from sharing_server.delta.actions import key_search
from sharing_server.delta.index import checked_files
from sharing_server.delta.log import checkpoint, delta_log, large_commit, replay
from tests.support.logs import Log, add, field, metadata, protocol
from tests.support.servers import DELTA, pages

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


def in_miniature(*more):
    """Makes a small table take every path that a large one does."""
    checkpoint.BATCH_ROWS, checkpoint._LARGEST_PART_IN_MEMORY = 500, 0
    checked_files._WORTH_MAPPING_BYTES = key_search._FILES_WORTH_SORTING = 1
    replay._SMALL_ROWS, replay._MOST_ACTIONS_AT_ONCE = 20, 700
    delta_log.LARGE_COMMIT_BYTES = 10_000
    large_commit._READ_BYTES, large_commit._PARSED_BYTES = 50_000, 20_000
    for each in more:
        each()


def files_in(index, pattern="*"):
    return [path for path in index.rglob(pattern) if path.is_file()]


def truncate(path, to=0.5):
    os.truncate(path, int(path.stat().st_size * to))


def require_right(server, log):
    live = sorted(pa.table(DeltaTable(log.root).get_add_actions())["path"].to_pylist())
    assert server.query(capabilities=DELTA).names == live
    assert server.query(capabilities=DELTA, **HINT).names == [n for n in live if n[1:] == "1234"]
    paged = pages(partial(server.query, "t", DELTA), maxFiles=500)
    ids = [each["id"] for page in paged for each in page.files]
    assert (ids, sorted(name for page in paged for name in page.names)) == (sorted(ids), live)
    assert server.metadata(capabilities=DELTA).metadata["numFiles"] == len(live)
