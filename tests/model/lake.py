"""Tables in which every cell has a value of its own, so that any byte of one can be traced."""

import re
import time
from dataclasses import dataclass, field

from tests.support.logs import CHANGE_FEED, Log, mapped, masked, metadata, protocol, remove

TENANTS = ("t1", "t2")
CELL = re.compile(rb"cell-[a-z]-\d+-\d+")
_TENANT_COLUMN = 2


@dataclass
class Version:
    columns: dict[int, str]
    """The name of each physical column."""
    rows: dict[int, str]
    """The tenant of each row."""


@dataclass
class _File:
    action: dict
    rows: list[int]
    deleted: list[int] = field(default_factory=list)


class Table:
    """Has the columns id, tenant, name and ssn at first, and a row of each tenant."""

    def __init__(self, root):
        self.name, self.location = root.name, str(root)
        self.columns, self._rows = dict(enumerate(("id", "tenant", "name", "ssn"), 1)), {}
        self._last_column, self._files, self._cells = 4, [], set()
        self._log = Log(root, protocol("deletionVectors", "columnMapping"), self._metadata())
        self.versions = [Version(dict(self.columns), {})]
        self.append()

    def append(self):
        first = sum(len(file.rows) for file in self._files)
        rows = dict(enumerate(TENANTS * 2, first))
        values = {f"col-{c}": [self._cell(row, c) for row in rows] for c in self.columns}
        self._cells.update(*(values[f"col-{c}"] for c in self.columns if c != _TENANT_COLUMN))
        values[f"col-{_TENANT_COLUMN}"] = [*rows.values()]
        self._files.append(_File(self._log.data(f"{first}.parquet", **values), [*rows]))
        self._rows |= rows
        self._commit(self._files[-1].action)

    def delete_a_row(self):
        if self._rows:
            del self._rows[row := min(self._rows)]
            file = next(file for file in self._files if row in file.rows)
            file.deleted.append(file.rows.index(row))
            removal, file.action = (
                remove(file.action),
                masked(file.action, self._log.vector(file.deleted)),
            )
            self._commit(removal, file.action)

    def add_column(self, name=None):
        self._last_column += 1
        self.columns[self._last_column] = name or f"extra{self._last_column}"
        self._commit(self._metadata())
        self.append()

    def drop_column(self):
        if (last := max(self.columns)) > 3:
            del self.columns[last]
            self._commit(self._metadata())

    def rename_ssn(self):
        """Or, if there is none, adds a new column of that name."""
        if column := next((c for c, name in self.columns.items() if name == "ssn"), None):
            self.columns[column] = f"was{column}"
            self._commit(self._metadata())
        else:
            self.add_column("ssn")

    def replace_ssn(self):
        self.rename_ssn()
        self.rename_ssn()

    def ever_named(self, name):
        return {c for version in self.versions for c, its in version.columns.items() if its == name}

    def cells(self, rows, columns):
        return {self._cell(row, column) for row in rows for column in columns} & self._cells

    def _cell(self, row, column):
        return f"cell-{self.name}-{row}-{column}"

    def _metadata(self):
        mapping = {"delta.columnMapping.mode": "name"}
        mapping["delta.columnMapping.maxColumnId"] = str(self._last_column)
        fields = (mapped(name, "string", column) for column, name in self.columns.items())
        return metadata(*fields, configuration=CHANGE_FEED | mapping, id=f"id-{self.name}")

    def _commit(self, *actions):
        self._log.commit(*actions, at_ms=time.time_ns() // 1_000_000)
        self.versions.append(Version(dict(self.columns), dict(self._rows)))
