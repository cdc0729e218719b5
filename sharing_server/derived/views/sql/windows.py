"""Window functions. Where the order of tied rows would show, the rows' other values decide it."""

from collections.abc import Callable

from sqlglot import exp

from sharing_server.derived.views.sql import types
from sharing_server.derived.views.sql.aggregates import AggregateCall, Translate
from sharing_server.derived.views.sql.casts import cast, common_type, comparable
from sharing_server.derived.views.sql.context import QueryContext
from sharing_server.derived.views.sql.functions.calls import call
from sharing_server.derived.views.sql.functions.choices import NULL
from sharing_server.derived.views.sql.parsing import Refusal, require_only
from sharing_server.derived.views.sql.scopes import SelectScope
from sharing_server.derived.views.sql.terms import Term, typed

TIES = "\0ties\0"
"""Stands for the order of tied rows, until its SELECT knows which columns it uses."""

_RANKS = {
    **dict.fromkeys(("rank", "dense_rank", "row_number"), types.INTEGER),
    **dict.fromkeys(("percent_rank", "cume_dist"), types.DOUBLE),
}
_ENDS = {"first": "first", "first_value": "first", "last": "last", "last_value": "last"}
WINDOW_FUNCTIONS = {*_RANKS, *_ENDS, "lag", "lead", "ntile"}
_WHOLE = "BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"


def sort_key(term: Term, node: exp.Expr) -> str:
    """Writes one key of an ORDER BY. sqlglot has filled in where Spark puts nulls."""
    require_only(node, "this", "desc", "nulls_first")
    direction = "DESC" if node.args.get("desc") else "ASC"
    nulls = "FIRST" if node.args.get("nulls_first") else "LAST"
    return f"{comparable([term])[0]} {direction} NULLS {nulls}"


def tie_breakers(scope: SelectScope) -> list[tuple[Term, Callable[[], str]]]:
    """Gives the values that tell a SELECT's rows apart, each with a function for Spark's text.

    Rows that agree on all of them can trade places without changing the result.
    """
    if scope.is_grouped:
        return [*scope.keys.values()]
    used = (each for each in scope.attributes if each.is_used)
    return [(each.use(), each.in_spark.__str__) for each in used]


