"""Casts from and to strings. Each engine accepts forms that the other does not.

So a text is converted only if it has a form on which both agree. It counts as invalid only if Spark
is known to refuse it. Anything in between ends the refresh, even in a TRY_CAST.
"""

import re
from datetime import date

from sharing_server.derived.views.sql import types
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.terms import Term, failure, typed
from sharing_server.derived.views.sql.types import SqlType

_FRACTION = r"[+-]?(\d+\.?\d*|\.\d+)"
_DAY = r"\d{4}-\d\d?-\d\d?"
_TIME = r"([01]?\d|2[0-3]):[0-5]?\d(:[0-5]?\d(\.\d{1,9})?)?"
_ZONE = r"(Z|[+-](0\d|1[0-7]):[0-5]\d)"
_WITH_A_ZONE = rf"{_DAY}[ T]([01]?\d|2[0-3]):[0-5]?\d:[0-5]?\d(\.\d{{1,9}})?{_ZONE}"
_ANY_TIME = r"(?s)([+-]?\d{4,7}(-.*)?|T.*|\d\d?:.*)"


def from_string(term: Term, target: SqlType, or_null: bool) -> Term:
    """Converts a string to a value."""
    if target == types.BINARY:
        return Term(f"encode({term})", target)
    if isinstance(term.constant, str) and target.is_time and not or_null:
        _require_a_time(term.constant.strip(), target)
    # Spark trims control characters too. Where Java parses, DEL is not one of them.
    blank = r"[\x00-\x20]" if target.is_floating or target.is_decimal else r"[\x00-\x20\x7f]"
    text = f"regexp_replace({term}, '^{blank}+|{blank}+$', '', 'g')"
    value, undecided = _reading(text, target)
    otherwise = "NULL" if or_null else failure(f"not a valid {target}", term)
    if or_null and undecided:
        unknown = failure(f"a view cannot tell which {target} Spark reads from this", term)
        otherwise = f"CASE WHEN {undecided} THEN {unknown} END"
    return typed(f"CASE WHEN {term} IS NOT NULL THEN coalesce({value}, {otherwise}) END", target)


def _reading(text: str, target: SqlType) -> tuple[str, str | None]:
    """Gives SQL for a text's value or else null, and for whether Spark might then have a value."""

    def matches(pattern: str) -> str:
        return f"regexp_full_match({text}, '{pattern}')"

    def when(pattern: str, value: str = text, kind: str = target.in_duckdb) -> str:
        return f"WHEN {matches(pattern)} THEN TRY_CAST({value} AS {kind})"

    if target == types.BOOLEAN:
        yes, no = when("(?i)t|true|y|yes|1", "1"), when("(?i)f|false|n|no|0", "0")
        return f"CASE {yes} {no} END", None
    if target.is_integral:
        whole = when(r"[+-]?\d+")
        return f"CASE {whole} END", None
    if target.is_decimal:
        other_forms = r"[+-]?[\p{Nd}.]+([eE][+-]?\p{Nd}+)?"
        return (
            f"CASE {when(_FRACTION)} END",
            f"{matches(other_forms)} AND NOT {matches('[+-]?[0-9.]+')}",
        )
    if target.is_floating:
        number = rf"{_FRACTION}([eE][+-]?\d+)?"
        plain = when(f"{number}[dDfF]?", f"rtrim({text}, 'dDfF')")
        special = when("(?i:[+-]?inf(inity)?|nan)|[+-]NaN")
        return f"CASE {plain} {special} END", matches(f"{number}[dDfF]?|[+-]?0[xX].*[pP].*")
    day = f"regexp_extract({text}, '^{_DAY}')"
    year, month = when(r"\d{4}", f"{text} || '-1-1'"), when(r"\d{4}-\d\d?", f"{text} || '-1'")
    if target == types.DATE:
        full = when(f"(?s){_DAY}([ T].*)?", day)
        return f"CASE {full} {year} {month} END", matches(r"(?s)([+-]\d{4,7}|\d{5,7})(-.*)?")
    local = f"{_DAY}([ T]{_TIME})?"
    unzoned = f"regexp_replace({text}, '{_ZONE}$', '')"
    in_utc = f"timezone('UTC', TRY_CAST({text} AS TIMESTAMPTZ))"
    zoned = when(_WITH_A_ZONE, in_utc if target == types.TIMESTAMP else unzoned)
    return (
        f"CASE {when(local)} {zoned} {year} {month} END",
        f"{matches(_ANY_TIME)} AND NOT {matches(f'{local}|{_WITH_A_ZONE}')}",
    )


def _require_a_time(text: str, target: SqlType) -> None:
    """Refuses a literal that could only end the refresh."""
    forms = rf"\d{{4}}(-\d\d?)?|{_DAY}([ T]{_TIME})?|{_WITH_A_ZONE}"
    if target == types.DATE:
        forms += rf"|{_DAY}[ T].*"
    try:
        if not re.fullmatch(forms, text, re.ASCII | re.DOTALL):
            raise ValueError(text)
        year, month, day, *_ = *map(int, re.split("[ T]", text)[0].split("-")), 1, 1
        date(year, month, day)
    except ValueError:
        example = "2030-01-31" if target == types.DATE else "2030-01-31 12:00:00+01:00"
        raise Refusal(f"this is no {target}; write one as '{example}'") from None


def to_string(term: Term) -> Term:
    """Converts a value to its text."""
    source, text = term.type, f"CAST({term} AS VARCHAR)"
    if source.is_decimal and source.scale == source.precision:
        return Term(rf"regexp_replace({text}, '^(-?)\.', '\10.')", types.STRING)
    if source.is_integral or source.is_decimal or source == types.BOOLEAN:
        return Term(text, types.STRING)
    if source.is_time:
        return Term(within_four_digit_years(term, text), types.STRING)
    if source == types.BINARY:
        return Term(f"decode({term})", types.STRING)
    remedy = "; cast it to a decimal first" if source.is_floating else ""
    raise Refusal(f"DuckDB and Spark write {source} as different text{remedy}")


def within_four_digit_years(time: Term, text: str) -> str:
    """Guards the text of a date or a timestamp. The engines write other years differently."""
    too_far = failure("a view cannot write a year before 1 or after 9999 as text")
    return f"(CASE WHEN year({time}) NOT BETWEEN 1 AND 9999 THEN {too_far} ELSE {text} END)"
