"""Splits Spark's SQL into tokens, and groups those that stand between brackets."""

import re
from dataclasses import dataclass
from typing import Literal

_DEEPEST = 40
_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\r\n]*|/\*(?:(?!/\*).)*?\*/)
    |(?P<unclosed>/\*)
    |(?P<name>`(?:[^`]|``)*`)
    |(?P<string>'[^']*'|"[^"]*")
    |(?P<number>(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][+-]?\d+)?(?!(?u:[\w.])))
    |(?P<word>(?u:\w+))
    |(?P<symbol><=>|<>|[<>=!]=|::|[^'"`;])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

TokenKind = Literal["name", "string", "number", "word", "symbol", "group"]


@dataclass(frozen=True, slots=True)
class Token:
    """One token of SQL, or a group of them between brackets.

    A word is in upper case, quotes are taken off, and a group's text is its opening bracket.
    """

    kind: TokenKind
    text: str
    inside: tuple["Token", ...] = ()


def tokens_of(sql: str) -> tuple[Token, ...]:
    """Splits SQL into tokens, in a time that is in proportion to its length.

    Raises ValueError if quotes or brackets do not pair.
    """
    open_groups: list[tuple[str, list[Token]]] = [("", [])]
    position = 0
    while position < len(sql):
        found = _TOKEN.match(sql, position)
        if found is None or found.lastgroup == "unclosed":
            raise ValueError(f"it cannot be read from character {position + 1} on")
        position = found.end()
        opener, tokens = open_groups[-1]
        if found.lastgroup == "space":
            continue
        token = _token(found)
        if token.kind == "word" and tokens[-1:] == [Token("symbol", ".")]:
            token = Token("name", token.text)  # A field, though it be called `and`.
        mark = token.text if token.kind == "symbol" else ""
        if mark in _CLOSERS:
            open_groups.append((mark, []))
            if len(open_groups) > _DEEPEST + 1:
                raise ValueError(f"it has over {_DEEPEST} levels of brackets")
        elif mark == _CLOSERS.get(opener):
            open_groups.pop()
            open_groups[-1][1].append(Token("group", opener, tuple(tokens)))
        elif mark in (")", "]", "}"):
            raise ValueError("its brackets do not pair")
        else:
            tokens.append(token)
    if len(open_groups) > 1:
        raise ValueError("its brackets do not pair")
    return tuple(open_groups[0][1])


def _token(found: re.Match[str]) -> Token:
    text = found[0]
    match found.lastgroup:
        case "name":
            return Token("name", text[1:-1].replace("``", "`"))
        case "string":
            return Token("string", text[1:-1])
        case "number":
            return Token("number", text)
        case "word":
            return Token("word", text.upper()) if text.isascii() else Token("name", text)
    return Token("symbol", text)
