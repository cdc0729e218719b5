"""Proves that one filter keeps no row that another drops. What it cannot prove, it denies."""

from functools import cache, lru_cache

from sharing_server.config.conditions import Condition, FilterValue, Junction, comparisons_in
from sharing_server.config.row_filters import parse_row_filter, partition_condition
from sharing_server.config.table_options import TableOptions


def conditions_of(options: TableOptions) -> dict[str, str]:
    """Gives a table's filters as SQL: each partition column's by its name, `rowFilter` by ""."""
    conditions = {
        c: partition_condition(c, values) for c, values in options.partition_filter.items()
    }
    return conditions | ({"": options.row_filter} if options.row_filter else {})


@lru_cache(maxsize=1024)
def implies(conditions: tuple[str, ...], other: str) -> bool:
    """Whether each row that meets all of some conditions is sure to meet another."""

    @cache
    def follows(given: Condition, wanted: Condition) -> bool:
        if given == wanted or given is False or wanted is True:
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


def _terms(condition: Condition, operator: str) -> frozenset[Condition]:
    """Gives the parts of a condition if it is an AND or an OR, as asked, and otherwise none."""
    if isinstance(condition, Junction) and condition.operator == operator:
        return frozenset(condition.parts)
    return frozenset()
