"""A `rowFilter` as a tree of conditions. Testing rows, skipping files and proofs all read this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

FilterOperator = Literal["=", "<", "<=", ">", ">="]


@dataclass(frozen=True)
class Operand:
    """A column, perhaps with its text put into another case."""

    path: tuple[str, ...]
    """The column's names through structs, in lower case."""
    cases: tuple[Literal["lower", "upper"], ...] = ()
    """The changes of case, in the order in which they apply."""


@dataclass(frozen=True)
class FilterValue:
    """What a column is compared with, before the column's type is known."""

    kind: Literal["string", "number", "boolean", "property", "other"]
    text: str
    """The value as text, or the name of a property."""
    cast: str | None = None
    """The type that it is cast to, as in DATE '2026-01-31'."""
    sql: str = field(default="", compare=False)
    """The value's SQL, for messages."""


@dataclass(frozen=True)
class FilterComparison:
    """A test of a column against a value or another column."""

    operand: Operand
    operator: FilterOperator
    other: Operand | FilterValue


@dataclass(frozen=True)
class NullTest:
    """An IS NULL test of a column."""

    operand: Operand


@dataclass(frozen=True)
class Like:
    """A test of text against a pattern with % and _."""

    operand: Operand
    pattern: str


@dataclass(frozen=True)
class Junction:
    """Conditions joined by AND or OR. IN and BETWEEN become one too."""

    operator: Literal["and", "or"]
    parts: tuple["Condition", ...]


@dataclass(frozen=True)
class Negation:
    """The NOT of a condition, which leaves a null as it is."""

    part: "Condition"


@dataclass(frozen=True)
class Unevaluable:
    """SQL that fits no table. A config with it loads, and its table is refused."""

    reason: str


Condition = FilterComparison | NullTest | Like | Junction | Negation | Unevaluable | bool


def with_operands(condition: Condition, change: Callable[[Operand], Operand]) -> Condition:
    """Gives a condition with each of its columns changed."""
    match condition:
        case FilterComparison(operand, operator, Operand() as other):
            return FilterComparison(change(operand), operator, change(other))
        case FilterComparison() | NullTest() | Like():
            return replace(condition, operand=change(condition.operand))
        case Negation(part):
            return Negation(with_operands(part, change))
        case Junction(operator, parts):
            return Junction(operator, tuple(with_operands(part, change) for part in parts))
    return condition


def comparisons_in(
    condition: Condition, is_negated: bool = False
) -> Iterator[tuple[FilterComparison, bool]]:
    """Yields each comparison, and whether any NOT applies to it."""
    match condition:
        case FilterComparison():
            yield condition, is_negated
        case Negation(part):
            yield from comparisons_in(part, is_negated=True)
        case Junction(_, parts):
            for part in parts:
                yield from comparisons_in(part, is_negated)
