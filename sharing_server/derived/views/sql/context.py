"""What all parts of one translation share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import count

from sqlglot import exp

from sharing_server.delta.schema.columns import Column
from sharing_server.derived.views.sql.parsing import ParsedSql, Refusal
from sharing_server.derived.views.sql.scopes import Relation, SelectScope
from sharing_server.derived.views.sql.spark_text import SparkText

_MOST_EXPRESSIONS = 100_000


@dataclass(frozen=True)
class SourceScan:
    """One reading of a source. DuckDB's SQL has it as a table with the columns c0, c1 and so on."""

    name: str
    source: str
    """The source's key in the view's `tables`."""
    columns: tuple[int, ...]
    """The positions of the source's columns that are needed. There may be none."""


@dataclass
class Findings:
    """What a translation gathers as it goes."""

    scans: list[SourceScan] = field(default_factory=list)
    uses_today: bool = False
    _numbers: "count[int]" = field(default_factory=count)

    def next_number(self) -> int:
        """Numbers an expression or a table, and so bounds the work that any SQL can cause."""
        if (number := next(self._numbers)) > _MOST_EXPRESSIONS:
            raise Refusal("this query is too large, once each WITH is put where it is used")
        return number


@dataclass(frozen=True)
class QueryContext:
    """The setting of a query: the whole SQL, its sources, and the names that WITH has given."""

    parsed: ParsedSql
    spark: SparkText
    sources: Mapping[str, Sequence[Column]]
    today: date
    translate_query: Callable[[exp.Expr, "QueryContext", SelectScope | None], Relation]
    findings: Findings = field(default_factory=Findings)
    named_queries: Mapping[str, tuple[exp.CTE, "QueryContext"]] = field(default_factory=dict)

    def relation(self, query: exp.Expr, outer: SelectScope | None) -> Relation:
        return self.translate_query(query, self, outer)

    def with_query(self, definition: exp.CTE) -> "QueryContext":
        named = {**self.named_queries, definition.alias.lower(): (definition, self)}
        return replace(self, named_queries=named)
