"""The SQL that Spark is given: the view's own text, edited only to make its result repeatable."""

from collections.abc import Callable

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from sharing_server.derived.views.sql.parsing import ParsedSql, Span


class SparkText:
    """A query's text, with replacements for some of its spans. These may lie inside each other."""

    def __init__(self, parsed: ParsedSql) -> None:
        self._parsed, self._text = parsed, parsed.bare_text
        self._edits: dict[Span, Callable[[], str]] = {}

    def replace(self, span: Span, replacement: Callable[[], str]) -> None:
        """Notes an edit. It is worked out last, so that it can use text with later edits in it."""
        self._edits[span] = replacement

    def of(self, node: exp.Expr) -> str:
        return self.within(self._parsed.span(node))

    def whole(self) -> str:
        return self.within((0, len(self._text))).strip()

    def within(self, span: Span) -> str:
        pieces, (position, end) = [], span
        for start, stop in sorted(self._edits, key=lambda each: (each[0], -each[1])):
            if position <= start and stop <= end:
                pieces += [self._text[position:start], self._edits[start, stop]()]
                position = stop
        return "".join([*pieces, self._text[position:end]])

    def call_and_clauses(self, node: exp.Expr) -> tuple[Span, Span]:
        """Splits a call at its closing parenthesis, which FILTER and OVER follow."""
        (start, end), depth = self._parsed.span(node), 0
        for token in self._parsed.tokens_in((start, end)):
            depth += token.token_type == TokenType.L_PAREN
            if token.token_type == TokenType.R_PAREN and (depth := depth - 1) == 0:
                return (start, token.end + 1), (token.end + 1, end)
        raise AssertionError("a call has parentheses")

    def over_clause(self, window: exp.Window) -> Span:
        span = self._parsed.span(window)
        tokens = reversed(self._parsed.tokens_in(span))
        return next(token.start for token in tokens if token.token_type == TokenType.OVER), span[1]


def backquoted(name: str) -> str:
    """Writes a name as Spark's identifier."""
    return "`" + name.replace("`", "``") + "`"
