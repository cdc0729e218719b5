"""What the names in one SELECT stand for, and which columns it turns out to use."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from sqlglot import exp

from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.spark_text import backquoted
from sharing_server.derived.views.sql.terms import Term
from sharing_server.derived.views.sql.types import SqlType

_MOST_NAMES_SHOWN = 12


@dataclass(frozen=True)
class OutputColumn:
    """One column of a table or of a query."""

    name: str | None
    """None for an expression without a name of its own."""
    type: SqlType | None
    """None for a source's column that a view cannot read."""
    node: exp.Expr | None = None


@dataclass(frozen=True)
class Relation:
    """A table or a query. Its SQL is written once it is known which of its columns are needed."""

    outputs: Sequence[OutputColumn]
    sql_for: Callable[[Collection[int]], str]
    """Writes a query that has at least some columns, each named `c` and its position."""

    def whole_sql(self) -> str:
        return self.sql_for(range(len(self.outputs)))

    @property
    def types(self) -> list[SqlType]:
        return [readable_type(each.name, each.type, each.node) for each in self.outputs]


@dataclass(eq=False)
class Attribute:
    """A column that a FROM clause offers."""

    table: str | None
    name: str | None
    type: SqlType | None
    sql: str
    needs_table: bool = False
    """Whether only a qualified name reaches it, as USING has merged it with another."""
    is_used: bool = False

    def use(self, node: exp.Expr | None = None) -> Term:
        self.is_used = True
        return Term(self.sql, readable_type(self.name, self.type, node), self.name)

    @property
    def in_spark(self) -> str:
        if self.name is None:
            raise Refusal("give each column of the subquery a name, with AS")
        return ".".join(backquoted(name) for name in (self.table, self.name) if name)


@dataclass
class SelectScope:
    """The names that one SELECT can use, and what its expressions have shown so far."""

    outer: "SelectScope | None"
    attributes: list[Attribute] = field(default_factory=list)
    windows: dict[str, exp.Window] = field(default_factory=dict)
    clause: str = "FROM"
    """The clause that is being translated."""
    aliases: list[Term] = field(default_factory=list)
    """The named results of the select list so far."""
    keys: dict[str, tuple[Term, Callable[[], str]]] = field(default_factory=dict)
    """The grouping keys by their SQL, each with a function for its text in Spark."""
    is_grouped: bool = False
    has_grouping_sets: bool = False
    is_in_aggregate: bool = False
    aggregate_count: int = 0
    ungrouped: list[exp.Expr] = field(default_factory=list)
    """The uses of columns that are neither in an aggregate nor in a grouping key."""
    order_of_ties: tuple[str, exp.Expr] | None = None
    """The window whose ties must be broken, as its partitioning and order, and its first use."""

    def resolve(self, names: Sequence[str], node: exp.Expr) -> tuple[Term, Sequence[str]]:
        """Finds what a dotted name starts with, and gives that with the names of its fields."""
        scope: SelectScope | None = self
        while scope:
            if found := scope._own(names, node, with_aliases=scope is self):
                return found
            scope = scope.outer
        known = [*dict.fromkeys(each.name for each in self.attributes if each.name)]
        if similar := get_close_matches(names[-1], known, 1):
            same = similar[0].lower() == names[-1].lower()
            hint = "another table has one" if same else f"did you mean {similar[0]}?"
        else:
            hint = f"there are {', '.join(known[:_MOST_NAMES_SHOWN]) or 'none'}"
            hint += ", …" if len(known) > _MOST_NAMES_SHOWN else ""
        raise Refusal(f"there is no column {'.'.join(names)}; {hint}", node)

    def named(self, name: str, table: str | None = None) -> list[Attribute]:
        return [
            each
            for each in self.attributes
            if _is_same(each.name, name)
            and (_is_same(each.table, table) if table else not each.needs_table)
        ]

    def _own(
        self, names: Sequence[str], node: exp.Expr, with_aliases: bool
    ) -> tuple[Term, Sequence[str]] | None:
        qualified = self.named(names[1], names[0]) if len(names) > 1 else []
        found, length = (qualified, 2) if qualified else (self.named(names[0]), 1)
        if with_aliases and not qualified and (alias := self._alias(names[0], found, node)):
            return alias, names[1:]
        if len(found) > 1:
            raise Refusal(f"{names[length - 1]} is ambiguous; name its table", node)
        if not found:
            return None
        term = found[0].use(node)
        if term.sql not in self.keys:
            self.ungrouped.append(node)
        return Term(term.sql, term.type, names[length - 1]), names[length:]

    def _alias(self, name: str, columns: Sequence[Attribute], node: exp.Expr) -> Term | None:
        """Finds a result of the select list, where that comes before the columns of its name."""
        found = {each.sql: each for each in self.aliases if _is_same(each.name, name)}
        is_late = self.clause in ("HAVING", "ORDER BY") and not self.is_in_aggregate
        if not found or (columns and not is_late):
            return None
        other_keys = {each.sql for each in columns} & (self.keys.keys() - found.keys())
        if len(found) > 1 or (self.clause == "HAVING" and other_keys):
            raise Refusal(f"{name} is ambiguous; give the result another name", node)
        [term] = found.values()
        return Term(term.sql, term.type, name)


def readable_type(name: str | None, kind: SqlType | None, node: exp.Expr | None) -> SqlType:
    if kind is None:
        raise Refusal(
            f"a view cannot read the column {name}: it is or holds a variant, an interval, a "
            "collated or padded string, or another type that DuckDB treats differently",
            node,
        )
    return kind


def _is_same(one: str | None, other: str) -> bool:
    return one is not None and one.lower() == other.lower()
