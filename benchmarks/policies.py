"""What policies cost: many tenants' slices, and hashing, each against one unfiltered copy."""

import shutil
import subprocess
import sys
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from benchmarks.bench import sampled
from benchmarks.report import Ratio
from tests.support.logs import Log, add, field, metadata, protocol
from tests.support.servers import config_of

_TENANTS, _FILES, _ROWS = 100, 2, 2_000_000
_HASHED = {"pin": "10,000 distinct values", "email": "distinct values only"}
_TYPES = {
    "id": "long",
    "tenant": "string",
    "email": "string",
    "city": "string",
    "note": "string",
    "day": "date",
    "at": "timestamp",
    "amount": "double",
    "count": "integer",
    "pin": "long",
}


def policies(bench):
    log, folder = _table(bench.folder / "people"), bench.folder / "policies"

    def prepared(tenants=1, **policy):
        """Seconds that `rewrite` takes."""
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "recipients").mkdir(parents=True)
        for n in range(tenants):
            recipient = {"version": 1, "shares": ["s"], "properties": {"tenant": f"tenant-{n}"}}
            recipient["tokens"] = [{"sha256": f"{n:064x}"}]
            (folder / f"recipients/r{n}.yaml").write_text(yaml.safe_dump(recipient))
        table = {"location": log, "hideColumns": "extra", **policy}
        config = config_of({"t": table}, rewriteLocation="copies", maskKey="k" * 32)
        del config["authorization"]
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        seconds = _timed(folder, "rewrite")
        assert len(list(folder.glob("copies/v1/*/copies/*"))) == _FILES  # Copies, or packs.
        return seconds

    def one_of_each():
        """Each is without the time of starting, which is that of a run with nothing to copy."""
        plain, start = prepared(), _timed(folder, "rewrite")
        slices = prepared(_TENANTS, rowFilter="tenant = ${recipient.tenant}")
        hashed = [prepared(maskColumns={name: "hash"}) for name in _HASHED]
        return [seconds - start for seconds in (plain, slices, *hashed)]

    plain, slices, *hashed = zip(*sampled(one_of_each, 3), strict=True)
    size = sum(path.stat().st_size for path in log.root.glob("*.parquet")) / 1e6
    work = f"Preparing {_TENANTS} tenants' slices of {size:.0f} MB"
    yield Ratio(work, slices, "one unfiltered copy", plain, at_most=5)
    for values, samples in zip(_HASHED.values(), hashed, strict=True):
        ours, theirs = ([size / seconds for seconds in each] for each in (samples, plain))
        work = f"Copying ten columns, with `hash` on one of {values}"
        yield Ratio(work, ours, "a plain copy", theirs, "MB/s", at_least=0.334)


def _timed(folder, *arguments):
    started, command = time.perf_counter(), [sys.executable, "-m", "sharing_server", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def _table(root):
    """Tenants are mixed at random, and every address is another. `extra` is in no file."""
    fields = (field(*each) for each in (_TYPES | {"extra": "long"}).items())
    log, files = Log(root, protocol(), metadata(*fields)), []
    for n in range(_FILES):
        ids = pa.arange(n * _ROWS, n * _ROWS + _ROWS)
        columns = [
            ids,
            _texts("tenant-", _below(_TENANTS)),
            _texts("user.", ids, "@example.com"),
            _texts("City ", _below(1000)),
            _texts("Order ", _below(10**12)),
            _below(20_000).cast(pa.int32()).cast(pa.date32()),
            _below(10**15).cast(pa.timestamp("us", "UTC")),
            pc.random(_ROWS),
            _below(50).cast(pa.int32()),
            _below(10_000),
        ]
        pq.write_table(pa.table(columns, list(_TYPES)), path := root / f"{n}.parquet")
        files.append(add(path.name, size=path.stat().st_size))
    log.commit(*files)
    return log


def _below(bound):
    return pc.floor(pc.multiply(pc.random(_ROWS), float(bound))).cast(pa.int64())


def _texts(before, numbers, after=""):
    return pc.binary_join_element_wise(before, numbers.cast(pa.string()), after, "")
