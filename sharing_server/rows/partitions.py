"""Reads a logged partition value as a value of its column (Delta protocol, "Partition Value
Serialization")."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal

import pyarrow as pa

from sharing_server.delta.schema.arrow_types import arrow_type, arrow_value
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import parse_value
from sharing_server.rows.faults import SchemaMismatch
from sharing_server.rows.raw_values import date_text, time_text

_YEAR_AND_REST = re.compile(r"([+-]?\d{4,6})(-\d\d-\d\d.*)", re.ASCII)
_DAYS_IN_400_YEARS = 146_097
_DAY = 86_400_000_000
_ROUNDING = Context(prec=80, rounding=ROUND_HALF_UP)


def partition_value(text: str | None, column: Column) -> pa.Scalar:
    """Reads a logged partition value in its column's type.

    An empty text is null, and a time without a zone is in UTC.
    """
    kind = arrow_type(column)
    if not text or pa.types.is_null(kind):
        return pa.scalar(None, kind)
    try:
        if pa.types.is_string(kind):
            return pa.scalar(text)
        if pa.types.is_decimal(kind):
            number = Decimal(str(parse_value(text, "decimal")))
            return pa.scalar(_ROUNDING.quantize(number, Decimal(1).scaleb(-kind.scale)), kind)
        if pa.types.is_temporal(kind) and (parts := _YEAR_AND_REST.fullmatch(text)):
            return _in_any_year(int(parts[1]), parts[2], column)
        return arrow_value(text, column).cast(kind)
    except (ValueError, OverflowError) as error:
        raise SchemaMismatch(f"its partition value for {column.name}: {error}") from None


def partition_text(value: pa.Scalar) -> str | None:
    """Writes a string, date or timestamp as a partition value.

    A timestamp names its zone if it has one, or readers would take their own.
    """
    if not value.is_valid:
        return None
    if pa.types.is_timestamp(value.type):
        text = time_text(value.value)
        return f"{text}Z" if value.type.tz else text.replace("T", " ")
    return date_text(value.value) if pa.types.is_date32(value.type) else value.as_py() or None


def _in_any_year(year: int, rest: str, column: Column) -> pa.Scalar:
    """Reads a date or timestamp of any year.

    Python has only the years 1 to 9999, but the calendar repeats every 400.
    """
    cycles, year = divmod(year - 2000, 400)
    near = arrow_value(f"{2000 + year}{rest}", column)
    unit = 1 if column.type == "date" else _DAY
    return pa.scalar(near.value + cycles * _DAYS_IN_400_YEARS * unit, arrow_type(column))
