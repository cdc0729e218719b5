"""Avro's binary encoding, of single values and of whole columns (Avro specification, "Encodings").

A record is its fields end to end, so a block of records can be joined a column at a time.
"""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Part: TypeAlias = bytes | pa.Array
"""A part of each record: the same bytes for every row, or a binary value for each."""

NULL, NOT_NULL, END = b"\x00", b"\x02", b"\x00"
"""The branches of a union with null, and what follows the last block of an array."""
_SYNC = b"sharing-server\x00\x01"  # Not random, so that every replica writes the same bytes.


def long(number: int) -> bytes:
    """Encodes a number as an Avro long: zig-zag, in a variable number of bytes."""
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 127:
        encoded.append(rest & 127 | 128)
        rest >>= 7
    return bytes([*encoded, rest])


def sized(content: bytes) -> bytes:
    """Encodes bytes after their length."""
    return long(len(content)) + content


def longs(numbers: pa.Array) -> pa.Array:
    """Encodes a column of numbers from 0 to 2^55 as Avro longs. A null stays null."""
    rest = pc.shift_left(numbers.cast(pa.uint64()), _unsigned(1))
    packed = _unsigned(0)
    for place in range(max(1, -(-(pc.max(rest).as_py() or 0).bit_length() // 7))):
        byte = pc.bit_wise_and(rest, _unsigned(127))
        rest = pc.shift_right(rest, _unsigned(7))
        more = pc.multiply(pc.min_element_wise(rest, _unsigned(1)), _unsigned(128))
        packed = pc.bit_wise_or(
            packed, pc.shift_left(pc.bit_wise_or(byte, more), _unsigned(8 * place))
        )
    padded = packed.view(pa.binary(8)).cast(pa.binary()).view(pa.string())
    trimmed = pc.ascii_rtrim(padded, "\0").view(pa.binary())  # No other number ends in a zero.
    return pc.if_else(pc.equal(numbers, 0), b"\0", trimmed)


def sized_values(values: pa.Array) -> pa.Array:
    """Encodes strings or binary values, each after its length."""
    return joined(longs(pc.binary_length(values)), values.view(pa.binary()))


def joined(*parts: Part, skip_nulls: bool = False) -> pa.Array:
    """Concatenates row by row. A null part makes its row null, unless nulls are skipped."""
    handling = "replace" if skip_nulls else "emit_null"
    return pc.binary_join_element_wise(*parts, b"", null_handling=handling)


def container(schema: Any, metadata: Mapping[str, str], count: int, records: bytes) -> bytes:
    """Encodes an uncompressed object container file with one block."""
    notes = {"avro.schema": json.dumps(schema), "avro.codec": "null", **metadata}
    pairs = b"".join(sized(key.encode()) + sized(value.encode()) for key, value in notes.items())
    header = b"Obj\x01" + long(len(notes)) + pairs + END + _SYNC
    return b"".join([header, long(count), long(len(records)), records, _SYNC]) if count else header


def _unsigned(number: int) -> pa.Scalar:
    return pa.scalar(number, pa.uint64())
