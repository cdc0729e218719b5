"""Comparisons, logic, and sums that may be of dates."""

import re

from sqlglot import exp

from sharing_server.derived.views.sql import arithmetic
from sharing_server.derived.views.sql.casts import comparable, implicitly
from sharing_server.derived.views.sql.functions import times
from sharing_server.derived.views.sql.parsing import Refusal, require_only
from sharing_server.derived.views.sql.terms import DIVISION_BY_ZERO, Term
from sharing_server.derived.views.sql.types import BOOLEAN, DATE

COMPARISONS: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
}


def compare(left: Term, operator: str, right: Term) -> Term:
    left, right = comparable(arithmetic.beside_a_decimal(left, right))
    return Term(f"({left} {operator} {right})", BOOLEAN)


def negation(term: Term) -> Term:
    return Term(f"(NOT {implicitly(term, BOOLEAN)})", BOOLEAN)


def junction(operator: str, terms: list[Term]) -> Term:
    """Joins conditions by AND or OR.

    Spark stops at the first that decides, so that `b <> 0 AND a / b > 1` is safe. DuckDB does not.
    """
    parts: list[str] = []
    guards: list[str] = []
    for sql in (implicitly(term, BOOLEAN).sql for term in terms):
        if "SELECT " in sql:  # It is no guard, and a CASE would keep it from becoming a join.
            parts.append(sql)
            continue
        if guards and DIVISION_BY_ZERO in sql:
            deciding = "FALSE" if operator == "AND" else "TRUE"
            so_far = f" {operator} ".join(guards)
            sql = f"(CASE WHEN ({so_far}) IS NOT {deciding} THEN {sql} END)"
        parts.append(sql)
        guards.append(sql)
    return Term(f"({f' {operator} '.join(parts)})", BOOLEAN)


def add_or_subtract(left: Term, operator: str, right: Term) -> Term:
    if left.type == DATE and right.type.is_integral:
        return times.FUNCTIONS["date_add" if operator == "+" else "date_sub"](left, right)
    if left.type.is_time and right.type.is_time:
        raise Refusal("a view has no intervals as values; use datediff or unix_seconds")
    return arithmetic.add_or_subtract(left, operator, right)


def add_interval(time: Term, interval: exp.Interval, sign: int) -> Term:
    require_only(interval, "this", "unit")
    amount, unit = interval.this, interval.args.get("unit")
    text = amount.sql() if isinstance(amount, exp.Neg) else amount.name
    is_literal = isinstance(amount, exp.Literal | exp.Neg)
    if not (is_literal and isinstance(unit, exp.Var) and re.fullmatch(r"[+-]?[0-9]{1,9}", text)):
        raise Refusal("write an interval as one whole number and its unit: INTERVAL 3 DAYS")
    return times.shifted(time, sign * int(text), unit.name.lower().removesuffix("s"))
