"""Random table histories, in which several writers take turns."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from urllib.parse import quote
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from deltalake.transaction import AddAction

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)

# Each column's Arrow type, its type in JSON hints, and its values.
COLUMNS = {
    "n": (pa.int64(), "long", [-(2**62), -1, 0, 5, 7, 10, 2**53]),
    "x": (pa.float64(), "double", [-1.5, 0.1, 2.5, 1e300, float("nan")]),
    "s": (pa.string(), "string", ["a", "ab", "b" * 80, "b" * 80 + "c", "é", "😀" * 40]),
    "at": (
        pa.timestamp("us", "UTC"),
        "timestamp",
        [NOON + timedelta(microseconds=n) for n in (0, 1, 999, 1500, 10**11)],
    ),
    "cost": (pa.decimal128(10, 2), None, [Decimal(n) for n in ("-0.01", "0.10", "99999999.99")]),
    "day": (pa.date32(), "date", [date(1969, 12, 31), date(2026, 1, 1), date(2026, 10, 1)]),
    "area": (pa.string(), "string", ["north", "a b", "50%", "x=y+z", "ü:"]),
    "rank": (pa.int32(), "int", [2, 9, 10]),
}
SCHEMA = pa.schema({"id": pa.int64()} | {name: kinds[0] for name, kinds in COLUMNS.items()})


def random_rows(random, ids):
    columns = {}
    for name, (_, _, values) in COLUMNS.items():
        few = random.sample([*values, None], 2)
        columns[name] = random.choices(few, k=len(ids))
    return pa.table({"id": ids, **columns}, SCHEMA)


def by_deltalake(random, root, step):
    table, rows = DeltaTable(root), random_rows(random, range(step * 10, step * 10 + 4))
    some = f"id % 3 = {random.randrange(3)}"
    match random.choice(["append"] * 2 + ["delete", "update", "merge", "compact", "overwrite"]):
        case "append" | "overwrite" as mode:
            write_deltalake(root, rows, mode=mode)
        case "delete":
            table.delete(some)
        case "update":
            table.update({"n": "7"}, predicate=some)
        case "merge":
            source = random_rows(random, [step * 10, step * 10 - 9, 2])
            merge = table.merge(source, "t.id = s.id", source_alias="s", target_alias="t")
            merge.when_matched_update_all().when_not_matched_insert_all().execute()
        case "compact":
            table.optimize.compact()
    if random.random() < 0.25:
        DeltaTable(root).create_checkpoint()


def by_pyarrow(random, root, step):
    """Appends a file with another order of columns, encoding and Arrow types."""
    table, rows = DeltaTable(root), random_rows(random, range(step * 10, step * 10 + 4))
    partition = {name: rows[name][0].as_py() for name in table.metadata().partition_columns}
    names = [name for name in rows.schema.names if name not in partition]
    texts = random.choice(
        [pa.string_view(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())]
    )
    fields = [SCHEMA.field(name) for name in random.sample(names, len(names))]
    schema = pa.schema(f.with_type(texts) if f.type == pa.string() else f for f in fields)
    pq.write_table(
        rows.select(schema.names).cast(schema),
        path := root / f"{uuid4()}.parquet",
        row_group_size=random.choice([1, 100]),
        compression=random.choice(["none", "zstd", "gzip"]),
        data_page_version=random.choice(["1.0", "2.0"]),
        store_decimal_as_integer=random.random() < 0.5,
        use_deprecated_int96_timestamps=random.random() < 0.5,
    )
    values = {name: None if value is None else str(value) for name, value in partition.items()}
    added = AddAction(quote(path.name), path.stat().st_size, values, 0, True, "{}")
    table.create_write_transaction([added], "append", table.schema(), partition_by=list(partition))


def write_history(
    random,
    root,
    after_each_commit,
    writers=(by_deltalake, by_deltalake, by_pyarrow),
    partitions=None,
):
    partitions = partitions or random.sample(["area", "rank", "day"], random.randrange(3))
    settings = {"delta.enableChangeDataFeed": "true"}
    if random.random() < 0.5:
        settings["delta.checkpoint.writeStatsAsJson"] = "false"
        settings["delta.checkpoint.writeStatsAsStruct"] = "true"
    write_deltalake(
        root, random_rows(random, range(4)), partition_by=partitions, configuration=settings
    )
    for step in range(1, 11):
        random.choice(writers)(random, root, step)
        after_each_commit()
