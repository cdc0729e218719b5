"""Functions that choose among values."""

from collections.abc import Sequence
from functools import partial

from sharing_server.derived.views.sql.casts import comparable, implicitly, unified
from sharing_server.derived.views.sql.functions.signatures import Function
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.terms import Term
from sharing_server.derived.views.sql.types import BOOLEAN, STRING, VOID

NULL = Term("CAST(NULL AS INTEGER)", VOID)


def case(conditions: Sequence[Term], results: Sequence[Term], otherwise: Term = NULL) -> Term:
    *results, otherwise = unified([*results, otherwise])
    branches = (
        f"WHEN {implicitly(condition, BOOLEAN)} THEN {result}"
        for condition, result in zip(conditions, results, strict=True)
    )
    return Term(f"(CASE {' '.join(branches)} ELSE {otherwise} END)", otherwise.type)


def is_null(value: Term) -> Term:
    return Term(f"({value} IS NULL)", BOOLEAN)


def _coalesce(first: Term, *others: Term) -> Term:
    terms = unified([first, *others])
    return Term(f"coalesce({', '.join(map(str, terms))})", terms[0].type)


def _extreme(function: str, first: Term, second: Term, *others: Term) -> Term:
    kinds = {term.type for term in (first, second, *others)} - {VOID}
    if STRING in kinds and len(kinds) > 1:
        raise Refusal("strings and other values do not go together here; add a CAST")
    terms = comparable([first, second, *others])
    return Term(f"{function}({', '.join(map(str, terms))})", terms[0].type)


def _nullif(value: Term, other: Term) -> Term:
    left, right = comparable([value, other])
    return case([Term(f"({left} = {right})", BOOLEAN)], [NULL], value)


FUNCTIONS: dict[str, Function] = {
    "coalesce": _coalesce,
    "greatest": partial(_extreme, "greatest"),
    "if": lambda condition, then, otherwise: case([condition], [then], otherwise),
    "ifnull": lambda value, other: _coalesce(value, other),
    "isnotnull": lambda value: Term(f"({value} IS NOT NULL)", BOOLEAN),
    "isnull": is_null,
    "least": partial(_extreme, "least"),
    "nullif": _nullif,
    "nvl": lambda value, other: _coalesce(value, other),
    "nvl2": lambda value, then, otherwise: case([is_null(value)], [otherwise], then),
}
