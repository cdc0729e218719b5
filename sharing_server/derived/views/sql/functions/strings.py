"""Functions of strings. Both engines count in code points."""

import re
from functools import partial

from sharing_server.derived.views.sql import letter_cases
from sharing_server.derived.views.sql.casts import cast, implicitly
from sharing_server.derived.views.sql.functions.signatures import Function, templated
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.patterns import like_expression, regular_expression
from sharing_server.derived.views.sql.terms import Term, failure, string_sql, string_term, typed
from sharing_server.derived.views.sql.types import BINARY, BOOLEAN, INTEGER, LONG, STRING

_SPACE = string_term(" ")


def _text(term: Term) -> Term:
    if term.type == BINARY:
        raise Refusal("a view has this function only for strings; add a CAST")
    return implicitly(term, STRING)


def _count(term: Term) -> Term:
    return cast(implicitly(term, INTEGER), LONG)


def concat(first: Term, *others: Term) -> Term:
    return Term(f"({' || '.join(_text(term).sql for term in (first, *others))})", STRING)


def _concat_ws(separator: Term, first: Term, *others: Term) -> Term:
    texts = ", ".join(_text(term).sql for term in (separator, first, *others))
    return Term(f"concat_ws({texts})", STRING)


def substring(text: Term, position: Term, length: Term | None = None) -> Term:
    text, start = _text(text), _count(position)
    size = "2147483647" if length is None else _count(length).sql
    if isinstance(position.constant, int) and position.constant > 0:
        size = f"CASE WHEN {size} < 0 THEN 0 ELSE {size} END"
        return Term(f"substring({text}, {start}, {size})", STRING)
    # A negative position counts from the end, and what lies before the start counts as well.
    offset = (
        f"(CASE WHEN {start} < 0 THEN length({text}) + {start} ELSE {start} - sign({start}) END)"
    )
    size = f"({size} + least({offset}, 0))"
    first = f"CASE WHEN {offset} < 0 THEN 1 ELSE {offset} + 1 END"
    return Term(f"substring({text}, {first}, CASE WHEN {size} < 0 THEN 0 ELSE {size} END)", STRING)


def _end(function: str, text: Term, length: Term) -> Term:
    size = _count(length)
    return Term(f"{function}({_text(text)}, CASE WHEN {size} < 0 THEN 0 ELSE {size} END)", STRING)


def trim(function: str, text: Term, characters: Term = _SPACE) -> Term:
    return Term(f"{function}({_text(text)}, {_text(characters)})", STRING)


def _pad(function: str, text: Term, length: Term, padding: Term = _SPACE) -> Term:
    text, size, padding = _text(text), _count(length), _text(padding)
    return typed(
        f"CASE WHEN {padding} = '' THEN {_end('left', text, length)} "
        f"ELSE {function}({text}, CAST({size} AS INTEGER), {padding}) END",
        STRING,
    )


def position_of(part: Term, text: Term) -> Term:
    return typed(f"instr({_text(text)}, {_text(part)})", INTEGER)


def _replace(text: Term, old: Term, new: Term | None = None) -> Term:
    return Term(f"replace({_text(text)}, {_text(old)}, {_text(new or string_term(''))})", STRING)


def _split_part(text: Term, separator: Term, number: Term) -> Term:
    if not (separator.constant_text("the separator") and number.constant_integer("the part")):
        raise Refusal("the separator cannot be empty, and parts are counted from 1 or from -1")
    text = _text(text)
    part = f"split_part({text}, {separator}, {number})"
    return Term(f"(CASE WHEN {text} IS NOT NULL THEN {part} END)", STRING)


def _length(value: Term) -> Term:
    sql = f"octet_length({value})" if value.type == BINARY else f"length({_text(value)})"
    return typed(sql, INTEGER)


def _upper(text: Term) -> Term:
    return Term(letter_cases.upper_sql(_text(text).sql), STRING)


def _lower(text: Term) -> Term:
    return Term(letter_cases.lower_sql(_text(text).sql), STRING)


def _digest(function: str, value: Term) -> Term:
    if value.type not in (STRING, BINARY):
        raise Refusal(f"a digest is of a string or binary, and not of {value.type}; add a CAST")
    return Term(f"{function}({value})", STRING)


