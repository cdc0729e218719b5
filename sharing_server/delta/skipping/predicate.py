"""Conditions on rows, as values."""

from dataclasses import dataclass
from typing import Literal

from sharing_server.delta.skipping.value_list import ValueList

Operator = Literal["=", "!=", "<", "<=", ">", ">="]

MIRRORED: dict[Operator, Operator] = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
"""The operator that says the same once its operands have changed sides."""


@dataclass(frozen=True)
class Comparison:
    """A column compared with a literal."""

    column: tuple[str, ...]
    operator: Operator
    literal: str
    types: frozenset[str]
    """The column types for which this means a plain comparison, with no cast in between."""


@dataclass(frozen=True)
class OneOf:
    """SQL's IN, of a column and a list of literals."""

    column: tuple[str, ...]
    literals: ValueList
    types: frozenset[str]


@dataclass(frozen=True)
class IsNull:
    """SQL's IS NULL, of a column."""

    column: tuple[str, ...]
    types: frozenset[str]


@dataclass(frozen=True)
class Not:
    """SQL's NOT."""

    operand: "Predicate"


@dataclass(frozen=True)
class And:
    """SQL's AND, of any number of operands."""

    operands: tuple["Predicate", ...]


@dataclass(frozen=True)
class Or:
    """SQL's OR, of any number of operands."""

    operands: tuple["Predicate", ...]


@dataclass(frozen=True)
class Unknown:
    """A condition that is not understood, and so could be true or false for any row."""


Predicate = Comparison | OneOf | IsNull | Not | And | Or | Unknown


def is_within(predicate: Predicate, most_terms: int, deepest: int) -> bool:
    """Whether a predicate keeps to a number of terms and a depth of nesting."""
    level: list[Predicate] = [predicate]
    for _ in range(deepest + 1):
        most_terms -= sum(not isinstance(each, Not | And | Or) for each in level)
        level = [operand for each in level for operand in _operands(each)]
        if not level:
            break
    return not level and most_terms >= 0


def _operands(predicate: Predicate) -> tuple[Predicate, ...]:
    if isinstance(predicate, And | Or):
        return predicate.operands
    return (predicate.operand,) if isinstance(predicate, Not) else ()
