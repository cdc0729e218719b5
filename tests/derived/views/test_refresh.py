"""A view's versions, as deltalake reads them from its stored log."""

import asyncio
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
import time_machine
from deltalake import DeltaTable, write_deltalake

from sharing_server.derived.views import upkeep
from sharing_server.derived.views.children import idle_process_ids, run_in_a_child
from sharing_server.derived.views.failures import ViewFailure
from tests.support.duck_statement import Statement
from tests.support.logs import Log, field, metadata, protocol
from tests.support.rows import deltalake_changes, deltalake_rows, rows_of
from tests.support.views import Views

pytestmark = pytest.mark.slow
ALL = "SELECT * FROM t"


@pytest.fixture
def views(tmp_path):
    return Views(tmp_path)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "t"


def put(source, mode="overwrite", **columns):
    more = {"schema_mode": "overwrite"} if mode == "overwrite" else {}
    write_deltalake(source, pa.table(columns), mode=mode, **more)


async def refreshed(table):
    return (await table.refresh()).head.snapshot.version


def as_delta(table):
    """Puts a view's log beside its files, where any reader of Delta finds them."""
    shutil.rmtree(root := table.scratch / "as-delta", ignore_errors=True)
    shutil.copytree(max(table.scratch.glob(f"derived/{table.place.name}/log-*")), root)
    if os.path.exists(files := str(table.own_folder.location)):
        shutil.copytree(files, root, dirs_exist_ok=True)
    return root


def changes(table, version):
    found = deltalake_changes(as_delta(table), version, version)
    names = sorted(name for name in found[0] if not name.startswith("_"))
    return sorted((row["_change_type"], *map(row.get, names)) for row in found)


def files_of(table):
    return {path.name for path in table.scratch.glob(f"derived/{table.place.name}/files/*")}


async def test_only_the_rows_that_differ_are_in_the_change_feed(views, source):
    table = views.table(ALL, {"t": source})
    put(source, n=[1, 1, 1, 2, None])
    assert await refreshed(table) == 0
    first = files_of(table)
    put(source, n=[1, 1, 1, 2, None, 2, 3])
    assert await refreshed(table) == 1 and changes(table, 1) == [("insert", 2), ("insert", 3)]
    assert len(files_of(table) - first) == 1
    put(source, n=[3, 2, 1, 2, None, 1, 1])
    assert await refreshed(table) == 1
    put(source, n=[1, 2, 2, 3, None, 4])
    assert await refreshed(table) == 2
    assert changes(table, 2) == [("delete", 1), ("delete", 1), ("insert", 4)]
    assert deltalake_rows(as_delta(table)) == deltalake_rows(source)


async def test_with_a_key_a_changed_row_is_an_update_and_other_partitions_stay(views, source):
    table = views.table(ALL, {"t": source}, key=["ID"], partitionBy=["part"])
    put(source, id=[1, 2, 3, 4], part=["a", "a", "b/=%", "c"])
    await table.refresh()
    put(source, id=[1, 3, 5, 4], part=["b/=%", "b/=%", "a", "c"])
    await table.refresh()
    assert changes(table, 1) == [
        ("delete", 2, "a"),
        ("insert", 5, "a"),
        ("update_postimage", 1, "b/=%"),
        ("update_preimage", 1, "a"),
    ]
    assert next(iter(DeltaTable(as_delta(table)).history()))["operation"] == "REFRESH"
    assert (as_delta(table) / f"_delta_log/{1:020}.json").read_text().count('{"remove"') == 1


