"""Reads `predicateHints`: conditions in Spark's SQL."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sqlglot import exp
from sqlglot.dialects import Spark

from sharing_server.delta.predicate import (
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
from sharing_server.delta.values import NUMBERS, ORDERED, TIMESTAMPS

_SPARK = Spark()
_CALLS_PER_CHARACTER = 150
_OPERATORS: dict[type, Operator] = {
    exp.EQ: "=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_TYPED_TEXT = {
    exp.DataType.Type.DATE: frozenset({"date"}),
    exp.DataType.Type.TIMESTAMP: TIMESTAMPS,
    exp.DataType.Type.TIMESTAMPTZ: TIMESTAMPS,
    exp.DataType.Type.TIMESTAMPNTZ: frozenset({"timestamp_ntz"}),
}


def parse_sql_hint(hint: str) -> Predicate:
    """Raises ValueError if the hint is malformed."""
    if "\\" in hint:
        return Unknown()  # Engines disagree on what a backslash escapes.
    try:
        # The parser backtracks, and without a budget takes years over thirty nested calls.
        with _budget(calls=_CALLS_PER_CHARACTER * (len(hint) + 10)):
            (parsed,) = _SPARK.parse_into(exp.Condition, hint)
        return _predicate(parsed) if parsed else Unknown()
    except Exception as error:  # sqlglot also raises IndexError and the like.
        raise ValueError(str(error).partition("\n")[0]) from None


@contextmanager
def _budget(calls: int) -> Iterator[None]:
    """Stops this thread's work after so many calls. Nothing else can interrupt a thread."""

    def count(*_: object) -> None:
        nonlocal calls
        if (calls := calls - 1) < 0:
            raise TimeoutError("it takes too long to parse")

    earlier = sys.gettrace()
    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(earlier)


def _predicate(node: exp.Expr) -> Predicate:
    match node := node.unnest():
        case exp.And():
            return And(tuple(map(_predicate, node.flatten())))
        case exp.Or():
            return Or(tuple(map(_predicate, node.flatten())))
        case exp.Not():
            return Not(_predicate(node.this))
        case exp.Is() if isinstance(node.expression, exp.Null) and (column := _column(node.this)):
            test = IsNull(column, ORDERED | {"binary"})
            return Not(test) if node.args.get("negate") else test
        case exp.In() if node.expressions:
            return Or(tuple(_comparison(node.this, "=", item) for item in node.expressions))
        case exp.Between() if not node.args.get("symmetric"):
            low, high = node.args["low"], node.args["high"]
            return And((_comparison(node.this, ">=", low), _comparison(node.this, "<=", high)))
        case exp.NEQ():
            return Not(_comparison(node.this, "=", node.expression))
        case exp.Column():
            return _comparison(node, "=", exp.true())
    if type(node) in _OPERATORS:
        return _comparison(node.this, _OPERATORS[type(node)], node.expression)
    return Unknown()


def _comparison(left: exp.Expr, operator: Operator, right: exp.Expr) -> Predicate:
    if _column(right):
        left, operator, right = right, MIRRORED[operator], left
    column, literal = _column(left), _literal(right)
    return Comparison(column, operator, *literal) if column and literal else Unknown()


def _column(node: exp.Expr) -> tuple[str, ...] | None:
    node = node.unnest()
    return tuple(part.name for part in node.parts) if isinstance(node, exp.Column) else None


def _literal(node: exp.Expr) -> tuple[str, frozenset[str]] | None:
    """Its text, and the column types that it is compared with directly."""
    match node := node.unnest():
        case exp.Literal():
            return node.name, ORDERED if node.is_string else NUMBERS
        case exp.Neg() if isinstance(node.this, exp.Literal) and not node.this.is_string:
            return f"-{node.this.name}", NUMBERS
        case exp.Boolean():
            return str(node.this), frozenset({"boolean"})
        case exp.Cast() if node.this.is_string and node.to.this in _TYPED_TEXT:
            return node.this.name, _TYPED_TEXT[node.to.this]
    return None
