"""Keeps the rows for which a condition is true, as SQL has it: null is not true.

A recipient's properties are values in the column's type, and never pass through the SQL parser.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from sharing_server.config.row_filters import parse_row_filter
from sharing_server.config.values import property_named_by
from sharing_server.delta.schema.arrow_types import arrow_type, arrow_value
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.schema.values import FLOATS, NUMBERS, TIMESTAMPS
from sharing_server.errors import Unsupported

Rows = Mapping[str, pa.Array]
"""Top-level columns, by their logical names."""
_Evaluate = Callable[[Rows], pa.Array]

_MIRRORED: dict[type, type] = {exp.LT: exp.GT, exp.GT: exp.LT, exp.LTE: exp.GTE, exp.GTE: exp.LTE}
_COMPARE: dict[type, str] = {
    exp.EQ: "equal",
    exp.LT: "less",
    exp.LTE: "less_equal",
    exp.GT: "greater",
    exp.GTE: "greater_equal",
}
_CASE: dict[type, str] = {exp.Lower: "lower", exp.Upper: "upper"}
_WILDCARDS = {"%": ".*", "_": "."}


@dataclass(frozen=True)
class RowFilter:
    """A `rowFilter`, with the values of the properties that it uses."""

    sql: str
    properties: tuple[tuple[str, tuple[str, ...]], ...]


class RowTest:
    """A filter fitted to one schema. Raises ValueError if it does not fit."""

    def __init__(self, filter: RowFilter, schema: Schema) -> None:
        self._schema, self._properties = schema, dict(filter.properties)
        self.columns: dict[tuple[str, ...], Column] = {}
        """Those that it reads, by their logical paths."""
        try:
            self._test = self._condition(parse_row_filter(filter.sql))
            self.inputs = self._read_of(schema.columns, ())
            """The top-level columns that hold those, without their other fields."""
            self.keeps({column.name: pa.nulls(1, arrow_type(column)) for column in self.inputs})
        except (pa.ArrowException, ArithmeticError, Unsupported) as error:
            raise ValueError(str(error)) from None

    def keeps(self, rows: Rows) -> pa.Array | pa.Scalar:
        return pc.fill_null(self._test(rows), False)

    def _read_of(self, columns: Sequence[Column], parent: tuple[str, ...]) -> tuple[Column, ...]:
        read = []
        for column in columns:
            path = (*parent, column.name.lower())
            if path in self.columns:
                read.append(column)
            elif children := self._read_of(column.children, path):
                read.append(replace(column, children=children))
        return tuple(read)

    def _condition(self, node: exp.Expr) -> _Evaluate:
        match node := node.unnest():
            case exp.And() | exp.Or():
                combine = pc.and_kleene if isinstance(node, exp.And) else pc.or_kleene
                return _combined(combine, [self._condition(part) for part in node.flatten()])
            case exp.Not():
                return _applied("invert", self._condition(node.this))
            case exp.Is() | exp.Like() if node.args.get("negate"):
                positive = type(node)(this=node.this.copy(), expression=node.expression.copy())
                return _applied("invert", self._condition(positive))
            case exp.NEQ():
                return _applied("invert", self._comparison(exp.EQ, node.this, node.expression))
            case exp.In():
                tests = [self._comparison(exp.EQ, node.this, item) for item in node.expressions]
                return _combined(pc.or_kleene, tests)
            case exp.Between() if not node.args.get("symmetric"):
                bounds = ((exp.GTE, node.args["low"]), (exp.LTE, node.args["high"]))
                return _combined(
                    pc.and_kleene, [self._comparison(o, node.this, b) for o, b in bounds]
                )
            case exp.Is() if isinstance(node.expression, exp.Null):
                return _applied("is_null", self._operand(node.this)[1])
            case exp.Like() if node.expression.is_string and "${" not in node.expression.name:
                text, pattern = self._operand(node.this)[1], _as_regex(node.expression.name)
                return lambda rows: pc.match_substring_regex(text(rows), pattern)
            case exp.Column():
                return self._comparison(exp.EQ, node, exp.true())
            case exp.Boolean():
                return lambda rows: pa.scalar(node.this)
        if type(node) not in _COMPARE:
            raise ValueError(f"{node.sql('spark')} is not a condition that can be evaluated")
        return self._comparison(type(node), node.this, node.expression)

    def _comparison(self, operator: type, left: exp.Expr, right: exp.Expr) -> _Evaluate:
        if not left.find(exp.Column):
            operator, left, right = _MIRRORED.get(operator, operator), right, left
        column, values = self._operand(left)
        compare = _COMPARE[operator]
        if right.find(exp.Column):
            other, others = self._operand(right)
            types = {column.type, other.type}
            if types & FLOATS or not (len(types) == 1 or types <= NUMBERS):
                raise ValueError(f"{column.name} and {other.name} cannot be compared")
            return _applied(compare, values, others)

        literals = self._literals(right.unnest(), column)
        if len(literals) != 1 and operator is not exp.EQ:
            raise ValueError(f"{right.name} has several values, so it goes only with = or IN")
        tests = [_applied(compare, values, _constant(literal)) for literal in literals]
        if column.type in FLOATS and operator in (exp.GT, exp.GTE):
            tests.append(_applied("is_nan", values))  # Spark puts NaN above all numbers.
        return _combined(pc.or_kleene, tests)

    def _operand(self, node: exp.Expr) -> tuple[Column, _Evaluate]:
        node = node.unnest()
        if type(node) in _CASE:
            inner, values = self._operand(node.this)
            return inner, lambda rows: _in_case(_CASE[type(node)], values(rows))
        if not isinstance(node, exp.Column):
            raise ValueError(f"{node.sql('spark')} is not a column")
        path = tuple(part.name.lower() for part in node.parts)
        steps = [self._schema.find(path[: depth + 1]) for depth in range(len(path))]
        if (column := steps[-1]) is None:
            raise ValueError(f"there is no column {'.'.join(path)}")
        if column.compares_oddly:
            raise ValueError(f"{column.name} is collated or padded, and does not compare as text")
        self.columns[path] = column
        top, *inside = (step.name for step in steps if step)
        return column, lambda rows: reduce(
            lambda v, name: pc.struct_field(v, [name]), inside, rows[top]
        )

    def _literals(self, node: exp.Expr, column: Column) -> list[pa.Scalar]:
        texts: Sequence[str]
        if isinstance(node, exp.Cast) and _is_cast_to(node, column):  # Such as DATE '2026-01-31'.
            node = node.this
        if node.is_string:
            name = property_named_by(node.name)
            texts = [node.name] if name is None else self._properties[name]
        elif node.is_number and column.type in NUMBERS:
            texts = [node.sql()]
            if column.type == "float":  # Spark widens the column, and does not round the number.
                column = replace(column, type="double")
        elif isinstance(node, exp.Boolean) and column.type == "boolean":
            texts = [str(node.this)]
        else:
            raise ValueError(
                f"{node.sql('spark')} is not a value of {column.name}, a {column.type}"
            )
        if column.type in FLOATS and "NaN" in texts:
            raise ValueError("NaN cannot be compared")
        # A property has no values only in the operator's checks.
        return [arrow_value(text, column) for text in texts] or [
            pa.scalar(None, arrow_type(column))
        ]


def _is_cast_to(cast: exp.Cast, column: Column) -> bool:
    if cast.to.is_type("date"):
        return column.type == "date"
    return column.type in TIMESTAMPS and cast.to.sql().startswith("TIMESTAMP")


def _as_regex(like: str) -> str:
    """Translates a LIKE pattern. Arrow's own LIKE takes shortcuts that misread backslashes."""
    parts = []
    for escaped, plain in re.findall(r"\\([%_\\])|(.)", like, re.DOTALL):
        if plain == "\\":
            raise ValueError("in a LIKE pattern, a backslash can escape only %, _ and itself")
        parts.append(_WILDCARDS.get(plain) or f"\\x{{{ord(escaped or plain):x}}}")
    return rf"(?s)\A{''.join(parts)}\z"


def _in_case(case: str, texts: pa.Array) -> pa.Array:
    """Changes case as Spark does. Arrow maps letter to letter, and would not make SS of ß."""
    if not pc.string_is_ascii(texts).false_count:
        return pc.call_function(f"ascii_{case}", [texts])
    return pa.array([text and getattr(text, case)() for text in texts.to_pylist()], pa.string())


def _constant(value: pa.Scalar) -> _Evaluate:
    return lambda rows: value


def _applied(function: str, *operands: _Evaluate) -> _Evaluate:
    return lambda rows: pc.call_function(function, [operand(rows) for operand in operands])


def _combined(combine: Callable[..., pa.Array], tests: Sequence[_Evaluate]) -> _Evaluate:
    if not tests:
        raise ValueError("a list of values is empty")
    return lambda rows: reduce(combine, (test(rows) for test in tests))
