"""Joins a row filter's tests for equality into lists, so that thousands cost as much as one."""

from dataclasses import dataclass
from functools import lru_cache

from sharing_server.config.conditions import (
    Condition,
    FilterComparison,
    FilterValue,
    Junction,
    Negation,
    Operand,
)
from sharing_server.config.row_filters import parse_row_filter
from sharing_server.delta.skipping.value_list import ValueList


@dataclass(frozen=True, kw_only=True)
class LiteralList(FilterValue):
    """Literals of one kind, any of which a column may equal. Its other fields are the first's."""

    texts: ValueList


@lru_cache(maxsize=1024)
def condition_with_lists(sql: str) -> Condition:
    """Parses a filter, with a `LiteralList` for `a = 1 OR a = 2`, and for `a <> 1 AND a <> 2`."""
    return _with_lists(parse_row_filter(sql))


def _with_lists(condition: Condition) -> Condition:
    if isinstance(condition, Negation):
        return Negation(_with_lists(condition.part))
    if not isinstance(condition, Junction):
        return condition
    is_or = condition.operator == "or"
    lists: dict[tuple[Operand, str, str | None], list[FilterValue]] = {}
    parts: list[Condition] = []
    for part in condition.parts:
        negated = part.part if isinstance(part, Negation) else None
        match part if is_or else negated:
            case FilterComparison(operand, "=", FilterValue() as value) if value.kind != "property":
                lists.setdefault((operand, value.kind, value.cast), []).append(value)
            case _:
                parts.append(_with_lists(part))
    for (operand, _, _), values in lists.items():
        first, texts = values[0], ValueList.of(value.text for value in values)
        literals = LiteralList(first.kind, first.text, first.cast, first.sql, texts=texts)
        test = FilterComparison(operand, "=", literals)
        parts.append(test if is_or else Negation(test))
    return Junction(condition.operator, tuple(parts))
