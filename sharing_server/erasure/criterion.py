"""The condition that says whose rows are sought, as a test of rows and as a search of text."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from urllib.parse import quote

import pyarrow as pa

from sharing_server.config.conditions import (
    Condition,
    FilterComparison,
    FilterValue,
    Junction,
    Like,
    Negation,
    Operand,
    with_operands,
)
from sharing_server.config.row_filters import parse_row_filter
from sharing_server.config.values import PROPERTY
from sharing_server.delta.schema.arrow_types import arrow_value
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.errors import InvalidRequest
from sharing_server.policy.row_filter import RewrittenFilter, RowFilter, RowTest
from sharing_server.rewrite.presentation import Presentation

_LONGEST_CONDITION = 100_000
TELLING_LENGTH = 6
"""The length from which a text is unlikely to be in a file by chance."""
_NOT_A_CONDITION = (
    "--prove takes one condition in SQL, such as id = 17, with any text in quotes. It may have "
    "comparisons, IN, BETWEEN, LIKE, IS NULL, lower, upper, AND, OR and NOT."
)


class Criterion:
    """A condition in the language of `rowFilter`. No error quotes it, as one may end in a log."""

    def __init__(self, sql: str) -> None:
        if len(sql) > _LONGEST_CONDITION:
            raise InvalidRequest(f"--prove takes {_LONGEST_CONDITION:,} characters at most.")
        if PROPERTY.search(sql):
            raise InvalidRequest("--prove cannot name a property. Write the value itself.")
        try:
            self._tree = parse_row_filter(sql)
        except ValueError:
            raise InvalidRequest(_NOT_A_CONDITION) from None
        self.sql = sql.strip()

    @cached_property
    def paths(self) -> list[tuple[str, ...]]:
        """The columns that it tests, each as its names through structs."""
        found: list[tuple[str, ...]] = []

        def note(operand: Operand) -> Operand:
            found.append(operand.path)
            return operand

        with_operands(self._tree, note)
        return [*dict.fromkeys(found)]

    @cached_property
    def texts(self) -> list[str]:
        """The texts that it seeks."""
        return [*_texts_in(self._tree)]

    @cached_property
    def has_telling_text(self) -> bool:
        """Whether it seeks a text that means the same wherever it is found, as no number does."""
        return any(len(text) >= TELLING_LENGTH for text in self.texts)

    def required_test(self, schema: Schema) -> RowTest:
        """Fits the condition to a schema, or says why it does not fit."""
        try:
            test = RowTest(RowFilter(self.sql, ()), schema)
            if any(column.type == "float" for column in test.columns.values()):
                test = _test_of(self._tree, schema)
        except ValueError:
            raise InvalidRequest(self._misfit(schema)) from None
        if not self.paths:
            raise InvalidRequest("--prove needs a condition on a column, such as id = 17.")
        return test

    def _misfit(self, schema: Schema) -> str:
        """Says why it does not fit in the schema's words, as a bare value reads as a column."""
        tested = [schema.find(path) for path in self.paths]
        if None in tested:
            names = ", ".join(column.name for column in schema.columns)
            return f"--prove has a text without quotes, or a column that is none of: {names}."
        types = ", ".join(f"{column.name} ({column.type_text})" for column in tested if column)
        return (
            f"--prove cannot test {types or 'a column'} in that way. Compare each column with a "
            "value of its type. A collated or padded text cannot be compared."
        )

    def test_for(self, schema: Schema) -> RowTest | None:
        with suppress(InvalidRequest):
            return self.required_test(schema)
        return None

    def test_of_shown(self, shown: Presentation) -> RowTest | None:
        """Fits the condition to rows as one recipient gets them, renamed and hashed.

        None if they lack a column, or a mask leaves no way to tell who is meant.
        """
        with suppress(ValueError):
            return _test_of(_as_shown(self._tree, shown), Schema(shown.schema.text, mapped=False))
        return None

    def is_in_text(self, text: str) -> bool:
        """Whether some text, in which no rows can be made out, has the values that are sought."""
        return self.has_telling_text and bool(_holds(self._tree, lambda _, v: _has_word(text, v)))

    def without_texts(self, name: str) -> str:
        """Gives a file's name, or a sentence about one, with `*` for each telling text in it."""
        return self._spellings.sub("*", name) if self.has_telling_text else name

    @cached_property
    def _spellings(self) -> re.Pattern[str]:
        telling = [text for text in self.texts if len(text) >= TELLING_LENGTH]
        spelt = {*telling, *(quote(text, safe="", errors="replace") for text in telling)}
        return re.compile("|".join(map(re.escape, sorted(spelt, key=len, reverse=True))), re.I)

    def is_in_statement(self, text: str) -> bool:
        """Whether a statement that a log quotes names the values that are sought."""

        def names(column: str, value: str) -> bool:
            before = rf"(?i)(?<!\w){re.escape(column)}(#\w+)?\W{{0,3}}\s*(=|IN\s*\([^()]*?)[\s'\"]*"
            return re.search(before + _word(value), text) is not None

        return bool(_holds(self._tree, names)) or self.is_in_text(text)


