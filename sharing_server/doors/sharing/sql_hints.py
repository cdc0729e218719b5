"""Reads `predicateHints`: conditions in Spark's SQL.

Only comparisons of a column with a literal can skip a file, so this knows those and how they are
joined, and takes anything else for Unknown. A full SQL parser backtracks, and can be made to take
years over thirty nested calls; this looks at each token a fixed number of times.
"""

from collections.abc import Sequence

from sharing_server.delta.schema.values import NUMBERS, ORDERED, TIMESTAMPS
from sharing_server.delta.skipping.predicate import (
    MIRRORED,
    And,
    Comparison,
    IsNull,
    Not,
    Operator,
    Or,
    Predicate,
    Unknown,
)
from sharing_server.doors.sharing.sql_tokens import Token, tokens_of

Tokens = Sequence[Token]

_OPERATORS: dict[str, Operator] = {"=": "=", "==": "=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_KEYWORDS = {"IS", "NOT", "IN", "BETWEEN"}
_NO_COLUMNS = {
    *(*_KEYWORDS, "AND", "OR", "NULL", "TRUE", "FALSE", "USER", "SESSION_USER"),
    *("CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER"),
}
_TYPED_TEXT = {
    "DATE": frozenset({"date"}),
    "TIMESTAMP": TIMESTAMPS,
    "TIMESTAMP_LTZ": TIMESTAMPS,
    "TIMESTAMP_NTZ": frozenset({"timestamp_ntz"}),
}
_NOT, _TRUE = Token("word", "NOT"), Token("word", "TRUE")


def parse_sql_hint(hint: str) -> Predicate:
    """Parses a SQL hint into a predicate.

    Raises ValueError if the hint is malformed, or has no part that could be used.
    """
    if "\\" in hint:
        return Unknown()  # Engines disagree on what a backslash escapes.
    predicate = _condition(tokens_of(hint))
    if predicate == Unknown():
        raise ValueError("it does not compare a column with a literal")
    return predicate


def _condition(tokens: Tokens) -> Predicate:
    # An AND may belong to a CASE, whose END cannot be told from a column of that name.
    if _is_subquery(tokens) or Token("word", "CASE") in tokens:
        return Unknown()
    for word, joined in (("OR", Or), ("AND", And)):
        if len(parts := _split(tokens, Token("word", word))) > 1:
            return joined(tuple(map(_condition, parts)))
    negations = next((n for n, token in enumerate(tokens) if token != _NOT), 0)
    test = _test(tokens[negations:])
    return Not(test) if negations % 2 else test


def _is_subquery(tokens: Tokens) -> bool:
    """Whether some tokens are a subquery, whose conditions are about other rows."""
    return any(token.kind == "word" and token.text in ("SELECT", "WHERE") for token in tokens)


def _split(tokens: Tokens, separator: Token) -> list[list[Token]]:
    """Splits tokens at a separator. The AND of a BETWEEN separates nothing."""
    parts: list[list[Token]] = [[]]
    betweens = 0
    for token in tokens:
        word = token.text if token.kind == "word" else ""
        if token == separator and not (word == "AND" and betweens):
            parts.append([])
        else:
            betweens = max(0, betweens + (word == "BETWEEN") - (word == "AND"))
            parts[-1].append(token)
    return parts


def _test(tokens: Tokens) -> Predicate:
    """Parses a condition with no AND, OR or leading NOT outside of brackets."""
    at = next((n for n, token in enumerate(tokens) if _is_operator(token)), len(tokens))
    left, rest = tokens[:at], tokens[at:]
    if is_negated := bool(rest) and rest[0] == _NOT:
        rest = rest[1:]
    test: Predicate = Unknown()
    match rest:
        case [] if not is_negated:
            match left:
                case [Token("group", "(", inside)]:
                    return _condition(inside)
            return _comparison(left, "=", [_TRUE])
        case [Token("symbol", "<>" | "!="), *right] if not is_negated:
            return Not(_comparison(left, "=", right))
        case [Token("symbol", symbol), *right] if symbol in _OPERATORS and not is_negated:
            return _comparison(left, _OPERATORS[symbol], right)
        case [Token("word", "IS"), *middle, Token("word", "NULL")] if not is_negated:
            if middle in ([], [_NOT]) and (column := _column(left)):
                test, is_negated = IsNull(column, ORDERED | {"binary"}), bool(middle)
        case [Token("word", "IN"), Token("group", "(", items)] if column := _column(left):
            values = _split(items, Token("symbol", ","))
            test = Or(tuple(_compared(column, "=", value) for value in values))
        case [Token("word", "BETWEEN"), *bounds] if column := _column(left):
            match _split(bounds, Token("word", "AND")):
                case [low, high] if not any(map(_is_operator, (*low, *high))):
                    test = And((_compared(column, ">=", low), _compared(column, "<=", high)))
    return Not(test) if is_negated else test


def _is_operator(token: Token) -> bool:
    if token.kind == "symbol":
        return token.text in (*_OPERATORS, "<>", "!=")
    return token.kind == "word" and token.text in _KEYWORDS


def _comparison(left: Tokens, operator: Operator, right: Tokens) -> Predicate:
    if column := _column(left):
        return _compared(column, operator, right)
    if column := _column(right):
        return _compared(column, MIRRORED[operator], left)
    return Unknown()


def _compared(column: tuple[str, ...], operator: Operator, value: Tokens) -> Predicate:
    literal = _literal(value)
    return Comparison(column, operator, *literal) if literal else Unknown()


def _column(tokens: Tokens) -> tuple[str, ...] | None:
    tokens = _unbracketed(tokens)
    names, dots = tokens[::2], tokens[1::2]
    is_path = len(names) > len(dots) and all(dot == Token("symbol", ".") for dot in dots)
    are_names = (n.kind == "name" or (n.kind == "word" and _is_name(n.text)) for n in names)
    return tuple(name.text for name in names) if is_path and all(are_names) else None


def _is_name(word: str) -> bool:
    return word not in _NO_COLUMNS and not word[0].isdigit()


def _literal(tokens: Tokens) -> tuple[str, frozenset[str]] | None:
    """Gives a literal's text, and the column types that it is compared with directly."""
    match _unbracketed(tokens):
        case [Token("string", text)]:
            return text, ORDERED
        case [Token("number", text)]:
            return text, NUMBERS
        case [Token("symbol", "-"), Token("number", text)]:
            return f"-{text}", NUMBERS
        case [Token("word", "TRUE" | "FALSE" as text)]:
            return text, frozenset({"boolean"})
        case (
            [Token("word", type), Token("string", text)]
            | [Token("word", type), Token("group", "(", [Token("string", text)])]
            | [Token("string", text), Token("symbol", "::"), Token("word", type)]
            | [
                Token("word", "CAST"),
                Token(
                    "group", "(", [Token("string", text), Token("word", "AS"), Token("word", type)]
                ),
            ]
        ) if type in _TYPED_TEXT:
            return text, _TYPED_TEXT[type]
    return None


def _unbracketed(tokens: Tokens) -> Tokens:
    while len(tokens) == 1 and (tokens[0].kind, tokens[0].text) == ("group", "("):
        tokens = tokens[0].inside
    return tokens
