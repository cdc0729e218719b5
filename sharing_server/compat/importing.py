"""An import hook that applies the table of released names.

A module that has moved is made up on import, and looks its names up at their new places. One that
has stayed is loaded as usual, and then gains the names that it has lost.
"""

import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from sharing_server.compat.renaming import PACKAGE, warn, with_released_names
from sharing_server.compat.table import RELEASED

_SUCCESSORS = {now.place: now for now in RELEASED.values() if now.place and now.members}
_MODULES = {f"{PACKAGE}.{name.partition(':')[0]}" for name in (*RELEASED, *_SUCCESSORS)}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        if _short(name) in RELEASED:
            return ModuleSpec(name, _MovedModuleLoader())
        if (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _KeptModuleLoader(name, spec.origin)
        return spec


class _MovedModuleLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        short = _short(module.__name__)
        successor = import_module(f"{PACKAGE}.{RELEASED[short].place}")
        names = {*vars(successor), *_names_with_rows(short)}
        vars(module)["__all__"] = sorted(name for name in names if not name.startswith("_"))
        vars(module)["__dir__"] = module.__all__.copy
        vars(module)["__getattr__"] = partial(_moved_name, short)


class _KeptModuleLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        short = _short(module.__name__)
        for name in _names_with_rows(short):
            if (now := RELEASED[f"{short}:{name}"]).place is None:
                setattr(module, name, with_released_names(getattr(module, name), now))
        for place, now in _SUCCESSORS.items():
            if place.startswith(f"{short}:"):  # Methods that have stayed may return this class.
                with_released_names(getattr(module, place.partition(":")[2]), now)
        vars(module)["__getattr__"] = partial(_moved_name, short)


def _moved_name(module: str, name: str) -> Any:
    """A module's `__getattr__`, for a name that it does not have."""
    if now := RELEASED.get(f"{module}:{name}"):
        place, value = now.place, _moved_values()[f"{module}:{name}"]
    elif module in RELEASED and not name.startswith("__"):
        _moved_values()
        place = f"{RELEASED[module].place}:{name}"
        value = resolve_name(f"{PACKAGE}.{place}")
    else:
        raise AttributeError(f"module '{PACKAGE}.{module}' has no attribute '{name}'")
    successor = "scan" if str(place).startswith("compat") else str(place).replace(":", ".")
    warn(f"{PACKAGE}.{module}.{name}", f"{PACKAGE}.{successor}")
    return value


@cache
def _moved_values() -> dict[str, Any]:
    """Gives all moved classes their released names at once, as one's methods return others.

    That waits for the first use of a released name, so a program without any is not affected.
    """
    return {
        name: with_released_names(resolve_name(f"{PACKAGE}.{now.place}"), now)
        for name, now in RELEASED.items()
        if ":" in name and now.place
    }


def _names_with_rows(module: str) -> list[str]:
    return [name.partition(":")[2] for name in RELEASED if name.startswith(f"{module}:")]


def _short(module: str) -> str:
    return module.removeprefix(f"{PACKAGE}.")
