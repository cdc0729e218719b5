"""Makes today's functions and classes answer to released names of arguments and attributes."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from pkgutil import resolve_name
from typing import Any

from sharing_server.compat.table import Now

PACKAGE = "sharing_server"


def warn(old: str, new: str) -> None:
    """Blames the caller of whatever calls this."""
    warnings.warn(f"{old} is deprecated; use {new}.", DeprecationWarning, stacklevel=3)


def with_released_names(value: Any, now: Now) -> Any:
    """A class is changed in place, so that its instances from anywhere have the old names too."""
    if not inspect.isclass(value):
        return _with_arguments(value, now.arguments) if now.arguments else value
    for name, member in list(vars(value).items()):
        if name == "__init__" or not name.startswith("_"):
            if isinstance(member, classmethod):
                setattr(value, name, classmethod(_with_arguments(member.__func__, now.arguments)))
            elif inspect.isfunction(member):
                setattr(value, name, _with_arguments(member, now.arguments))
    for old, new in now.members.items():
        setattr(value, old, _Alias(f"{value.__name__}.{old}", new))
    return value


def _with_arguments(function: Callable[..., Any], renamed: Mapping[str, str]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    released = {new: old for old, new in renamed.items() if new in signature.parameters}
    if not released:
        return function

    @wraps(function)
    def translating(*arguments: Any, **keywords: Any) -> Any:
        for new, old in released.items() if keywords else ():
            if old in keywords:
                warn(f"The argument {old} of {function.__qualname__}", new)
                keywords[new] = keywords.pop(old)
        return function(*arguments, **keywords)

    parameters = [
        p.replace(name=released.get(p.name, p.name)) for p in signature.parameters.values()
    ]
    vars(translating)["__signature__"] = signature.replace(parameters=parameters)
    return translating


class _Alias:
    """A released attribute of a class, which leads to another attribute or to an adapter."""

    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old, new

    def __get__(self, instance: Any, owner: type) -> Any:
        if ":" in self._new:
            if instance is not None:
                warn(self._old, f"{PACKAGE}.scan")
            return resolve_name(f"{PACKAGE}.{self._new}").__get__(instance, owner)
        if instance is None:
            return getattr(owner, self._new, self)
        warn(self._old, self._new)
        return getattr(instance, self._new)

    def __set__(self, instance: Any, value: Any) -> None:
        warn(self._old, self._new)
        setattr(instance, self._new, value)
