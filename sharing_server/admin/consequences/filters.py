"""Proves that one filter keeps no row that another drops. What it cannot prove, it denies."""

from collections.abc import Collection
from functools import lru_cache

from sharing_server.config.conditions import Condition, FilterValue, Junction, comparisons_in
from sharing_server.config.row_filters import parse_row_filter, partition_condition
from sharing_server.config.table_options import TableOptions

_MOST_STEPS = 100_000
"""When a proof is given up. It is made while all other changes wait."""


def conditions_of(options: TableOptions) -> dict[str, str]:
    """Gives a table's filters as SQL: each partition column's by its name, `rowFilter` by ""."""
    conditions = {
        c: partition_condition(c, values) for c, values in options.partition_filter.items()
    }
    return conditions | ({"": options.row_filter} if options.row_filter else {})


@lru_cache(maxsize=1024)
def implies(conditions: tuple[str, ...], other: str) -> bool:
    """Whether each row that meets all of some conditions is sure to meet another."""

    if other in conditions:
        return True
    steps_left = _MOST_STEPS

    def follows(given: Condition, wanted: Condition) -> bool:
        nonlocal steps_left
        if given is False or wanted is True:
            return True
        if (pair := (id(given), id(wanted))) not in proven:
            steps_left -= 1
            proven[pair] = steps_left >= 0 and (given == wanted or by_terms(given, wanted))
        return proven[pair]

    def by_terms(given: Condition, wanted: Condition) -> bool:
        if terms := terms_of(wanted, "and"):
            known = terms_of(given, "and")
            return all(term in known or follows(given, term) for term in terms)
        alternatives = terms_of(wanted, "or")
        if terms := terms_of(given, "or"):
            return all(term in alternatives or follows(term, wanted) for term in terms)
        return (
            (bool(alternatives) and given in alternatives)
            or any(follows(term, wanted) for term in terms_of(given, "and"))
            or any(follows(given, term) for term in alternatives)
        )

    def terms_of(condition: Condition, operator: str) -> Collection[Condition]:
        """Gives the parts of a condition if it is an AND or an OR, as asked, and otherwise none."""
        if not (isinstance(condition, Junction) and condition.operator == operator):
            return ()
        if id(condition) not in parts:
            parts[id(condition)] = dict.fromkeys(condition.parts)
        return parts[id(condition)]

    # Both go by identity, as hashing a condition takes as long as reading it.
    proven: dict[tuple[int, int], bool] = {}
    parts: dict[int, Collection[Condition]] = {}
    all_given = Junction("and", tuple(map(parse_row_filter, conditions)))
    return follows(all_given, parse_row_filter(other))


def grows_with(options: TableOptions, property: str) -> bool:
    """Whether fewer values of a property are sure to give no other rows, as under = and IN."""
    for comparison, is_negated in comparisons_in(parse_row_filter(options.row_filter or "TRUE")):
        value = comparison.other
        uses_it = (
            isinstance(value, FilterValue) and value.kind == "property" and value.text == property
        )
        if uses_it and (is_negated or comparison.operator != "="):
            return False
    return True
