"""Rows as JSON lines, with nothing rounded."""

import math
from base64 import b64encode
from collections.abc import Callable
from typing import Any, BinaryIO

import orjson
import pyarrow as pa

from sharing_server.rows.raw_values import date_text, raw, time_text, with_short_floats

Convert = Callable[[Any], Any]

_ROWS_AT_A_TIME = 4096
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def write_rows(rows: pa.Table | pa.RecordBatch, output: BinaryIO) -> None:
    """Writes rows. A 32-bit float has only the digits that tell it from others."""
    names = rows.schema.names
    converters = [_converter(field.type) for field in rows.schema]
    for batch in pa.table(rows).to_batches(_ROWS_AT_A_TIME):
        values = map(_plain, batch.columns)
        columns = [map(*pair) for pair in zip(converters, values, strict=True)]
        objects = (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
        output.writelines(orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in objects)
    output.flush()


def json_texts(values: pa.Array) -> pa.Array:
    """Writes each value as JSON. A null stays null."""
    convert = _converter(values.type)
    texts = (v if v is None else orjson.dumps(convert(v)) for v in _plain(values))
    return pa.array(texts, pa.binary()).view(pa.string())


def _plain(values: pa.Array) -> list[Any]:
    return list(with_short_floats(raw(values)).to_pylist())


def _converter(kind: pa.DataType) -> Convert:
    """Gives a function from a raw value of this type to what JSON can hold."""
    convert = _for_values(kind)
    return lambda value: None if value is None else convert(value)


def _for_values(kind: pa.DataType) -> Convert:
    if pa.types.is_struct(kind):
        fields = {field.name: _converter(field.type) for field in kind}
        return lambda row: {name: convert(row[name]) for name, convert in fields.items()}
    if pa.types.is_map(kind):
        key, item = _converter(kind.key_type), _converter(kind.item_type)
        collect: Convert = dict if kind.key_type in _STRINGS else list
        return lambda pairs: collect((key(k), item(v)) for k, v in pairs)
    if pa.types.is_nested(kind):
        element = _converter(kind.value_type)
        return lambda elements: list(map(element, elements))
    if pa.types.is_floating(kind):
        return lambda number: number if math.isfinite(number) else _NON_FINITE[str(number)]
    if pa.types.is_decimal(kind):
        return lambda number: orjson.Fragment(f"{number:f}")
    if pa.types.is_timestamp(kind):
        per_second, zone = _PER_SECOND[kind.unit], "Z" if kind.tz else ""
        return lambda count: time_text(count * 10**6 // per_second) + zone
    if pa.types.is_date32(kind):
        return date_text
    if kind in (pa.string(), pa.large_string()):
        return lambda text: text.decode(errors="replace")
    return lambda value: b64encode(value).decode() if isinstance(value, bytes) else value
