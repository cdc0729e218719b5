"""Aggregate functions, whose results do not depend on the order of rows."""

from collections.abc import Callable
from functools import partial

from sqlglot import exp

from sharing_server.derived.views.sql import float_sums, types
from sharing_server.derived.views.sql.arithmetic import decimal_quotient, require_number
from sharing_server.derived.views.sql.casts import cast, comparable, implicitly
from sharing_server.derived.views.sql.context import QueryContext
from sharing_server.derived.views.sql.functions.calls import call, refuse_function
from sharing_server.derived.views.sql.parsing import Refusal, require_only
from sharing_server.derived.views.sql.scopes import SelectScope
from sharing_server.derived.views.sql.terms import Term, integer_term, typed

Translate = Callable[[exp.Expr], Term]

_MOST_DIGITS_AVERAGED_AS_DOUBLE = 11


class AggregateCall:
    """One call of an aggregate function, with its DISTINCT, its FILTER and any OVER clause."""

    def __init__(
        self, translate: Translate, context: QueryContext, scope: SelectScope, node: exp.Expr
    ) -> None:
        """`node` is the call, or its Filter. If there is a Window, that is its parent."""
        self._translate, self._context, self._scope = translate, context, scope
        function = node.this if isinstance(node, exp.Filter) else node
        self.name = function.name.lower()
        if not isinstance(function, exp.Anonymous) or self.name not in AGGREGATES:
            refuse_function(self.name, AGGREGATES)
        is_windowed = isinstance(node.parent, exp.Window) and node.arg_key == "this"
        self.whole = node.parent if node.parent and is_windowed else node
        self._filter = node.expression.this if isinstance(node, exp.Filter) else None
        self._nodes, self._condition, self._over = function.expressions, "", ""
        self.is_distinct = len(self._nodes) == 1 and isinstance(self._nodes[0], exp.Distinct)
        if self.is_distinct:
            require_only(self._nodes[0], "expressions")
            self._nodes = self._nodes[0].expressions

    def translated(self, over: str = "") -> Term:
        """Translates the call, as a window function if it is given DuckDB's OVER clause."""
        if over and (self.is_distinct or self._filter):
            raise Refusal("a window function has neither DISTINCT nor FILTER; use a CASE")
        self._over = over
        arguments = self._arguments() if over else self._aggregated_arguments()
        return call(partial(AGGREGATES[self.name], self), self.name, arguments)

    def sql(self, function: str, argument: object, condition: str | None = None) -> str:
        """Writes a call of one of DuckDB's aggregates, over the same rows as this one."""
        conditions = " AND ".join(filter(None, (self._condition, condition)))
        return (
            f"{function}({'DISTINCT ' * self.is_distinct}{argument})"
            + (f" FILTER (WHERE {conditions})" if conditions else "")
            + self._over
        )

    def replace_in_spark(self, write: Callable[..., str]) -> None:
        """Gives Spark other SQL, written from the text of each argument and then of the clauses."""
        if self.is_distinct:
            raise Refusal(f"{self.name} of these values cannot be DISTINCT; use a subquery")
        spark = self._context.spark
        _, clauses = spark.call_and_clauses(self.whole)
        spark.replace(
            self._context.parsed.span(self.whole),
            lambda: write(*(f"({spark.of(node)})" for node in self._nodes), spark.within(clauses)),
        )

    def _aggregated_arguments(self) -> list[Term]:
        scope = self._scope
        if scope.is_in_aggregate or scope.clause not in ("SELECT", "HAVING", "ORDER BY"):
            place = "another aggregate" if scope.is_in_aggregate else scope.clause
            raise Refusal(f"an aggregate cannot be in {place}")
        ungrouped, outer_uses = len(scope.ungrouped), _uses_beyond(scope)
        scope.is_in_aggregate = True
        scope.aggregate_count += 1
        arguments = self._arguments()
        if self._filter:
            self._condition = implicitly(self._translate(self._filter), types.BOOLEAN).sql
        scope.is_in_aggregate = False
        del scope.ungrouped[ungrouped:]
        if _uses_beyond(scope) != outer_uses:
            raise Refusal("an aggregate cannot use a column of an outer query")
        return arguments

    def _arguments(self) -> list[Term]:
        is_star = len(self._nodes) == 1 and isinstance(self._nodes[0], exp.Star)
        if is_star and self.name == "count" and not self.is_distinct:
            require_only(self._nodes[0])
            return [integer_term(1)]
        return [*map(self._translate, self._nodes)]


def _uses_beyond(scope: SelectScope) -> int:
    return len(scope.outer.ungrouped) + _uses_beyond(scope.outer) if scope.outer else 0


def _count(call: AggregateCall, first: Term, *others: Term) -> Term:
    if not others:
        return Term(call.sql("count", first), types.LONG)
    values = comparable([first]) + [comparable([other])[0] for other in others]
    is_whole = " AND ".join(f"{value} IS NOT NULL" for value in values)
    return Term(call.sql("count", f"row({', '.join(map(str, values))})", is_whole), types.LONG)


