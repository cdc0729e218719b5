"""`follow`: a mirror's memory, the speed of `changes()`, and how soon a commit arrives."""

import os
import random
import shutil
import subprocess
import sys
import threading
import time
from statistics import median

import delta_sharing
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

from benchmarks.bench import sampled
from benchmarks.report import Figure, Ratio
from sharing_server.follow import changes
from tests.support.logs import Log, add, field, masked, metadata, protocol, remove

_FILE_ROWS = 1_000_000
_TYPES = {"id": "long", "amount": "double", "name": "string", "kind": "string"}
# A child's own count of its peak would start at its parent's size.
_FOLLOW_AND_TELL_PEAK = """
import atexit, re
from sharing_server.cli.main import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


def mirroring(bench):
    (copied, deleted), (copied_more, deleted_more) = (_peaks(bench, n) for n in (20, 200))
    yield Figure("Peak memory: mirroring 20 million rows", [copied], "GiB", at_most=0.75)
    yield Figure("A one-row delete after it", [deleted], "GiB", at_most=0.75)
    yield Ratio(
        "Mirroring ten times the rows", [copied_more], "20 million", [copied], "GiB", at_most=1.1
    )
    yield Ratio(
        "A one-row delete after that", [deleted_more], "20 million", [deleted], "GiB", at_most=1.1
    )


def reading(bench):
    def timed(read):
        started = time.perf_counter()
        assert len(read()) == 5 * _FILE_ROWS
        return time.perf_counter() - started

    stored = bench.minio.upload(_table(bench.folder / "reading", 5).root, "reading")
    with bench.ours(local={"t": stored}) as server:
        url = server.profile_url("t", bench.folder)
        readers = (
            lambda: next(changes(url)).rows.read_all(),
            lambda: next(changes(url)).rows.read_pandas(),
            lambda: delta_sharing.load_as_pandas(url, use_delta_format=False),
            lambda: delta_sharing.load_as_pandas(url, use_delta_format=True),
        )
        ours, framed, *formats = zip(*sampled(lambda: [*map(timed, readers)]), strict=True)
    official, name = min(formats, key=median), "the Python client's faster format"
    yield Ratio("5 million rows through `changes()`", ours, name, official, at_most=0.5)
    yield Ratio("The same, and on into pandas", framed, name, official)


def commit_latency(bench):
    def commit():
        log.append(1)
        committed.append(time.perf_counter())

    def latency():
        threading.Timer(0.1 + random.random() / 2, commit).start()  # It is waiting by then.
        assert len(next(batches).rows.read_all()) == 1
        return time.perf_counter() - committed.pop()

    log, committed = Log(bench.folder / "latency"), []
    with bench.ours(local={"t": log}) as server:
        batches = changes(server.profile_url("t", bench.folder), starting_version=1)
        samples = sampled(latency, 15)
    yield Figure("From a commit to a waiting consumer's rows", samples, at_most=0.5)


def _peaks(bench, files):
    """In GiB, of a first run and of one that applies a delete."""

    def peak():
        arguments = ["follow", url, "--mirror", mirror, "--available-now"]
        command = [sys.executable, "-c", _FOLLOW_AND_TELL_PEAK, *arguments]
        return int(subprocess.check_output(command, stderr=subprocess.DEVNULL)) / 2**20

    log, mirror = _table(bench.folder / f"followed{files}", files), bench.folder / "mirror"
    log.commit(single := log.data("single", id=[-1, -2], amount=[0.5] * 2))
    with bench.ours(local={"t": log}) as server:
        url = server.profile_url("t", bench.folder)
        first = peak()
        log.commit(remove(single), masked(single, log.vector([0])))
        second = peak()
    assert DeltaTable(mirror).count() == files * _FILE_ROWS + 1
    shutil.rmtree(mirror), shutil.rmtree(log.root)
    return first, second


def _table(root, files):
    """Beyond twenty, the files are further names of the first ones."""
    log = Log(
        root, protocol("deletionVectors"), metadata(*(field(*each) for each in _TYPES.items()))
    )
    for number in range(files):
        if number >= 20:
            os.link(root / f"{number % 20}", root / f"{number}")
            continue
        ids, amounts = (
            pa.arange(number * _FILE_ROWS, (number + 1) * _FILE_ROWS),
            pc.random(_FILE_ROWS),
        )
        columns = [ids, amounts, amounts.cast("string"), pc.bit_wise_and(ids, 15).cast("string")]
        pq.write_table(pa.table(columns, list(_TYPES)), root / f"{number}")
    log.commit(*(add(f"{n}", size=(root / f"{n}").stat().st_size) for n in range(files)))
    return log
