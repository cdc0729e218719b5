"""Turns LIKE's patterns, and those of Java's regular expressions that RE2 shares, into RE2's."""

import re
from dataclasses import dataclass

from sharing_server.derived.views.sql.parsing import Refusal

_LINE_ENDS = r"\n\r\x{85}\x{2028}\x{2029}"
_SPACES = r" \t\n\x0B\f\r"
_ESCAPE = r"\\[dDwWtnrf]|\\[!-/:-@\[-`{-~ ]"
_MEMBER = rf"(?:{_ESCAPE}|\\s|(?!&&)[^\\\[\]])"
_REPEAT = r"(?:[*+?]|\{\d{1,3}(?:,\d{0,3})?\})\??"
_PART = re.compile(
    rf"(?P<set>\[\^?+{_MEMBER}+\])|(?P<repeat>{_REPEAT}(?![*+?{{]))|{_ESCAPE}|\\[sS]"
    r"|\(\?:|\((?!\?)|[^\\\[{(*+?]"
)
_IN_RE2 = {".": f"[^{_LINE_ENDS}]", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}
_END = rf"(?:\r\n|[{_LINE_ENDS}])?\z"  # Java's $ also matches before a last line break.


@dataclass(frozen=True)
class RegularExpression:
    """A pattern in RE2's syntax."""

    text: str
    groups: int
    may_match_nothing: bool
    """Whether a match may be empty. The engines then go on from different places."""
    has_end: bool
    """Whether it has a $. Its matches then include a last line break, which Java's do not."""


def regular_expression(java: str) -> RegularExpression:
    """Translates a pattern of Java's, or refuses it."""
    parts, position, depth, has_end = [], 0, 0, False
    while position < len(java):
        if not (found := _PART.match(java, position)):
            raise Refusal(
                f"a view's regular expressions cannot have `{java[position : position + 3]}`; "
                r"use characters, sets, groups, |, ^, $, repeats, \d, \s and \w"
            )
        part, position = found[0], found.end()
        depth += part.startswith("(") - (part == ")")
        if part == "$":
            if depth or java[position : position + 1] not in ("", "|"):
                raise Refusal("a view's regular expressions can have $ only at an end")
            part, has_end = _END, True
        elif found["set"]:
            part = re.sub(r"\\.", lambda each: _SPACES if each[0] == r"\s" else each[0], part)
        parts.append(_IN_RE2.get(part, part))
    try:
        compiled = re.compile(java)
    except (re.error, RecursionError) as error:
        raise Refusal(f"this is not a regular expression: {error}") from None
    return RegularExpression("".join(parts), compiled.groups, bool(compiled.match("")), has_end)


def like_expression(pattern: str, escape: str) -> str:
    """Gives the regular expression that matches a whole string if a pattern of LIKE does."""
    parts, characters = ["(?s)"], iter(pattern)
    for character in characters:
        if character == escape:
            if (character := next(characters, "")) not in ("%", "_", escape):
                raise Refusal(f"in a pattern, {escape} must come before %, _ or itself")
        elif character in "%_":
            parts.append(".*" if character == "%" else ".")
            continue
        parts.append(character if character.isalnum() else rf"\x{{{ord(character):x}}}")
    return "".join(parts)
