"""An Iceberg table of 100,000 files in MinIO: its first query, and the one after an append."""

import io
import shutil
import struct
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DateType, DoubleType, LongType, NestedField, StringType, TimestamptzType

from benchmarks.report import Ratio
from tests.support.iceberg_sources import IcebergLake, in_catalog

_MANIFESTS, _FILES_EACH, _ROWS = 100, 1000, 1000
_SAMPLES = 3
_TYPES = {
    "id": LongType(),
    "day": DateType(),
    "name": StringType(),
    "amount": DoubleType(),
    "at": TimestamptzType(),
}
_SCHEMA = Schema(*(NestedField(id, *column) for id, column in enumerate(_TYPES.items(), 1)))
# In a process of its own, as PyIceberg keeps the manifests that it has read.
_PLAN_FILES = """
import ast, sys, time
from pyiceberg.catalog import load_catalog
table = load_catalog("ice", **ast.literal_eval(sys.argv[1])).load_table("db.t")
started = time.perf_counter()
count = len(list(table.scan().plan_files()))
print(count, time.perf_counter() - started)
"""


def iceberg_sources(bench):
    lake = IcebergLake(bench.folder / "iceberg", "s3://lake/iceberg", **bench.minio.iceberg_options)
    spec = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "day"))
    table = lake.catalog.create_table("db.t", _SCHEMA, partition_spec=spec)
    count = 0
    for _ in range(_MANIFESTS):
        count = _append(bench, table, count, _FILES_EACH)
    theirs, first, later = [], [], []
    for _ in range(_SAMPLES):
        command = [sys.executable, "-c", _PLAN_FILES, repr(lake.properties)]
        planned, seconds = map(float, subprocess.check_output(command).split())
        assert planned == count
        theirs.append(seconds)
        shutil.rmtree(bench.folder / ".sharing-server", ignore_errors=True)
        warm = lake.catalog.create_table_if_not_exists("db.warm", _SCHEMA, partition_spec=spec)
        _append(bench, warm, count, 1)
        tables = {"t": in_catalog("t"), "warm": in_catalog("warm")}
        with bench.ours(local=tables, **lake.settings) as server:
            server.query("warm")  # PyIceberg is timed without its imports too.
            first.append(server.query("t"))
            count = _append(bench, table, count, 1)
            later.append(server.query("t"))
            assert len(server.files("t")) == count
    against = "PyIceberg's `plan_files`", theirs
    yield Ratio("First query of an Iceberg table of 100,000 files", first, *against, at_most=1)
    yield Ratio("The same query after one more append", later, *against, at_most=0.05)


def _append(bench, table, start, count):
    """Commits one manifest. Only its first file exists, which is the one the server looks into."""
    files = [_data_file(table, number) for number in range(start, start + count)]
    pq.write_table(_SCHEMA.as_arrow().empty_table().cast(_arrow_schema()), content := io.BytesIO())
    key = files[0].file_path.removeprefix("s3://lake/")
    bench.minio.client.put_object(Bucket="lake", Key=key, Body=content.getvalue())
    with table.transaction() as changes, changes.update_snapshot().fast_append() as append:
        for file in files:
            append.append_data_file(file)
    return start + count


def _arrow_schema():
    fields = _SCHEMA.as_arrow()
    return pa.schema(f.with_type(pa.string()) if f.name == "name" else f for f in fields)


def _data_file(table, number):
    day, ids = 19_000 + number // 500, range(1, len(_TYPES) + 1)

    def bounds(end):
        at = day * 86_400_000_000 + number * 1000 + end * 999
        return {
            1: struct.pack("<q", number * _ROWS + end * (_ROWS - 1)),
            2: struct.pack("<i", day),
            3: f"name-{number:07}-{end}".encode(),
            4: struct.pack("<d", number + end),
            5: struct.pack("<q", at),
        }

    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=f"{table.location()}/data/day={day}/{number:05}-{number * 7919**8:032x}.parquet",
        file_format=FileFormat.PARQUET,
        partition=Record(day),
        record_count=_ROWS,
        file_size_in_bytes=50_000 + number,
        column_sizes=dict.fromkeys(ids, 10_000),
        value_counts=dict.fromkeys(ids, _ROWS),
        null_value_counts=dict.fromkeys(ids, 0),
        nan_value_counts={4: 0},
        lower_bounds=bounds(0),
        upper_bounds=bounds(1),
        split_offsets=[4],
    )
