"""Keeps the rows for which a condition is true, as SQL has it: null is not true.

A recipient's properties are values in the column's type, and never pass through the SQL parser.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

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
from sharing_server.delta.schema.arrow_types import arrow_type, arrow_value
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.schema.values import FLOATS, NUMBERS, TIMESTAMPS
from sharing_server.delta.skipping.value_list import ValueList
from sharing_server.errors import Unsupported
from sharing_server.policy.literal_lists import LiteralList, condition_with_lists
from sharing_server.policy.membership import is_among, value_set

Rows = Mapping[str, pa.Array]
"""Top-level columns, by their logical names."""
_Evaluate = Callable[[Rows], pa.Array]

_COMPARE = {"=": "equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_WILDCARDS = {"%": ".*", "_": "."}


@dataclass(frozen=True)
class RowFilter:
    """A `rowFilter`, with the values of the properties that it uses."""

    sql: str
    properties: tuple[tuple[str, ValueList], ...]
    parts: tuple[str, ...] = field(default=(), compare=False)
    """The conditions that `sql` joins with AND, if it was put together. Each is parsed once."""

    @property
    def condition(self) -> Condition:
        return Junction("and", tuple(map(condition_with_lists, self.parts or (self.sql,))))

    def with_condition(self, sql: str) -> "RowFilter":
        """Gives the filter with one more condition, which names no property."""
        parts = (*(self.parts or (self.sql,)), sql)
        return replace(self, sql=f"({self.sql}\n) AND {sql}", parts=parts)

    def texts_of(self, value: FilterValue) -> ValueList:
        """Gives the texts that a literal, a list of them or a property stands for."""
        if isinstance(value, LiteralList):
            return value.texts
        if value.kind == "property":
            return dict(self.properties)[value.text]
        return ValueList([value.text])


@dataclass(frozen=True)
class RewrittenFilter(RowFilter):
    """A filter whose condition has been rewritten as a tree, and is not parsed from its `sql`."""

    tree: Condition = False

    @property
    def condition(self) -> Condition:
        return self.tree


class RowTest:
    """A filter fitted to one schema. Raises ValueError if it does not fit."""

    def __init__(self, filter: RowFilter, schema: Schema) -> None:
        self._schema, self._filter = schema, filter
        self.columns: dict[tuple[str, ...], Column] = {}
        """The columns that the filter reads, by their logical paths."""
        try:
            self._test = self.test_of(filter.condition)
            self.inputs = self._read_of(schema.columns, ())
            """The top-level columns that hold what the filter reads, without their other fields."""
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

    def test_of(self, condition: Condition) -> _Evaluate:
        """Gives the function that tests rows by one part of the filter. It may give nulls."""
        match condition:
            case Junction(operator, parts):
                combine = pc.and_kleene if operator == "and" else pc.or_kleene
                return _combined(combine, [self.test_of(part) for part in parts])
            case Negation(part):
                return _applied("invert", self.test_of(part))
            case FilterComparison(operand, operator, other):
                return self._comparison(operand, operator, other)
            case NullTest(operand):
                return _applied("is_null", self.values_of(operand)[1])
            case Like(operand, pattern):
                text, regex = self.values_of(operand)[1], _as_regex(pattern)
                return lambda rows: pc.match_substring_regex(text(rows), regex)
            case Unevaluable(reason):
                raise ValueError(reason)
        return _constant(pa.scalar(condition))

    def _comparison(
        self, operand: Operand, operator: FilterOperator, right: Operand | FilterValue
    ) -> _Evaluate:
        column, values = self.values_of(operand)
        compare = _COMPARE[operator]
        if isinstance(right, Operand):
            other, others = self.values_of(right)
            types = {column.type, other.type}
            if types & FLOATS or not (len(types) == 1 or types <= NUMBERS):
                raise ValueError(f"{column.name} and {other.name} cannot be compared")
            return _applied(compare, values, others)

        column, texts = _read_as(right, column), self._filter.texts_of(right)
        if len(texts) > 1 and operator != "=":
            name = f"${{recipient.{right.text}}}"
            raise ValueError(f"{name} has several values, so it goes only with = or IN")
        if len(texts) > 1:
            wanted = texts.derived(("rows", column), lambda: value_set(texts, column))
            return lambda rows: is_among(values(rows), wanted)
        tests = [_applied(compare, values, _constant(_literal(texts, column)))]
        if column.type in FLOATS and operator in (">", ">="):
            tests.append(_applied("is_nan", values))  # Spark puts NaN above all numbers.
        return _combined(pc.or_kleene, tests)

    def values_of(self, operand: Operand) -> tuple[Column, _Evaluate]:
        """Gives an operand's column, and the function that takes its values from rows."""
        path = operand.path
        steps = [self._schema.find(path[: depth + 1]) for depth in range(len(path))]
        if (column := steps[-1]) is None:
            raise ValueError(f"there is no column {'.'.join(path)}")
        if column.compares_oddly:
            raise ValueError(f"{column.name} is collated or padded, and does not compare as text")
        self.columns[path] = column
        top, *inside = (step.name for step in steps if step)

        def values(rows: Rows) -> pa.Array:
            found = rows[top]
            for name in inside:
                found = pc.struct_field(found, [name])
            for case in operand.cases:
                found = _in_case(case, found)
            return found

        return column, values


def _read_as(value: FilterValue, column: Column) -> Column:
    """Gives the column in whose type a value is read, or refuses a value of another kind."""
    if not _fits(value, column):
        raise ValueError(f"{value.sql} is not a value of {column.name}, a {column.type}")
    if value.kind == "number" and column.type == "float":
        return replace(column, type="double")  # Spark widens it, and rounds no number.
    return column


def _literal(texts: Sequence[str], column: Column) -> pa.Scalar:
    """Reads a single value. A property has none only in the operator's checks, and is then null."""
    if column.type in FLOATS and "NaN" in texts:
        raise ValueError("NaN cannot be compared")
    return arrow_value(texts[0], column) if texts else pa.scalar(None, arrow_type(column))


def _fits(value: FilterValue, column: Column) -> bool:
    """Whether a value is of a kind that a column can be compared with."""
    types_cast_to = {None: {column.type}, "date": {"date"}, "timestamp": TIMESTAMPS}
    if column.type not in types_cast_to.get(value.cast, ()):
        return False
    if value.kind == "number":
        return column.type in NUMBERS
    if value.kind == "boolean":
        return column.type == "boolean"
    return value.kind in ("string", "property")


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
    return lambda rows: reduce(combine, (test(rows) for test in tests))
