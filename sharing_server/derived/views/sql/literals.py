"""Reads literals as Spark does, from their own text."""

import re
from decimal import Decimal

from sharing_server.derived.views.sql import types
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.terms import Term, integer_term, string_term

NUMBER = re.compile(r"(-?)\s*(\d+\.?\d*|\.\d+)(E[+-]?\d{1,3})?(Y|S|L|F|D|BD)?", re.I | re.A)
_BITS = {types.BYTE: 8, types.SHORT: 16, types.INTEGER: 32, types.LONG: 64}
_INTEGER_TYPES = {
    "": (types.INTEGER, types.LONG),
    "Y": (types.BYTE,),
    "S": (types.SHORT,),
    "L": (types.LONG,),
}
_RAW_STRING = re.compile(r"""[rR](?:'[^']*'|"[^"]*")""")
_STRING = re.compile(r"""'(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.|"")*+\"""", re.S)
_ESCAPE = r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[01][0-7]{2}|.)"
_ESCAPED = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}


def number_term(text: str) -> Term:
    """Reads a number, with any minus sign and any suffix for its type."""
    if not (found := NUMBER.fullmatch(text)):
        raise Refusal("this is not a number")
    sign, digits, exponent, suffix = (part.upper() for part in found.groups(""))
    value = Decimal(f"{sign}{digits}{exponent}")
    if suffix in ("F", "D") or (exponent and not suffix):
        kind = types.FLOAT if suffix == "F" else types.DOUBLE
        if abs(value) > Decimal("3.4028235e38" if suffix == "F" else "1.7976931348623157e308"):
            raise Refusal(f"this is too large for a {kind}")
        return Term(f"CAST('{value}' AS {kind.in_duckdb})", kind)
    if digits.isdigit() and not exponent:
        for kind in _INTEGER_TYPES.get(suffix, ()):
            if -(2 ** (_BITS[kind] - 1)) <= value < 2 ** (_BITS[kind] - 1):
                return integer_term(int(value), kind)
    if suffix not in ("", "BD"):
        raise Refusal("this number does not fit the type of its suffix")
    whole, _, fraction = f"{value.copy_abs():f}".partition(".")
    precision = max(1, len(whole.lstrip("0")) + len(fraction))
    if precision > types.MOST_DIGITS:
        raise Refusal(f"a decimal has at most {types.MOST_DIGITS} digits")
    kind = types.decimal(precision, len(fraction))
    return Term(f"CAST('{value:f}' AS {kind.in_duckdb})", kind, constant=value)


def quoted_string_term(text: str) -> Term:
    """Reads a string from its text, which has the quotes."""
    if _RAW_STRING.fullmatch(text):
        return string_term(text[2:-1])
    if not _STRING.fullmatch(text):
        raise Refusal("write this as one string; join several with ||")
    quote = text[0]
    try:
        value = re.sub(f"{_ESCAPE}|{quote}({quote})", _unescaped, text[1:-1], flags=re.S)
        return string_term(value.encode("utf-16", "surrogatepass").decode("utf-16"))
    except ValueError:
        raise Refusal("an escape in this string stands for no character") from None


def _unescaped(found: re.Match[str]) -> str:
    escape = found[1] or found[2]
    if len(escape) > 1:
        return chr(int(escape, 8) if escape.isdigit() else int(escape[1:], 16))
    return f"\\{escape}" if escape in "%_" else _ESCAPED.get(escape, escape)  # These are LIKE's.
