"""Row filters that cut a table into slices, so that each row is in one recipient's at most.

Such a filter compares columns with properties for equality. Its other conditions, joined by AND,
are the same for everybody. A slice is named by a digest of the values that its rows have.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.config.conditions import (
    Condition,
    FilterComparison,
    FilterValue,
    Junction,
    Operand,
    comparisons_in,
)
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import INTEGERS
from sharing_server.policy.membership import value_set
from sharing_server.policy.row_filter import RowFilter, Rows, RowTest
from sharing_server.text_columns import as_bytes, join

_KEY_TYPES = INTEGERS | {"string", "date", "decimal"}
_IN_NO_SLICE = "no value"
"""The name of a slice that no row can be in, as of 1.5 where a column has whole numbers."""


class Slicing:
    """Tells which slice each row is in, and which one a recipient's filter keeps."""

    def __init__(
        self, test: RowTest, keys: Sequence[tuple[Operand, str]], others: Sequence[Condition]
    ) -> None:
        """Takes each operand with the name of its property, and the filter's other conditions."""
        self._keys = [(*test.values_of(operand), name) for operand, name in keys]
        self._others = test.test_of(Junction("and", (True, *others)))

    @classmethod
    def of(cls, filter: RowFilter, test: RowTest) -> Self | None:
        """Gives a filter's slicing, or None if it is of another form."""
        keys, others = [], []
        for part in _conjuncts(filter.condition):
            match part:
                case FilterComparison(operand, "=", FilterValue("property", name)):
                    if test.values_of(operand)[0].type not in _KEY_TYPES:
                        return None
                    keys.append((operand, name))
                case _ if _names_a_property(part):
                    return None
                case _:
                    others.append(part)
        return cls(test, keys, others) if keys else None

    def slices_of(self, rows: Rows) -> tuple[list[str], pa.Array]:
        """Gives the slices that some rows are in, and each row's place in that list, or null."""
        texts = _joined([values(rows) for _, values, _ in self._keys])
        passing = pc.fill_null(self._others(rows), False)
        encoded = pc.if_else(passing, texts, pa.nulls(len(texts), texts.type)).dictionary_encode()
        return _names(encoded.dictionary), encoded.indices

    def slice_for(self, filter: RowFilter) -> str | None:
        """Names the slice of a filter with the same SQL. None unless each property has one value.

        Raises ValueError if a value is not of its column's type.
        """
        properties = dict(filter.properties)
        if any(len(properties[name]) != 1 for _, _, name in self._keys):
            return None
        return _slice_of(*((properties[name][0], column) for column, _, name in self._keys))


@lru_cache(maxsize=1 << 15)
def _slice_of(*texts: tuple[str, Column]) -> str:
    values = [value_set([text], column) for text, column in texts]
    return _names(_joined(values))[0] if all(map(len, values)) else _IN_NO_SLICE


def _conjuncts(condition: Condition) -> Iterator[Condition]:
    match condition:
        case Junction(operator, parts) if operator == "and" or len(parts) == 1:
            for part in parts:
                yield from _conjuncts(part)
        case _:
            yield condition


def _names_a_property(condition: Condition) -> bool:
    others = (comparison.other for comparison, _ in comparisons_in(condition))
    return any(isinstance(other, FilterValue) and other.kind == "property" for other in others)


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    """Writes each row's values as one text, which no other values give. Null if any is null."""
    texts = [(c.view(pa.int32()) if c.type == pa.date32() else c).cast("string") for c in columns]
    if len(texts) == 1:
        return texts[0]
    return join(*(part for text in texts for part in (pc.binary_length(text), ":", text)))


def _names(texts: pa.Array) -> list[str]:
    return [sha256(text).hexdigest()[:32] for text in as_bytes(texts)] if len(texts) else []
