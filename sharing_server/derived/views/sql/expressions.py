"""Translates an expression, by the kind of its node."""

from collections.abc import Callable

from sqlglot import exp

from sharing_server.derived.views.sql import arithmetic, operators, types
from sharing_server.derived.views.sql.aggregates import AGGREGATES, AggregateCall
from sharing_server.derived.views.sql.casts import cast, common_type, comparable, named_type
from sharing_server.derived.views.sql.context import QueryContext
from sharing_server.derived.views.sql.functions import choices, nested, numbers, strings, times
from sharing_server.derived.views.sql.functions.calls import FUNCTIONS, call, refuse_function
from sharing_server.derived.views.sql.literals import NUMBER, number_term, quoted_string_term
from sharing_server.derived.views.sql.parsing import Refusal, require_only
from sharing_server.derived.views.sql.scopes import SelectScope
from sharing_server.derived.views.sql.terms import Term
from sharing_server.derived.views.sql.windows import WINDOW_FUNCTIONS, WindowCall

_LONGEST_SQL = 1 << 20
_ARITHMETIC: dict[type, Callable[[Term, Term], Term]] = {
    exp.Mul: arithmetic.multiply,
    exp.Div: arithmetic.divide,
    exp.IntDiv: arithmetic.whole_quotient,
    exp.Mod: arithmetic.remainder,
}
_PREDICATES = (exp.Is, exp.In, exp.Between, exp.Like, exp.ILike, exp.RegexpLike, exp.Escape)
_NUMBER_NODES = (exp.Literal, exp.Neg, exp.Cast)


