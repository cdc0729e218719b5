"""Proves that one filter keeps no row that another drops. What it cannot prove, it denies."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from sqlglot import exp

from sharing_server.config.row_filters import parse_row_filter
from sharing_server.config.share_defaults import partition_condition
from sharing_server.config.table_options import TableOptions
from sharing_server.config.values import property_named_by


class _Junction(NamedTuple):
    operator: Literal["and", "or"]
    terms: frozenset["_Term"]


_Term = _Junction | str
"""A condition. One that is neither AND nor OR is its SQL, in one spelling."""


def conditions_of(options: TableOptions) -> dict[str, str]:
    """A table's filters as SQL: each partition column's by its name, and `rowFilter` by ""."""
    conditions = {
        c: partition_condition(c, values) for c, values in options.partition_filter.items()
    }
    return conditions | ({"": options.row_filter} if options.row_filter else {})


@lru_cache(maxsize=1024)
def implies(conditions: tuple[str, ...], other: str) -> bool:
    """Whether each row that meets all of some conditions is sure to meet another."""

    @cache
    def follows(given: _Term, wanted: _Term) -> bool:
        if given == wanted or given == "FALSE" or wanted == "TRUE":
            return True
        if terms := _terms(wanted, "and"):
            return all(follows(given, term) for term in terms)
        if terms := _terms(given, "or"):
            return all(follows(term, wanted) for term in terms)
        alternatives = _terms(wanted, "or")
        return (
            given in alternatives
            or any(follows(term, wanted) for term in _terms(given, "and"))
            or any(follows(given, term) for term in alternatives)
        )

    all_given = frozenset(_term(parse_row_filter(text)) for text in conditions)
    return follows(_Junction("and", all_given), _term(parse_row_filter(other)))


def grows_with(options: TableOptions, property: str) -> bool:
    """Whether fewer values of a property are sure to give no other rows, as under = and IN."""
    return all(
        isinstance(use.parent, exp.EQ | exp.In) and not use.find_ancestor(exp.Not, exp.Is)
        for use in _uses(options.row_filter or "TRUE", property)
    )


def _uses(condition: str, property: str) -> Iterator[exp.Literal]:
    literals = parse_row_filter(condition).find_all(exp.Literal)
    return (each for each in literals if property_named_by(each.name) == property)


def _terms(term: _Term, operator: str) -> frozenset[_Term]:
    return term.terms if isinstance(term, _Junction) and term.operator == operator else frozenset()


def _term(node: exp.Expr) -> _Term:
    match node := node.unnest():
        case exp.And():
            return _Junction("and", frozenset(map(_term, node.flatten())))
        case exp.Or():
            return _Junction("or", frozenset(map(_term, node.flatten())))
        case exp.In() if node.expressions and not node.args.get("negate"):
            return _Junction("or", frozenset(_equality(node.this, e) for e in node.expressions))
        case exp.EQ():
            return _equality(node.this, node.expression)
    return _spelling(node)


def _equality(left: exp.Expr, right: exp.Expr) -> str:
    return " = ".join(sorted(f"({_spelling(side.unnest())})" for side in (left, right)))


def _spelling(node: exp.Expr) -> str:
    def in_lower_case(part: exp.Expr) -> exp.Expr:
        is_name = isinstance(part, exp.Identifier)
        return exp.to_identifier(part.name.lower(), quoted=True) if is_name else part

    return node.transform(in_lower_case).sql("spark", comments=False)
