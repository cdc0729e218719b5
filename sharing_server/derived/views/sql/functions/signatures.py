"""Ways to declare a function."""

from collections.abc import Callable

from sharing_server.derived.views.sql.casts import implicitly
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.terms import Term, typed
from sharing_server.derived.views.sql.types import SqlType

Function = Callable[..., Term]
"""Translates a call from its arguments. Its own signature says how many there may be."""


def templated(template: str, result: SqlType, *parameters: SqlType) -> Function:
    """Declares a function whose arguments, in the types of its parameters, fill a template."""

    def function(*arguments: Term) -> Term:
        if len(arguments) != len(parameters):
            raise Refusal(f"a view has this function with {len(parameters)} argument(s)")
        return typed(template.format(*map(implicitly, arguments, parameters)), result)

    return function
