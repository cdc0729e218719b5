"""Keeps the files of some partitions. Unlike a hint, it refuses whatever it cannot decide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Context, Decimal
from functools import partial, reduce
from typing import Self

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.config.renames import Renames
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import parse_value
from sharing_server.delta.skipping.value_list import ValueList
from sharing_server.errors import BrokenTable
from sharing_server.policy.refusal import inapplicable

_WIDE_ENOUGH = Context(prec=100)
_ARROW_IS_FASTER_BY = 8


class _Wanted:
    """The values that one column may have, each as its canonical text."""

    def __init__(self, texts: Sequence[str], column: Column) -> None:
        self._set = frozenset(_canonical(text, column) for text in texts)
        self._array = pa.array(self._set, pa.string())

    def marks(self, values: pa.Array) -> pa.Array:
        """Marks the wanted among some values. Arrow would hash the whole list for each batch."""
        if _ARROW_IS_FASTER_BY * len(values) < len(self._set):
            return pa.array([value in self._set for value in values.to_pylist()], pa.bool_())
        return pc.is_in(values, self._array)


@dataclass(frozen=True)
class PartitionFilter:
    """The values that a row may have in each of some columns. An empty filter keeps everything."""

    allowed: tuple[tuple[str, ValueList], ...] = ()
    renames: Renames = field(default_factory=Renames)

    @classmethod
    def of(cls, allowed: Mapping[str, Sequence[str]], renames: Renames | None = None) -> Self:
        """Builds a filter with everything sorted, since a table's id follows from it."""
        pairs = ((name.lower(), ValueList.of(texts)) for name, texts in allowed.items())
        return cls(tuple(sorted(pairs)), renames or Renames())

    @property
    def fingerprint(self) -> dict[str, ValueList]:
        """The filter as it was written before any column was renamed."""
        shown = dict(sorted((self.renames.shown(name), texts) for name, texts in self.allowed))
        return shown if len(shown) == len(self.allowed) else dict(self.allowed)

    def __bool__(self) -> bool:
        return bool(self.allowed)

    def require_applicable(self, configuration: TableConfiguration) -> None:
        self._typed(configuration)

    def mask(self, batch: FileBatch, configuration: TableConfiguration) -> pa.Array | None:
        """Marks the files that are in the allowed partitions. None for all."""
        tests = []
        for column, wanted in self._typed(configuration):
            values = _partition_column(batch, column)
            tests.append(wanted.marks(values.dictionary).take(values.indices).fill_null(False))
        return reduce(pc.and_, tests) if tests else None

    def _typed(self, configuration: TableConfiguration) -> list[tuple[Column, _Wanted]]:
        typed = []
        for name, texts in self.allowed:
            column = self._column(name, configuration)
            try:
                wanted = texts.derived(("partitions", column), partial(_Wanted, texts, column))
            except ValueError as error:
                raise inapplicable(f"partitionFilter: {name}: {error}") from None
            typed.append((column, wanted))
        return typed

    def _column(self, name: str, configuration: TableConfiguration) -> Column:
        """Finds a partition column. In an earlier version, a renamed one has the name shown."""
        names = {self.renames.current(name), self.renames.shown(name)}
        found = [c for c in configuration.partition_columns if c.name.lower() in names]
        if not found:
            raise inapplicable(f"partitionFilter: {name} is not a partition column")
        if len(found) > 1:
            raise inapplicable(
                f"partitionFilter: with renameColumns, {name} could mean two columns"
            )
        return found[0]


def invalid_partition_value(error: Exception) -> BrokenTable:
    return BrokenTable(
        "A partition value of this table is not valid. The provider must mend it.",
        detail=str(error),
    )


def _partition_column(batch: FileBatch, column: Column) -> pa.DictionaryArray:
    def derive() -> pa.DictionaryArray:
        partitions = batch.partitions()
        texts = (orjson.loads(p).get(column.physical_name) for p in partitions.dictionary.tolist())
        try:
            # The protocol reads an empty value as null, which is in nobody's slice.
            values = [_canonical(text, column) if text else "" for text in texts]
        except (ValueError, ArithmeticError) as error:
            raise invalid_partition_value(error) from None
        return pa.DictionaryArray.from_arrays(partitions.indices, pa.array(values, pa.string()))

    return batch.derived(("partition column", column), derive)


def _canonical(text: str, column: Column) -> str:
    """Gives one text for all the ways to write a value, and never an empty one."""
    value = text if column.type == "binary" else parse_value(text, column.type)
    match value:
        case datetime():
            value = value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
        case Decimal():
            value = value.normalize(_WIDE_ENOUGH) if value else 0
    return ascii(value)
