"""Sums floating-point values in a way that does not depend on their order.

Each value is cut, without rounding, into three whole numbers: its part before the point, and two
runs of 62 bits after it. Whole numbers add up exactly, and their sums are rounded only at the end.
The rare values that do not fit are sorted and then added. Both engines get the same bits.
"""

from collections.abc import Callable

_UNIT = f"{2**62}e0"
_SMALLEST = f"{2.0**-72!r}"  # From here on, a double has no bit beyond the second run.


def sum_in_duckdb(value: str, aggregate: Callable[[str, str, str | None], str]) -> str:
    """Writes the sum of a double. `aggregate` writes a call from name, argument and condition."""
    parts = [aggregate("sum", part, None) for part in _parts(value, "CAST(trunc({}) AS BIGINT)")]
    others = aggregate("list", value, f"NOT ({_fits(value)})")
    return _total(parts, f"list_sum(list_sort({others}))")


def sum_in_spark(value: str, clauses: str) -> str:
    """Writes the sum of a double. `clauses` are the call's FILTER and OVER."""
    parts = (f"CAST({part} AS DECIMAL(28,0))" for part in _parts(value, "CAST({} AS BIGINT)"))
    others = f"collect_list(CASE WHEN NOT ({_fits(value)}) THEN {value} END){clauses}"
    rest = f"aggregate(sort_array({others}), 0e0, (_sum, _value) -> _sum + _value)"
    return _total([f"sum({part}){clauses}" for part in parts], rest)


def _fits(value: str) -> str:
    return f"abs({value}) < {_UNIT} AND (abs({value}) >= {_SMALLEST} OR {value} = 0)"


def _parts(value: str, whole_of: str) -> list[str]:
    rest, parts = f"(CASE WHEN NOT ({_fits(value)}) THEN 0e0 ELSE {value} END)", []
    for _ in range(3):
        parts.append(whole_of.format(rest))
        rest = f"(({rest} - CAST({parts[-1]} AS DOUBLE)) * {_UNIT})"
    return parts


def _total(sums: list[str], rest: str) -> str:
    whole, first, second = (f"CAST(CAST({each} AS STRING) AS DOUBLE)" for each in sums)
    return f"({whole} + ({first} + {second} / {_UNIT}) / {_UNIT} + coalesce({rest}, 0e0))"
