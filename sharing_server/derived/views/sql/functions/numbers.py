"""Functions of numbers. Logarithms, powers and angles are left out: their last digits differ."""

from functools import partial

from sharing_server.derived.views.sql import types
from sharing_server.derived.views.sql.arithmetic import divide, remainder, require_number
from sharing_server.derived.views.sql.casts import cast
from sharing_server.derived.views.sql.functions.signatures import Function, templated
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.terms import Term, typed
from sharing_server.derived.views.sql.types import BOOLEAN, DOUBLE

_MOST_PLACES = 18


def negative(value: Term) -> Term:
    return Term(f"(-{require_number(value)})", value.type)


def _round(value: Term, places: Term | None = None) -> Term:
    kind = require_number(value).type
    scale = 0 if places is None else places.constant_integer("the number of decimals")
    if not 0 <= scale <= _MOST_PLACES:
        raise Refusal(f"a view rounds to between 0 and {_MOST_PLACES} decimals")
    if kind.is_decimal:
        scale = min(scale, kind.scale)
        return cast(value, types.bounded_decimal(kind.precision - kind.scale + 1 + scale, scale))
    if kind.is_integral:
        return value
    # Spark rounds the number's text, so that 1.005 becomes 1.01. Larger ones have no decimals.
    rounded = cast(cast(value, types.decimal(types.MOST_DIGITS, scale)), kind)
    return Term(f"(CASE WHEN abs({value}) < 1e17 THEN {rounded} ELSE {value} END)", kind)


def _to_whole(function: str, value: Term) -> Term:
    kind = require_number(value).type
    if kind.is_integral:
        return cast(value, types.LONG)
    if kind.is_floating:
        return typed(f"{function}({value})", types.LONG)
    whole = types.bounded_decimal(kind.precision - kind.scale + 1, 0) if kind.scale else kind
    return typed(f"{function}({value})", whole)


_SIGN = templated("CASE WHEN isnan({0}) OR {0} = 0 THEN {0} ELSE sign({0}) END", DOUBLE, DOUBLE)

FUNCTIONS: dict[str, Function] = {
    "abs": lambda value: typed(f"abs({require_number(value)})", value.type),
    "ceil": partial(_to_whole, "ceil"),
    "ceiling": partial(_to_whole, "ceil"),
    "floor": partial(_to_whole, "floor"),
    "isnan": templated("coalesce(isnan({0}), false)", BOOLEAN, DOUBLE),
    "mod": lambda left, right: remainder(left, right),
    "negative": negative,
    "pmod": lambda left, right: remainder(left, right, positive=True),
    "positive": lambda value: Term(require_number(value).sql, value.type),
    "round": _round,
    "sign": _SIGN,
    "signum": _SIGN,
    "sqrt": templated(
        "CASE WHEN {0} < 0 THEN CAST('nan' AS DOUBLE) ELSE sqrt({0}) END", DOUBLE, DOUBLE
    ),
    "try_divide": lambda left, right: divide(left, right, by_zero="NULL"),
}
