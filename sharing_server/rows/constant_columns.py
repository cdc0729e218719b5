"""Adds columns of one value each to a Parquet file, by writing nothing but a new end for it.

    before   ROW GROUPS                                 FOOTER
    after    ROW GROUPS   NEW COLUMN CHUNKS   PADDING   NEW FOOTER

A chunk is a dictionary of one value and a single run, so it is small for any number of rows. The
padding makes the new size known without the footer. Names and ids are those of `parquet.thrift`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.delta.parquet import thrift
from sharing_server.delta.parquet.thrift import Encoded, WireType, fields_of, i32, i64, items_of

Constants = Mapping[str, pa.Scalar]
"""The value of each new column, by its name."""

_MAGIC = b"PAR1"
_MOST_BYTES_OF_METADATA = 192
"""What a chunk or a schema element can take, beyond the column's name and value."""

_SCHEMA, _ROW_GROUPS, _KEY_VALUE_METADATA, _COLUMN_ORDERS = 2, 4, 5, 7  # Of FileMetaData.
_NUM_CHILDREN = 5  # Of SchemaElement.
_COLUMNS, _TOTAL_BYTE_SIZE, _NUM_ROWS, _TOTAL_COMPRESSED_SIZE = 1, 2, 3, 6  # Of RowGroup.
_KEY = 1  # Of KeyValue.
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_DATA_PAGE = _UNCOMPRESSED = 0
_TYPE_DEFINED_ORDER = thrift.struct({1: thrift.struct({})})


def growth_per_group(constants: Constants) -> int:
    """Gives the bytes that a file grows by for each row group, and once more for its schema."""

    def length(value: pa.Scalar) -> int:
        varies = isinstance(value, pa.BinaryScalar) and value.is_valid
        return len(value.as_buffer()) if varies else 0

    return sum(
        _MOST_BYTES_OF_METADATA + len(name.encode()) + length(value)
        for name, value in constants.items()
    )


def end_with_constants(footer: bytes, start: int, constants: Constants) -> bytes:
    """Gives the bytes to put in the place of a file's end. Blocks.

    `footer` is all that the file has from `start` on: its metadata, their length and the magic.
    """
    file = fields_of(Encoded(WireType.STRUCT, footer))
    columns = [_ConstantColumn.of(name, value) for name, value in constants.items()]
    chunks, groups = bytearray(), []
    for group in map(fields_of, items_of(file[_ROW_GROUPS])):
        before, rows = len(chunks), thrift.number_of(group[_NUM_ROWS])
        added = []
        for column in columns:
            pages, chunk = column.chunk(rows, start + len(chunks))
            chunks += pages
            added.append(chunk)
        group[_COLUMNS] = _structs(*items_of(group[_COLUMNS]), *added)
        for size in group.keys() & {_TOTAL_BYTE_SIZE, _TOTAL_COMPRESSED_SIZE}:
            group[size] = i64(thrift.number_of(group[size]) + len(chunks) - before)
        groups.append(thrift.struct(group))
    file[_ROW_GROUPS] = _structs(*groups)
    _add_to_schema(file, [column.element for column in columns])

    metadata = thrift.struct(file).data
    new_footer = metadata + len(metadata).to_bytes(4, "little") + _MAGIC
    size = len(footer) + (len(groups) + 1) * growth_per_group(constants)
    return bytes(chunks) + bytes(size - len(chunks) - len(new_footer)) + new_footer


def _add_to_schema(file: dict[int, Encoded], elements: list[Encoded]) -> None:
    first, *rest = items_of(file[_SCHEMA])
    root = fields_of(first)
    root[_NUM_CHILDREN] = i32(thrift.number_of(root[_NUM_CHILDREN]) + len(elements))
    file[_SCHEMA] = _structs(thrift.struct(root), *rest, *elements)
    if orders := file.get(_COLUMN_ORDERS):
        file[_COLUMN_ORDERS] = _structs(*items_of(orders), *[_TYPE_DEFINED_ORDER] * len(elements))
    if notes := file.get(_KEY_VALUE_METADATA):
        outdated = thrift.binary(b"ARROW:schema")  # It lists the columns too.
        kept = (note for note in items_of(notes) if fields_of(note)[_KEY] != outdated)
        file[_KEY_VALUE_METADATA] = _structs(*kept)


@dataclass(frozen=True)
class _ConstantColumn:
    """One new column."""

    name: str
    value: pa.Scalar
    element: Encoded
    """Its SchemaElement."""
    dictionary_page: bytes
    """The page that holds its value. It is empty for a null or a boolean, which need none."""

    @classmethod
    def of(cls, name: str, value: pa.Scalar) -> Self:
        """Has pyarrow write a file of one row, and takes from it what depends on the type."""
        sink, row = pa.BufferOutputStream(), pa.table({name: pa.repeat(value, 1)})
        pq.write_table(row, sink, compression="none", store_schema=False)
        written: bytes = sink.getvalue().to_pybytes()
        footer = pq.read_metadata(pa.BufferReader(written))
        file = fields_of(Encoded(WireType.STRUCT, written[-8 - footer.serialized_size :]))
        chunk, page = footer.row_group(0).column(0), b""
        if value.is_valid and chunk.has_dictionary_page:
            page = written[chunk.dictionary_page_offset : chunk.data_page_offset]
        return cls(name, value, items_of(file[_SCHEMA])[1], page)

    def chunk(self, rows: int, offset: int) -> tuple[bytes, Encoded]:
        """Gives the pages of a row group's chunk, and its ColumnChunk if they lie at an offset."""
        encoding, data_page = self._data_page(rows)
        pages = self.dictionary_page + data_page
        encodings = [i32(each) for each in sorted({_PLAIN, _RLE, encoding})]
        metadata = {
            1: fields_of(self.element)[1],  # type
            2: thrift.list_of(WireType.I32, encodings),
            3: thrift.list_of(WireType.BINARY, [thrift.binary(self.name.encode())]),
            4: i32(_UNCOMPRESSED),
            5: i64(rows),  # num_values
            6: i64(len(pages)),  # total_uncompressed_size
            7: i64(len(pages)),  # total_compressed_size
            9: i64(offset + len(self.dictionary_page)),  # data_page_offset
        }
        if self.dictionary_page:
            metadata[11] = i64(offset)  # dictionary_page_offset
        return pages, thrift.struct({2: i64(0), 3: thrift.struct(metadata)})

    def _data_page(self, rows: int) -> tuple[int, bytes]:
        """Gives the encoding and the bytes of a page that repeats the value."""

        def run(value: int) -> bytes:
            return thrift.varint(rows << 1) + bytes([value])

        def sized(data: bytes) -> bytes:
            return len(data).to_bytes(4, "little") + data

        if not self.value.is_valid:
            encoding, values = _PLAIN, b""
        elif self.dictionary_page:
            encoding, values = _RLE_DICTIONARY, b"\x01" + run(0)  # Indices that are one bit wide.
        else:
            encoding, values = _RLE, sized(run(self.value.as_py()))
        body = sized(run(self.value.is_valid)) + values  # The definition levels come first.
        data_page_header = {1: i32(rows), 2: i32(encoding), 3: i32(_RLE), 4: i32(_RLE)}
        size = i32(len(body))
        header = {1: i32(_DATA_PAGE), 2: size, 3: size, 5: thrift.struct(data_page_header)}
        return encoding, thrift.struct(header).data + body


def _structs(*items: Encoded) -> Encoded:
    return thrift.list_of(WireType.STRUCT, items)
