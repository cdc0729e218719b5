"""Splits a view's SQL into its words. `derived/views/sql/` knows what they mean."""

from functools import lru_cache

import sqlglot
from sqlglot.errors import TokenError


@lru_cache(maxsize=1024)
def words_of(sql: str) -> tuple[str, ...]:
    try:
        tokens = sqlglot.tokenize(sql, "spark")
    except TokenError:
        return (sql,)
    words = (sql[token.start : token.end + 1] for token in tokens)
    return tuple(word for word in words if word != ";")
