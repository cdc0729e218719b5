"""Reads literals, partition values and statistics, which are all text, in a column's type."""

import re
from datetime import date, datetime
from decimal import Decimal, InvalidOperation

Value = int | float | Decimal | bool | str | date | datetime

INTEGERS = frozenset({"byte", "short", "integer", "long"})
FLOATS = frozenset({"float", "double"})
NUMBERS = INTEGERS | FLOATS | {"decimal"}
TIMESTAMPS = frozenset({"timestamp", "timestamp_ntz"})
ORDERED = NUMBERS | TIMESTAMPS | {"boolean", "string", "date"}

_MOST_DIGITS = 38

# Python also takes underscores, other scripts' digits and week dates, which no engine means.
_NUMBER = re.compile(r"[+-]?((\d++(\.\d*+)?|\.\d++)([eE][+-]?\d+)?|Infinity|inf)|NaN", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


def parse_value(text: str, type: str) -> Value:
    """Reads text as a value of a type. Raises ValueError unless it plainly is one."""
    if type == "string":
        return text
    if type == "boolean" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if type == "date" and _DATE.fullmatch(text):
        return date.fromisoformat(text)
    if type in TIMESTAMPS and _DATE.match(text):
        return datetime.fromisoformat(text)
    if type in NUMBERS and _NUMBER.fullmatch(text):
        try:
            number = int(text) if type in INTEGERS else Decimal(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a valid {type}") from None
        except InvalidOperation:
            raise ValueError(f"{text!r} is out of range") from None
        if type in INTEGERS and not -(2**63) <= number < 2**63:
            raise ValueError(f"{text!r} is out of range")
        if type == "decimal" and not _is_decimal(Decimal(number)):
            raise ValueError(f"{text!r} is out of range")
        return float(number) if type in FLOATS else number
    raise ValueError(f"{text!r} is not a valid {type}")


def _is_decimal(number: Decimal) -> bool:
    return number.is_finite() and abs(number.adjusted()) <= _MOST_DIGITS
