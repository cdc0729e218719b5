"""Reads chosen fields out of files' JSON statistics, for a whole batch at once."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.text_columns import concatenated, join, may_contain, unescape_one

StatsPath = tuple[str, ...]


class Number(str):
    """A JSON number as it was written, since parsing would round a long decimal."""


def live_rows(batch: FileBatch) -> pa.Array:
    """Counts each file's rows less its deleted ones, or 0 if that is not known."""
    (records,) = read_fields(batch, {("numRecords",): pa.int64()})
    live = pc.subtract(records, batch["dv_cardinality"].fill_null(0))
    return pc.max_element_wise(live.fill_null(0), 0)


def read_fields(batch: FileBatch, fields: Mapping[StatsPath, pa.DataType]) -> list[pa.Array]:
    """Reads a column for each field, null where a file lacks the field or has another type."""
    stats = batch["stats"]
    if stats.null_count == len(stats):
        return [pa.nulls(len(stats), kind) for kind in fields.values()]
    try:
        stats = stats.fill_null("{}")
        texts = pc.replace_substring(stats, '\\"', '"')
        if may_contain(texts, "\\"):  # More than quotes is escaped.
            texts = _parse_lines(join('"', stats, '"'), pa.string())
        parsed = _parse_lines(texts, _struct_of(fields))
        return [pc.struct_field(parsed, list(path)) for path in fields]
    except pa.ArrowInvalid:
        # One odd value, such as "NaN" in quotes, fails the whole batch.
        documents = [parse_stats(escaped) for escaped in stats.to_pylist()]
        return [
            pa.array([_field(document, path, kind) for document in documents], kind)
            for path, kind in fields.items()
        ]


def parse_stats(escaped: str | None) -> Any:
    """Parses one file's statistics. None if there are none that can be read."""
    try:
        return escaped and json.loads(unescape_one(escaped), parse_float=Number, parse_int=Number)
    except (ValueError, RecursionError):
        return None


def _parse_lines(documents: pa.Array, kind: pa.DataType) -> pa.Array:
    text = concatenated(join('{"value":', documents, "}\n"))
    table = pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        # Left to infer types, pyarrow would round decimals and turn strings into timestamps.
        pyarrow.json.ParseOptions(pa.schema({"value": kind}), unexpected_field_behavior="ignore"),
    )
    if len(table) != len(documents):
        raise pa.ArrowInvalid("statistics do not line up with their files")
    return table["value"].combine_chunks()


def _struct_of(fields: Mapping[StatsPath, pa.DataType]) -> pa.DataType:
    if () in fields:
        return fields[()]
    names = dict.fromkeys(path[0] for path in fields)
    return pa.struct(
        {
            name: _struct_of({path[1:]: kind for path, kind in fields.items() if path[0] == name})
            for name in names
        }
    )


def _field(value: Any, path: Sequence[str], kind: pa.DataType) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    if not isinstance(value, Number):
        wanted = {pa.string(): str, pa.bool_(): bool}.get(kind)
        usable = type(value) is wanted and str(value).encode(errors="ignore").decode() == str(value)
        return value if usable else None
    if kind == pa.float64():
        return float(value)
    is_long = value.removeprefix("-").isdecimal() and len(value) < 21 and abs(int(value)) < 2**63
    return int(value) if kind == pa.int64() and is_long else None
