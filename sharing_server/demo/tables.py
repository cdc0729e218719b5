"""The tables of a made-up shop."""

import asyncio
import shutil
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from random import Random

import pyarrow as pa

from sharing_server.demo.writer import TableWriter

_COUNTRIES = ("BR", "DE", "JP")
_PRODUCTS = ("kettle", "lamp", "mug", "rug", "stool")
_SECONDS_BETWEEN_ORDERS = 3
_MOST_ORDER_FILES = 20
_ORDER = pa.schema({"id": pa.int64(), "product": pa.string(), "quantity": pa.int64()})


def build_tables(folder: Path) -> list[Path]:
    """Makes the sample tables that are not there yet, and gives the folders of all."""
    return [
        _built(folder / "sales", _sales),
        _built(folder / "customers", _customers),
        _built(folder / "orders", _orders),
    ]


async def keep_ordering(root: Path) -> None:
    """Commits to the orders table for as long as it runs."""
    table = TableWriter(root)
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_ORDERS)
        try:
            _next_orders(table)
        except FileExistsError:
            table = TableWriter(root)  # Another demo runs in the same folder.


def _built(root: Path, write: Callable[[TableWriter], None]) -> Path:
    if not root.exists():
        draft = root.with_name(f".{root.name}")
        shutil.rmtree(draft, ignore_errors=True)
        write(TableWriter(draft))
        draft.rename(root)
    return root


def _sales(table: TableWriter) -> None:
    """Writes the sales by country, with a commit per week. Every client can read it."""
    random = Random(1)
    for week in range(3):
        days = [date(2026, 1, 5) + timedelta(weeks=week, days=day) for day in range(7)]
        actions = []
        for country in _COUNTRIES:
            amounts = [random.randrange(500, 9000) / 100 for _ in days]
            rows = pa.table(
                {"day": days, "product": random.choices(_PRODUCTS, k=7), "amount": amounts}
            )
            actions.append(table.add(rows, country=country))
        if week == 0:
            schema = rows.schema.append(pa.field("country", pa.string()))
            actions[:0] = table.define(schema, partition_by=["country"])
        table.commit("WRITE", *actions)


def _customers(table: TableWriter) -> None:
    """Writes the customers, with a change feed.

    Two customers leave, by deletion vector, and three join.
    """

    def rows(ids: range) -> pa.Table:
        countries = [_COUNTRIES[id % len(_COUNTRIES)] for id in ids]
        return pa.table({"id": ids, "name": [f"Customer {id}" for id in ids], "country": countries})

    first = rows(range(1, 11))
    table.commit("WRITE", *table.define(first.schema, tracks_changes=True), table.add(first))
    table.commit("DELETE", *table.mask(next(iter(table.files)), [2, 6]))
    table.commit("WRITE", table.add(rows(range(11, 14))))


def _orders(table: TableWriter) -> None:
    table.commit("CREATE TABLE", *table.define(_ORDER, tracks_changes=True))
    _next_orders(table)


def _next_orders(table: TableWriter) -> None:
    """Commits two new orders. Now and then one is cancelled, and the oldest are shipped."""
    version, files = table.next_version, list(table.files)
    random = Random(version)
    ids, quantities = [2 * version - 1, 2 * version], random.choices(range(1, 6), k=2)
    actions = [table.add(pa.table([ids, random.choices(_PRODUCTS, k=2), quantities], _ORDER.names))]
    if version % 3 == 0:
        actions += table.mask(files[-1], [0])
    if len(files) >= _MOST_ORDER_FILES:
        actions.append(table.remove(files[0]))
    table.commit("MERGE", *actions)
