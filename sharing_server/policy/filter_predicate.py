"""A row filter as a predicate for data skipping, so that files without a visible row are not read.

The predicate only rules files out. What it does not understand is `Unknown`, and `RowTest` alone
decides about rows.
"""

from sharing_server.config import conditions
from sharing_server.delta.schema.values import ORDERED
from sharing_server.delta.skipping.predicate import (
    And,
    Comparison,
    IsNull,
    Not,
    OneOf,
    Or,
    Predicate,
    Unknown,
)
from sharing_server.policy.row_filter import RowFilter


def predicate_of(filter: RowFilter) -> Predicate:
    """Translates a row filter that is known to fit the table into a predicate."""
    return _predicate(filter.condition, filter)


def _predicate(condition: conditions.Condition, filter: RowFilter) -> Predicate:
    match condition:
        case conditions.Junction(operator, parts):
            operands = tuple(_predicate(part, filter) for part in parts)
            return And(operands) if operator == "and" else Or(operands)
        case conditions.Negation(part):
            return Not(_predicate(part, filter))
        case conditions.NullTest(operand) if not operand.cases:
            return IsNull(operand.path, ORDERED)
        case conditions.FilterComparison(operand, operator, conditions.FilterValue() as value):
            texts = filter.texts_of(value)
            if len(texts) == 1 and not operand.cases:
                return Comparison(operand.path, operator, texts[0], ORDERED)
            if texts and operator == "=" and not operand.cases:
                return OneOf(operand.path, texts, ORDERED)
    return Unknown()