def _count_if(call: AggregateCall, condition: Term) -> Term:
    counted = f"CASE WHEN {implicitly(condition, types.BOOLEAN)} THEN 1 END"
    return Term(call.sql("count", counted), types.LONG)


def _sum(call: AggregateCall, value: Term) -> Term:
    kind = require_number(value).type
    if kind.is_integral:
        return typed(call.sql("sum", value), types.LONG)
    if kind.is_decimal:
        return typed(call.sql("sum", value), types.bounded_decimal(kind.precision + 10, kind.scale))
    call.replace_in_spark(_float_sum_in_spark)
    return Term(float_sums.sum_in_duckdb(cast(value, types.DOUBLE).sql, call.sql), types.DOUBLE)


def _float_sum_in_spark(value: str, clauses: str) -> str:
    return float_sums.sum_in_spark(f"CAST({value} AS DOUBLE)", clauses)


def _whole_sum_in_spark(value: str, clauses: str) -> str:
    return f"CAST(sum(CAST({value} AS DECIMAL(28,0))){clauses} AS DOUBLE)"


def _average(call: AggregateCall, value: Term) -> Term:
    kind, count = require_number(value).type, f"nullif({call.sql('count', value)}, 0)"
    if kind.is_decimal:
        return _decimal_average(call, value, count)
    if kind.is_floating:
        total, in_spark = _sum(call, value).sql, _float_sum_in_spark
    else:
        exact = typed(call.sql("sum", value), types.decimal(types.MOST_DIGITS, 0))
        total, in_spark = cast(exact, types.DOUBLE).sql, _whole_sum_in_spark
    if kind.is_floating or kind == types.LONG:  # Spark adds longs up as doubles, and so rounds.
        call.replace_in_spark(
            lambda value, clauses: f"try_divide({in_spark(value, clauses)}, count{value}{clauses})"
        )
    return Term(f"({total} / CAST({count} AS DOUBLE))", types.DOUBLE)


def _decimal_average(call: AggregateCall, value: Term, count: str) -> Term:
    precision, scale = value.type.precision, value.type.scale
    result = types.bounded_decimal(precision + 4, scale + 4)
    total = typed(call.sql("sum", value), types.bounded_decimal(precision + 10, scale))
    if precision > _MOST_DIGITS_AVERAGED_AS_DOUBLE:
        return decimal_quotient(total, typed(count, types.LONG.as_decimal), result)
    # Spark's optimizer divides short decimals as doubles, which can round a tie the other way.
    unscaled = f"CAST(CAST({total} * {10**scale} AS HUGEINT) AS DOUBLE)"
    return cast(Term(f"({unscaled} / {count} / 1e{scale})", types.DOUBLE), result)


def _extreme(function: str) -> Callable[..., Term]:
    return lambda call, value: Term(call.sql(function, comparable([value])[0]), value.type)


def _extreme_by(function: str) -> Callable[..., Term]:
    """Declares `min_by` or `max_by`. Among rows that tie, the value itself decides."""

    def in_spark(value: str, order: str, clauses: str) -> str:
        entry = f"named_struct('o', {order}, 'k', {value} IS NOT NULL, 'v', {value})"
        return f"({function}(CASE WHEN {order} IS NOT NULL THEN {entry} END){clauses}).v"

    def translate(call: AggregateCall, value: Term, order: Term) -> Term:
        [value], [order] = comparable([value]), comparable([order])
        call.replace_in_spark(in_spark)
        entry = f"struct_pack(o := {order}, k := {value} IS NOT NULL, v := {value})"
        best = call.sql(function, entry, f"{order} IS NOT NULL")
        return Term(f"struct_extract({best}, 'v')", value.type)

    return translate


def _logical(function: str) -> Callable[..., Term]:
    return lambda call, value: Term(
        call.sql(function, implicitly(value, types.BOOLEAN)), types.BOOLEAN
    )


def _collected(call: AggregateCall, value: Term) -> Term:
    around = call.whole.parent
    if not (isinstance(around, exp.Anonymous) and around.name.lower() == "sort_array"):
        raise Refusal(f"{call.name} depends on the order of rows; put it into sort_array")
    if value.type == types.VOID or (value.type.is_floating and call.name == "collect_set"):
        raise Refusal(f"a view has no {call.name} of {value.type}")
    call.is_distinct |= call.name == "collect_set"
    values = call.sql("list", value, f"{value} IS NOT NULL")
    return typed(f"coalesce({values}, [])", types.array_of(value.type))


AGGREGATES: dict[str, Callable[..., Term]] = {
    "avg": _average,
    "bool_and": _logical("bool_and"),
    "bool_or": _logical("bool_or"),
    "collect_list": _collected,
    "collect_set": _collected,
    "count": _count,
    "count_if": _count_if,
    "every": _logical("bool_and"),
    "max": _extreme("max"),
    "max_by": _extreme_by("max"),
    "mean": _average,
    "min": _extreme("min"),
    "min_by": _extreme_by("min"),
    "sum": _sum,
}
