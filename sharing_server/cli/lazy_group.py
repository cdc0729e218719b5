"""A group of commands that imports a command's code only when that command runs."""

from collections import UserDict
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import click


class _ImportedOnUse(UserDict[str, Any]):
    def __getitem__(self, name: str) -> click.Command:
        command: click.Command = resolve_name(f"sharing_server.cli.{self.data[name]}")
        return command


class LazyGroup(click.Group):
    """A group whose own help needs none of its commands."""

    def __init__(self, *, table: Mapping[str, tuple[str, str]], **options: Any) -> None:
        """Takes a `table` with each command's `module:function` and its summary, by its name."""
        places = _ImportedOnUse({name: place for name, (place, _) in table.items()})
        super().__init__(commands=places, **options)
        self._summaries = {name: summary for name, (_, summary) in table.items()}

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(sorted(self._summaries.items()))
