"""Opens a Parquet file by its Parquet schema alone, as Delta's other readers do."""

import io
from base64 import b64decode
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

_ARROW_KEY = b"ARROW:schema"
# As Thrift's compact protocol has a key and the start of its value.
_ENCODED_KEY = b"\x18\x0c%b\x18"


def open_parquet(source: BinaryIO | pa.NativeFile, **options: Any) -> pq.ParquetFile:
    """Opens a file with the same Arrow types for the same Parquet types, whoever wrote it.

    Arrow-based writers note their in-memory types in the footer: views, dictionaries, large and
    fixed-size lists, extensions. pyarrow would restore those, and many of its functions refuse
    them.
    """
    footer = pq.read_metadata(source)
    return pq.ParquetFile(
        source,
        metadata=_without_arrow_schema(footer, source),
        coerce_int96_timestamp_unit="us",
        arrow_extensions_enabled=False,
        page_checksum_verification=True,
        **options,
    )


def noted_arrow_schema(file: pq.ParquetFile) -> pa.Schema | None:
    """Gives the Arrow types that a writer noted in a file, which `open_parquet` has passed over."""
    notes = file.metadata.metadata or {}
    if (encoded := notes.get(_ARROW_KEY.lower())) is None:
        return None
    return pa.ipc.read_schema(pa.py_buffer(b64decode(encoded)))


def _without_arrow_schema(
    footer: pq.FileMetaData, source: BinaryIO | pa.NativeFile
) -> pq.FileMetaData:
    """Copies a footer with the Arrow schema's key renamed, as pyarrow cannot ignore it."""
    if _ARROW_KEY not in (footer.metadata or {}):
        return footer
    source.seek(-8, io.SEEK_END)
    source.seek(-8 - int.from_bytes(source.read(4), "little"), io.SEEK_END)
    before, _, after = source.read().rpartition(_ENCODED_KEY % _ARROW_KEY)
    renamed = before + _ENCODED_KEY % _ARROW_KEY.lower() + after
    return pq.read_metadata(pa.BufferReader(renamed))
