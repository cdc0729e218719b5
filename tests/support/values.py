"""Arrow tables as plain values that can be compared, whichever types an engine chose for them."""

import itertools
import math

import pyarrow as pa

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def plain_rows(table, nulls_are_empty=False):
    """With `nulls_are_empty`, a null list or map is an empty one, and a null struct all nulls."""
    columns = [
        [value for chunk in column.chunks for value in _values(chunk, nulls_are_empty)]
        for column in table.columns
    ]
    return sorted(zip(*columns, strict=True), key=repr)


def _values(array, nulls_are_empty):
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _values(array.dictionary_decode(), nulls_are_empty)
    if pa.types.is_struct(kind):
        fields = zip(kind.names, array.flatten(), strict=True)
        parts = [_values(f, nulls_are_empty) for _, f in fields if not pa.types.is_null(f.type)]
        values = list(zip(*parts, strict=True))
    elif pa.types.is_nested(kind):
        items, ends = _values(array.values, nulls_are_empty), array.offsets.to_pylist()
        values = [items[start:end] for start, end in itertools.pairwise(ends)]
        values = [sorted(v, key=repr) for v in values] if pa.types.is_map(kind) else values
        if nulls_are_empty:
            return [
                v if valid else []
                for v, valid in zip(values, array.is_valid().to_pylist(), strict=True)
            ]
    else:
        return _primitives(array)
    valid = array.is_valid().to_pylist()
    return [
        v if is_valid or nulls_are_empty else None
        for v, is_valid in zip(values, valid, strict=True)
    ]


def _primitives(array):
    kind = array.type
    if pa.types.is_timestamp(kind):
        counts = array.view(pa.int64()).to_pylist()
        return [n and n * 10**6 // _PER_SECOND[kind.unit] for n in counts]
    if pa.types.is_date32(kind):
        return array.view(pa.int32()).to_pylist()
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        array = array.cast(pa.large_binary())
    values = array.to_pylist()
    if pa.types.is_floating(kind):
        return ["NaN" if v is not None and math.isnan(v) else v for v in values]
    return [v if v is None else f"{v:f}" for v in values] if pa.types.is_decimal(kind) else values
