"""Converts a value to another type, as Spark's CAST and TRY_CAST do in ANSI mode."""

from collections.abc import Sequence
from functools import reduce

from sqlglot import exp

from sharing_server.derived.views.sql import types
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.string_casts import from_string, to_string
from sharing_server.derived.views.sql.terms import Term, typed
from sharing_server.derived.views.sql.types import SqlType

_EXACT_DOUBLE_DIGITS = 15
_NAMED_TYPES = {
    "BOOLEAN": types.BOOLEAN,
    "TINYINT": types.BYTE,
    "SMALLINT": types.SHORT,
    "INT": types.INTEGER,
    "BIGINT": types.LONG,
    "FLOAT": types.FLOAT,
    "DOUBLE": types.DOUBLE,
    "TEXT": types.STRING,
    "BINARY": types.BINARY,
    "DATE": types.DATE,
    "TIMESTAMPTZ": types.TIMESTAMP,
    "TIMESTAMPLTZ": types.TIMESTAMP,
    "TIMESTAMPNTZ": types.TIMESTAMP_NTZ,
}


def named_type(node: exp.DataType) -> SqlType:
    """Gives the type that a cast names."""
    name, parameters = node.this.name, [each.name for each in node.expressions]
    if name == "DECIMAL" and len(parameters) <= 2 and all(map(str.isdecimal, parameters)):
        precision, scale, *_ = *map(int, parameters or ["10"]), 0
        if not (0 < precision <= types.MOST_DIGITS and scale <= precision):
            raise Refusal("a decimal has 1 to 38 digits, and no more decimals than digits")
        return types.decimal(precision, scale)
    if name not in _NAMED_TYPES or parameters:
        raise Refusal("a view casts only to numbers, string, binary, boolean, date and timestamps")
    return _NAMED_TYPES[name]


def cast(term: Term, target: SqlType, *, or_null: bool = False) -> Term:
    """Converts a term. A value that does not fit ends the refresh, unless `or_null`."""
    if term.type == target:
        return term
    if term.type == types.VOID:
        return typed("NULL", target)
    if term.type == types.STRING:
        return from_string(term, target, or_null)
    if target == types.STRING:
        return to_string(term)
    function = "TRY_CAST" if or_null else "CAST"
    return Term(f"{function}({_prepared(term, target)} AS {target.in_duckdb})", target)


def _prepared(term: Term, target: SqlType) -> str:
    """Gives SQL for which DuckDB's own cast to the target has Spark's result."""
    source = term.type
    if source.is_numeric and target.is_numeric:
        return _prepared_number(term, target)
    if source.is_time and target.is_time:
        return term.sql
    if source == types.BOOLEAN and target.is_numeric:
        return f"CAST({term} AS INTEGER)"
    if source.is_numeric and target == types.BOOLEAN:
        return f"({term} <> 0)"
    if source == types.TIMESTAMP and target.is_integral:
        return f"(epoch_us(date_trunc('second', {term})) // 1000000)"
    if source.is_integral and target == types.TIMESTAMP:
        return f"make_timestamp(CAST({term} AS BIGINT) * 1000000)"
    raise Refusal(f"a view cannot convert {source} to {target}")


def _prepared_number(term: Term, target: SqlType) -> str:
    source = term.type
    if source.is_integral:
        return term.sql
    if target.is_integral:
        return f"trunc({term})"  # DuckDB would round.
    if source.is_decimal and target.is_floating:
        return _nearest_float(term, target)
    if source.is_floating and target.is_decimal:
        # Spark rounds a double's shortest text. DuckDB misreads texts far below the last digit.
        double = f"CAST({term} AS DOUBLE)"
        return (
            f"CASE WHEN abs({double}) < 1e-{target.scale + 1} THEN '0' "
            f"WHEN isfinite({double}) THEN CAST({double} AS VARCHAR) END"
        )
    if target == types.FLOAT:
        infinity = f"CAST(sign({term}) AS FLOAT) * CAST('inf' AS FLOAT)"
        return f"coalesce(TRY_CAST({term} AS FLOAT), {infinity})"
    return term.sql


def _nearest_float(term: Term, target: SqlType) -> str:
    """Converts a decimal with one rounding. DuckDB's cast has more, if there are many digits."""
    by_text = f"CAST(CAST({term} AS VARCHAR) AS {target.in_duckdb})"
    if target == types.FLOAT or term.type.scale > _EXACT_DOUBLE_DIGITS:
        return by_text
    if term.type.precision <= _EXACT_DOUBLE_DIGITS:
        return term.sql
    limit = 10 ** (_EXACT_DOUBLE_DIGITS - term.type.scale)
    return f"CASE WHEN abs({term}) < {limit} THEN CAST({term} AS DOUBLE) ELSE {by_text} END"


def common_type(kinds: Sequence[SqlType]) -> SqlType:
    """Gives the type to which Spark converts values that stand in for each other."""

    def wider(one: SqlType, other: SqlType) -> SqlType:
        if (found := types.wider_type(one, other)) is None:
            raise Refusal(f"{one} and {other} do not go together; add a CAST")
        return found

    return reduce(wider, kinds)


def unified(terms: Sequence[Term]) -> list[Term]:
    kind = common_type([term.type for term in terms])
    return [cast(term, kind) for term in terms]


def comparable(terms: Sequence[Term]) -> list[Term]:
    """Converts terms so that they can be compared with each other."""
    for term in terms:
        if term.type.is_nested:
            raise Refusal(f"a view cannot compare values of {term.type}; compare their parts")
    return unified(terms)


def implicitly(term: Term, wanted: SqlType) -> Term:
    """Converts a function's argument, where Spark does that without being asked."""
    source = term.type
    is_implicit = (
        source in (wanted, types.VOID)
        or (wanted == types.STRING and not source.is_nested)
        or (wanted.is_time and (source.is_time or source == types.STRING))
        or (wanted.is_integral and source.is_integral)
        or (wanted == types.DOUBLE and source.is_numeric)
    )
    if not is_implicit:
        raise Refusal(f"{wanted} is needed here, and not {source}; add a CAST")
    return cast(term, wanted)
