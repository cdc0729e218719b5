"""A view's columns, key and partitions, and the rules for naming them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import orjson

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.derived.commits import TableShape
from sharing_server.derived.views.sql.types import SqlType, struct_of, type_of
from sharing_server.errors import ConfigError
from sharing_server.shares.view_locations import ViewDefinition

_PARTITION_KINDS = ("string", "byte", "short", "integer", "long", "date", "boolean")


@dataclass(frozen=True)
class ViewLayout:
    """How a view's rows are stored. Columns are given by their positions."""

    result: SqlType
    key: tuple[int, ...] = ()
    partitions: tuple[int, ...] = ()

    @classmethod
    def of(cls, view: ViewDefinition, result: SqlType) -> Self:
        """Finds a view's key and partitions among the columns of its SQL, or raises ConfigError."""
        partitions = _positions(view.partition_by, result, "partitionBy")
        for name, kind in (result.parts[position] for position in partitions):
            if kind.kind not in _PARTITION_KINDS:
                reason = f"{name} is {kind}; use strings, whole numbers, dates or booleans"
                raise _mistake("partitionBy", reason)
        if len(partitions) == len(result.parts):
            raise _mistake("partitionBy", "at least one column must be left for the files")
        return cls(result, _positions(view.key, result, "key"), partitions)

    @classmethod
    def stored_in(cls, table: TableConfiguration) -> Self:
        """Gives the layout of a version's files."""
        columns = table.schema.columns
        result = struct_of((each.name, kind) for each in columns if (kind := type_of(each)))
        return cls(result, partitions=tuple(map(columns.index, table.partition_columns)))

    @cached_property
    def columns(self) -> Sequence[Column]:
        return Schema(orjson.dumps(self.result.in_delta).decode(), mapped=False).columns

    @property
    def shape(self) -> TableShape:
        return TableShape(
            self.result.in_delta, [self.columns[each].name for each in self.partitions]
        )


def _positions(names: Sequence[str], result: SqlType, key: str) -> tuple[int, ...]:
    known = [name.lower() for name, _ in result.parts]
    for name in names:
        if name.lower() not in known:
            columns = ", ".join(name for name, _ in result.parts)
            raise _mistake(key, f"the SQL gives no column {name}; it gives {columns}")
    return tuple(known.index(name.lower()) for name in names)


def _mistake(key: str, reason: str) -> ConfigError:
    return ConfigError(f"view.{key}: {reason}", at=("view", key))
