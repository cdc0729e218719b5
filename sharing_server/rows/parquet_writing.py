"""Writes Parquet files whose footers have no bounds that could hide a row.

Parquet's bounds leave out NaN. A reader that trusts them takes 4, NaN, 4 for a file of fours, and
skips it when asked for `<> 4`. So floating-point values get no statistics.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_OPTIONS_THAT_RENAME_LEAVES = ("flavor", "use_compliant_nested_type")


class _AbandonableWriter(pq.ParquetWriter):  # type: ignore[misc]
    """A writer that may be dropped unfinished, after its target is closed or its disk is full."""

    def __del__(self) -> None:
        with suppress(OSError, ValueError):
            super().__del__()


def parquet_writer(target: Any, schema: pa.Schema, **options: Any) -> pq.ParquetWriter:
    """Opens a writer that keeps statistics for every leaf but the floating-point ones.

    `target` and `options` are those of `pq.ParquetWriter`, except for `write_statistics`.
    """
    return parquet_writers(schema, **options)(target)


def parquet_writers(schema: pa.Schema, **options: Any) -> Callable[..., pq.ParquetWriter]:
    """Gives a quick way to open many writers like `parquet_writer`'s, each with its own target."""
    leaves = _leaves(schema, options)
    # The writer knows a leaf only by its dotted path, which a column "a.b" shares with the field b
    # of a struct a. If either is floating-point, neither gets statistics.
    paths = {leaf.path for leaf in leaves} - {leaf.path for leaf in leaves if _is_floating(leaf)}
    return partial(_AbandonableWriter, schema=schema, write_statistics=sorted(paths), **options)


def _leaves(schema: pa.Schema, options: dict[str, Any]) -> list[pq.ColumnSchema]:
    """Gives a schema's leaves as the writer names them, by writing a file without rows."""
    naming = {key: options[key] for key in _OPTIONS_THAT_RENAME_LEAVES if key in options}
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, schema, store_schema=False, **naming).close()
    return list(pq.read_metadata(pa.BufferReader(empty.getvalue())).schema)


def _is_floating(leaf: pq.ColumnSchema) -> bool:
    return leaf.physical_type in ("FLOAT", "DOUBLE") or leaf.logical_type.type == "FLOAT16"
