"""Translates a view's SQL, given the columns of its sources."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from sharing_server.delta.schema.columns import Column
from sharing_server.derived.views.sql.context import QueryContext, SourceScan
from sharing_server.derived.views.sql.parsing import ParsedSql, Refusal, SqlMistake
from sharing_server.derived.views.sql.queries import translate_query
from sharing_server.derived.views.sql.scopes import Relation
from sharing_server.derived.views.sql.spark_text import SparkText
from sharing_server.derived.views.sql.types import VOID, SqlType, struct_of

_CHANGE_FEED_COLUMNS = ("_change_type", "_commit_version", "_commit_timestamp")
_NOT_IN_A_NAME = re.compile(r"[\x00-\x20,;{}()=]")


@dataclass(frozen=True)
class Translation:
    """A view's SQL, for both engines."""

    result: SqlType
    """The view's columns, as a struct."""
    duckdb_sql: str
    """A query of the `scans`, with the columns c0, c1 and so on."""
    scans: Sequence[SourceScan]
    spark_sql: str
    """A query of tables that are named as the sources are."""
    uses_today: bool


def translate(sql: str, sources: Mapping[str, Sequence[Column]], today: date) -> Translation:
    """Translates a query, in which `current_date` is `today`, or raises SqlMistake."""
    parsed = ParsedSql(sql)
    context = QueryContext(parsed, SparkText(parsed), sources, today, translate_query)
    try:
        relation = context.relation(parsed.query, None)
        return Translation(
            result=_result_of(relation),
            duckdb_sql=relation.whole_sql(),
            scans=context.findings.scans,
            spark_sql=context.spark.whole(),
            uses_today=context.findings.uses_today,
        )
    except Refusal as refusal:
        raise SqlMistake(refusal.reason, sql, parsed.span(refusal.node or parsed.query)) from None
    except RecursionError:
        raise SqlMistake("the SQL is nested too deeply", sql, (0, len(sql))) from None


def _result_of(relation: Relation) -> SqlType:
    """Gives a query's columns, or refuses those that a Delta table cannot have."""
    columns: dict[str, tuple[str, SqlType]] = {}
    for output, kind in zip(relation.outputs, relation.types, strict=True):
        name, node = output.name, output.node
        if not name:  # Spark, too, wants a name for each column of a view.
            raise Refusal("give this column a name, with AS", node)
        if name.lower() in columns or name.lower() in _CHANGE_FEED_COLUMNS:
            raise Refusal(f"the name {name} is taken; give this column another, with AS", node)
        if any(map(_NOT_IN_A_NAME.search, _names_in(name, kind))):
            raise Refusal(f"a name in {name} has a space or one of ,;{{}}()=; give another", node)
        if kind == VOID:
            raise Refusal("this column needs a type; write CAST(NULL AS …)", node)
        columns[name.lower()] = name, kind
    return struct_of(columns.values())


def _names_in(name: str, kind: SqlType) -> list[str]:
    return [name, *(each for part in kind.parts for each in _names_in(*part))]
