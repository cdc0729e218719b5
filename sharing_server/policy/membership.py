"""Tests rows against a list of values in one pass, with the answers that = gives for each."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Context, Decimal

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import FLOATS, INTEGERS, parse_value

_WIDE_ENOUGH = Context(prec=100)


def value_set(texts: Sequence[str], column: Column) -> pa.Array:
    """Reads texts as values of a column, for `is_among`, or raises ValueError."""
    if column.type == "binary":
        return pa.array([text.encode() for text in texts], pa.binary())
    values, kind = [parse_value(text, column.type) for text in texts], arrow_type(column)
    if column.type in INTEGERS:
        return pa.array(values, pa.int64())
    if column.type in FLOATS:
        if "NaN" in texts:
            raise ValueError("NaN cannot be compared")
        return _with_one_zero(pa.array(values, kind).cast(pa.float64()))
    if column.type == "decimal":
        return _decimals([value for value in values if isinstance(value, Decimal)], kind)
    zoned = [v.replace(tzinfo=v.tzinfo or UTC) if isinstance(v, datetime) else v for v in values]
    return pa.array(zoned, kind)


def is_among(values: pa.Array, wanted: pa.Array) -> pa.Array:
    """Marks the values that are in a `value_set`. A null gives null, as in SQL."""
    values = values.cast(wanted.type)
    if pa.types.is_floating(wanted.type):
        values = _with_one_zero(values)
    found = pc.is_in(values, wanted)
    return pc.if_else(values.is_valid(), found, None) if values.null_count else found


def _with_one_zero(numbers: pa.Array) -> pa.Array:
    """Turns -0.0 into 0.0. They are equal, but a set tells them apart."""
    return pc.add(numbers, 0.0)


def _decimals(numbers: Sequence[Decimal], kind: pa.DataType) -> pa.Array:
    """Keeps the numbers that a decimal type holds exactly. No row can equal the others."""
    step, limit = Decimal(1).scaleb(-kind.scale), Decimal(1).scaleb(kind.precision - kind.scale)
    pairs = ((number, number.quantize(step, context=_WIDE_ENOUGH)) for number in numbers)
    return pa.array([held for n, held in pairs if held == n and n.copy_abs() < limit], kind)
