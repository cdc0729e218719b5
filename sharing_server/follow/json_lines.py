"""Rows as JSON lines, with nothing rounded."""

import math
from base64 import b64encode
from collections.abc import Callable
from typing import Any, BinaryIO

import orjson
import pyarrow as pa

Convert = Callable[[Any], Any]

_ROWS_AT_A_TIME = 4096
_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def write_rows(rows: pa.Table, output: BinaryIO) -> None:
    convert = _converter(pa.struct(rows.schema))
    for batch in rows.to_batches(_ROWS_AT_A_TIME):
        output.writelines(orjson.dumps(convert(row), option=_OPTIONS) for row in batch.to_pylist())
    output.flush()


def _converter(kind: pa.DataType) -> Convert:
    convert = _for_values(kind)
    return lambda value: None if value is None else convert(value)


def _for_values(kind: pa.DataType) -> Convert:
    if pa.types.is_struct(kind):
        fields = {field.name: _converter(field.type) for field in kind}
        return lambda row: {name: convert(row[name]) for name, convert in fields.items()}
    if pa.types.is_map(kind):
        key, item = _converter(kind.key_type), _converter(kind.item_type)
        collect: Convert = dict if "string" in str(kind.key_type).split("_") else list
        return lambda pairs: collect((key(k), item(v)) for k, v in pairs)
    if pa.types.is_nested(kind):
        element = _converter(kind.value_type)
        return lambda elements: list(map(element, elements))
    if pa.types.is_floating(kind):
        return lambda number: number if math.isfinite(number) else _NON_FINITE[str(number)]
    if pa.types.is_decimal(kind):
        return lambda number: orjson.Fragment(f"{number:f}")
    return lambda value: b64encode(value).decode() if isinstance(value, bytes) else value
