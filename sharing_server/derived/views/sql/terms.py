"""An expression once it is translated, and how constants are written for DuckDB."""

from dataclasses import dataclass
from decimal import Decimal

from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.types import INTEGER, STRING, SqlType

DIVISION_BY_ZERO = "error('division by zero; try_divide gives null instead')"


@dataclass(frozen=True)
class Term:
    """An expression in DuckDB's SQL, whose type there is the counterpart of its type in Spark."""

    sql: str
    """Text that binds as tightly as a name does."""
    type: SqlType
    name: str | None = None
    """The name that Spark gives its column, if it has one of its own."""
    constant: str | int | Decimal | None = None
    """Its value, if it is a literal string or an exact number."""

    def __str__(self) -> str:
        return self.sql

    def constant_text(self, what: str) -> str:
        if not isinstance(self.constant, str):
            raise Refusal(f"{what} must be a string literal")
        return self.constant

    def constant_integer(self, what: str) -> int:
        if not isinstance(self.constant, int):
            raise Refusal(f"{what} must be a literal whole number")
        return self.constant


def typed(sql: str, kind: SqlType) -> Term:
    """Makes a term of SQL to which DuckDB may give another type than Spark does."""
    return Term(f"CAST({sql} AS {kind.in_duckdb})", kind)


def string_sql(text: str) -> str:
    """Writes any text as DuckDB's literal."""
    pieces = ["'" + piece.replace("'", "''") + "'" for piece in text.split("\0")]
    return pieces[0] if len(pieces) == 1 else f"({' || chr(0) || '.join(pieces)})"


def string_term(text: str) -> Term:
    return Term(f"CAST({string_sql(text)} AS VARCHAR)", STRING, constant=text)


def integer_term(value: int, kind: SqlType = INTEGER) -> Term:
    return Term(f"CAST('{value}' AS {kind.in_duckdb})", kind, constant=value)


def failure(reason: str, value: Term | None = None) -> str:
    """Writes SQL that ends the refresh with a reason, and the value at fault."""
    shown = "" if value is None else f" || ': ' || left(CAST({value} AS VARCHAR), 60)"
    return f"error({string_sql(reason)}{shown})"
