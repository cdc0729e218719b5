"""A row filter as a predicate for data skipping, so that files without a visible row are not read.

The predicate only rules files out. What it does not understand is `Unknown`, and `RowTest` alone
decides about rows.
"""

from collections.abc import Mapping, Sequence

from sharing_server.config import conditions
from sharing_server.config.row_filters import parse_row_filter
from sharing_server.delta.schema.values import ORDERED
from sharing_server.delta.skipping.predicate import (
    And,
    Comparison,
    IsNull,
    Not,
    Or,
    Predicate,
    Unknown,
)
from sharing_server.policy.row_filter import RowFilter

_Properties = Mapping[str, Sequence[str]]


def predicate_of(filter: RowFilter) -> Predicate:
    """Translates a row filter that is known to fit the table into a predicate."""
    return _predicate(parse_row_filter(filter.sql), dict(filter.properties))


def _predicate(condition: conditions.Condition, properties: _Properties) -> Predicate:
    match condition:
        case conditions.Junction(operator, parts):
            operands = tuple(_predicate(part, properties) for part in parts)
            return And(operands) if operator == "and" else Or(operands)
        case conditions.Negation(part):
            return Not(_predicate(part, properties))
        case conditions.NullTest(operand) if not operand.cases:
            return IsNull(operand.path, ORDERED)
        case conditions.FilterComparison(operand, operator, conditions.FilterValue() as value):
            texts = properties[value.text] if value.kind == "property" else [value.text]
            if texts and not operand.cases:
                return Or(tuple(Comparison(operand.path, operator, t, ORDERED) for t in texts))
    return Unknown()
