"""Refreshing views of TPC-H's queries, against DuckDB running each into a Parquet file."""

import asyncio
import os
import re
import shutil
import time
from pathlib import Path
from statistics import median

import duckdb
from deltalake import convert_to_deltalake

from benchmarks.bench import GENERATED
from benchmarks.report import Figure, Ratio
from sharing_server.derived.views import children
from tests.support.views import Views, tpch, tpch_queries

SCALE = float(os.getenv("TPCH_SCALE", "1"))
_RUNS = 3
_PARTS_PER_SCALE = 4


def view_refresh(bench):
    """Each query is refreshed after a commit, so it is computed and compared with the last."""
    tables, queries = _tables(SCALE), tpch_queries(tpch())
    ours, theirs = {}, {}

    async def measure():
        for number, sql in queries.items():
            await _refresh(bench, tables, sql)
            ours[number] = [await _refresh(bench, tables, sql) for _ in range(_RUNS)]
            theirs[number] = [_in_duckdb(bench, tables, sql) for _ in range(_RUNS)]

    asyncio.run(measure())
    totals = [[sum(run) for run in zip(*each.values(), strict=True)] for each in (ours, theirs)]
    work = f"Refreshing TPC-H's 22 queries at scale {SCALE:g}"
    yield Ratio(work, totals[0], "DuckDB", totals[1], at_most=3)
    ranked = sorted(ours, key=lambda number: median(ours[number]) / median(theirs[number]))
    for which, number in (("middle", ranked[len(ranked) // 2]), ("worst", ranked[-1])):
        work = f"The {which} of them, query {number}"
        yield Ratio(work, ours[number], "DuckDB", theirs[number], at_most=3)


def view_memory(bench):
    """The child's peak, over all the queries at ten times the scale."""
    tables = _tables(10 * SCALE)

    async def peak_bytes():
        for sql in tpch_queries(tpch()).values():
            await _refresh(bench, tables, sql)
        [child] = children.idle_process_ids()
        status = Path(f"/proc/{child}/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])

    peak = asyncio.run(peak_bytes()) / 2**30
    work = f"Peak memory of a view's process, for TPC-H at scale {10 * SCALE:g}"
    yield Figure(work, [peak], "GiB", at_most=1.5)


async def _refresh(bench, tables, sql):
    """Gives the seconds of a refresh after a commit."""
    used = {name: root for name, root in tables.items() if re.search(rf"\b{name}\b", sql)}
    view = _views(bench).table(sql, used)
    log = next(iter(used.values())) / "_delta_log"
    (log / f"{len([*log.glob('*.json')]):020}.json").write_text('{"commitInfo":{}}\n')
    started = time.perf_counter()
    assert (await view.refresh()).is_computed
    return time.perf_counter() - started


def _views(bench):
    if not hasattr(bench, "views"):
        bench.views = Views(bench.folder / "views")
    return bench.views


def _in_duckdb(bench, tables, sql):
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=settings) as connection:
        for name, root in tables.items():
            connection.sql(f"CREATE VIEW {name} AS FROM '{root}/*.parquet'")
        started = time.perf_counter()
        connection.sql(f"COPY ({sql.strip().rstrip(';')}) TO '{bench.folder}/result.parquet'")
        return time.perf_counter() - started


def _tables(scale):
    """Delta tables of TPC-H's data, which are generated once, a part at a time."""
    if not (root := GENERATED / f"tpch-{scale:g}").exists():
        draft, parts = root.with_name(f"{root.name}.draft"), max(1, int(scale * _PARTS_PER_SCALE))
        shutil.rmtree(draft, ignore_errors=True)
        for part in range(parts):
            with tpch() as connection:
                connection.sql(f"CALL dbgen(sf={scale}, children={parts}, step={part})")
                for (name,) in connection.sql("SHOW TABLES").fetchall():
                    (draft / name).mkdir(parents=True, exist_ok=True)
                    if connection.sql(f"FROM {name} LIMIT 1").fetchall():
                        connection.sql(f"COPY {name} TO '{draft / name}/{part}.parquet'")
        for table in draft.iterdir():
            convert_to_deltalake(table)
        draft.rename(root)
    for commit in root.glob("*/_delta_log/*.json"):
        if int(commit.stem):  # Of an earlier run.
            commit.unlink()
    return {table.name: table for table in root.iterdir()}
