"""Statistics in a form that any engine may trust, and that is the same however the log held them.

Delta's maxima are not upper bounds: writers cut strings short, and times to milliseconds. Those of
floats may ignore NaN, and those of decimals pass through doubles, so both are left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import INTEGERS, TIMESTAMPS
from sharing_server.delta.skipping.bounds import json_type, widened
from sharing_server.delta.statistics.json_stats import read_fields

_TYPES = INTEGERS | TIMESTAMPS | {"date", "string"}
_MOST_COLUMNS = 32
_LONGEST_BOUND = 128
_CUT_AT = 32  # Where writers cut a text by default.
_LAST_CHARACTER = "\U0010ffff"
_DAYS = (-719_162, 2_932_896)  # The years 1 to 9999.
_DAY = 86_400_000_000


@dataclass(frozen=True)
class ColumnBounds:
    """One column's bounds for each file, in its own type. Null where nothing is known."""

    column: Column
    low: pa.Array
    high: pa.Array
    null_count: pa.Array
    """Each file's count of nulls, or null if its statistics lack it."""


def portable_bounds(
    files: FileBatch, columns: Sequence[Column]
) -> tuple[pa.Array, list[ColumnBounds]]:
    """Gives each file's `numRecords`, and the bounds of top-level columns that can have any."""
    columns = bounded_columns(columns)
    fields: dict[tuple[str, ...], pa.DataType] = {("numRecords",): pa.int64()}
    for column in columns:
        name, kind = column.physical_name, json_type(column)
        fields |= {("minValues", name): kind, ("maxValues", name): kind}
        fields["nullCount", name] = pa.int64()
    records, *rest = read_fields(files, fields)
    bounds = []
    for column, low, high, nulls in zip(columns, rest[::3], rest[1::3], rest[2::3], strict=True):
        logged, (low, high) = high, widened(low, high, column)
        if column.type == "string":
            high = _upper_bounds(logged, stems=pc.binary_slice(high, 0, -1))
        low, high = _typed(low, high, column)
        bounds.append(ColumnBounds(column, low, high, nulls))
    return records, bounds


def bounded_columns(columns: Sequence[Column]) -> list[Column]:
    """Picks those of some top-level columns that are given bounds."""
    return [c for c in columns if c.type in _TYPES and not c.compares_oddly][:_MOST_COLUMNS]


def _typed(low: pa.Array, high: pa.Array, column: Column) -> tuple[pa.Array, pa.Array]:
    """Casts bounds to the column's type. A file gets both or neither, as some engines assume."""
    kind = arrow_type(column)
    if column.type == "string":
        longest = pc.max_element_wise(*map(pc.binary_length, (low, high)), skip_nulls=False)
        usable = pc.less_equal(longest, _LONGEST_BOUND)
        return _only(usable, low).view(kind), _only(usable, high).view(kind)
    least, most = (-(2 ** (kind.bit_width - 1)), 2 ** (kind.bit_width - 1) - 1)
    if column.type not in INTEGERS:
        least, most = (days * (1 if column.type == "date" else _DAY) for days in _DAYS)
    usable = pc.and_(pc.greater_equal(low, least), pc.less_equal(high, most))
    usable = pc.and_(usable, pc.less_equal(low, high))
    counts = (_only(usable, each) for each in (low, high))
    if column.type in TIMESTAMPS:  # Still outside the true values, as `widened` adds a millisecond.
        counts = (
            pc.floor_temporal(each.view(pa.timestamp("us")), unit="millisecond") for each in counts
        )
        low, high = (each.view(kind) for each in counts)
    else:
        low, high = (
            each.cast(pa.int32() if column.type == "date" else kind).view(kind) for each in counts
        )
    return low, high


def _upper_bounds(logged: pa.Array, stems: pa.Array) -> pa.Array:
    """Gives bounds for texts, from their logged maxima and those without any mark of a cut.

    A short maximum is only added to. Raised, "tenant1" would read as another tenant's name.
    """
    length = pc.binary_length(stems)
    may_be_cut = pc.or_(
        pc.less(length, pc.binary_length(logged)), pc.greater_equal(length, _CUT_AT)
    )
    extended = pc.binary_join_element_wise(stems, (2 * _LAST_CHARACTER).encode(), b"")
    return pc.if_else(may_be_cut, _above_all_that_start_with(stems), extended)


def _above_all_that_start_with(stems: pa.Array) -> pa.Array:
    """Gives UTF-8 that is greater than any text with each stem. Null for an empty stem.

    Nothing that is appended would do, as a text may go on with the last character for ever. So a
    stem's own last character is raised, and `widened` leaves none there that cannot be.
    """
    stems = _only(pc.greater(pc.binary_length(stems), 0), stems)
    last = pc.binary_slice(stems, -1).cast(pa.binary(1)).view(pa.uint8())
    following = pc.add(last, pa.scalar(1, pa.uint8())).view(pa.binary(1)).cast(pa.binary())
    raised = pc.binary_join_element_wise(pc.binary_slice(stems, 0, -1), following, b"")
    would_carry = pc.equal(last, 0xBF)  # The greatest of the bytes that go on a character.
    replaced = pc.utf8_replace_slice(stems.view(pa.string()), -1, 1 << 30, _LAST_CHARACTER)
    return pc.if_else(would_carry, replaced.view(pa.binary()), raised)


def _only(keep: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(keep, values, pa.nulls(len(values), values.type))
