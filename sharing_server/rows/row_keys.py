"""Turns rows of any types into bytes that are equal exactly if the rows are."""

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.rows.columns import parts_of

_BYTES = pa.large_binary()


def row_keys(rows: pa.RecordBatch) -> list[bytes]:
    return list(_joined(*map(_keys, rows.columns)).to_pylist())


def _keys(values: pa.Array) -> pa.Array:
    """Encodes each value after its length, so that no two sequences run together alike."""
    kind = values.type
    if pa.types.is_struct(kind):
        plain = _joined(*map(_keys, values.flatten()))
    elif pa.types.is_list(kind) or pa.types.is_map(kind):
        values, parts = parts_of(values)
        items = pa.ListArray.from_arrays(values.offsets, _joined(*map(_keys, parts)))
        plain = pc.binary_join(items, pa.scalar(b"", _BYTES))
    elif pa.types.is_temporal(kind):
        plain = _text(values.view(pa.int32() if kind.bit_width == 32 else pa.int64()))
    elif pa.types.is_string(kind) or pa.types.is_binary(kind):
        plain = values.cast(_BYTES)
    else:
        plain = _text(values)
    framed = _joined(_text(pc.binary_length(plain)), pa.scalar(b":", _BYTES), plain)
    return pc.if_else(values.is_null(), pa.scalar(b"-", _BYTES), framed)


def _text(values: pa.Array) -> pa.Array:
    return values.cast(pa.string()).cast(_BYTES)


def _joined(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", _BYTES))
