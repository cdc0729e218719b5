"""Splits a view's SQL into its words. `derived/views/sql/` knows what they mean.

The words name the view's stored log. So they come from no library, whose next release may split
them otherwise.
"""

import re
from functools import lru_cache

_PART = re.compile(
    r"""
    (?P<layout> [ \t\r\n]+ | --[^\r\n]*+(?<!\\) | /\*(?:(?!/\*|\*/).)*+\*/ )
    | (?P<word>
        [rR](?:'[^']*')+ | [rR](?:"[^"]*")+ | (?:`[^`]*`)+
        | [xX]?(?:'(?:[^'\\]|\\.)*+')+ | [xX]?(?:"(?:[^"\\]|\\.)*+")+
        | (?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\w* | \w+
        | (?!--|/\*)(?:<=>|[<>=!]=|<>|[-=]>|\|\||::|<<|>>>?|[-+*/%<>=!~&|^:;,.()\[\]])
    )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)


@lru_cache(maxsize=1024)
def words_of(sql: str) -> tuple[str, ...]:
    """Leaves out layout and comments. Where that is in doubt, the whole SQL is one word."""
    words = []
    for part in _PART.finditer(sql):
        if part.lastgroup is None:
            return (sql,)
        if part.lastgroup == "word":
            words.append(part[0])
    return tuple(words[:-1] if words[-1:] == [";"] else words)
