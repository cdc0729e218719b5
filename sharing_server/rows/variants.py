"""Puts shredded variants together again (Parquet's "Variant Shredding" and "Variant Binary
Encoding"), so that each is its `metadata` and one `value`."""

import struct
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.schema.arrow_types import VARIANT
from sharing_server.rows.faults import SchemaMismatch

Encoded = bytes | None
"""A value in the binary encoding. None if it is missing."""
VariantKeys = dict[bytes, int]
"""The field ids of one variant's metadata, by name."""

_Bytes = TypeVar("_Bytes", bytes, memoryview)

_NULL, _TRUE, _FALSE = b"\x00", b"\x04", b"\x08"
_SHORT_STRING, _OBJECT, _ARRAY = 1, 2, 3
_BINARY, _STRING, _UUID = 15, 16, 20
_LONGEST_SHORT_STRING = 63
_DECIMALS = ((9, 8, 4), (18, 9, 8), (38, 10, 16))  # Most digits, type id, bytes.
_FIXED_WIDTH = {
    pa.int8(): 3,
    pa.int16(): 4,
    pa.int32(): 5,
    pa.int64(): 6,
    pa.float64(): 7,
    pa.date32(): 11,
    pa.timestamp("us", "UTC"): 12,
    pa.timestamp("us"): 13,
    pa.float32(): 14,
    pa.time64("us"): 17,
    pa.timestamp("ns", "UTC"): 18,
    pa.timestamp("ns"): 19,
    pa.binary(16): _UUID,
}


def unshredded(stored: pa.StructArray) -> pa.StructArray:
    """Gives stored variants, shredded or not, as `value` and `metadata` alone."""
    try:
        parts = _parts(stored)
        metadata, value = parts["metadata"].fill_null(b""), parts.get("value")
        if value is None or "typed_value" in parts:
            distinct = metadata.dictionary_encode()
            keys = [_keys(each) if each else {} for each in distinct.dictionary.to_pylist()]
            value = pa.array(_values(stored, [keys[i] for i in distinct.indices.to_pylist()]))
        value = value.cast(pa.binary()).fill_null(_NULL)
        return pa.StructArray.from_arrays(
            [value, metadata], fields=list(VARIANT), mask=stored.is_null()
        )
    except (LookupError, TypeError, AttributeError, pa.ArrowInvalid) as error:
        raise SchemaMismatch(f"a variant is malformed ({error!r})") from None


def _values(group: pa.StructArray, keys: Sequence[VariantKeys]) -> list[Encoded]:
    """Merges the `value` and the `typed_value` of a group."""
    parts = _parts(group)
    rest: list[Encoded] = parts.get("value", pa.nulls(len(group))).to_pylist()
    if (typed := parts.get("typed_value")) is None:
        return rest
    if pa.types.is_struct(typed.type):
        made = _objects(typed, rest, keys)
    else:
        made = _arrays(typed, keys) if pa.types.is_list(typed.type) else _primitives(typed)
    return [new or old for new, old in zip(made, rest, strict=True)]


def _objects(
    typed: pa.StructArray, rest: list[Encoded], keys: Sequence[VariantKeys]
) -> Iterable[Encoded]:
    shredded = {name.encode(): _values(group, keys) for name, group in _parts(typed).items()}
    for row, is_object in enumerate(typed.is_valid().to_pylist()):
        if not is_object:
            yield None
            continue
        ids, others = keys[row], rest[row]
        fields = _fields_of(others, ids) if others else {}
        fields |= {name: value for name, values in shredded.items() if (value := values[row])}
        names = sorted(fields)
        yield _container([fields[name] for name in names], [ids[name] for name in names])


def _arrays(typed: pa.ListArray, keys: Sequence[VariantKeys]) -> Iterable[Encoded]:
    owners = [keys[row] for row in pc.list_parent_indices(typed).to_pylist()]
    elements = iter(_values(typed.flatten(), owners))
    for length in typed.value_lengths().to_pylist():
        yield (
            None if length is None else _container([next(elements) or _NULL for _ in range(length)])
        )


