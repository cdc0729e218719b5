"""Parses Spark SQL, and remembers where in the text each part of it stands."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.spark import Spark
from sqlglot.errors import ParseError
from sqlglot.parsers.spark import SparkParser
from sqlglot.tokenizer_core import Token, TokenType

from sharing_server.errors import ConfigError

Span = tuple[int, int]
"""The offsets at which some text starts and ends."""

_SPECIAL_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "SUBSTR", "TRIM")
_LONGEST_QUOTE = 60


class Refusal(Exception):
    """A part of the SQL is mistaken, or cannot be given Spark's value.

    One without a node gets that of the expression which was being translated.
    """

    def __init__(self, reason: str, node: exp.Expr | None = None) -> None:
        super().__init__(reason)
        self.reason, self.node = reason, node


class SqlMistake(ConfigError):
    """A view's SQL is refused. The message gives the line and column, and quotes what is there."""

    def __init__(self, reason: str, text: str, span: Span) -> None:
        start, end = span
        self.line = text.count("\n", 0, start) + 1
        self.column = start - text.rfind("\n", 0, start)
        quote = " ".join(text[start:end].split())
        if len(quote) > _LONGEST_QUOTE:
            quote = f"{quote[:_LONGEST_QUOTE]}…"
        place = f"line {self.line}, column {self.column}" + (f", at `{quote}`" if quote else "")
        super().__init__(f"view.sql: {place}: {reason}", at=("view", "sql"))


def _noting_its_span(parse: Callable[..., Any]) -> Callable[..., Any]:
    def noting(parser: SparkParser, *arguments: Any, **keywords: Any) -> Any:
        first = parser._curr
        node = parse(parser, *arguments, **keywords)
        if isinstance(node, exp.Expr) and parser._curr is not first:
            node.meta["span"] = (first.start, parser._prev.end + 1)
        return node

    return noting


class _LiteralParser(SparkParser):
    """Keeps each call as it is written. sqlglot's own forms of them have other engines in mind."""

    STRICT_CAST = True
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    EXTRACT_FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: SparkParser.FUNCTION_PARSERS[name] for name in _SPECIAL_SYNTAX
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        "CASE": SparkParser.NO_PAREN_FUNCTION_PARSERS["CASE"]
    }
    UNARY_PARSERS: ClassVar[dict[TokenType, Any]] = {
        **SparkParser.UNARY_PARSERS,
        TokenType.PLUS: lambda self: exp.Anonymous(
            this="positive", expressions=[self._parse_unary()]
        ),
    }

    _parse_atom = _noting_its_span(SparkParser._parse_atom)
    _parse_unary = _noting_its_span(SparkParser._parse_unary)
    _parse_factor = _noting_its_span(SparkParser._parse_factor)
    _parse_term = _noting_its_span(SparkParser._parse_term)
    _parse_equality = _noting_its_span(SparkParser._parse_equality)
    _parse_disjunction = _noting_its_span(SparkParser._parse_disjunction)
    _parse_ordered = _noting_its_span(SparkParser._parse_ordered)
    _parse_limit = _noting_its_span(SparkParser._parse_limit)
    _parse_join = _noting_its_span(SparkParser._parse_join)


class ParsedSql:
    """One query, with its text."""

    def __init__(self, text: str) -> None:
        """Parses a query, or raises SqlMistake."""
        self.text = text
        for mark, reason in (
            ("${", "a view is the same for every recipient; put properties into its rowFilter"),
            ("\0", "the SQL holds a NUL character"),
        ):
            if (start := text.find(mark)) >= 0:
                raise SqlMistake(reason, text, (start, start + 2))
        self.tokens = self._tokenized()
        self._starts = [token.start for token in self.tokens]
        self.query = self._parsed()

    @property
    def bare_text(self) -> str:
        """The text with blanks for its comments, so that no other parser can read them as SQL."""
        pieces, end = [], 0
        for token in self.tokens:
            if token.start >= end:
                pieces += [" " * (token.start - end), self.text[token.start : token.end + 1]]
                end = token.end + 1
        return "".join(pieces)

    def span(self, node: exp.Expr) -> Span:
        """Gives a node's place: exactly for an expression, and roughly for anything else."""
        if "span" in node.meta:
            return node.meta["span"]  # type: ignore[no-any-return]
        spans = [
            part.meta.get("span") or (part.meta["start"], part.meta["end"] + 1)
            for part in node.walk()
            if "span" in part.meta or "start" in part.meta
        ]
        if spans:
            return min(start for start, _ in spans), max(end for _, end in spans)
        return self.span(node.parent) if node.parent else (0, len(self.text))

    def text_of(self, node: exp.Expr) -> str:
        return self.text[slice(*self.span(node))]

    def tokens_in(self, span: Span) -> list[Token]:
        return self.tokens[bisect_left(self._starts, span[0]) : bisect_left(self._starts, span[1])]

    def _tokenized(self) -> list[Token]:
        tokenizer = Spark().tokenizer()
        try:
            tokens = tokenizer.tokenize(self.text)
        except Exception:
            start = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
            reason = "a string, a quoted name or a comment is not closed"
            raise SqlMistake(reason, self.text, (start, len(self.text))) from None
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        return tokens

    def _parsed(self) -> exp.Expr:
        everything = (0, len(self.text))
        try:
            statements = _LiteralParser(dialect=Spark()).parse(self.tokens, self.text)
        except ParseError as error:
            first = error.errors[0] if error.errors else {}
            lines = self.text.split("\n")[: first.get("line", 1) - 1]
            end = sum(len(line) + 1 for line in lines) + first.get("col", 0)
            span = (max(0, end - len(first.get("highlight") or "")), end)
            raise SqlMistake(_syntax_fault(first.get("description")), self.text, span) from None
        except RecursionError:
            raise SqlMistake("the SQL is nested too deeply", self.text, everything) from None
        except Exception:  # sqlglot also raises TypeError, IndexError and the like.
            raise SqlMistake(_syntax_fault(None), self.text, everything) from None
        if len(statements) != 1 or not isinstance(statements[0], exp.Query):
            raise SqlMistake("a view is one SELECT", self.text, everything)
        return statements[0]


def _syntax_fault(description: str | None) -> str:
    if description and description.startswith("Expecting "):
        return f"not valid SQL; expected {description.removeprefix('Expecting ')}"
    return "not valid SQL"


def require_only(node: exp.Expr, *known: str) -> None:
    """Refuses a node that has any part but the known ones, so that none is silently ignored."""
    for key, value in node.args.items():
        if key not in known and value is not None and value is not False and value != []:
            part = value[0] if isinstance(value, list) else value
            name = key.rstrip("_").replace("_", " ").upper()
            raise Refusal(
                f"a view cannot have this {name}", part if isinstance(part, exp.Expr) else node
            )
