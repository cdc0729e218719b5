"""Strips from files' statistics whatever is not about a column of the schema.

Dropping a column rewrites no files, so its smallest and largest values stay in the log.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.statistics.json_stats import Number, parse_stats
from sharing_server.memos import memoized
from sharing_server.text_columns import escape_one, rewrite_unless

Shape = tuple[tuple[str, "Shape | None"], ...]
"""The keys that a JSON object may have, each with the shape of its value or None for a scalar."""

_ESCAPED_SCALAR = r'(?:[\w.+-]+|\\"(?:[^\\"]|\\u)*\\")'
_LONGEST_PATTERN = 200_000


def with_visible_stats(batch: FileBatch, schema: Schema) -> FileBatch:
    """Strips other columns' statistics from a batch. Gives the very same batch if it has none."""
    shape, pattern = _allowed(schema)

    key = ("visible stats", shape)

    def strip() -> pa.Array | None:
        # The pattern clears most files at once. The rest are parsed, and often prove clean too.
        stats = batch["stats"]
        clean = pc.match_substring_regex(stats.view(pa.binary()), pattern)
        stripped = rewrite_unless(clean, stats, stats, lambda escaped: _stripped(escaped, shape))
        is_same = stripped is stats or stripped.equals(stats)
        return None if is_same else stripped

    def derive() -> FileBatch | None:
        stripped = batch.persisted(key, strip)
        return None if stripped is None else batch.with_stats(key, stripped)

    changed = batch.memo(key, derive)
    return batch if changed is None else changed


def has_other_columns(batch: FileBatch, schema: Schema) -> bool:
    """Whether any of a batch's statistics say more than a schema's columns account for."""
    return with_visible_stats(batch, schema) is not batch


@memoized
def _allowed(schema: Schema) -> tuple[Shape, str]:
    columns = _shape_of(schema.columns)
    per_column = [(name, columns) for name in ("minValues", "maxValues", "nullCount")]
    shape = (("numRecords", None), ("tightBounds", None), *per_column)
    pattern = _pattern(shape)
    return shape, f"^{pattern}$" if len(pattern) < _LONGEST_PATTERN else "^$"


def _shape_of(columns: Sequence[Column]) -> Shape:
    return tuple(
        (column.physical_name, _shape_of(column.children) if column.type == "struct" else None)
        for column in columns
    )


def _pattern(shape: Shape) -> str:
    """Builds a pattern for escaped JSON objects that have no other keys than the shape's."""
    groups: dict[Shape | None, list[str]] = {}
    for name, inner in shape:
        groups.setdefault(inner, []).append(re.escape(escape_one(escape_one(name))))
    members = (
        rf'\\"(?:{"|".join(names)})\\": ?{_ESCAPED_SCALAR if inner is None else _pattern(inner)}'
        for inner, names in groups.items()
    )
    return rf"\{{(?:(?:{'|'.join(members)}),? ?)*\}}"


def _stripped(escaped: str, shape: Shape) -> str | None:
    stats = parse_stats(escaped)
    return escape_one(_written(stats, shape)) if isinstance(stats, dict) else None


def _written(value: Any, shape: Shape | None) -> str:
    if shape is None:
        return value if isinstance(value, Number) else json.dumps(value)
    allowed = dict(shape)
    members = (
        f"{json.dumps(name)}:{_written(inner, allowed[name])}"
        for name, inner in value.items()
        if name in allowed
        and not isinstance(inner, list)
        and isinstance(inner, dict) == (allowed[name] is not None)
    )
    return f"{{{','.join(members)}}}"