def _primitives(typed: pa.Array) -> Iterable[Encoded]:
    kind = typed.type
    if pa.types.is_boolean(kind):
        return ({True: _TRUE, False: _FALSE, None: None}[each] for each in typed.to_pylist())
    if kind in (pa.string(), pa.binary()):
        type_id = _STRING if kind == pa.string() else _BINARY
        texts = typed.view(pa.binary()).to_pylist()
        return (None if text is None else _sized(type_id, text) for text in texts)
    if pa.types.is_decimal(kind):
        _, type_id, width = next(each for each in _DECIMALS if kind.precision <= each[0])
        header = bytes([type_id << 2, kind.scale])
    else:
        header, width = bytes([_FIXED_WIDTH[kind] << 2]), kind.byte_width
    # Arrow holds these in little-endian order, as the encoding does.
    raw = typed.view(pa.binary(kind.byte_width)).to_pylist()
    return (each and header + each[:width] for each in raw)


def _sized(type_id: int, content: bytes) -> bytes:
    if type_id == _STRING and len(content) <= _LONGEST_SHORT_STRING:
        return bytes([len(content) << 2 | _SHORT_STRING]) + content
    return struct.pack("<BI", type_id << 2, len(content)) + content


def _container(values: Sequence[bytes], field_ids: Sequence[int] | None = None) -> bytes:
    """Encodes an object, or without field ids an array."""
    offsets = list(accumulate(map(len, values), initial=0))
    is_large, offset_size = len(values) > 255, _size_for(offsets[-1])
    if field_ids is None:
        header, ids = (is_large << 2 | offset_size - 1) << 2 | _ARRAY, b""
    else:
        id_size = _size_for(max(field_ids, default=0))
        header = (is_large << 4 | id_size - 1 << 2 | offset_size - 1) << 2 | _OBJECT
        ids = _packed(field_ids, id_size)
    count = _packed([len(values)], 4 if is_large else 1)
    return b"".join([bytes([header]), count, ids, _packed(offsets, offset_size), *values])


def _fields_of(encoded: bytes, keys: VariantKeys) -> dict[bytes, bytes]:
    if encoded[0] & 3 != _OBJECT:
        raise TypeError("what is left of an object is not an object")
    header, names = encoded[0] >> 2, {id: name for name, id in keys.items()}
    (count,), rest = unpacked(encoded[1:], 1, 4 if header & 16 else 1)
    ids, rest = unpacked(rest, count, (header >> 2 & 3) + 1)
    offsets, rest = unpacked(rest, count + 1, (header & 3) + 1)
    ends = dict(pairwise(sorted(offsets)))  # The values may lie in any order.
    return {names[id]: rest[start : ends[start]] for id, start in zip(ids, offsets, strict=False)}


def _keys(metadata: bytes) -> VariantKeys:
    return {name: id for id, name in enumerate(field_names(metadata))}


def field_names(metadata: bytes) -> list[bytes]:
    """Reads the dictionary of field names in a variant's metadata."""
    size = (metadata[0] >> 6) + 1
    (count,), rest = unpacked(metadata[1:], 1, size)
    offsets, names = unpacked(rest, count + 1, size)
    return [names[start:end] for start, end in pairwise(offsets)]


def _parts(group: pa.StructArray) -> dict[str, pa.Array]:
    return dict(zip(group.type.names, group.flatten(), strict=True))


def _size_for(number: int) -> int:
    return max(1, (number.bit_length() + 7) // 8)


def _packed(numbers: Iterable[int], size: int) -> bytes:
    return b"".join(number.to_bytes(size, "little") for number in numbers)


def unpacked(data: _Bytes, count: int, size: int) -> tuple[list[int], _Bytes]:
    """Reads `count` unsigned integers of `size` bytes, and gives the bytes after them too."""
    if (end := count * size) > len(data):
        raise IndexError("it is cut short")
    numbers = [int.from_bytes(data[at : at + size], "little") for at in range(0, end, size)]
    return numbers, data[end:]
