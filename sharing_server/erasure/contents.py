"""Says whether one file holds what is sought, whatever its kind. Everything here blocks."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sharing_server.delta.actions.keys import IN_A_LOG
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.derived.iceberg.metadata import TableMetadata
from sharing_server.erasure import log_traces, other_formats
from sharing_server.erasure.criterion import Criterion
from sharing_server.erasure.cut_bounds import CutBounds
from sharing_server.erasure.iceberg_traces import IcebergTraces
from sharing_server.errors import LaterFormat
from sharing_server.policy.row_filter import RowTest
from sharing_server.rewrite.pack_index import PackIndex
from sharing_server.rows.columns import position_of
from sharing_server.rows.data_file import DataFile
from sharing_server.rows.faults import FileFault, SchemaMismatch, Undecodable, decoding
from sharing_server.rows.row_groups import RowGroups

_PARQUET_MAGIC = (b"PAR1", b"PARE")
_CHUNK_BYTES = 8 << 20
_TAIL_BYTES = 4096
_LOG_TEXT = re.compile(r"\d{20}[^/]*\.(json|crc)")


class FileContent(Enum):
    """What a search of one file has found. The values are for a receipt."""

    NOTHING = ""
    ROW = "holds a matching row"
    TRACE = "names the value, in statistics, a partition value or a statement"
    TEXT = "has the value in its bytes"
    OTHER_COLUMNS = "does not show a column of the condition, and may hold a matching row"
    UNREADABLE = "cannot be read, and may hold a matching row"
    NO_PARTITION = "has partition values that are not known, and may hold a matching row"


@dataclass(frozen=True)
class RowSearch:
    """The condition, fitted to one of the schemas that files may have been written under."""

    test: RowTest
    by_id: bool = False
    partition_keys: frozenset[str] = frozenset()
    """The physical names of the partition columns, whose values a file need not have."""


@dataclass(frozen=True)
class FileSearch:
    """How the files of one place are searched."""

    criterion: Criterion
    searches: Sequence[RowSearch]
    is_original: bool = False
    """Whether a column that a file lacks is null. Otherwise it may have been left out."""
    cut_bounds: CutBounds = field(default_factory=CutBounds)
    iceberg: TableMetadata | None = None
    """The metadata of a table of an Iceberg catalog."""

    @property
    def tests(self) -> list[RowTest]:
        return [search.test for search in self.searches]

    @property
    def iceberg_traces(self) -> IcebergTraces:
        return IcebergTraces(self.tests, self.cut_bounds, self.iceberg)

    def content_of(
        self, name: str, source: BinaryIO, partition: Mapping[str, str | None] | None = None
    ) -> FileContent:
        """Searches a file. `partition` has its partition values, by their physical names."""
        source.seek(0)
        is_parquet = source.read(4) in _PARQUET_MAGIC or name.endswith(".parquet")
        source.seek(0)
        try:
            if name.endswith(".pack"):
                return _first(self._in_parquet(each, {}) for each in _slices(source))
            if re.search(IN_A_LOG, name) and (actions := _actions(name, source, is_parquet)):
                has_traces = log_traces.has_traces(
                    actions, self.criterion, self.tests, self.cut_bounds
                )
                return FileContent.TRACE if has_traces else FileContent.NOTHING
            if is_parquet:
                return self._in_parquet(source, partition or {})
            if name.endswith(".csv") and not self.is_original:
                return self._in_csv(source)
            return self._in_another_format(source)
        except FileFault:
            return FileContent.UNREADABLE

    def _in_another_format(self, source: BinaryIO) -> FileContent:
        if self.is_original and other_formats.is_closed(source):
            return FileContent.UNREADABLE
        if other_formats.is_avro(source):
            with other_formats.unpacking():
                if self.iceberg_traces.are_in_avro(other_formats.avro_content(source)):
                    return FileContent.TRACE
            source.seek(0)
        read = other_formats.unpacked_texts if self.is_original else other_formats.texts_in
        criterion = self.criterion
        has_text = criterion.has_telling_text and any(map(criterion.is_in_text, read(source)))
        return FileContent.TEXT if has_text else FileContent.NOTHING

    def _in_parquet(self, source: BinaryIO, partition: Mapping[str, str | None]) -> FileContent:
        """Tries each schema. One that the file does not fit was not the one that it was for."""
        fields, found = RowGroups(source).fields, []
        for search in self.searches:
            try:
                found.append(self._under(search, source, fields, partition))
            except SchemaMismatch:
                found.append(FileContent.UNREADABLE)
        order = (
            FileContent.ROW,
            FileContent.NO_PARTITION,
            FileContent.NOTHING,
            FileContent.UNREADABLE,
        )
        return next((each for each in order if each in found), FileContent.OTHER_COLUMNS)

    def _under(
        self,
        search: RowSearch,
        source: BinaryIO,
        fields: pa.Schema,
        partition: Mapping[str, str | None],
    ) -> FileContent:
        inputs = search.test.inputs
        lacking = [c for c in inputs if position_of(c, fields, search.by_id) is None]
        if not self.is_original and (lacking or _lacks_a_field(search.test, fields)):
            return FileContent.OTHER_COLUMNS
        constant = [c for c in lacking if c.physical_name in search.partition_keys]
        if any(column.physical_name not in partition for column in constant):
            return FileContent.NO_PARTITION
        values = {column: partition[column.physical_name] for column in constant}
        return _in_rows(DataFile(source, values, by_id=search.by_id).batches(inputs), search.test)

    def _in_csv(self, source: BinaryIO) -> FileContent:
        """Searches a file as a destination has it. Nested values are text there."""
        if not self.searches or any(c.children for c in self.searches[0].test.inputs):
            return FileContent.OTHER_COLUMNS
        test = self.searches[0].test
        types = {column.name: arrow_type(column) for column in test.inputs}
        if pa.binary() in types.values():
            return FileContent.OTHER_COLUMNS
        parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
        conversion = pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=[*types],
            null_values=[""],
            strings_can_be_null=True,
        )
        reading = pyarrow.csv.ReadOptions(block_size=_CHUNK_BYTES)
        try:
            with decoding():
                return _in_rows(pyarrow.csv.open_csv(source, reading, parsing, conversion), test)
        except pa.ArrowKeyError:
            return FileContent.OTHER_COLUMNS


def _in_rows(batches: Iterable[pa.RecordBatch], test: RowTest) -> FileContent:
    for batch in filter(len, batches):
        kept = test.keeps(dict(zip(batch.schema.names, batch.columns, strict=True)))
        if (kept if isinstance(kept, pa.Scalar) else pc.any(kept)).as_py():
            return FileContent.ROW
    return FileContent.NOTHING


def _lacks_a_field(test: RowTest, fields: pa.Schema) -> bool:
    """Whether a file lacks one of the fields inside structs that a test reads."""
    for column in test.columns.values():
        among = [*fields]
        for name in column.physical_path:
            if not (found := [f.type for f in among if f.name.lower() == name.lower()]):
                return True
            among = [*found[0]] if pa.types.is_struct(found[0]) else []
    return False


def _first(found: Iterable[FileContent]) -> FileContent:
    return next((each for each in found if each is not FileContent.NOTHING), FileContent.NOTHING)


def _actions(
    name: str, source: BinaryIO, is_parquet: bool
) -> Iterator[Mapping[str, object]] | None:
    if is_parquet:
        return log_traces.actions_in_a_checkpoint(source)
    is_text = _LOG_TEXT.fullmatch(name.rpartition("/")[2])
    return log_traces.actions_in_lines(source) if is_text else None


def _slices(pack: BinaryIO) -> Iterator[BinaryIO]:
    def tail(count: int) -> bytes:
        pack.seek(max(0, size - count))
        return pack.read()

    size = pack.seek(0, io.SEEK_END)
    try:
        index = PackIndex.parse(tail(PackIndex.size_in(tail(_TAIL_BYTES))))
    except (ValueError, LaterFormat) as error:
        raise Undecodable(str(error)) from None
    for each in index.slices():
        pack.seek(each.offset)
        yield io.BytesIO(pack.read(each.size))
