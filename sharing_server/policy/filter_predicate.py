"""A row filter as a predicate for data skipping, so that files without a visible row are not read.

The predicate only rules files out. What it does not understand is `Unknown`, and `RowTest` alone
decides about rows.
"""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from sharing_server.config.row_filters import parse_row_filter
from sharing_server.config.values import property_named_by
from sharing_server.delta.schema.values import ORDERED
from sharing_server.delta.skipping.predicate import (
    MIRRORED,
    And,
    Comparison,
    IsNull,
    Not,
    Operator,
    Or,
    Predicate,
    Unknown,
)
from sharing_server.policy.row_filter import RowFilter

_Properties = Mapping[str, Sequence[str]]
_OPERATORS: dict[type, Operator] = {
    exp.EQ: "=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}


def predicate_of(filter: RowFilter) -> Predicate:
    """For a filter that is known to fit the table."""
    return _predicate(parse_row_filter(filter.sql), dict(filter.properties))


def _predicate(node: exp.Expr, properties: _Properties) -> Predicate:
    def compared(operator: Operator, right: exp.Expr) -> Predicate:
        return _comparison(node.this.unnest(), operator, right.unnest(), properties)

    match node := node.unnest():
        case exp.And() | exp.Or():
            operands = tuple(_predicate(part, properties) for part in node.flatten())
            return And(operands) if isinstance(node, exp.And) else Or(operands)
        case exp.Not():
            return Not(_predicate(node.this, properties))
        case exp.NEQ():
            return Not(compared("=", node.expression))
        case exp.In():
            return Or(tuple(compared("=", item) for item in node.expressions))
        case exp.Between():
            return And((compared(">=", node.args["low"]), compared("<=", node.args["high"])))
        case exp.Is(this=exp.Column() as column):
            is_null = IsNull(_path(column), ORDERED)
            return Not(is_null) if node.args.get("negate") else is_null
    operator = _OPERATORS.get(type(node))
    return compared(operator, node.expression) if operator else Unknown()


def _comparison(
    left: exp.Expr, operator: Operator, right: exp.Expr, properties: _Properties
) -> Predicate:
    if isinstance(right, exp.Column):
        left, operator, right = right, MIRRORED[operator], left
    value = right.this if isinstance(right, exp.Cast) else right
    texts: Sequence[str] = ()
    if value.is_string:
        name = property_named_by(value.name)
        texts = [value.name] if name is None else properties[name]
    elif value.is_number or isinstance(value, exp.Boolean):
        texts = [value.sql()]
    if not (texts and isinstance(left, exp.Column)):
        return Unknown()
    return Or(tuple(Comparison(_path(left), operator, text, ORDERED) for text in texts))


def _path(column: exp.Column) -> tuple[str, ...]:
    return tuple(part.name for part in column.parts)
