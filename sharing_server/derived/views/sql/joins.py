"""Translates a FROM clause: tables, subqueries, VALUES and joins."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from sqlglot import exp

from sharing_server.derived.views.sql import types
from sharing_server.derived.views.sql.casts import cast, common_type, implicitly
from sharing_server.derived.views.sql.context import QueryContext, SourceScan
from sharing_server.derived.views.sql.expressions import ExpressionTranslator
from sharing_server.derived.views.sql.operators import compare, junction
from sharing_server.derived.views.sql.parsing import Refusal, require_only
from sharing_server.derived.views.sql.scopes import Attribute, OutputColumn, Relation, SelectScope

_JOINS = {
    **dict.fromkeys(("", "INNER", "CROSS"), "INNER"),
    **{f"{side}{outer}": side for side in ("LEFT", "RIGHT", "FULL") for outer in ("", " OUTER")},
    **{f"{left}{kind}": kind for kind in ("SEMI", "ANTI") for left in ("", "LEFT ")},
}


class FromClause:
    """The tables of one SELECT. Making it adds their columns to the scope."""

    def __init__(self, context: QueryContext, scope: SelectScope, select: exp.Select) -> None:
        self._context, self._scope = context, scope
        self._pieces: list[str | Callable[[], str]] = []
        if clause := select.args.get("from_"):
            self._pieces.append(" FROM ")
            scope.attributes = self._add(clause.this)
        for join in select.args.get("joins") or ():
            try:
                self._join(join)
            except Refusal as refusal:
                refusal.node = refusal.node or join
                raise

    def sql(self) -> str:
        """Writes the clause, with those columns of each table that have been used."""
        return "".join(piece if isinstance(piece, str) else piece() for piece in self._pieces)

    def _join(self, join: exp.Join) -> None:
        require_only(join, "this", "on", "using", "side", "kind")
        if (kind := _JOINS.get(f"{join.side} {join.kind}".strip())) is None:
            raise Refusal("a view cannot have this kind of join")
        self._pieces.append(f" {kind} JOIN ")
        left, right = self._scope.attributes, self._add(join.this)
        self._scope.attributes, self._scope.clause = [*left, *right], "ON"
        condition = "true"
        if names := [each.name for each in join.args.get("using") or ()]:
            condition = self._using(names, kind, left, right)
        elif on := join.args.get("on"):
            term = ExpressionTranslator(self._context, self._scope)(on)
            condition = implicitly(term, types.BOOLEAN).sql
        self._pieces.append(f" ON {condition}")
        if kind in ("SEMI", "ANTI"):
            self._scope.attributes = [each for each in self._scope.attributes if each not in right]

    def _using(
        self, names: Sequence[str], kind: str, left: list[Attribute], right: list[Attribute]
    ) -> str:
        """Gives the condition of a USING, and puts one column first for each pair."""
        merged, conditions = [], []
        for name in names:
            found = [SelectScope(None, side).named(name) for side in (left, right)]
            if any(len(each) != 1 for each in found):
                raise Refusal(f"each side of this join must have one column {name}")
            [one], [other] = found
            conditions.append(compare(one.use(), "=", other.use()))
            if kind == "FULL":
                common = common_type([one.use().type, other.use().type])
                sql = f"coalesce({cast(one.use(), common)}, {cast(other.use(), common)})"
                merged.append(Attribute(None, one.name, common, sql))
            else:
                merged.append(other if kind == "RIGHT" else one)
            for each in (one, other):
                each.needs_table = each is not merged[-1]
        self._scope.attributes = [*dict.fromkeys([*merged, *left, *right])]
        return junction("AND", conditions).sql

    def _add(self, node: exp.Expr) -> list[Attribute]:
        relation = _renamed(self._relation(node), node)
        name = f"t{self._context.findings.next_number()}"
        table = (node.alias_or_name if isinstance(node, exp.Table) else node.alias) or None
        attributes = [
            Attribute(table, output.name, output.type, f"{name}.c{position}")
            for position, output in enumerate(relation.outputs)
        ]

        def sql() -> str:
            used = [position for position, each in enumerate(attributes) if each.is_used]
            return f"({relation.sql_for(used)}) AS {name}"

        self._pieces.append(sql)
        return attributes

    def _relation(self, node: exp.Expr) -> Relation:
        context = self._context
        if isinstance(node, exp.Subquery):
            require_only(node, "this", "alias")
            return context.relation(node.this, self._scope.outer)
        if isinstance(node, exp.Values):
            return _inline_rows(context, node)
        if not (isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier)):
            raise Refusal("a view reads only from its tables, subqueries and VALUES", node)
        if not node.db:
            require_only(node, "this", "alias")
            if named := context.named_queries.get(node.name.lower()):
                definition, its_context = named
                return _renamed(its_context.relation(definition.this, None), definition)
            for source in context.sources:
                if source.lower() == node.name.lower():
                    return _source(context, source)
        known = ", ".join([*context.sources, *context.named_queries]) or "none"
        raise Refusal(f"this is not among the view's tables; there are {known}", node)


def _source(context: QueryContext, source: str) -> Relation:
    def sql_for(needed: Collection[int]) -> str:
        scan = SourceScan(f"s{context.findings.next_number()}", source, tuple(sorted(needed)))
        context.findings.scans.append(scan)
        return f"SELECT * FROM {scan.name}"

    columns = context.sources[source]
    return Relation(
        [OutputColumn(column.name, types.type_of(column)) for column in columns], sql_for
    )


def _inline_rows(context: QueryContext, node: exp.Values) -> Relation:
    require_only(node, "expressions", "alias")
    translate = ExpressionTranslator(context, SelectScope(None, clause="VALUES"))
    rows = [[*map(translate, row.expressions)] for row in node.expressions]
    if len({len(row) for row in rows}) != 1 or not rows[0]:
        raise Refusal("each row of VALUES must have the same number of columns", node)
    kinds = [common_type([term.type for term in column]) for column in zip(*rows, strict=True)]
    values = ", ".join(f"({', '.join(term.sql for term in map(cast, row, kinds))})" for row in rows)
    names = ", ".join(f"c{position}" for position in range(len(kinds)))
    outputs = [
        OutputColumn(f"col{position + 1}", kind, node) for position, kind in enumerate(kinds)
    ]
    return Relation(outputs, lambda _: f"SELECT * FROM (VALUES {values}) AS v({names})")


def _renamed(relation: Relation, node: exp.Expr) -> Relation:
    """Applies the names of an alias such as `t(a, b)`."""
    if not (names := node.alias_column_names):
        return relation
    if len(names) != len(relation.outputs):
        raise Refusal(f"this needs {len(relation.outputs)} names", node.args["alias"])
    outputs = [replace(each, name=name) for each, name in zip(relation.outputs, names, strict=True)]
    return replace(relation, outputs=outputs)
