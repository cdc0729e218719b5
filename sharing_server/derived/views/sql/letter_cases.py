"""Upper and lower case as Spark has them: by Unicode 16's full rules.

DuckDB maps each letter to one other, whatever stands around it, and lacks the newest pairs.
"""

from collections.abc import Mapping
from functools import cache

_CASED = r"\p{Lu}\p{Ll}\p{Lt}"
_CASE_IGNORABLE = r"\p{Mn}\p{Me}\p{Cf}\p{Lm}\p{Sk}\x27.:\x{b7}\x{387}\x{2018}\x{2019}"
_FINAL_SIGMA = (
    rf"([{_CASED}][{_CASE_IGNORABLE}]*)\x{{3a3}}"
    rf"([{_CASE_IGNORABLE}]*(?:[^{_CASED}{_CASE_IGNORABLE}]|$))"
)
_NEWEST_PAIRS = {
    0xA7DC: 0x19B,
    0xA7CB: 0x264,
    0x1C89: 0x1C8A,
    0xA7CC: 0xA7CD,
    0xA7DA: 0xA7DB,
    **{capital: capital + 0x20 for capital in range(0x10D50, 0x10D66)},
}
_SMALL = {"\u0130": "i\u0307", **{chr(big): chr(small) for big, small in _NEWEST_PAIRS.items()}}


def upper_sql(text: str) -> str:
    return _mapped("upper", text, _capitals())


def lower_sql(text: str) -> str:
    final = rf"regexp_replace({text}, '{_FINAL_SIGMA}', '\1' || chr(962) || '\2', 'g')"
    return _mapped("lower", final, _SMALL)


def lowered(text: str) -> str:
    return text.lower().translate(_NEWEST_PAIRS)


@cache
def _capitals() -> dict[str, str]:
    several = {each: each.upper() for each in map(chr, range(0x10000)) if len(each.upper()) > 1}
    return several | {chr(small): chr(big) for big, small in _NEWEST_PAIRS.items()}


def _mapped(function: str, text: str, exceptions: Mapping[str, str]) -> str:
    """Writes a call of DuckDB's function, or of it letter by letter if a text has an exception."""
    pairs = ", ".join(f"'{letter}': '{other}'" for letter, other in exceptions.items())
    each = f"lambda letter: coalesce((MAP {{{pairs}}})[letter], {function}(letter))"
    by_letter = f"array_to_string(list_transform(string_split({text}, ''), {each}), '')"
    has_one = f"regexp_matches({text}, '[{''.join(exceptions)}]')"
    return f"(CASE WHEN {has_one} THEN {by_letter} ELSE {function}({text}) END)"
