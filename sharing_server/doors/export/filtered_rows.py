"""Keeps the rows of a download for which its `where` is true.

The condition meets only what the recipient is shown: masked values, and no hidden column.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Protocol

import pyarrow as pa

from sharing_server import threads
from sharing_server.config.row_filters import checked_row_filter
from sharing_server.config.values import PROPERTY
from sharing_server.delta.schema.columns import Schema
from sharing_server.errors import InvalidRequest
from sharing_server.memory import MemoryShare
from sharing_server.policy.row_filter import RowFilter, RowTest

_LONGEST_CONDITION = 4000


class RowSource(Protocol):
    """Rows that are read as `ScanRows.batches` reads them."""

    schema: pa.Schema

    def batches(self, share: MemoryShare) -> AsyncGenerator[pa.RecordBatch | None, None]: ...


def parsed_where(text: str) -> RowFilter:
    """Reads a condition in the language of `rowFilter`. Blocks."""
    if len(text) > _LONGEST_CONDITION:
        raise InvalidRequest(f"where may have {_LONGEST_CONDITION:,} characters at most.")
    if PROPERTY.search(text):
        raise InvalidRequest("where cannot name a property. Write the value itself.")
    try:
        return RowFilter(checked_row_filter(text), ())
    except ValueError as error:
        raise InvalidRequest(f"where: {error}") from None


def fitted_where(where: RowFilter, shown: Schema) -> RowTest:
    """Fits a condition to the columns that are shown. A hidden one is like one that never was."""
    try:
        return RowTest(where, shown)
    except ValueError as error:
        raise InvalidRequest(f"where: {error}") from None


async def filtered(
    rows: RowSource,
    share: MemoryShare,
    test: RowTest | None,
    names: Sequence[str],
    limit: int | None,
) -> AsyncGenerator[pa.RecordBatch | None, None]:
    """Yields some columns of the rows that pass a test, up to a limit."""

    def passing(batch: pa.RecordBatch) -> pa.RecordBatch:
        assert test
        keep = test.keeps(dict(zip(batch.schema.names, batch.columns, strict=True)))
        if isinstance(keep, pa.Scalar):
            return batch if keep.as_py() else batch[:0]
        return batch.filter(keep)

    if limit == 0:
        return
    async with aclosing(rows.batches(share)) as batches:
        async for batch in batches:
            if batch is None:
                yield None
                continue
            batch = await threads.compute(passing, batch) if test else batch
            if limit is not None:
                batch = batch[: min(limit, len(batch))]
                limit -= len(batch)
            if len(batch):
                yield batch.select(names)
            if limit == 0:
                return