class WindowCall:
    """One call with an OVER clause."""

    def __init__(
        self, translate: Translate, context: QueryContext, scope: SelectScope, node: exp.Window
    ) -> None:
        if scope.clause not in ("SELECT", "ORDER BY") or scope.is_in_aggregate:
            raise Refusal("a window function can only be in the select list; use a subquery")
        if any(each is not node for each in node.find_all(exp.Window)):
            raise Refusal("a window function cannot be inside another; use a subquery")
        self._translate, self._context, self._scope, self._node = translate, context, scope, node
        window = self._definition(node)
        self._partition_nodes = window.args.get("partition_by") or []
        self._order_nodes = window.args["order"].expressions if window.args.get("order") else []
        self._partitions = [comparable([translate(each)])[0].sql for each in self._partition_nodes]
        self._order_terms = [translate(each.this) for each in self._order_nodes]
        self._order = [*map(sort_key, self._order_terms, self._order_nodes)]
        self._frame = self._frame_of(window.args.get("spec"))

    def translated(self) -> Term:
        function, ignores_nulls = self._node.this, isinstance(self._node.this, exp.IgnoreNulls)
        if isinstance(function, exp.IgnoreNulls | exp.RespectNulls):
            function = function.this
        name = function.name.lower() if isinstance(function, exp.Anonymous) else ""
        if name not in WINDOW_FUNCTIONS:
            aggregate = AggregateCall(self._translate, self._context, self._scope, self._node.this)
            counts_rows = self._frame.startswith("ROWS") and not self._frame.endswith(_WHOLE)
            return aggregate.translated(self._over(breaks_ties=counts_rows))
        arguments = [*map(self._translate, function.expressions)]
        if name in _ENDS:
            return call(self._end, name, [_ENDS[name], ignores_nulls, *arguments])
        if self._frame or ignores_nulls or not self._order:
            raise Refusal(f"{name} needs an ORDER BY, and has neither a frame nor IGNORE NULLS")
        if name in _RANKS:
            return call(self._rank, name, [name, *arguments])
        if name == "ntile":
            return call(self._ntile, name, arguments)
        return call(self._neighbour, name, [name, *arguments])

    def _rank(self, name: str) -> Term:
        return typed(f"{name}(){self._over(breaks_ties=name == 'row_number')}", _RANKS[name])

    def _ntile(self, count: Term) -> Term:
        if count.constant_integer("the number of groups") < 1:
            raise Refusal("the number of groups must be 1 or more")
        return typed(f"ntile({count}){self._over(breaks_ties=True)}", types.INTEGER)

    def _neighbour(
        self, name: str, value: Term, offset: Term | None = None, default: Term = NULL
    ) -> Term:
        rows = 1 if offset is None else offset.constant_integer("the offset")
        if common_type([value.type, default.type]) != value.type:
            raise Refusal(f"the default must be a {value.type} too; add a CAST")
        sql = f"{name}({value}, {rows}, {cast(default, value.type)})"
        return Term(f"({sql}{self._over(breaks_ties=True)})", value.type)

    def _end(self, end: str, ignores_nulls: bool, value: Term) -> Term:
        is_from_start = end == "first" and not (ignores_nulls or self._frame)
        if not (is_from_start or self._frame.startswith("ROWS") or self._frame.endswith(_WHOLE)):
            raise Refusal(f"this depends on the order of tied rows; add a frame: ROWS {_WHOLE}")
        sql = f"{end}_value({value}{' IGNORE NULLS' * ignores_nulls})"
        return Term(f"({sql}{self._over(breaks_ties=True)})", value.type)

    def _over(self, breaks_ties: bool) -> str:
        if breaks_ties:
            self._note_ties()
        return f" {self._clause(self._partitions, self._order, TIES * breaks_ties)}"

    def _note_ties(self) -> None:
        scope, spark, order = (
            self._scope,
            self._context.spark,
            repr((self._partitions, self._order)),
        )
        if not self._order:
            raise Refusal("this depends on the order of rows; add an ORDER BY to its window")
        if scope.has_grouping_sets or (scope.order_of_ties and scope.order_of_ties[0] != order):
            # Two orders could pair up the results for equal rows in more than one way.
            raise Refusal(
                "the order of tied rows shows in this, and can be settled only for one window in "
                "each SELECT, without grouping sets; move it to a query around this one"
            )
        scope.order_of_ties = scope.order_of_ties or (order, self._node)

        def in_spark() -> str:
            ties = "".join(f", {text()}" for _, text in tie_breakers(scope))
            partitions = [*map(spark.of, self._partition_nodes)]
            return self._clause(partitions, [*map(spark.of, self._order_nodes)], ties)

        spark.replace(spark.over_clause(self._node), in_spark)

    def _clause(self, partitions: list[str], order: list[str], ties: str) -> str:
        parts = (
            partitions and f"PARTITION BY {', '.join(partitions)}",
            order and f"ORDER BY {', '.join(order)}{ties}",
            self._frame,
        )
        return f"OVER ({' '.join(part for part in parts if part)})"

    def _definition(self, node: exp.Window) -> exp.Window:
        if name := node.args.get("alias"):
            require_only(node, "this", "alias", "over")
            if (named := self._scope.windows.get(name.name.lower())) is None:
                raise Refusal(f"there is no window {name.name}")
            node = named
        require_only(node, "this", "partition_by", "order", "spec", "over")
        return node

    def _frame_of(self, spec: exp.WindowSpec | None) -> str:
        if spec is None:
            return ""
        require_only(spec, "kind", "start", "start_side", "end", "end_side")
        kind = spec.text("kind").upper()
        if kind not in ("ROWS", "RANGE"):
            raise Refusal("a frame is of ROWS or of a RANGE")
        start, end = (self._bound(spec, key, kind) for key in ("start", "end"))
        return f"{kind} BETWEEN {start} AND {end}"

    def _bound(self, spec: exp.WindowSpec, key: str, kind: str) -> str:
        value, side = spec.args.get(key) or "CURRENT ROW", spec.text(f"{key}_side").upper()
        if isinstance(value, str):
            return f"{value.upper()} {side}".strip()
        distance = self._translate(value).constant_integer("a frame's bound")
        kinds = [term.type for term in self._order_terms]
        if kind == "RANGE" and kinds not in ([types.INTEGER], [types.LONG], [types.DATE]):
            raise Refusal("a RANGE with a distance is ordered by one int, bigint or date")
        return f"{distance} {side}"
