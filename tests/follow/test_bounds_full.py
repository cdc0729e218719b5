"""A filter on a mirror gives what it gives on all the rows: no bound that we write hides one."""

from math import nan

import polars
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable, QueryBuilder

from tests.support.edge_values import CASES
from tests.support.engines import duck
from tests.support.logs import Log, field, metadata, protocol

OPERATORS = {"=": "eq", "<>": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
SQL_TYPES = {"timestamp": "timestamptz(6)", "timestamp_ntz": "timestamp(6)", "long": "bigint"}


def with_deltalake(mirror, kind, operator, value):
    table = DeltaTable(mirror)
    query = QueryBuilder().register("t", table)
    if operator in OPERATORS:
        text = value.cast(pa.string()).as_py()
        operator += f" CAST('{text}' AS {SQL_TYPES.get(kind, kind)})"
    # In a result's column, a condition cannot skip a file.
    whole = pa.table(query.execute(f"SELECT id, x {operator} AS holds FROM t").read_all())
    found = query.execute(f"SELECT id FROM t WHERE x {operator}").read_all()
    return pa.table(found)["id"].to_pylist(), whole.filter(whole["holds"])["id"].to_pylist()


def with_deltalakes_dataset(mirror, kind, operator, value):
    if operator in OPERATORS:
        test = getattr(pc.field("x"), f"__{OPERATORS[operator]}__")(value)
    else:
        test = pc.field("x").is_null() if operator == "IS NULL" else pc.field("x").is_valid()
    rows = DeltaTable(mirror).to_pyarrow_dataset()
    return rows.to_table(filter=test)["id"].to_pylist(), rows.to_table().filter(test)[
        "id"
    ].to_pylist()


def with_polars(mirror, kind, operator, value):
    if operator in OPERATORS:
        literal = polars.from_arrow(pa.array([value]))
        test = getattr(polars.col("x"), OPERATORS[operator])(polars.lit(literal[0], literal.dtype))
    else:
        test = polars.sql_expr(f"x {operator}")
    found = polars.scan_delta(str(mirror)).filter(test).collect()
    return found["id"].to_list(), polars.read_delta(str(mirror)).filter(test)["id"].to_list()


def with_duckdb(mirror, kind, operator, value):
    if operator in OPERATORS:
        operator += f" '{value.cast(pa.string()).as_py()}'"
    with duck() as connection:
        rows = f"FROM delta_scan('{mirror}')"
        whole = connection.sql(f"SELECT id, x {operator} {rows}").fetchall()
        found = connection.sql(f"SELECT id {rows} WHERE x {operator}").fetchall()
    return [id for (id,) in found], [id for id, holds in whole if holds]


ENGINES = with_deltalake, with_deltalakes_dataset, with_polars, with_duckdb


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.slow
def test_no_filter_loses_a_row(serve, sync, mirror, tmp_path, kind):
    arrow_type, files = CASES[kind]
    columns = field("id", "long"), field("x", kind), field("file", "long")
    about = metadata(*columns, partition_by=["file"])
    log, count = Log(tmp_path / "t", protocol("timestampNtz"), about), 0
    for number, values in enumerate([*files, [None], [files[0][0], None]]):
        ids, count = range(count, count + len(values)), count + len(values)
        x = pa.array(values, arrow_type)
        log.commit(log.data(f"{number}", {"file": f"{number}"}, id=ids, x=x))
    sync(serve({"t": log}))

    stored = pa.array([value for values in files for value in values], arrow_type)
    query = QueryBuilder().register("t", DeltaTable(mirror))
    for rows in (
        pa.table(query.execute("SELECT * FROM t").read_all()),
        DeltaTable(mirror).to_pyarrow_dataset().to_table(),
        polars.read_delta(str(mirror)).to_arrow(),
    ):
        read = sorted(rows.to_pylist(), key=lambda row: row["id"])[: len(stored)]
        assert str([row["x"] for row in read]) == str(stored.to_pylist())

    literals = stored.unique()
    conditions = [(operator, value) for operator in OPERATORS for value in literals]
    wrong, matched = [], set()
    for engine in ENGINES:
        for condition in (*conditions, ("IS NULL", None), ("IS NOT NULL", None)):
            found, expected = engine(mirror, kind, *condition)
            matched.update(expected)
            if sorted(found) != sorted(expected):
                wrong.append(f"{engine.__name__}: {str(condition)[:100]} {found} {expected}")
    assert not wrong, "\n".join(wrong)
    assert matched == set(range(count))


@pytest.mark.parametrize("name", ["a.b", "a, `b`", "é", "1"])
@pytest.mark.slow
def test_any_name_can_stand_beside_a_double(serve, sync, mirror, tmp_path, name):
    columns = field("id", "long"), field("x", "double"), field(name, "long")
    log = Log(tmp_path / "t", protocol(), metadata(*columns))
    log.commit(log.data("a", id=[1, 2, 3], x=[4, nan, 4], **{name: [7, 8, 9]}))
    sync(serve({"t": log}))
    DeltaTable(mirror).create_checkpoint()
    for engine in ENGINES:
        assert engine(mirror, "double", "<>", pa.scalar(4.0)) == ([2], [2]), engine.__name__


@pytest.mark.parametrize("kind", ["date", "timestamp"])
@pytest.mark.slow
def test_years_that_python_lacks(serve, sync, mirror, tmp_path, kind):
    days = pa.array([-800_000, 20_000, 3_000_000], pa.int32()).cast(pa.date32())
    values = days.cast(CASES[kind][0])
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("x", kind)))
    log.commit(log.data("a", id=[1, 2, 3], x=values))
    sync(serve({"t": log}))
    for engine in ENGINES:
        for operator, id in (("<", 1), ("=", 2), (">", 3)):
            assert engine(mirror, kind, operator, values[1]) == ([id], [id]), engine.__name__
