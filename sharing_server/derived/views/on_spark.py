"""Has Spark compute a view. Its executors read the sources with the code that feeds DuckDB.

So Spark needs no connector and no credentials in its settings: those travel inside the tasks.
"""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.derived.views.failures import ViewFailure, as_view_failure
from sharing_server.derived.views.layout import ViewLayout
from sharing_server.derived.views.plans import ViewPlan
from sharing_server.derived.views.sources import TableFiles
from sharing_server.derived.views.sql.types import STRING, SqlType, struct_of, type_of
from sharing_server.derived.views.store_access import StoreKeys
from sharing_server.derived.views.writing import FileTarget
from sharing_server.rewrite.cluster import Cluster

SESSION_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.caseSensitive": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.runSQLOnFiles": "false",
    "spark.sql.pyspark.jvmStacktrace.enabled": "false",
}
_TASK_BYTES = 128 << 20


async def computed_on_spark(
    cluster: Cluster, tables: TableRegistry, plan: ViewPlan, target: FileTarget
) -> TableFiles:
    """Writes a view's rows as plain files in its folder, for DuckDB to compare with the last."""
    keys, sources = StoreKeys.of(tables), await plan.sources.files()
    target = replace(target, layout=ViewLayout(plan.layout.result))

    def compute(session: Any) -> list[str]:
        for name, value in SESSION_SETTINGS.items():
            session.conf.set(name, value)
        for name, files in sources.items():
            scans = (scan for scan in plan.translation.scans if scan.source == name)
            positions = sorted({position for scan in scans for position in scan.columns})
            _frame(session, keys, files, positions).createOrReplaceTempView(name)
        rows = session.sql(plan.translation.spark_sql)
        written = rows.mapInArrow(partial(_write, keys, target), "name string")
        return [row.name for row in written.collect()]

    try:
        with as_view_failure():
            names = await cluster.query(compute, tables.settings.view_timeout_seconds)
    except TimeoutError:
        raise ViewFailure("computing it takes longer than viewTimeoutSeconds") from None
    label = "what Spark wrote, in a rewriteLocation that all machines must share"
    return TableFiles.written(label, target.place, target.layout.columns, names)


def _frame(session: Any, keys: StoreKeys, table: TableFiles, positions: Sequence[int]) -> Any:
    """Makes a DataFrame of a table, in which the columns that the SQL does not use are null."""
    from pyspark.sql import functions

    kinds = [type_of(column) or STRING for column in table.columns]
    positions = positions or [table.cheapest_column]
    shares = [(pickle.dumps(share),) for share in _shares_of(table)]
    tasks = session.sparkContext.parallelize(shares, max(1, len(shares)))
    schema = _in_spark(struct_of((f"c{position}", kinds[position]) for position in positions))
    read = session.createDataFrame(tasks, "share binary").mapInArrow(
        partial(_read, keys, positions), schema
    )
    columns = (
        read[f"c{n}"] if n in positions else functions.lit(None).cast(_in_spark(kind))
        for n, kind in enumerate(kinds)
    )
    return read.select(*columns).toDF(*(column.name for column in table.columns))


def _shares_of(table: TableFiles) -> Iterator[TableFiles]:
    """Splits a table's files into the shares of Spark's tasks."""
    share, size = list[int](), 0
    for position, file_size in enumerate(table.files["size"].to_pylist()):
        share.append(position)
        if (size := size + file_size) >= _TASK_BYTES:
            yield table.only(share)
            share, size = [], 0
    if share:
        yield table.only(share)


def _in_spark(kind: SqlType) -> Any:
    from pyspark.sql.types import StructType

    return StructType.fromJson(struct_of([("value", kind)]).in_delta)[0].dataType


def _read(
    keys: StoreKeys, positions: Sequence[int], shares: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Runs on an executor, and yields the rows of some shares of a table."""
    with tempfile.TemporaryDirectory() as scratch, keys.opened(Path(scratch)) as access:
        for table in (pickle.loads(each) for batch in shares for each in batch[0].to_pylist()):
            for _, batch in access.batches(table, [table.columns[each] for each in positions]):
                yield batch.rename_columns([f"c{position}" for position in positions])


def _write(
    keys: StoreKeys, target: FileTarget, rows: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Runs on an executor, and yields the names of the files that it has written."""
    with tempfile.TemporaryDirectory() as scratch, keys.opened(Path(scratch)) as access:
        names = [file.path for file in target.write(access, rows)]
    yield pa.record_batch({"name": pa.array(names, pa.string())})
