"""Rows in a form that can be compared, whichever library read them."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder


def rows_of(table):
    records = table.to_dict("records") if isinstance(table, pd.DataFrame) else table
    records = records if isinstance(records, list) else pa.table(records).to_pylist()
    return sorted((_plain(record) for record in records), key=repr)


def deltalake_rows(location, version=None, where="true", **options):
    table = DeltaTable(location, version=version, **options)
    found = QueryBuilder().register("t", table).execute(f"select * from t where {where}")
    return rows_of(found.read_all())


def deltalake_changes(location, start, end=None):
    changes = pa.table(DeltaTable(location).load_cdf(start, end).read_all())
    return rows_of(changes.drop_columns("_commit_timestamp"))


def column(rows, name="id"):
    return sorted(row[name] for row in rows)


def printed(command):
    """The whole lines that `follow` has printed."""
    return [json.loads(line) for line in command.output.splitlines(True) if line.endswith("\n")]


def events(command):
    rows = printed(command)
    return sorted((row["_commit_version"], row["_change_type"], row["id"]) for row in rows)


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if pd.isna(value):
        return None  # pandas cannot tell null from NaN.
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC).isoformat()
    if isinstance(value, np.generic):
        value = value.item()
    # pandas also turns integers into floats once one of them is null.
    return int(value) if isinstance(value, float) and value.is_integer() else value