class ExpressionTranslator:
    """Translates the expressions of one SELECT."""

    def __init__(self, context: QueryContext, scope: SelectScope) -> None:
        self.context, self.scope = context, scope

    def __call__(self, node: exp.Expr) -> Term:
        ungrouped = len(self.scope.ungrouped)
        try:
            self.context.findings.next_number()
            term = self._translated(node)
            if len(term.sql) > _LONGEST_SQL:
                raise Refusal("this is nested too deeply; compute a part of it in a subquery")
        except Refusal as refusal:
            refusal.node = refusal.node or node
            raise
        if term.sql in self.scope.keys:
            del self.scope.ungrouped[ungrouped:]
        return term

    def _translated(self, node: exp.Expr) -> Term:
        if isinstance(node, _NUMBER_NODES) and NUMBER.fullmatch(self._text(node)):
            return number_term(self._text(node))
        match node:
            case exp.Literal() | exp.RawString() | exp.Concat():
                return quoted_string_term(self._text(node))
            case exp.Null():
                return choices.NULL
            case exp.Boolean():
                return Term(f"CAST({node.this} AS BOOLEAN)", types.BOOLEAN)
            case exp.Paren():
                return self(node.this)
            case exp.Column() | exp.Dot() | exp.Bracket():
                return self._reference(node)
            case exp.Cast():
                return self._cast(node)
            case exp.Case():
                return self._case(node)
            case exp.Subquery() | exp.Exists():
                return self._subquery(node)
            case exp.Window():
                return WindowCall(self, self.context, self.scope, node).translated()
            case exp.Anonymous() | exp.Filter():
                return self._call(node)
            case exp.Neg():
                return numbers.negative(self(node.this))
            case exp.Not():
                return operators.negation(self(node.this))
        if isinstance(node, _PREDICATES):
            term = self._predicate(node)
            return operators.negation(term) if node.args.get("negate") else term
        return self._operation(node) if isinstance(node, exp.Binary) else self._special_call(node)

    def _reference(self, node: exp.Column | exp.Dot | exp.Bracket) -> Term:
        if isinstance(node, exp.Bracket):
            if len(node.expressions) != 1:
                raise Refusal("there must be one index")
            return nested.item_of(self(node.this), self(node.expressions[0]))
        parts = node.parts if isinstance(node, exp.Column) else [node.expression]
        if not all(isinstance(part, exp.Identifier) for part in parts):
            raise Refusal("a name is needed here")
        names = [part.name for part in parts]
        if isinstance(node, exp.Dot):
            return nested.field_of(self(node.this), names[0])
        term, fields = self.scope.resolve(names, node)
        for name in fields:
            term = nested.field_of(term, name)
        return term

    def _cast(self, node: exp.Cast) -> Term:
        """Translates a cast. That of a whole column keeps its name."""
        require_only(node, "this", "to", "safe")
        value, inner = self(node.this), node.this.unnest()
        result = cast(value, named_type(node.to), or_null=isinstance(node, exp.TryCast))
        is_column = isinstance(inner, exp.Column) and not nested.is_field(value)
        return Term(result.sql, result.type, value.name if is_column else None)

    def _operation(self, node: exp.Binary) -> Term:
        left, right = node.this, node.expression
        if isinstance(node, exp.And | exp.Or):
            return operators.junction(node.key.upper(), [*map(self, node.flatten(unnest=False))])
        if operator := operators.COMPARISONS.get(type(node)):
            # sqlglot and Spark group these differently.
            self._require_parentheses((left, right), (*_PREDICATES, *operators.COMPARISONS))
            return operators.compare(self(left), operator, self(right))
        if isinstance(node, exp.DPipe):
            self._require_parentheses((right,), (exp.Add, exp.Sub))
            return strings.concat(self(left), self(right))
        if isinstance(node, exp.Add | exp.Sub):
            is_sum = isinstance(node, exp.Add)
            if isinstance(right, exp.Interval):
                return operators.add_interval(self(left), right, 1 if is_sum else -1)
            return operators.add_or_subtract(self(left), "+" if is_sum else "-", self(right))
        if operation := _ARITHMETIC.get(type(node)):
            return operation(self(left), self(right))
        raise Refusal("a view cannot have this operator")

    def _predicate(self, node: exp.Expr) -> Term:
        match node:
            case exp.Is() if isinstance(node.expression, exp.Null):
                return choices.is_null(self(node.this))
            case exp.Is() if isinstance(node.expression, exp.Boolean):
                value = operators.junction("AND", [self(node.this)])
                return operators.compare(value, "IS NOT DISTINCT FROM", self(node.expression))
            case exp.Between():
                require_only(node, "this", "low", "high")
                value, low, high = (self(node.args[key]) for key in ("this", "low", "high"))
                bounds = [operators.compare(value, ">=", low), operators.compare(value, "<=", high)]
                return operators.junction("AND", bounds)
            case exp.In() if node.args.get("query"):
                return self._in_subquery(self(node.this), node.args["query"])
            case exp.In() if node.expressions:
                value, *listed = comparable([*map(self, [node.this, *node.expressions])])
                return Term(f"({value} IN ({', '.join(map(str, listed))}))", types.BOOLEAN)
            case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
                term = self._like(node.this, node.expression.name)
                return operators.negation(term) if node.this.args.get("negate") else term
            case exp.Like() | exp.ILike():
                return self._like(node, "\\")
            case exp.RegexpLike():
                return strings.rlike(self(node.this), self(node.expression))
        raise Refusal("a view cannot have this condition")

    def _like(self, node: exp.Like | exp.ILike, escape: str) -> Term:
        text, pattern = self(node.this), self(node.expression)
        return strings.like(text, pattern, escape, any_case=isinstance(node, exp.ILike))

    def _case(self, node: exp.Case) -> Term:
        conditions = [self(branch.this) for branch in node.args["ifs"]]
        if node.this:
            subject = self(node.this)
            conditions = [operators.compare(subject, "=", value) for value in conditions]
        results = [self(branch.args["true"]) for branch in node.args["ifs"]]
        default = node.args.get("default")
        return choices.case(conditions, results, self(default) if default else choices.NULL)

    def _subquery(self, node: exp.Subquery | exp.Exists) -> Term:
        if isinstance(node, exp.Exists):
            rows = self.context.relation(node.this, self.scope)
            return Term(f"(EXISTS ({rows.sql_for(())}))", types.BOOLEAN)
        sql, kind = self._one_column(node)
        return Term(f"({sql})", kind)

    def _in_subquery(self, value: Term, query: exp.Expr) -> Term:
        sql, kind = self._one_column(query)
        if types.STRING in (kind, value.type) and kind != value.type:
            raise Refusal(f"{value.type} and {kind} do not go together here; add a CAST")
        common = common_type([value.type, kind])
        [value], member = comparable([cast(value, common)]), cast(Term("c0", kind), common)
        return Term(f"({value} IN (SELECT {member} FROM ({sql})))", types.BOOLEAN)

    def _one_column(self, query: exp.Expr) -> tuple[str, types.SqlType]:
        rows = self.context.relation(query, self.scope)
        if len(rows.outputs) != 1:
            raise Refusal("this subquery must have one column", query)
        return rows.whole_sql(), rows.types[0]

    def _call(self, node: exp.Anonymous | exp.Filter) -> Term:
        function = node.this if isinstance(node, exp.Filter) else node
        name = function.name.lower()
        if name in AGGREGATES or function is not node:
            return AggregateCall(self, self.context, self.scope, node).translated()
        if name in ("current_date", "curdate") and not node.expressions:
            return self._today(node)
        if name == "grouping":
            return self._grouping(node)
        if name in WINDOW_FUNCTIONS - {"first", "last", "first_value", "last_value"}:
            raise Refusal(f"{name} needs an OVER clause")
        if name not in FUNCTIONS:
            refuse_function(name, AGGREGATES)
        result = call(FUNCTIONS[name], name, [*map(self, node.expressions)])
        return Term(result.sql, result.type)  # Even if it is its argument, it is no literal.

    def _special_call(self, node: exp.Expr) -> Term:
        """Translates the functions that have a syntax of their own."""
        match node:
            case exp.CurrentDate():
                require_only(node)
                return self._today(node)
            case exp.CurrentTimestamp() | exp.CurrentUser() | exp.SessionUser():
                refuse_function(node.sql_name().lower())
            case exp.Extract():
                return times.extract(node.this.name, self(node.expression))
            case exp.StrPosition():
                require_only(node, "this", "substr")
                return strings.position_of(self(node.args["substr"]), self(node.this))
            case exp.Substring():
                parts = filter(None, map(node.args.get, ("this", "start", "length")))
                return call(strings.substring, "substring", [*map(self, parts)])
            case exp.Trim() if not node.expression or self._has_from(node):
                require_only(node, "this", "expression", "position")
                side = {"LEADING": "l", "TRAILING": "r"}.get(node.args.get("position") or "", "")
                arguments = map(self, filter(None, (node.this, node.expression)))
                return strings.trim(f"{side}trim", *arguments)
            case exp.IgnoreNulls() | exp.RespectNulls():
                refuse_function(node.this.name.lower())
            case exp.Interval():
                raise Refusal("a view has an interval only after a date or a timestamp, and + or -")
        raise Refusal("a view cannot have this, as it is not known to give Spark's values")

    def _has_from(self, node: exp.Trim) -> bool:
        span = self.context.parsed.span
        between = span(node.expression)[1], span(node.this)[0]
        return [each.text.upper() for each in self.context.parsed.tokens_in(between)] == ["FROM"]

    def _grouping(self, node: exp.Expr) -> Term:
        keys = [*map(self, node.expressions)]
        if not (self.scope.has_grouping_sets and len(keys) == 1 and keys[0].sql in self.scope.keys):
            raise Refusal("grouping takes one key of a ROLLUP, a CUBE or GROUPING SETS")
        return Term(f"CAST(grouping({keys[0]}) AS TINYINT)", types.BYTE)

    def _today(self, node: exp.Expr) -> Term:
        literal = f"DATE '{self.context.today}'"
        self.context.findings.uses_today = True
        self.context.spark.replace(self.context.parsed.span(node), lambda: literal)
        return Term(f"({literal})", types.DATE)

    def _text(self, node: exp.Expr) -> str:
        return self.context.parsed.text_of(node)

    @staticmethod
    def _require_parentheses(operands: tuple[exp.Expr, ...], kinds: tuple[type, ...]) -> None:
        if any(isinstance(operand, (*kinds, exp.Not)) for operand in operands):
            raise Refusal("add parentheses, to show which operator comes first")
