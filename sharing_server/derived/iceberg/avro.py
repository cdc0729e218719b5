"""Reads Avro container files by their own schemas (Avro specification, "Object Container Files").

PyIceberg's decoder does the primitives. Its manifest reader is slower, and passes over the fields
of format version 3.
"""

import bz2
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from operator import methodcaller
from typing import Any

import orjson
import pyarrow as pa
from pyiceberg.avro.decoder import BinaryDecoder, StreamingBinaryDecoder, new_decoder

Read = Callable[[BinaryDecoder], Any]

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_DECODER: Any = type(new_decoder(b""))
_PRIMITIVES: dict[str, Read] = {
    "null": lambda _: None,
    "boolean": _DECODER.read_boolean,
    "int": _DECODER.read_int,
    "long": _DECODER.read_int,
    "float": _DECODER.read_float,
    "double": _DECODER.read_double,
    "bytes": _DECODER.read_bytes,
    "string": _DECODER.read_utf8,
}


def records_in(content: bytes, unwanted: frozenset[str] = frozenset()) -> Iterator[dict[str, Any]]:
    """Yields a file's records. Maps with `unwanted` names may be left empty.

    Raises ValueError or EOFError if the file is corrupt.
    """
    file = StreamingBinaryDecoder(content)  # The fast decoder does not check for the end.
    header = _header(file)
    sync, read = file.read(_SYNC_BYTES), _compiled(header["avro.schema"], unwanted)
    while file.tell() < len(content):
        count, packed = file.read_int(), file.read_bytes()
        if file.read(_SYNC_BYTES) != sync:
            raise ValueError("a block lacks its marker")
        data = _unpacked(packed, header.get("avro.codec", b"null"))
        block = new_decoder(data)
        yield from [read(block) for _ in range(min(count, len(data)))]
        if block.tell() != len(data):
            raise ValueError("a block does not hold its records")


def header_of(content: bytes) -> dict[str, bytes]:
    return _header(StreamingBinaryDecoder(content))


def _header(file: BinaryDecoder) -> dict[str, bytes]:
    if file.read(len(_MAGIC)) != _MAGIC:
        raise ValueError("it is not an Avro file")
    return {file.read_utf8(): file.read_bytes() for count in _blocks(file) for _ in range(count)}


def _unpacked(data: bytes, codec: bytes) -> bytes:
    match codec:
        case b"null":
            return data
        case b"deflate":
            return zlib.decompress(data, wbits=-15)
        case b"bzip2":
            return bz2.decompress(data)
        case b"zstandard":
            return bytes(pa.input_stream(pa.py_buffer(data), compression="zstd").read())
        case b"snappy":  # It starts with its length in groups of seven bits, and ends with a CRC.
            last = next(place for place, byte in enumerate(data) if byte < 0x80)
            size = sum((data[place] & 0x7F) << (7 * place) for place in range(last + 1))
            return bytes(pa.decompress(data[:-4], size, codec="snappy", asbytes=True))
    raise ValueError(f"its codec {codec!r} is unknown")


def _blocks(decoder: BinaryDecoder) -> Iterator[int]:
    """Yields the number of items in each block of an array or a map."""
    while count := decoder.read_int():
        if count < 0:
            decoder.skip_int()
        yield abs(count)


@lru_cache(maxsize=64)
def _compiled(schema: bytes, unwanted: frozenset[str]) -> Read:
    return _AvroCompiler(unwanted).reader(orjson.loads(schema))


class _AvroCompiler:
    """Builds the function that reads a value of a schema."""

    def __init__(self, unwanted: Collection[str]) -> None:
        self._unwanted, self._named = unwanted, dict(_PRIMITIVES)

    def reader(self, schema: Any, is_wanted: bool = True) -> Read:
        if isinstance(schema, str):
            return self._named.get(schema) or self._named[schema.rpartition(".")[2]]
        if isinstance(schema, list):
            return _union([self.reader(branch, is_wanted) for branch in schema])
        read = self._complex(schema, is_wanted)
        if schema.get("logicalType") == "decimal":  # So that it is equal at any precision.
            read = _as_number(read)
        if "name" in schema:
            self._named[schema["name"]] = read
        return read

    def _complex(self, schema: Any, is_wanted: bool) -> Read:
        match schema["type"]:
            case "record":
                types = ((field["name"], field["type"]) for field in schema["fields"])
                return _record([(n, self.reader(t, n not in self._unwanted)) for n, t in types])
            case "array" if schema.get("logicalType") == "map":
                return self._pairs(schema["items"], is_wanted)
            case "array":
                item = self.reader(schema["items"])
                return lambda d: [item(d) for count in _blocks(d) for _ in range(count)]
            case "map":
                value = self.reader(schema["values"])
                return lambda d: {d.read_utf8(): value(d) for n in _blocks(d) for _ in range(n)}
            case "fixed":
                return methodcaller("read", schema["size"])
            case "enum":
                return _PRIMITIVES["int"]
        return self.reader(schema["type"])

    def _pairs(self, record: Any, is_wanted: bool) -> Read:
        """Reads a map whose keys are no strings. Those by field id are most of a manifest."""
        types = [field["type"] for field in record["fields"]]
        if types == ["int", "long"]:
            return _counts if is_wanted else _skip_counts
        if types == ["int", "bytes"]:
            return _bounds
        key, value = map(self.reader, types)
        return lambda d: {key(d): value(d) for count in _blocks(d) for _ in range(count)}


def _record(fields: list[tuple[str, Read]]) -> Read:
    return lambda decoder: {name: read(decoder) for name, read in fields}


def _union(branches: list[Read]) -> Read:
    if len(branches) == 2 and branches[0] is _PRIMITIVES["null"]:
        read = branches[1]
        return lambda decoder: read(decoder) if decoder.read_int() else None
    return lambda decoder: branches[decoder.read_int()](decoder)


def _as_number(read: Read) -> Read:
    return lambda decoder: int.from_bytes(read(decoder), signed=True)


def _counts(decoder: BinaryDecoder) -> dict[int, int]:
    found: dict[int, int] = {}
    while count := decoder.read_int():
        if count < 0:
            decoder.skip_int()
        numbers = iter(decoder.read_ints(2 * abs(count)))
        found.update(zip(numbers, numbers, strict=True))
    return found


def _skip_counts(decoder: BinaryDecoder) -> None:
    while count := decoder.read_int():
        decoder.read_ints(2 * abs(count) + (count < 0))


def _bounds(decoder: BinaryDecoder) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    while count := decoder.read_int():
        if count < 0:
            decoder.skip_int()
        decoder.read_int_bytes_dict(abs(count), found)
    return found