@pytest.mark.parametrize("keys", [{}, {"partitionBy": ["part", "day"]}])
async def test_random_histories_replay_from_the_change_feed(views, source, keys):
    chance, held = random.Random(3), Counter()
    kinds = {"part": pa.int32(), "day": pa.date32(), "x": pa.float64(), "xs": pa.list_(pa.string())}
    choices = [[-1, None], [date(2030, 1, 1), None], [0.5, float("nan"), None], [[], ["a"], None]]
    table = views.table(ALL, {"t": source}, **keys)
    for version, count in enumerate((9, 12, 3, 0, 20, 19)):
        cells = (
            pa.array(chance.choices(c, k=count), k)
            for c, k in zip(choices, kinds.values(), strict=True)
        )
        put(source, **dict(zip(kinds, cells, strict=True)))
        assert await refreshed(table) == version
        for row in deltalake_changes(as_delta(table), version, version):
            sign = 1 if row["_change_type"] == "insert" else -1
            held[repr(sorted((name, row[name]) for name in kinds))] += sign
        expected = Counter(repr(sorted(row.items())) for row in deltalake_rows(source))
        assert held == expected
        assert Counter(repr(sorted(r.items())) for r in deltalake_rows(as_delta(table))) == expected


async def test_the_order_of_rows_makes_no_version(views, source):
    chance = random.Random(1)
    rows = [(n % 3, chance.random() * 10 ** chance.randint(-30, 30)) for n in range(3000)]
    tables = [
        views.table(sql, {"t": source})
        for sql in (
            "SELECT k, sum(x) a, avg(x) FILTER (WHERE x < 1e6) b, max_by(x, k) c FROM t GROUP BY k",
            "SELECT x FROM t ORDER BY k LIMIT 5",
            "SELECT x, row_number() OVER (ORDER BY k) AS n, lag(x) OVER (ORDER BY k) AS y FROM t",
        )
    ]
    for _ in range(3):
        chance.shuffle(rows)
        put(source, k=[k for k, _ in rows], x=[x for _, x in rows])
        assert [await refreshed(table) for table in tables] == [0, 0, 0]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"id": [1, 2], "part": ["a", "b"], "n": [1, 0]}, "division by zero"),
        ({"id": [7, 7], "part": ["a", "b"], "n": [1, 1]}, "several have id = '7'"),
        ({"id": [1, 2], "part": ["", None], "n": [1, 1]}, "Delta would turn into null"),
        ({"id": [1], "part": ["a"]}, "there is no column n"),
        ({"id": [1], "part": pa.array([b"\xff"]).view(pa.string()), "n": [1]}, "not UTF-8"),
    ],
)
async def test_a_failure_leaves_the_last_version_and_says_why(views, source, bad, cause):
    table = views.table(
        "SELECT id, part, 1 / n AS x FROM t", {"t": source}, key=["id"], partitionBy=["part"]
    )
    put(source, id=[1], part=["a"], n=[2])
    await table.refresh()
    shutil.rmtree(source)
    types = {"id": "long", "part": "string", "n": "long"}
    log = Log(source, protocol(), metadata(*(field(name, types[name]) for name in bad)))
    log.commit(log.data("rows", **bad))
    with pytest.raises(ViewFailure, match=cause) as failed:
        await table.refresh()
    assert cause not in failed.value.message and len(files_of(table)) == 1
    assert (await table.latest_snapshot()).version == 0
    assert deltalake_rows(as_delta(table)) == [{"id": 1, "part": "a", "x": 0.5}]


async def test_a_source_with_other_columns_gives_a_version_with_other_columns(views, source):
    table = views.table(ALL, {"t": source})
    put(source, id=[1])
    await table.refresh()
    put(source, id=["a"], at=[datetime(2030, 1, 1)])  # noqa: DTZ001
    assert await refreshed(table) == 1
    assert deltalake_rows(as_delta(table)) == deltalake_rows(source)


async def test_sql_with_the_date_is_due_again_at_midnight(views, source):
    today = datetime.now(UTC).date()
    put(source, day=[today, today + timedelta(1)])
    table = views.table("SELECT day FROM t WHERE day >= current_date", {"t": source})
    await table.refresh()
    assert not (await table.refresh()).is_computed
    with time_machine.travel(time.time() + 86_400):
        assert await refreshed(table) == 1
    assert changes(table, 1) == [("delete", today)]


async def test_two_replicas_that_race_make_one_version_and_leave_no_files(tmp_path, source):
    tables = [Views(tmp_path).table(ALL, {"t": source}) for _ in range(2)]
    for version in range(3):
        put(source, "append", id=[version])
        assert await asyncio.gather(*map(refreshed, tables)) == [version, version]
    assert len(files_of(tables[0])) == 3
    assert deltalake_rows(as_delta(tables[0])) == deltalake_rows(source)


