"""Tells whether a view's new SQL can show anything that its old SQL did not."""

from sqlglot import exp

from sharing_server.derived.views.sql.aggregates import AGGREGATES
from sharing_server.derived.views.sql.parsing import ParsedSql, SqlMistake

_CLAUSES_ACROSS_ROWS = ("group", "having", "limit", "offset", "windows")


def is_no_wider(old_sql: str, new_sql: str) -> bool:
    """Whether some SQL differs from another only by added conditions and dropped columns.

    That holds only where each row stands alone. With one more condition, a sum tells something new.
    """
    try:
        old, new = ParsedSql(old_sql).query, ParsedSql(new_sql).query
    except SqlMistake:
        return False
    if not (isinstance(old, exp.Select) and isinstance(new, exp.Select)):
        return False
    if _combines_rows(old) or _combines_rows(new) or _rest(old) != _rest(new):
        return False
    old_columns, new_columns = ({*map(repr, each.expressions)} for each in (old, new))
    return new_columns <= old_columns and _conditions(old) <= _conditions(new)


def _combines_rows(select: exp.Select) -> bool:
    calls = (call for each in select.expressions for call in each.find_all(exp.Anonymous))
    return (
        any(select.args.get(key) for key in _CLAUSES_ACROSS_ROWS)
        or any(each.find(exp.Window) for each in select.expressions)
        or any(call.name.lower() in AGGREGATES for call in calls)
    )


def _conditions(select: exp.Select) -> set[str]:
    if (where := select.args.get("where")) is None:
        return set()
    whole = where.this.unnest()
    return {*map(repr, whole.flatten() if isinstance(whole, exp.And) else [whole])}


def _rest(select: exp.Select) -> dict[str, str]:
    others = select.args.keys() - {"expressions", "where"}
    return {key: repr(select.args[key]) for key in others if select.args[key]}