def _sha2(value: Term, bits: Term) -> Term:
    if bits.constant_integer("the number of bits") not in (0, 256):
        raise Refusal("a view has sha2 only with 256 bits")
    return _digest("sha256", value)


def like(text: Term, pattern: Term, escape: str = "\\", *, any_case: bool = False) -> Term:
    written = pattern.constant_text("a pattern")
    if any_case:
        text, written = _lower(text), letter_cases.lowered(written)
    if len(escape) != 1:
        raise Refusal("the escape must be one character")
    if escape not in written and "_" not in written:
        return Term(f"({_text(text)} LIKE {string_sql(written)})", BOOLEAN)
    expression = string_sql(like_expression(written, escape))
    return Term(f"regexp_full_match({_text(text)}, {expression})", BOOLEAN)


def rlike(text: Term, pattern: Term) -> Term:
    expression = regular_expression(pattern.constant_text("a pattern"))
    return Term(f"regexp_matches({_text(text)}, {string_sql(expression.text)})", BOOLEAN)


def _regexp_extract(text: Term, pattern: Term, group: Term | None = None) -> Term:
    expression = regular_expression(pattern.constant_text("a pattern"))
    number = 1 if group is None else group.constant_integer("the group")
    if not 0 <= number <= min(9, expression.groups):
        raise Refusal(f"the pattern has no group {number} that a view can extract")
    if number == 0 and expression.has_end:
        raise Refusal("put what comes before the $ into a group, and extract that")
    return Term(f"regexp_extract({_text(text)}, {string_sql(expression.text)}, {number})", STRING)


def _regexp_replace(text: Term, pattern: Term, replacement: Term) -> Term:
    expression = regular_expression(pattern.constant_text("a pattern"))
    written = replacement.constant_text("the replacement")
    if expression.may_match_nothing:
        raise Refusal("a view cannot replace by a pattern that matches an empty string")
    groups = re.findall(r"\$(\d*)", written)
    if "\\" in written or any(len(each) != 1 or int(each) > expression.groups for each in groups):
        raise Refusal("a view's replacement has no backslash, and $ only for a group up to $9")
    text, new = _text(text), string_sql(written.replace("$", "\\"))
    sql = f"regexp_replace({text}, {string_sql(expression.text)}, {new}, 'g')"
    if expression.has_end:
        is_broken = rf"regexp_matches({text}, '[\n\r\x{{85}}\x{{2028}}\x{{2029}}]$')"
        unsure = failure("a view cannot replace by a pattern with $ before a last line break")
        sql = f"(CASE WHEN {is_broken} THEN {unsure} ELSE {sql} END)"
    return Term(sql, STRING)


FUNCTIONS: dict[str, Function] = {
    "btrim": partial(trim, "trim"),
    "char_length": _length,
    "character_length": _length,
    "concat": concat,
    "concat_ws": _concat_ws,
    "contains": templated("contains({0}, {1})", BOOLEAN, STRING, STRING),
    "endswith": templated("ends_with({0}, {1})", BOOLEAN, STRING, STRING),
    "instr": lambda text, part: position_of(part, text),
    "lcase": _lower,
    "left": partial(_end, "left"),
    "len": _length,
    "length": _length,
    "locate": position_of,
    "lower": _lower,
    "lpad": partial(_pad, "lpad"),
    "ltrim": lambda text: trim("ltrim", text),
    "md5": partial(_digest, "md5"),
    "octet_length": templated("strlen({0})", INTEGER, STRING),
    "regexp_extract": _regexp_extract,
    "regexp_like": rlike,
    "regexp_replace": _regexp_replace,
    "repeat": templated("repeat({0}, {1})", STRING, STRING, INTEGER),
    "replace": _replace,
    "reverse": lambda text: Term(
        f"array_to_string(list_reverse(string_split({_text(text)}, '')), '')", STRING
    ),
    "right": partial(_end, "right"),
    "rpad": partial(_pad, "rpad"),
    "rtrim": lambda text: trim("rtrim", text),
    "sha1": partial(_digest, "sha1"),
    "sha2": _sha2,
    "split_part": _split_part,
    "startswith": templated("starts_with({0}, {1})", BOOLEAN, STRING, STRING),
    "ucase": _upper,
    "upper": _upper,
}
