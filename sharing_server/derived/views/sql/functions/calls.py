"""Finds a function by its name, and says why one is missing."""

import inspect
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any, NoReturn

from sharing_server.derived.views.sql import types
from sharing_server.derived.views.sql.casts import cast
from sharing_server.derived.views.sql.functions import choices, nested, numbers, strings, times
from sharing_server.derived.views.sql.functions.signatures import Function
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.terms import Term


def _cast_to(kind: types.SqlType) -> Function:
    return lambda value: cast(value, kind)


_CASTS = {
    "bigint": types.LONG,
    "boolean": types.BOOLEAN,
    "date": types.DATE,
    "double": types.DOUBLE,
    "int": types.INTEGER,
    "string": types.STRING,
    "timestamp": types.TIMESTAMP,
}
FUNCTIONS: dict[str, Function] = {
    **choices.FUNCTIONS,
    **nested.FUNCTIONS,
    **numbers.FUNCTIONS,
    **strings.FUNCTIONS,
    **times.FUNCTIONS,
    **{name: _cast_to(kind) for name, kind in _CASTS.items()},
}
_REASONS = {
    "is random, so every refresh would give other rows": (
        "rand random randn randstr uniform uuid shuffle monotonically_increasing_id"
    ),
    "changes all the time, so every refresh would give other rows; use current_date": (
        "now current_timestamp localtimestamp current_time unix_timestamp"
    ),
    "depends on who runs it, and a view is the same for all; use a rowFilter": (
        "current_user session_user user"
    ),
    "depends on the order of rows; use min, max, min_by or max_by": (
        "first last first_value last_value any_value mode"
    ),
    "depends on the order of rows; use array_join(sort_array(collect_list(…)), ', ')": (
        "listagg string_agg"
    ),
    "depends on the order of rows in its last digits; build it from sum and count": (
        "stddev stddev_pop stddev_samp std variance var_pop var_samp corr covar_pop covar_samp"
    ),
    "has other last digits in DuckDB than in Spark": (
        "exp ln log log2 log10 pow power cbrt sin cos tan asin acos atan atan2"
    ),
}


def refuse_function(name: str, others: Collection[str] = ()) -> NoReturn:
    """Refuses a function that views lack. `others` are names to suggest beside FUNCTIONS."""
    for reason, names in _REASONS.items():
        if name in names.split():
            raise Refusal(f"{name} {reason}")
    similar = get_close_matches(name, [*FUNCTIONS, *others], 1, 0.8)
    remedy = f"did you mean {similar[0]}?" if similar else "docs/views.md lists those that are"
    raise Refusal(f"{name} is not among the functions known to give Spark's values; {remedy}")


def call(function: Function, name: str, arguments: Sequence[Any]) -> Term:
    """Calls a function, or refuses the number of its arguments."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise Refusal(f"a view has no {name} with this number of arguments") from None
    return function(*arguments)
