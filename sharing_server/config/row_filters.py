"""Reads and writes a `rowFilter`. sqlglot is slow to import, so it is loaded only for one."""

from functools import lru_cache

from sharing_server.config.conditions import Condition


@lru_cache(maxsize=8192)
def parse_row_filter(text: str) -> Condition:
    """Parses a filter, or raises ValueError."""
    from sharing_server.config.row_filter_sql import condition_in

    return condition_in(text)


def checked_row_filter(text: str) -> str:
    """Gives a filter without the space around it, or raises ValueError."""
    parse_row_filter(text)
    return text.strip()


@lru_cache(maxsize=1024)
def partition_condition(column: str, values: tuple[str, ...]) -> str:
    """Writes one column of a `partitionFilter` as a condition for a `rowFilter`."""
    from sharing_server.config.row_filter_sql import sql_for_values

    return sql_for_values(column, values)
