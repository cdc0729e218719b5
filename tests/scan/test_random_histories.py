"""Writers take turns at random. Snapshots, changes and hinted reads must match `deltalake`'s."""

import json
import os
from datetime import date
from random import Random
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from tests.support.histories import COLUMNS, SCHEMA, write_history
from tests.support.policies import require_shown, under_every_policy
from tests.support.rows import deltalake_changes, deltalake_rows, rows_of

SEEDS = range(int(os.getenv("RANDOM_HISTORIES", "2")))
OPERATORS = {
    "=": "equal",
    "<": "lessThan",
    "<=": "lessThanOrEqual",
    ">": "greaterThan",
    ">=": "greaterThanOrEqual",
}


def random_predicate(random, depth=2):
    """The same condition as SQL and as a JSON hint."""
    kind = random.choice(["compare"] * 3 + ["null"] + ["and", "or", "not"] * depth)
    if kind == "not":
        sql, node = random_predicate(random, depth - 1)
        return f"NOT ({sql})", {"op": "not", "children": [node]}
    if kind in ("and", "or"):
        (left, a), (right, b) = (random_predicate(random, depth - 1) for _ in range(2))
        return f"({left}) {kind} ({right})", {"op": kind, "children": [a, b]}
    name = random.choice(list(COLUMNS))
    _, type, values = COLUMNS[name]
    column = {"op": "column", "name": name, "valueType": type}
    if kind == "null":
        return f"`{name}` IS NULL", {"op": "isNull", "children": [column]}
    operator, value = random.choice(list(OPERATORS)), random.choice([v for v in values if v == v])
    text = value.isoformat() if isinstance(value, date) else str(value)
    sql = f"'{text}'" if isinstance(value, str | date) else text
    literal = {"op": "literal", "value": text, "valueType": type}
    return f"`{name}` {operator} {sql}", {"op": OPERATORS[operator], "children": [column, literal]}


def ids_in(root, files):
    paths = (unquote(urlsplit(file["url"]).path).partition("/t/0/")[2] for file in files)
    return {id for path in paths for id in pq.ParquetFile(root / path).read()["id"].to_pylist()}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_random_history(serve, tmp_path, seed):
    random, root = Random(seed), tmp_path / "t"
    warm = serve({"t": root})

    def check_latest():
        assert warm.rows(use_delta_format=True) == deltalake_rows(root)

    write_history(random, root, check_latest)
    cold, latest = serve({"t": root}), DeltaTable(root).version()

    for use_delta_format in (False, True):
        start, end = sorted(random.choices(range(latest + 1), k=2))
        assert cold.rows(version=end, use_delta_format=use_delta_format) == deltalake_rows(
            root, end
        )
        changes = cold.change_rows(
            starting_version=start, ending_version=end, use_delta_format=use_delta_format
        )
        assert changes == deltalake_changes(root, start, end)

    # The oracle gets one file without statistics, so that it skips nothing by itself.
    everything = DeltaTable(root).scan().read_all()
    unskippable = {"delta.dataSkippingNumIndexedCols": "0"}
    write_deltalake(
        tmp_path / "oracle", pa.table(everything).cast(SCHEMA), configuration=unskippable
    )
    oracle = QueryBuilder().register("t", DeltaTable(tmp_path / "oracle"))
    total, skipped = len(cold.query().files), 0
    for _ in range(40):
        sql, node = random_predicate(random)
        wanted = {
            row["id"] for row in rows_of(oracle.execute(f"select id from t where {sql}").read_all())
        }
        for hints in ({"predicateHints": [sql]}, {"jsonPredicateHints": json.dumps(node)}):
            files = random.choice([warm, cold]).query(**hints).files
            assert wanted <= ids_in(root, files), sql
            skipped += total - len(files)
    assert skipped or not total


@pytest.mark.parametrize("seed", SEEDS[: max(1, len(SEEDS) // 4)])
@pytest.mark.slow
def test_random_history_under_every_policy(serve, tmp_path, seed):
    random, root = Random(seed), tmp_path / "t"
    server = serve(under_every_policy(root), rewriteLocation="copies")

    def check_latest():
        require_shown(server.rows, deltalake_rows(root), use_delta_format=True)

    write_history(random, root, check_latest, partitions=["rank", "area"][: 1 + seed % 2])
    version = random.randrange(DeltaTable(root).version())
    require_shown(server.rows, deltalake_rows(root, version), version=version)
    require_shown(
        server.change_rows,
        deltalake_changes(root, 0),
        starting_version=0,
        use_delta_format=bool(seed % 2),
    )
