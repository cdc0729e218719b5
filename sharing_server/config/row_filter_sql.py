"""Reads the SQL of a `rowFilter`, in Spark's dialect. No other module knows that syntax."""

import re
from collections.abc import Sequence

import sqlglot
from sqlglot import exp

from sharing_server.config.conditions import (
    Condition,
    FilterComparison,
    FilterOperator,
    FilterValue,
    Junction,
    Like,
    Negation,
    NullTest,
    Operand,
    Unevaluable,
)
from sharing_server.config.values import PROPERTY, property_named_by

_OPERATORS: dict[type, FilterOperator] = {
    exp.EQ: "=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_MIRRORED: dict[FilterOperator, FilterOperator] = {
    "=": "=",
    "<": ">",
    ">": "<",
    "<=": ">=",
    ">=": "<=",
}
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_ALLOWED = (
    *(exp.And, exp.Or, exp.Not, exp.Paren, *_COMPARISONS, exp.In, exp.Between, exp.Is, exp.Like),
    *(exp.Column, exp.Identifier, exp.Lower, exp.Upper),
    *(exp.Literal, exp.Boolean, exp.Null, exp.Neg, exp.Cast, exp.DataType),
)


def condition_in(text: str) -> Condition:
    """Gives the condition that some SQL states, or raises ValueError."""
    return _condition(_parsed(text))


def sql_for_values(column: str, values: Sequence[str]) -> str:
    """Writes the condition that a column has one of some values, which may name properties."""
    literals = (v if property_named_by(v) else exp.Literal.string(v).sql("spark") for v in values)
    return f"{exp.to_identifier(column, quoted=True).sql('spark')} IN ({', '.join(literals)})"


def _parsed(text: str) -> exp.Expr:
    """Parses a filter, and checks that it has only the parts that are allowed.

    A property becomes a string literal that names it, so that its value is never read as SQL.
    """
    quoted = re.sub(f"'{PROPERTY.pattern}'|{PROPERTY.pattern}", _as_literal, text)
    try:
        conditions = sqlglot.parse(quoted, "spark")
    except Exception as error:  # sqlglot also raises TypeError, IndexError and the like.
        reason, _, _ = str(error).partition("\n")
        reason = re.sub(r"Required keyword: .*'>", "something is missing", reason)
        raise ValueError(f"not valid SQL: {reason}") from None
    if len(conditions) != 1 or conditions[0] is None:
        raise ValueError("must be one condition, such as country = 'DE'")
    for node in conditions[0].walk():
        is_misplaced = "${" in node.name and not (node.is_string and property_named_by(node.name))
        if is_misplaced and isinstance(node, exp.Literal | exp.Identifier):
            raise ValueError("write a property as a whole value: ${recipient.NAME}")
        if type(node) not in _ALLOWED:
            raise ValueError(
                f"cannot evaluate {_quoted(node)}; use comparisons, IN, BETWEEN, LIKE, "
                "IS NULL, lower, upper, AND, OR and NOT, with any property as a whole value: "
                "${recipient.NAME}"
            )
    return conditions[0]


def _condition(node: exp.Expr) -> Condition:
    node = node.unnest()
    try:
        condition = _affirmed(node)
    except ValueError as error:
        return Unevaluable(str(error))
    return Negation(condition) if node.args.get("negate") else condition


def _affirmed(node: exp.Expr) -> Condition:
    """Gives a node's condition, without the NOT that IS and LIKE can have inside them."""
    match node:
        case exp.And() | exp.Or():
            parts = tuple(map(_condition, node.flatten()))
            return Junction("and" if isinstance(node, exp.And) else "or", parts)
        case exp.Not():
            return Negation(_condition(node.this))
        case exp.NEQ():
            return Negation(_comparison(node.this, "=", node.expression))
        case exp.In() if node.expressions:
            return Junction("or", tuple(_comparison(node.this, "=", e) for e in node.expressions))
        case exp.In():
            raise ValueError("a list of values is empty")
        case exp.Between() if not node.args.get("symmetric"):
            low = _comparison(node.this, ">=", node.args["low"])
            return Junction("and", (low, _comparison(node.this, "<=", node.args["high"])))
        case exp.Is() if isinstance(node.expression, exp.Null):
            return NullTest(_operand(node.this))
        case exp.Like() if node.expression.is_string and "${" not in node.expression.name:
            return Like(_operand(node.this), node.expression.name)
        case exp.Column():
            return _comparison(node, "=", exp.true())
        case exp.Boolean():
            return bool(node.this)
    if type(node) not in _OPERATORS:
        raise ValueError(f"{_quoted(node)} is not a condition that can be evaluated")
    return _comparison(node.this, _OPERATORS[type(node)], node.expression)


def _comparison(left: exp.Expr, operator: FilterOperator, right: exp.Expr) -> FilterComparison:
    if not left.find(exp.Column):
        left, operator, right = right, _MIRRORED[operator], left
    other = _operand(right) if right.find(exp.Column) else _value(right.unnest())
    return FilterComparison(_operand(left), operator, other)


def _operand(node: exp.Expr) -> Operand:
    match node := node.unnest():
        case exp.Lower() | exp.Upper():
            inner = _operand(node.this)
            if isinstance(node, exp.Lower):
                return Operand(inner.path, (*inner.cases, "lower"))
            return Operand(inner.path, (*inner.cases, "upper"))
        case exp.Column():
            return Operand(tuple(part.name.lower() for part in node.parts))
    raise ValueError(f"{_quoted(node)} is not a column")


def _value(node: exp.Expr) -> FilterValue:
    sql, cast = _quoted(node), None
    if isinstance(node, exp.Cast):
        cast = "timestamp" if node.to.sql().startswith("TIMESTAMP") else node.to.sql().lower()
        node = node.this
    if node.is_string and (name := property_named_by(node.name)):
        return FilterValue("property", name, cast, sql)
    if node.is_string:
        return FilterValue("string", node.name, cast, sql)
    if node.is_number:
        return FilterValue("number", node.sql(), cast, sql)
    if isinstance(node, exp.Boolean):
        return FilterValue("boolean", node.sql(), cast, sql)
    return FilterValue("other", sql, cast, sql)


def _quoted(node: exp.Expr) -> str:
    try:
        return node.sql("spark")
    except Exception:  # sqlglot cannot print all that it can parse.
        return node.key


def _as_literal(found: re.Match[str]) -> str:
    return f"'${{recipient.{found[1] or found[2]}}}'"
