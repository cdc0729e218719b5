"""Translates one SELECT."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from sqlglot import exp

from sharing_server.derived.views.sql import types
from sharing_server.derived.views.sql.aggregates import AGGREGATES
from sharing_server.derived.views.sql.casts import implicitly
from sharing_server.derived.views.sql.context import QueryContext
from sharing_server.derived.views.sql.expressions import ExpressionTranslator
from sharing_server.derived.views.sql.joins import FromClause
from sharing_server.derived.views.sql.limits import limit_clause, ordinal_in
from sharing_server.derived.views.sql.parsing import Refusal, require_only
from sharing_server.derived.views.sql.scopes import Attribute, OutputColumn, Relation, SelectScope
from sharing_server.derived.views.sql.terms import Term
from sharing_server.derived.views.sql.windows import TIES, tie_breakers

_CLAUSES = (
    *("with_", "expressions", "distinct", "from_", "joins", "where", "group", "having"),
    *("windows", "order", "limit", "offset"),
)
_GROUPINGS: dict[type, str] = {
    exp.Rollup: "ROLLUP",
    exp.Cube: "CUBE",
    exp.GroupingSets: "GROUPING SETS",
}


@dataclass(frozen=True)
class _Item:
    """One column of the select list: an expression, or one of those that a star stands for."""

    node: exp.Expr
    attribute: Attribute | None = None


class SelectTranslator:
    """Translates the clauses of a SELECT, in the order in which they see each other's names."""

    def __init__(self, context: QueryContext, outer: SelectScope | None, node: exp.Select) -> None:
        require_only(node, *_CLAUSES)
        self._context, self._node = context, node
        self._scope = scope = SelectScope(outer)
        self._translate = ExpressionTranslator(context, scope)
        scope.windows = {each.name.lower(): each for each in node.args.get("windows") or ()}
        self._from = FromClause(context, scope, node)
        self._items = [item for each in node.expressions for item in self._expanded(each)]
        if not self._items:
            raise Refusal("this selects no column", node)
        self._where = self._condition("where")
        self._group = self._group_clause()
        scope.ungrouped.clear()
        scope.clause = "SELECT"
        self._terms = [*map(self._selected, self._items)]
        self._outputs = [*map(self._output, self._items, self._terms)]
        self._having = self._condition("having")
        scope.clause = "ORDER BY"
        self._limit = limit_clause(context, node, self._outputs, self._translate)
        if self._limit and node.args.get("distinct"):
            self._require_ordered_by_results()
        scope.is_grouped |= bool(scope.aggregate_count or self._having)
        if scope.is_grouped:
            self._require_all_grouped()

    def relation(self) -> Relation:
        return Relation(self._outputs, self._sql_for)

    def _sql_for(self, needed: Collection[int]) -> str:
        if distinct := self._node.args.get("distinct"):
            require_only(distinct)
            require_groupable(self._outputs, distinct)
        # Ties must be broken alike wherever a WITH is used, whichever columns are needed there.
        is_whole = distinct or self._limit or self._scope.is_grouped or self._scope.order_of_ties
        columns = []
        for position, (item, term) in enumerate(zip(self._items, self._terms, strict=True)):
            if item.attribute and (is_whole or position in needed):
                term = item.attribute.use(item.node)
            if term:
                columns.append(f"{term} AS c{position}")
        having = self._having
        if self._scope.has_grouping_sets:  # Without rows, Spark has no grand total either.
            having = f"count(*) > 0 AND {having or 'true'}"
        group = self._group or ("()" if self._scope.is_grouped else "")
        clauses = {"WHERE": self._where, "GROUP BY": group, "HAVING": having}
        rest = "".join(f" {name} {text}" for name, text in clauses.items() if text) + self._limit
        start = f"SELECT {'DISTINCT ' if distinct else ''}{', '.join(columns) or '1 AS nothing'}"
        ties = self._ties()
        return start.replace(TIES, ties) + self._from.sql() + rest.replace(TIES, ties)

    def _ties(self) -> str:
        if self._scope.order_of_ties is None:
            return ""
        node = self._scope.order_of_ties[1]
        try:
            terms = [term for term, _ in tie_breakers(self._scope)]
        except Refusal as refusal:
            raise Refusal(refusal.reason, node) from None
        if any(term.type.contains("map") for term in terms):
            raise Refusal("rows with a map have no order, so their ties cannot be settled", node)
        return "".join(f", {term} NULLS FIRST" for term in terms)

    def _expanded(self, node: exp.Expr) -> Iterator[_Item]:
        star = node.this if isinstance(node, exp.Column) else node
        if not isinstance(star, exp.Star):
            yield _Item(node)
            return
        require_only(star, "except_")
        table, attributes = node.text("table").lower(), self._scope.attributes
        if table:
            require_only(node, "this", "table")
            attributes = [each for each in attributes if (each.table or "").lower() == table]
            if not attributes or any(each.needs_table for each in attributes):
                raise Refusal("this must be a table that has lost no column to USING", node)
        left_out = []
        for column in star.args.get("except_") or ():
            found = SelectScope(None, attributes).named(column.name, column.text("table") or None)
            if len(found) != 1 or column.args.get("db"):
                raise Refusal("this must name one of the star's columns", column)
            left_out += found
        for each in attributes:
            if not each.needs_table and each not in left_out:
                yield _Item(node, each)

    def _selected(self, item: _Item) -> Term | None:
        """Translates an expression. A star's column is read only if it proves to be needed."""
        if attribute := item.attribute:
            if attribute.type:
                self._scope.aliases.append(Term(attribute.sql, attribute.type, attribute.name))
            if attribute.sql not in self._scope.keys:
                self._scope.ungrouped.append(item.node)
            return None
        term = self._translate(item.node.unalias())
        term = Term(term.sql, term.type, item.node.alias or term.name)
        self._scope.aliases.append(term)
        return term

    @staticmethod
    def _output(item: _Item, term: Term | None) -> OutputColumn:
        source = item.attribute or term
        assert source
        return OutputColumn(source.name, source.type, item.node)

    def _condition(self, key: str) -> str:
        if (clause := self._node.args.get(key)) is None:
            return ""
        self._scope.clause = key.upper()
        term = self._translate(clause.this)
        if term.type not in (types.BOOLEAN, types.VOID):
            raise Refusal(f"a condition is needed here, and not {term.type}", clause.this)
        return implicitly(term, types.BOOLEAN).sql

    def _group_clause(self) -> str:
        if (group := self._node.args.get("group")) is None:
            return ""
        require_only(group, "expressions", "all", "rollup", "cube", "grouping_sets")
        self._scope.clause, self._scope.is_grouped = "GROUP BY", True
        if group.args.get("all"):
            return ", ".join(self._item_key(each) for each in self._items if _is_key(each.node))
        sets = [
            each
            for key in ("rollup", "cube", "grouping_sets")
            for each in group.args.get(key) or ()
        ]
        if len(sets) == 1 and not sets[0].expressions:  # GROUP BY a, b WITH ROLLUP
            self._scope.has_grouping_sets = True
            keys = ", ".join(map(self._grouping, group.expressions))
            return f"{_GROUPINGS[type(sets[0])]} ({keys})"
        if sets and group.expressions:
            raise Refusal("write this as GROUP BY ROLLUP (…), CUBE (…) or GROUPING SETS (…)", group)
        return ", ".join(map(self._grouping, [*group.expressions, *sets]))

    def _grouping(self, node: exp.Expr) -> str:
        if name := _GROUPINGS.get(type(node)):
            self._scope.has_grouping_sets = True
            return f"{name} ({', '.join(map(self._grouping, node.expressions))})"
        if isinstance(node, exp.Tuple) and self._scope.has_grouping_sets:
            return f"({', '.join(map(self._grouping, node.expressions))})"
        if (position := ordinal_in(node, len(self._items))) is not None:
            return self._item_key(self._items[position])
        if isinstance(node, exp.Column) and not (node.table or self._scope.named(node.name)):
            for item in self._items:
                if item.node.alias.lower() == node.name.lower():
                    return self._item_key(item)
        return self._item_key(_Item(node))

    def _item_key(self, item: _Item) -> str:
        in_spark: Callable[[], str]
        if attribute := item.attribute:
            term, in_spark = attribute.use(item.node), lambda: attribute.in_spark
        else:
            node = item.node.unalias()
            term, in_spark = self._translate(node), partial(self._context.spark.of, node)
        require_groupable([OutputColumn(None, term.type)], item.node)
        self._scope.keys[term.sql] = term, in_spark
        return term.sql

    def _require_all_grouped(self) -> None:
        for node in self._scope.ungrouped:
            raise Refusal("this must be in GROUP BY, or inside an aggregate such as max", node)

    def _require_ordered_by_results(self) -> None:
        results = {term.sql for term in self._scope.aliases}
        for key in (each.this for each in self._node.args["order"].expressions):
            if not key.is_int and self._translate(key).sql not in results:
                raise Refusal("with DISTINCT, ORDER BY can only name what is selected", key)


def require_groupable(outputs: Sequence[OutputColumn], node: exp.Expr) -> None:
    if any(each.type and each.type.contains("map") for each in outputs):
        raise Refusal("maps cannot be compared, so rows cannot be grouped by them", node)


def _is_key(node: exp.Expr) -> bool:
    """Whether GROUP BY ALL groups by an item of the select list."""
    inner = node.walk(prune=lambda each: isinstance(each, exp.Query))
    calls = (each for each in inner if isinstance(each, exp.Anonymous))
    return not any(each.name.lower() in AGGREGATES for each in calls)
