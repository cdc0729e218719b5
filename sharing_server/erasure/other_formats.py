"""Gives the text in files that are neither Parquet nor a Delta log. Everything here blocks."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa

from sharing_server.rows.faults import Undecodable

_CHUNK_BYTES = 8 << 20
_OVERLAP_BYTES = 4096
_LARGEST_AVRO_BYTES = 64 << 20
_AVRO = b"Obj\x01"
_COMPRESSIONS = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
_CLOSED = (b"PK\x03\x04", b"\xfd7zXZ\x00", b"7z\xbc\xaf", b"ORC")
"""How the files begin that are compressed and are not unpacked here. A workbook is a ZIP file."""


def is_closed(source: BinaryIO) -> bool:
    return _start_of(source).startswith(_CLOSED)


def is_avro(source: BinaryIO) -> bool:
    return _start_of(source).startswith(_AVRO)


@contextmanager
def unpacking() -> Iterator[None]:
    """Raises Undecodable for a file that is corrupt, or whose reader is not installed."""
    corrupt = (OSError, ValueError, EOFError, LookupError, TypeError, struct.error, zlib.error)
    try:
        yield
    except (*corrupt, ImportError) as error:
        raise Undecodable(str(error)) from None


def unpacked_texts(source: BinaryIO) -> Iterator[str]:
    """Yields a file's text, in parts. Raises Undecodable if it is compressed and corrupt."""
    start = _start_of(source)
    with unpacking():
        if start.startswith(_AVRO):
            yield from _avro_texts(source)
        elif codecs := [name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)]:
            yield from texts_in(pa.CompressedInputStream(source, codecs[0]))
        else:
            yield from texts_in(source)


def avro_content(source: BinaryIO) -> bytes:
    if source.seek(0, io.SEEK_END) > _LARGEST_AVRO_BYTES:
        raise Undecodable("it is too large")
    source.seek(0)
    return source.read()


def texts_in(source: BinaryIO) -> Iterator[str]:
    """Yields a file's bytes as texts that overlap, so that no value is cut in two."""
    overlap = b""
    while chunk := source.read(_CHUNK_BYTES):
        yield (overlap + chunk).decode(errors="replace")
        overlap = chunk[-_OVERLAP_BYTES:]


def _start_of(source: BinaryIO) -> bytes:
    source.seek(0)
    start = source.read(10)
    source.seek(0)
    return start


def _avro_texts(source: BinaryIO) -> Iterator[str]:
    """Yields the text of each record."""
    from sharing_server.derived.iceberg.avro import records_in  # It needs the extra `iceberg`.

    return ("\n".join(_leaves(record)) for record in records_in(avro_content(source)))


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode(errors="replace")
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