async def test_small_files_are_merged_and_the_past_is_deleted_in_time(views, source):
    table = views.table(ALL, {"t": source})
    for id in range(11):
        put(source, "append", id=[id])
        head = await upkeep.compact(table, (await table.refresh()).head)
    assert head.snapshot.version == 11 and len(DeltaTable(as_delta(table)).file_uris()) == 1
    assert '"dataChange":true' not in (as_delta(table) / f"_delta_log/{11:020}.json").read_text()
    await head.stored_log.checkpoint(await head.snapshot.at(11), table.scratch)
    assert not (await table.refresh()).is_computed
    for days, files, commits in ((6, 12, 12), (8, 1, 12), (31, 1, 1)):
        with time_machine.travel(time.time() + days * 86_400):
            await upkeep.tidy(table)
        assert len(files_of(table)) == files
        assert len([*as_delta(table).glob("_delta_log/*.json")]) == commits
    assert deltalake_rows(as_delta(table)) == deltalake_rows(source)


async def test_lost_files_come_back_under_another_table_id(views, source):
    table = views.table(ALL, {"t": source})
    put(source, id=[1])
    first = await table.latest_snapshot()
    shutil.rmtree(str(table.own_folder.location))
    put(source, "append", id=[2])
    later = (await table.refresh()).head.snapshot
    assert later.configuration.id != first.configuration.id and later.version > first.version
    assert deltalake_rows(as_delta(table)) == deltalake_rows(source)


async def test_a_large_result_spills_and_leaves_nothing_behind(tmp_path, source):
    put(source, id=pa.arange(0, 2000))
    sql = "SELECT a.id * 2000 + b.id AS n, repeat('x', 20) || a.id AS text FROM t a, t b"
    views = Views(tmp_path, viewMemoryBytes="128MiB")
    counted = f"SELECT count(*) AS n FROM (SELECT DISTINCT * FROM ({sql}))"
    assert rows_of(await views.rows(counted, {"t": source})) == [{"n": 4_000_000}]
    assert not [*tmp_path.glob(".sharing-server/view-scratch/*")]


async def test_limits_end_the_child_and_the_next_task_gets_another(tmp_path, source, monkeypatch):
    killed = []
    monkeypatch.setattr(subprocess.Popen, "kill", lambda process: killed.append(process.pid))
    put(source, id=pa.arange(0, 20_000))
    await Views(tmp_path).rows(ALL, {"t": source})
    child = idle_process_ids()[-1]
    endless = "SELECT max(a.id * b.id % (c.id + 1)) AS n FROM t a, t b, t c"
    with pytest.raises(ViewFailure, match="longer than viewTimeoutSeconds"):
        await Views(tmp_path, viewTimeoutSeconds=0.5).rows(endless, {"t": source})
    assert killed == [child]  # It has not died yet, and the server did not wait for that.
    monkeypatch.undo()
    os.kill(child, signal.SIGKILL)
    while os.path.exists(f"/proc/{child}"):
        await asyncio.sleep(0.05)
    greedy = "SELECT size(sort_array(collect_list(a.id * b.id))) AS n FROM t a, t b"
    with pytest.raises(ViewFailure, match="viewMemoryBytes"):
        await Views(tmp_path, viewMemoryBytes="64MiB").rows(greedy, {"t": source})
    assert len(await Views(tmp_path).rows(ALL, {"t": source})) == 20_000


@pytest.mark.parametrize(
    "statement",
    [
        "FROM read_text('{own}')",
        "COPY (SELECT 1) TO '{own}'",
        "LOAD '{own}'",
        "SET enable_external_access = true",
    ],
)
async def test_duckdb_reaches_no_file_even_if_it_were_asked_to(views, tmp_path, statement):
    (own := tmp_path / "own.txt").write_text("kept")
    with pytest.raises(ViewFailure, match=r"disabled|locked"):
        await run_in_a_child(views.tables, Statement(statement.format(own=own)))
    assert own.read_text() == "kept"
