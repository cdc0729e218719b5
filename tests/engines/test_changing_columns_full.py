"""Engines read a table with a released and a renamed column, at each of its versions."""

import pytest

from tests.support.changing_columns import Orders
from tests.support.engines import ENGINES, read
from tests.support.rows import rows_of

KEYS = {"columns": ["id", "total", "area"], "renameColumns": {"total": "amount", "area": "region"}}


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_that_read_the_latest_version_sees_a_release_at_it(serve, tmp_path, engine):
    orders = Orders(tmp_path / "t")
    orders.append(1, 2)
    orders.rename(amount="total", region="area")
    orders.append(3)
    rows = [{"amount": 10 * id, "id": id, "region": "eu" if id % 2 else "us"} for id in (1, 2, 3)]
    old = serve({"t": {"location": orders, **KEYS}})
    assert rows_of(read(engine, old)) == rows
    old.kill()

    released = {"columns": [*KEYS["columns"], "note"], "columnsSince": {"note": 3}}
    new = serve({"t": {"location": orders, **KEYS, **released}}, port=old.port)
    assert rows_of(read(engine, new)) == rows_of([row | {"note": "private"} for row in rows])
    assert [row["id"] for row in rows_of(read(engine, new, where="amount = 20"))] == [2]
    earlier = rows_of(read(engine, new, version=1))
    assert {row.pop("note", None) for row in earlier} == {None} and earlier == rows[:2]
