"""The syntax of `rowFilter`: a condition in Spark's SQL, of the parts that can be evaluated."""

import re
from functools import lru_cache

import sqlglot
from sqlglot import exp

from sharing_server.config.values import PROPERTY, property_named_by

_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_ALLOWED = (
    *(exp.And, exp.Or, exp.Not, exp.Paren, *_COMPARISONS, exp.In, exp.Between, exp.Is, exp.Like),
    *(exp.Column, exp.Identifier, exp.Lower, exp.Upper),
    *(exp.Literal, exp.Boolean, exp.Null, exp.Neg, exp.Cast, exp.DataType),
)


@lru_cache(maxsize=1024)
def parse_row_filter(text: str) -> exp.Expr:
    """Parses a filter, or raises ValueError.

    A property becomes a string literal that names it, so that its value is never read as SQL.
    """
    quoted = re.sub(f"'{PROPERTY.pattern}'|{PROPERTY.pattern}", _as_literal, text)
    try:
        conditions = sqlglot.parse(quoted, "spark")
    except Exception as error:  # sqlglot also raises TypeError, IndexError and the like.
        reason, _, _ = str(error).partition("\n")
        raise ValueError(f"not valid SQL: {reason}") from None
    if len(conditions) != 1 or conditions[0] is None:
        raise ValueError("must be one condition, such as country = 'DE'")
    for node in conditions[0].walk():
        is_misplaced = "${" in node.name and not (node.is_string and property_named_by(node.name))
        if is_misplaced and isinstance(node, exp.Literal | exp.Identifier):
            raise ValueError("write a property as a whole value: ${recipient.NAME}")
        if type(node) not in _ALLOWED:
            raise ValueError(
                f"cannot evaluate {_quoted(node)}; use comparisons, IN, BETWEEN, LIKE, "
                "IS NULL, lower, upper, AND, OR and NOT, with any property as a whole value"
            )
    return conditions[0]


def checked_row_filter(text: str) -> str:
    parse_row_filter(text)
    return text.strip()


def _quoted(node: exp.Expr) -> str:
    try:
        return node.sql("spark")
    except Exception:  # sqlglot cannot print all that it can parse.
        return node.key


def _as_literal(found: re.Match[str]) -> str:
    return f"'${{recipient.{found[1] or found[2]}}}'"
