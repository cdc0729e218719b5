"""Reads what the log needs to know of each file in a folder."""

import logging
from dataclasses import dataclass
from functools import lru_cache

import orjson
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.delta.parquet.ranged_reads import read_footer
from sharing_server.delta.schema.columns import Schema
from sharing_server.derived.folders.partitions import Partition, partition_of
from sharing_server.derived.folders.schemas import FileSchema, field_of, struct_of
from sharing_server.errors import BrokenTable, UnsupportedTable
from sharing_server.rewrite.statistics import statistics_of
from sharing_server.rows.calendars import Calendar
from sharing_server.rows.faults import decoding, reporting_file_faults
from sharing_server.storage.folder import FileInfo, Folder

logger = logging.getLogger(__name__)

_MAGIC, _ENCRYPTED = b"PAR1", b"PARE"


@dataclass(frozen=True, slots=True)
class FolderFile:
    """A finished Parquet file."""

    file: FileInfo
    partition: Partition
    schema: Schema
    """Its columns, without those that its path gives. Files of one schema share the object."""
    stats: str
    needs_conversion: bool
    repeated: tuple[tuple[str, str], ...]
    """The names and types of the partition columns that it holds too, with the path's values."""


async def examine(folder: Folder, file: FileInfo) -> FolderFile | None:
    """Reads a file's footer. None if it has none, as while it is being written."""
    try:
        with reporting_file_faults(file.name), decoding():
            footer = await read_footer(folder, file)
    except (UnsupportedTable, BrokenTable):
        end = await folder.read(file, file.size - len(_MAGIC))
        if end == _ENCRYPTED:
            raise UnsupportedTable(
                "A file of this folder is encrypted. The provider must decrypt or remove it.",
                detail=file.name,
            ) from None
        if end == _MAGIC:
            raise
        logger.info(
            "Passing over %s: it is unfinished, or not Parquet.", folder.location / file.name
        )
        return None
    return await threads.compute(_described, file, footer)


def _described(file: FileInfo, footer: pq.ParquetFile) -> FolderFile:
    partition = partition_of(file.name)
    own = FileSchema(footer, file.name, without={key.lower() for key in partition})
    schema = _schema(orjson.dumps(own.struct))
    agrees = all(
        _is_constant(footer.metadata, name, kind, partition.get(name))
        for name, kind in own.left_out.items()
    )
    # Bounds in Spark's old calendar, or of other types, are not of the values that readers get.
    calendar = Calendar.of(footer.metadata.metadata or {})
    has_bounds = not (calendar.has_legacy_dates or own.needs_conversion)
    bounded = schema if has_bounds else _schema(b'{"fields":[]}')
    return FolderFile(
        file=file,
        partition=partition,
        schema=schema,
        stats=statistics_of(footer.metadata, bounded),
        needs_conversion=own.needs_conversion or not agrees,
        repeated=tuple(own.left_out.items()),
    )


def _is_constant(footer: pq.FileMetaData, name: str, kind: str, value: str | None) -> bool:
    """Whether a column is known to have one value throughout. Some clients would read it."""
    schema = _schema(orjson.dumps(struct_of([field_of(name, kind)])))
    stats = orjson.loads(statistics_of(footer, schema))
    low, high, nulls = (stats.get(k, {}).get(name) for k in ("minValues", "maxValues", "nullCount"))
    return nulls == 0 and low is not None and str(low) == str(high) == value


@lru_cache(maxsize=256)
def _schema(text: bytes) -> Schema:
    return Schema(text.decode(), mapped=False)
