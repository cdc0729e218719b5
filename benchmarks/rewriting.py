"""Making a copy, against reading and writing the same file with pyarrow alone."""

import shutil
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.bench import sampled
from benchmarks.report import Figure, Ratio
from tests.support.logs import Log, add, field, masked, metadata, protocol

_GROUP_ROWS = 1_000_000


def rewriting(bench):
    def plain():
        started = time.perf_counter()
        pq.write_table(pq.read_table(small.root / "file"), bench.folder / "plain.parquet")
        return time.perf_counter() - started

    def ours(log):
        shutil.rmtree(copies := bench.folder / "copies", ignore_errors=True)
        with bench.ours(local={"t": log}, rewriteLocation=str(copies)) as server:
            return server.query("t"), server.peak_bytes() / 2**20

    small, large = (_table(bench.folder / f"rewrite{n}", n) for n in (4, 16))
    repeating = _repeating(bench.folder / "repeating")
    size = (small.root / "file").stat().st_size / 1e6
    runs, theirs = zip(*sampled(lambda: (ours(small), plain())), strict=True)
    speeds = [size / seconds for seconds, _ in runs], [size / seconds for seconds in theirs]
    yield Ratio(
        f"Copying a {size:.0f} MB file", speeds[0], "pyarrow", speeds[1], "MB/s", at_least=0.7
    )
    peaks = sampled(lambda: ours(large)[1], 3), [peak for _, peak in runs]
    yield Ratio(
        "Peak memory for a file four times that", peaks[0], "for that", peaks[1], "MiB", at_most=1.2
    )
    peaks = sampled(lambda: ours(repeating)[1] / 1024, 3)
    work = "Peak memory for 4,000 rows that repeat 400 kB"
    yield Figure(work, peaks, "GiB", at_most=0.6)


def _repeating(root):
    log = Log(root, protocol("deletionVectors"), metadata(field("text", "string")))
    texts = pa.DictionaryArray.from_arrays([0] * 4000, ["x" * 400_000])
    log.commit(masked(log.data("file", text=texts), log.vector([0])))
    return log


def _table(root, groups):
    """One file, with a deletion vector on every hundredth row."""
    types = {"id": "long", "amount": "double", "name": "string", "kind": "string"}
    log = Log(
        root, protocol("deletionVectors"), metadata(*(field(*each) for each in types.items()))
    )
    schema = pa.schema(
        zip(types, (pa.int64(), pa.float64(), pa.string(), pa.string()), strict=True)
    )
    with pq.ParquetWriter(root / "file", schema) as writer:
        for start in range(0, groups * _GROUP_ROWS, _GROUP_ROWS):
            ids, amounts = pa.arange(start, start + _GROUP_ROWS), pc.random(_GROUP_ROWS)
            kinds = pc.bit_wise_and(ids, 15)
            writer.write(
                pa.table([ids, amounts, amounts.cast("string"), kinds.cast("string")], schema)
            )
    file = add("file", size=(root / "file").stat().st_size)
    log.commit(masked(file, log.vector(range(0, groups * _GROUP_ROWS, 100))))
    return log