def _test_of(condition: Condition, schema: Schema) -> RowTest:
    return RowTest(RewrittenFilter("", (), tree=_with_floats_as_shown(condition, schema)), schema)


def _with_floats_as_shown(condition: Condition, schema: Schema) -> Condition:
    """Has a number equal the 32-bit float that is shown as it. To Spark, 0.1 equals none."""
    match condition:
        case Junction(operator, parts):
            return Junction(operator, tuple(_with_floats_as_shown(part, schema) for part in parts))
        case Negation(part):
            return Negation(_with_floats_as_shown(part, schema))
        case FilterComparison(operand, operator, FilterValue("number") as number):
            if (column := schema.find(operand.path)) and column.type == "float":
                return FilterComparison(operand, operator, replace(number, kind="string"))
    return condition


def _holds(condition: Condition, has: Callable[[str, str], bool]) -> bool | None:
    """Evaluates a condition by whether some text has each column's value.

    It gives None for a part that seeks no one value.
    """
    match condition:
        case FilterComparison(operand, "=", FilterValue(text=text)):
            return has(operand.path[-1], text)
        case Like(operand, pattern) if len(text := _longest_literal(pattern)) >= TELLING_LENGTH:
            return has(operand.path[-1], text)
        case Junction(operator, parts):
            known = [found for part in parts if (found := _holds(part, has)) is not None]
            return (all if operator == "and" else any)(known) if known else None
    return None


def _texts_in(condition: Condition) -> Iterator[str]:
    match condition:
        case FilterComparison(_, "=", FilterValue("string", text, None)):
            yield text
        case Like(_, pattern):
            yield _longest_literal(pattern)
        case Junction(_, parts):
            for part in parts:
                yield from _texts_in(part)


def _longest_literal(pattern: str) -> str:
    return max(re.split(r"[%_\\]", pattern), key=len)


def _has_word(text: str, value: str) -> bool:
    return re.search(f"(?i){_word(value)}", text) is not None


def _word(value: str) -> str:
    """Gives a pattern for a value that is not part of a longer name, number or address."""
    before = r"(?<!\w)(?<!\w[.@+-])" if value[:1].isalnum() else ""
    after = r"(?!\w|[.@+-]\w)" if value[-1:].isalnum() else ""
    return before + re.escape(value) + after


def _as_shown(condition: Condition, shown: Presentation) -> Condition:
    """Gives a condition with a recipient's names and hashes. Raises ValueError if it cannot."""

    def steps(operand: Operand) -> list[Column]:
        found = [shown.visible.find(operand.path[: n + 1]) for n in range(len(operand.path))]
        if None in found:
            raise ValueError("a column is hidden")
        return [*filter(None, found)]

    def renamed(operand: Operand) -> Operand:
        return replace(operand, path=tuple(shown.shown(s).name.lower() for s in steps(operand)))

    def unmasked(operand: Operand) -> Operand:
        if any(step.physical_path in shown.masks for step in steps(operand)):
            raise ValueError("a column is masked")
        return renamed(operand)

    match condition:
        case Junction(operator, parts):
            return Junction(operator, tuple(_as_shown(part, shown) for part in parts))
        case Negation(part):
            return Negation(_as_shown(part, shown))
        case FilterComparison(Operand(cases=()) as operand, "=", FilterValue(text=text)):
            column = steps(operand)[-1]
            if shown.masks.get(column.physical_path) == "hash":
                (hashed,) = shown.values(pa.repeat(arrow_value(text, column), 1), column).tolist()
                return FilterComparison(renamed(operand), "=", FilterValue("string", hashed))
    return with_operands(condition, unmasked)
