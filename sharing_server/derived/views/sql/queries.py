"""Translates a query: WITH, a SELECT, or a UNION, INTERSECT or EXCEPT of others."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlglot import exp

from sharing_server.derived.views.sql.casts import cast, common_type
from sharing_server.derived.views.sql.context import QueryContext
from sharing_server.derived.views.sql.expressions import ExpressionTranslator
from sharing_server.derived.views.sql.limits import limit_clause
from sharing_server.derived.views.sql.parsing import Refusal, require_only
from sharing_server.derived.views.sql.scopes import Attribute, Relation, SelectScope
from sharing_server.derived.views.sql.selects import SelectTranslator, require_groupable
from sharing_server.derived.views.sql.terms import Term
from sharing_server.derived.views.sql.types import SqlType


def translate_query(node: exp.Expr, context: QueryContext, outer: SelectScope | None) -> Relation:
    """Translates a query. `outer` has the columns of the query around it."""
    try:
        if clause := node.args.get("with_"):
            context = _with_named_queries(context, clause)
        match node:
            case exp.Select():
                return SelectTranslator(context, outer, node).relation()
            case exp.Union() | exp.Intersect() | exp.Except():
                return _combined(context, outer, node)
            case exp.Subquery():
                require_only(node, "this", "with_")
                return translate_query(node.this, context, outer)
        raise Refusal("a SELECT is needed here")
    except Refusal as refusal:
        refusal.node = refusal.node or node
        raise


def _with_named_queries(context: QueryContext, clause: exp.With) -> QueryContext:
    require_only(clause, "expressions")
    names = [each.alias.lower() for each in clause.expressions]
    for definition in clause.expressions:
        require_only(definition, "this", "alias")
        if names.count(definition.alias.lower()) > 1:
            raise Refusal("WITH has this name twice", definition.args["alias"])
        context.relation(definition.this, None)  # Spark gets even one that is not used.
        context = context.with_query(definition)
    return context


def _combined(context: QueryContext, outer: SelectScope | None, node: exp.SetOperation) -> Relation:
    require_only(node, "this", "expression", "distinct", "with_", "order", "limit", "offset")
    if isinstance(node, exp.Intersect) and isinstance(node.this, exp.Union | exp.Except):
        raise Refusal("add parentheses, to show whether INTERSECT comes first", node.expression)
    left, right = (translate_query(side, context, outer) for side in (node.this, node.expression))
    if len(left.outputs) != len(right.outputs):
        raise Refusal(f"this must have {len(left.outputs)} columns too", node.expression)
    kinds = [*map(common_type, zip(left.types, right.types, strict=True))]
    outputs = [replace(each, type=kind) for each, kind in zip(left.outputs, kinds, strict=True)]
    operator = node.key.upper() + ("" if node.args.get("distinct") else " ALL")
    if operator != "UNION ALL":
        require_groupable(outputs, node)
    name = f"t{context.findings.next_number()}"
    columns = [
        Attribute(None, each.name, each.type, f"{name}.c{n}") for n, each in enumerate(outputs)
    ]
    translate = ExpressionTranslator(context, SelectScope(None, columns, clause="this ORDER BY"))
    limit = limit_clause(context, node, outputs, translate)

    def sql_for(needed: Collection[int]) -> str:
        if limit or operator != "UNION ALL":
            needed = range(len(kinds))
        sides = f" {operator} ".join(_converted(side, kinds, needed) for side in (left, right))
        return f"SELECT * FROM ({sides}) AS {name}{limit}"

    return Relation(outputs, sql_for)


def _converted(side: Relation, kinds: Sequence[SqlType], needed: Collection[int]) -> str:
    columns = [f"{cast(Term(f'c{n}', side.types[n]), kinds[n])} AS c{n}" for n in sorted(needed)]
    return f"SELECT {', '.join(columns) or '1 AS nothing'} FROM ({side.sql_for(needed)})"
