"""Holds what a filter gives against the same engine's filtering of the full read."""

import json
import operator
import os
import random
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from math import isnan

import delta_sharing
import polars
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import expressions
from pyiceberg.expressions.visitors import bind
from pyiceberg.io.pyarrow import expression_to_pyarrow

from tests.support.engines import ENGINES, InPolars, InPyIceberg, InSql, through_the_gateway
from tests.support.shares import downloaded_rows

COMPARISONS = {"=": "eq", "<>": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
NULL_TESTS = ("IS NULL", "IS NOT NULL")
_MOST_LITERALS = 16


@dataclass(frozen=True)
class Condition:
    """A predicate on one column."""

    column: str
    operator: str
    value: pa.Scalar | None = None

    def __str__(self):
        return f"{self.column} {self.operator} {'' if self.value is None else self.value!s:.50}"

    @property
    def text(self):
        return self.value.cast(pa.string()).as_py()

    @property
    def is_with_zero(self):
        """Whether it compares with 0.0 or -0.0, which some engines tell apart as they skip."""
        return isinstance(self.value, pa.FloatScalar | pa.DoubleScalar) and self.value.as_py() == 0

    def compare(self, column, literal):
        return getattr(operator, COMPARISONS[self.operator])(column, literal)


def conditions_on(rows):
    """Every operator on every top-level column, with the column's own values as literals."""
    conditions = []
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        if not (pa.types.is_nested(values.type) or pa.types.is_null(values.type)):
            conditions += [Condition(name, test) for test in NULL_TESTS]
            conditions += [Condition(name, o, v) for v in _literals(values) for o in COMPARISONS]
    return conditions


def _literals(values):
    ordered, literals = values.drop_null().unique().sort(), []
    for value in ordered:
        with suppress(OverflowError, ValueError):  # A year that Python does not have.
            value.as_py()
            literals.append(value)
    half = _MOST_LITERALS // 2
    return literals if len(literals) <= _MOST_LITERALS else literals[:half] + literals[-half:]


def some_of(conditions, count, seed):
    """A fixed sample. MORE_FILTERS=10 takes ten times as many."""
    count *= int(os.getenv("MORE_FILTERS", "1"))
    return random.Random(seed).sample(conditions, min(count, len(conditions)))


def differences(opened, conditions):
    """Says of each condition that keeps another number of rows than it does of the full read."""
    counts = list(_COUNTERS[type(opened)](opened, conditions))
    return [
        f"{condition}: {found} rows of {expected}"
        for condition, (found, expected) in zip(conditions, counts, strict=True)
        if found != expected
    ]


_SQL_TYPES = {
    "datafusion": {"float": "float", "timestamp": "timestamp(6)", "zoned": "timestamptz(6)"},
    "duckdb": {"float": "float", "timestamp": "timestamp", "zoned": "timestamptz"},
    "clickhouse": {
        "float": "Float32",
        "timestamp": "DateTime64(6)",
        "zoned": "DateTime64(6, 'UTC')",
        "date": "Date32",
    },
    "spark": {"float": "float", "timestamp": "timestamp_ntz", "zoned": "timestamp"},
}


def as_sql(condition, dialect):
    quote = "`" if dialect == "spark" else '"'
    test = f"{quote}{condition.column}{quote} {condition.operator}"
    return test if condition.value is None else f"{test} {_sql_literal(condition, dialect)}"


def _sql_literal(condition, dialect):
    kind = condition.value.type
    if pa.types.is_binary(kind):
        digits = condition.value.as_py().hex()
        return f"unhex('{digits}')" if dialect == "duckdb" else f"X'{digits}'"
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return condition.text
    if pa.types.is_string(kind):
        if dialect in ("clickhouse", "spark"):
            return "'{}'".format(condition.text.replace("\\", "\\\\").replace("'", "\\'"))
        return "'{}'".format(condition.text.replace("'", "''"))
    name, text = str(kind).partition("32[")[0], condition.text
    if pa.types.is_timestamp(kind):
        name, text = "zoned" if kind.tz else "timestamp", text.removesuffix("Z")
    elif pa.types.is_decimal(kind):
        name, text = f"decimal({kind.precision}, {kind.scale})", f"{condition.value.as_py():f}"
    return f"CAST('{text}' AS {_SQL_TYPES[dialect].get(name, name)})"


def _in_sql(opened, conditions):
    tests = [as_sql(condition, opened.dialect) for condition in conditions]
    # In a result's column, a condition cannot skip a file.
    holds = opened.rows("true", ", ".join(f"{test} AS c{n}" for n, test in enumerate(tests)))
    for test, whole in zip(tests, holds.columns, strict=True):
        found = opened.rows(test, "count(*)").column(0)[0].as_py()
        yield found, pc.sum(whole, min_count=0).as_py()


def _in_polars(opened, conditions):
    whole = opened.frame.select({condition.column for condition in conditions}).collect()
    for condition in conditions:
        column = polars.col(condition.column)
        if condition.value is None:
            test = column.is_null() if condition.operator == "IS NULL" else column.is_not_null()
        else:
            literal = polars.from_arrow(pa.array([condition.value]))
            test = condition.compare(column, polars.lit(literal[0], literal.dtype))
        yield len(opened.frame.filter(test).select(column).collect()), len(whole.filter(test))


_OF_PYICEBERG = {
    "=": expressions.EqualTo,
    "<>": expressions.NotEqualTo,
    "<": expressions.LessThan,
    "<=": expressions.LessThanOrEqual,
    ">": expressions.GreaterThan,
    ">=": expressions.GreaterThanOrEqual,
    "IS NULL": expressions.IsNull,
    "IS NOT NULL": expressions.NotNull,
}


def _in_pyiceberg(opened, conditions):
    whole, schema = opened.rows("true"), opened.table.schema()
    for condition in conditions:
        values = [] if condition.value is None else [condition.value.as_py()]
        if any(isinstance(value, float) and isnan(value) for value in values):
            kind = expressions.IsNaN if "=" in condition.operator else expressions.NotNaN
            test = kind(condition.column)
        else:
            test = _OF_PYICEBERG[condition.operator](condition.column, *values)
        in_memory = expression_to_pyarrow(bind(schema, test, case_sensitive=True), schema)
        yield len(opened.rows(test)), len(whole.filter(in_memory))


def _as_arrow(condition):
    column = pc.field(condition.column)
    if condition.value is None:
        return column.is_null() if condition.operator == "IS NULL" else column.is_valid()
    return condition.compare(column, condition.value)


@dataclass(frozen=True)
class InArrow:
    """A function such as `DeltaTable.to_pyarrow_table`, which takes `columns` and `filters`."""

    read: object


def _in_arrow(opened, conditions):
    whole = opened.read(columns=list({condition.column for condition in conditions}))
    for condition in conditions:
        test = _as_arrow(condition)
        yield len(opened.read(columns=[condition.column], filters=test)), len(whole.filter(test))


@dataclass(frozen=True)
class WithHints:
    """The official client's `load_as_pandas`, whose hints skip files and filter no row."""

    load: object
    whole: pa.Table
    """The full read, from a download, as pandas cannot tell NaN from null."""


_HINT_TYPES = {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
_HINT_OPERATORS = {
    "=": "equal",
    "<>": "equal",
    "<": "lessThan",
    "<=": "lessThanOrEqual",
    ">": "greaterThan",
    ">=": "greaterThanOrEqual",
}


def as_hint(condition, kind):
    name = str(kind).partition("[")[0].removesuffix("32" * pa.types.is_date(kind))
    value_type = {"valueType": _HINT_TYPES.get(name, name)}
    children = [{"op": "column", "name": condition.column, **value_type}]
    if condition.value is not None:
        text = condition.text.replace(" ", "T") if name == "timestamp" else condition.text
        children.append({"op": "literal", "value": text, **value_type})
    hint = {"op": _HINT_OPERATORS.get(condition.operator, "isNull"), "children": children}
    is_negated = condition.operator in ("<>", "IS NOT NULL")
    return json.dumps({"op": "not", "children": [hint]} if is_negated else hint)


def can_be_a_hint(condition):
    """Whether the protocol has a type for the literal."""
    kind = pa.null() if condition.value is None else condition.value.type
    is_local_time = pa.types.is_timestamp(kind) and not kind.tz
    return not (pa.types.is_decimal(kind) or pa.types.is_binary(kind) or is_local_time)


def key_of(rows):
    """A column that tells the rows apart, and that pandas keeps as it is. None without one."""
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        is_kept = pa.types.is_integer(values.type) or pa.types.is_string(values.type)
        if is_kept and pc.count_distinct(values).as_py() == len(rows):
            return name
    return None


def _with_hints(opened, conditions):
    key = key_of(opened.whole)
    for condition in conditions:
        hint = as_hint(condition, opened.whole[condition.column].type)
        found = set(opened.load(jsonPredicateHints=hint)[key])
        expected = set(opened.whole.filter(_as_arrow(condition))[key].to_pylist())
        yield len(found & expected), len(expected)


_COUNTERS = {
    InSql: _in_sql,
    InPolars: _in_polars,
    InPyIceberg: _in_pyiceberg,
    InArrow: _in_arrow,
    WithHints: _with_hints,
}


@contextmanager
def deltalakes_dataset(caller, share, table, version):
    yield InArrow(through_the_gateway(caller, share, table, version).to_pyarrow_table)


@contextmanager
def python_client(caller, share, table, version):
    name = f"{share}.d.{table}"
    load = partial(delta_sharing.load_as_pandas, caller.url(name), version=version)
    yield WithHints(load, downloaded_rows(caller, name, version=version))


READERS = ENGINES | {each.__name__: each for each in (deltalakes_dataset, python_client)}
