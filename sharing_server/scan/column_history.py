"""Finds the names that a table's columns once bore, so that no rename lifts a policy.

The log knows them until it is cleaned up, and the ledger from then on.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from sharing_server.database.ledger import COLUMN_NAMES, Ledger, LedgerEntry, Remember
from sharing_server.delta.configuration import FormerNames, TableConfiguration
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.delta.table import Table
from sharing_server.policy.column_names import PhysicalPath, all_names

_Bearers = set[tuple[PhysicalPath, str]]
"""Pairs of a column's physical path and a name that it has borne."""

_BYTES_PER_NAME = 300


@dataclass(frozen=True)
class StoredNames:
    """The ledger's part of the history of names, and the way to add to it."""

    ledger: Ledger = field(default_factory=Ledger)
    remember: Remember | None = None


async def with_former_names(
    table: Table, latest: LatestSnapshot, stored: StoredNames
) -> LatestSnapshot:
    """Gives the snapshot with a configuration that has its `former_names`."""

    async def new() -> _History:
        return _History()

    history = await latest.cached(_History, new)
    key = f"{latest.configuration.id} {latest.folder.location}"
    configuration = await history.configuration_with_names(table, latest, stored, key)
    return (
        latest
        if configuration is latest.configuration
        else latest.with_configuration(configuration)
    )


class _History:
    """What one process knows of one table's names."""

    def __init__(self) -> None:
        self._bearers: _Bearers = set()
        self._before_any_policy: _Bearers | None = None
        self._version = 0
        self._stored: object = None
        self._latest_pair: tuple[TableConfiguration, TableConfiguration] | None = None
        """The latest configuration as it is logged, and with its former names."""
        self._reading = asyncio.Lock()

    async def configuration_with_names(
        self, table: Table, latest: LatestSnapshot, stored: StoredNames, key: str
    ) -> TableConfiguration:
        """Gives the latest configuration with its former names, and stores any new names."""
        value, logged = stored.ledger.get(COLUMN_NAMES, key), latest.configuration
        async with self._reading:
            if not (self._latest_pair and self._latest_pair[0] is logged and value is self._stored):
                self._bearers |= await self._in_the_log(table, latest)
                if self._before_any_policy is None:
                    self._before_any_policy = self._bearers - _bearers_in([logged])
                if self._merged(value) != value and stored.remember:
                    await stored.remember(lambda ledger: [self._entry(ledger, key)])
                self._latest_pair, self._stored = (logged, self._with_names(logged)), value
            self._version = max(latest.version, self._version)
            return self._latest_pair[1]

    async def _in_the_log(self, table: Table, latest: LatestSnapshot) -> _Bearers:
        first = min(self._version, latest.version)
        listed = await table.history(latest, first, latest.version)
        earlier = await listed.configurations_between(first, latest.version)
        return _bearers_in([*earlier, latest.configuration])

    def _merged(self, value: Any) -> dict[str, list[list[str]]]:
        """Takes in what the ledger has, and gives what it should have."""
        if value:
            self._bearers |= _parsed(value["all"])
            self._before_any_policy = _parsed(value["beforeAnyPolicy"])
        before = self._before_any_policy or set()
        return {"all": _listed(self._bearers), "beforeAnyPolicy": _listed(before)}

    def _entry(self, ledger: Ledger, key: str) -> LedgerEntry:
        return LedgerEntry(COLUMN_NAMES, key, self._merged(ledger.get(COLUMN_NAMES, key)))

    def _with_names(self, logged: TableConfiguration) -> TableConfiguration:
        former = self._bearers - _bearers_in([logged])
        names = FormerNames(_by_path(former), _by_path(former - (self._before_any_policy or set())))
        if (
            self._latest_pair
            and self._latest_pair[0] is logged
            and self._latest_pair[1].former_names == names
        ):
            return self._latest_pair[1]  # Much is cached under a configuration's identity.
        return logged.with_former_names(names) if former else logged

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_NAME * len(self._bearers)

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


def _bearers_in(configurations: Iterable[TableConfiguration]) -> _Bearers:
    return {
        (column.physical_path, name.lower())
        for configuration in configurations
        for name, column in all_names(configuration.schema.columns)
    }


def _by_path(bearers: _Bearers) -> dict[PhysicalPath, frozenset[str]]:
    names: dict[PhysicalPath, frozenset[str]] = {}
    for path, name in bearers:
        names[path] = names.get(path, frozenset()) | {name}
    return names


def _listed(bearers: _Bearers) -> list[list[str]]:
    return [[name, *path] for path, name in sorted(bearers)]


def _parsed(listed: list[list[str]]) -> _Bearers:
    return {(tuple(path), name) for name, *path in listed}
