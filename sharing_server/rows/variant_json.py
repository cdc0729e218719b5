"""Writes variants as JSON text (Parquet's "Variant Binary Encoding").

What JSON lacks becomes a string, as in `json_lines.py`: dates and times in ISO 8601, binary in
Base64, and NaN and the infinities by name.
"""

import math
import struct
from base64 import b64encode
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from uuid import UUID

import orjson
import pyarrow as pa

from sharing_server.rows.faults import SchemaMismatch
from sharing_server.rows.raw_values import date_text, time_text
from sharing_server.rows.variants import field_names, unpacked

_PRIMITIVE, _SHORT_STRING, _OBJECT = 0, 1, 2
_BINARY, _STRING = 15, 16


def as_json(variants: pa.StructArray) -> pa.Array:
    """Writes unshredded variants as JSON. A null stays null; a variant's own null is `null`."""
    names_in = lru_cache(maxsize=64)(field_names)
    values, metadata = (part.to_pylist() for part in variants.flatten())
    try:
        texts = [
            value and orjson.dumps(_decoded(memoryview(value), names_in(names)))
            for value, names in zip(values, metadata, strict=True)
        ]
    except (LookupError, ValueError, TypeError, RecursionError, struct.error) as error:
        raise SchemaMismatch(f"a variant is malformed ({type(error).__name__})") from None
    return pa.array(texts, pa.binary()).view(pa.string())


def _decoded(value: memoryview, names: list[bytes]) -> object:
    basic_type, header, rest = value[0] & 3, value[0] >> 2, value[1:]
    if basic_type == _SHORT_STRING:
        return _exactly(rest, header).decode(errors="replace")
    if basic_type == _PRIMITIVE and header in (_BINARY, _STRING):
        (size,), rest = unpacked(rest, 1, 4)
        content = _exactly(rest, size)
        return (b64encode(content) if header == _BINARY else content).decode(errors="replace")
    if basic_type == _PRIMITIVE:
        size, convert = _PRIMITIVES[header]
        return convert(_exactly(rest, size))
    is_object = basic_type == _OBJECT
    (count,), rest = unpacked(rest, 1, 4 if header & (16 if is_object else 4) else 1)
    ids, rest = unpacked(rest, count if is_object else 0, (header >> 2 & 3) + 1)
    offsets, rest = unpacked(rest, count + 1, (header & 3) + 1)
    if len(set(offsets)) <= count:
        raise ValueError("values overlap")  # A few bytes could stand for endless text.
    ends = dict(pairwise(sorted(offsets)))
    items = [_decoded(rest[start : ends[start]], names) for start in offsets[:-1]]
    if not is_object:
        return items
    return {names[id].decode(errors="replace"): item for id, item in zip(ids, items, strict=True)}


def _exactly(data: memoryview, size: int) -> bytes:
    if len(data) < size:
        raise IndexError("it is cut short")
    return bytes(data[:size])


def _integer(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def _float(data: bytes) -> object:
    (number,) = struct.unpack("<d" if len(data) == 8 else "<f", data)
    if not math.isfinite(number):
        return str(Decimal(number))
    return number if len(data) == 8 else float(pa.scalar(number, pa.float32()).cast("utf8").as_py())


def _decimal(data: bytes) -> object:
    return orjson.Fragment(f"{Decimal(f'{_integer(data[1:])}E-{data[0]}'):f}")


def _nanoseconds(data: bytes) -> str:
    seconds, nanos = divmod(_integer(data), 10**9)
    return f"{time_text(seconds * 10**6)}.{nanos:09}"


# By type id: how many bytes follow the header, and what they stand for.
_PRIMITIVES: dict[int, tuple[int, Callable[[bytes], object]]] = {
    0: (0, lambda data: None),
    1: (0, lambda data: True),
    2: (0, lambda data: False),
    **{3 + n: (2**n, _integer) for n in range(4)},
    7: (8, _float),
    **{8 + n: (1 + 4 * 2**n, _decimal) for n in range(3)},
    11: (4, lambda data: date_text(_integer(data))),
    12: (8, lambda data: time_text(_integer(data)) + "Z"),
    13: (8, lambda data: time_text(_integer(data))),
    14: (4, _float),
    17: (8, lambda data: time_text(_integer(data)).partition("T")[2]),
    18: (8, lambda data: _nanoseconds(data) + "Z"),
    19: (8, _nanoseconds),
    20: (16, lambda data: str(UUID(bytes=data))),
}
