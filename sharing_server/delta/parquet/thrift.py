"""Takes apart and puts together values in Thrift's compact protocol, as a Parquet footer has them.

A value stays encoded until it is opened, so fields that this module knows nothing of are kept.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple


class WireType(IntEnum):
    """The types that Parquet's structures use."""

    TRUE = 1
    FALSE = 2
    BYTE = 3
    I16 = 4
    I32 = 5
    I64 = 6
    DOUBLE = 7
    BINARY = 8
    LIST = 9
    STRUCT = 12


class Encoded(NamedTuple):
    """One value, as its bytes."""

    type: WireType
    data: bytes


_STOP = 0
_LONG_LIST = 15
_FIXED_SIZES = {WireType.TRUE: 0, WireType.FALSE: 0, WireType.BYTE: 1, WireType.DOUBLE: 8}


def fields_of(struct: Encoded) -> dict[int, Encoded]:
    """Opens a struct, and gives its fields by their ids."""
    data = struct.data
    return {id: Encoded(type, data[start:end]) for id, type, start, end in _fields_at(data, 0)[0]}


def items_of(values: Encoded) -> list[Encoded]:
    data = values.data
    type, spans, _ = _items_at(data, 0)
    return [Encoded(type, data[start:end]) for start, end in spans]


def number_of(value: Encoded) -> int:
    return _signed(_varint_at(value.data, 0)[0])


def struct(fields: Mapping[int, Encoded]) -> Encoded:
    parts, last = [], 0
    for id, (type, data) in sorted(fields.items()):
        is_near = 0 < id - last <= 15
        header = bytes([(id - last) << 4 | type]) if is_near else bytes([type]) + i32(id).data
        parts += [header, data]
        last = id
    return Encoded(WireType.STRUCT, b"".join(parts) + bytes([_STOP]))


def list_of(type: WireType, items: Sequence[Encoded]) -> Encoded:
    header = bytes([min(len(items), _LONG_LIST) << 4 | type])
    header += varint(len(items)) if len(items) >= _LONG_LIST else b""
    return Encoded(WireType.LIST, header + b"".join(item.data for item in items))


def i32(number: int) -> Encoded:
    return Encoded(WireType.I32, i64(number).data)


def i64(number: int) -> Encoded:
    return Encoded(WireType.I64, varint(number << 1 ^ number >> 63))


def binary(data: bytes) -> Encoded:
    return Encoded(WireType.BINARY, varint(len(data)) + data)


def varint(number: int) -> bytes:
    """Encodes a number that is not negative, seven bits to a byte."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _signed(zigzag: int) -> int:
    return zigzag >> 1 ^ -(zigzag & 1)


def _varint_at(data: bytes, at: int) -> tuple[int, int]:
    """Gives a number, and the position after it."""
    number = shift = 0
    while data[at] & 0x80:
        number |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | data[at] << shift, at + 1


def _fields_at(data: bytes, at: int) -> tuple[list[tuple[int, WireType, int, int]], int]:
    """Gives the id, type, start and end of each field of a struct, and the struct's end."""
    fields, id = [], 0
    while (header := data[at]) != _STOP:
        type, start = WireType(header & 0xF), at + 1
        if header >> 4:
            id += header >> 4
        else:
            zigzag, start = _varint_at(data, start)
            id = _signed(zigzag)
        at = _end_of(type, data, start)
        fields.append((id, type, start, at))
    return fields, at + 1


def _items_at(data: bytes, at: int) -> tuple[WireType, list[tuple[int, int]], int]:
    """Gives the type of a list's items, the start and end of each, and the list's end."""
    count, code, at = data[at] >> 4, data[at] & 0xF, at + 1
    if count == _LONG_LIST:
        count, at = _varint_at(data, at)
    # A boolean takes a byte in a list, and some writers give an empty list no type.
    type = WireType(max(code, WireType.BYTE))
    spans = []
    for _ in range(count):
        start, at = at, _end_of(type, data, at)
        spans.append((start, at))
    return type, spans, at


def _end_of(type: WireType, data: bytes, at: int) -> int:
    if type in _FIXED_SIZES:
        return at + _FIXED_SIZES[type]
    if type is WireType.STRUCT:
        return _fields_at(data, at)[1]
    if type is WireType.LIST:
        return _items_at(data, at)[2]
    number, at = _varint_at(data, at)
    return at + number if type is WireType.BINARY else at
