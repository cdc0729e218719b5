"""Serves data files as if they held their partition columns, which Delta's files do not.

PyIceberg 0.12 takes a partition column for null if a filter names it, and neither the file nor
`selected_fields` has it. Nothing is copied: only a file's end is written anew, as it is read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.cache import Cache
from sharing_server.delta.schema.columns import Column
from sharing_server.doors.content import Content
from sharing_server.doors.extended_file import ExtendedFile
from sharing_server.rows.constant_columns import Constants, end_with_constants, growth_per_group
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.partitions import partition_value
from sharing_server.scan.engines.files import EngineBatch, EngineFile, EngineFiles

_LENGTH_AND_MAGIC = 8


class _NewEnd(Content):
    replaced_bytes = 0


async def with_partition_columns(found: EngineFile, cache: Cache) -> EngineFile | ExtendedFile:
    """Gives a file with its partition columns inside, if it has any."""
    if not (constants := _constants(found.partition_columns, found.partition)):
        return found
    folder, file = found.stored

    async def write() -> _NewEnd:
        last = await folder.read(file, file.size - _LENGTH_AND_MAGIC)
        start = file.size - _LENGTH_AND_MAGIC - int.from_bytes(last[:4], "little")
        footer = await folder.read(file, start)
        end = _NewEnd(await threads.compute(end_with_constants, footer, start, constants), 0)
        end.replaced_bytes = len(footer)
        return end

    values = tuple((name, value.type, value) for name, value in constants.items())
    end = await cache.get((_NewEnd, folder.location, file, values), write)
    return ExtendedFile(found, file.size - end.replaced_bytes, end)


async def with_extended_sizes(files: EngineFiles, batch: EngineBatch) -> EngineBatch:
    """Gives a batch with the sizes of `with_partition_columns`. Polars finds footers by those."""
    if not (columns := files.partition_columns):
        return batch
    groups = await files.row_groups(batch)

    def extend() -> EngineBatch:
        partitions, indices = batch.files.partition_values()
        growth = pa.array([growth_per_group(_constants(columns, each)) for each in partitions])
        sizes = pc.add(batch.files["size"], pc.multiply(growth.take(indices), pc.add(groups, 1)))
        return replace(batch, files=batch.files.with_columns(size=sizes))

    return await threads.compute(extend)


def _constants(columns: Sequence[Column], partition: Mapping[str, str | None]) -> Constants:
    typed = (column for column in columns if column.type != "void")
    with reporting_file_faults("a partition value"):
        return {c.name: partition_value(partition.get(c.name), c) for c in typed}
