"""Translates ORDER BY, LIMIT and OFFSET. A table has no order, so only a limit makes it count."""

from collections.abc import Sequence

from sqlglot import exp

from sharing_server.derived.views.sql.aggregates import Translate
from sharing_server.derived.views.sql.context import QueryContext
from sharing_server.derived.views.sql.parsing import Refusal, require_only
from sharing_server.derived.views.sql.scopes import OutputColumn, readable_type
from sharing_server.derived.views.sql.terms import Term
from sharing_server.derived.views.sql.windows import sort_key


def limit_clause(
    context: QueryContext, query: exp.Expr, outputs: Sequence[OutputColumn], translate: Translate
) -> str:
    """Writes a query's last clauses. Among rows that tie, their columns decide, left to right."""
    order, keys = query.args.get("order"), []
    for node in order.expressions if order else ():
        if (position := ordinal_in(node.this, len(outputs))) is None:
            term = translate(node.this)
        else:
            output = outputs[position]
            term = Term(str(position + 1), readable_type(output.name, output.type, node))
        try:
            keys.append(sort_key(term, node))
        except Refusal as refusal:
            raise Refusal(refusal.reason, node) from None
    cuts = {key: node for key in ("limit", "offset") if (node := query.args.get(key))}
    if not cuts:
        return ""
    first = next(iter(cuts.values()))
    if not order:
        raise Refusal("without an ORDER BY, this would choose other rows each time", first)
    if any(each.type and each.type.contains("map") for each in outputs):
        raise Refusal("rows with a map have no order, so their ties cannot be settled", first)
    positions = range(1, len(outputs) + 1)
    end = context.parsed.span(order.expressions[-1])[1]
    # An edit of no width would also count as part of the text that ends there.
    following = context.parsed.tokens_in((end, len(context.parsed.text)))[0]
    ties = "".join(f", {position}" for position in positions)
    context.spark.replace((following.start, following.end + 1), lambda: f"{ties} {following.text}")
    keys += [f"{position} NULLS FIRST" for position in positions]
    counts = "".join(f" {key.upper()} {_count(node)}" for key, node in cuts.items())
    return f" ORDER BY {', '.join(keys)}{counts}"


def ordinal_in(node: exp.Expr, count: int) -> int | None:
    """Gives the position, from 0, of the column that a number stands for."""
    if not node.unnest().is_int:
        return None
    if not (isinstance(node, exp.Literal) and 1 <= int(node.name) <= count):
        raise Refusal(f"a column's number is from 1 to {count}", node)
    return int(node.name) - 1


def _count(node: exp.Expr) -> int:
    require_only(node, "expression")
    number = node.expression
    if not (isinstance(number, exp.Literal) and number.is_int and int(number.name) < 2**31):
        raise Refusal("this must be a literal int", node)
    return int(number.name)
