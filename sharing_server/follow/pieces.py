"""The file actions of a reply, kept in a temporary database so that any number of them fit."""

import sqlite3
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from sharing_server.follow.definition import Definition, JsonObject

_TABLE = """CREATE TABLE pieces (
    version, id, timestamp, size, partition, is_change_file, actions, PRIMARY KEY (version, id))"""
_INSERT = """INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET actions = actions || ',' || excluded.actions"""
_SELECT = "SELECT version, id, timestamp, size, actions FROM pieces"
_IN_ORDER = "ORDER BY version, partition, id"


@dataclass
class Piece:
    """What one version does to one file. A remove and an add of it mean something only together."""

    version: int
    id: str
    timestamp: int | None
    definition: Definition
    size: int
    actions: list[JsonObject] = field(default_factory=list)

    @property
    def files(self) -> list[tuple[str, JsonObject]]:
        """The kind and the body of each action."""
        return [each for action in self.actions for each in action.items()]

    @property
    def changes(self) -> list[tuple[str, JsonObject]]:
        """The actions that change rows, which a compaction's do not."""
        return [(k, file) for k, file in self.files if k == "cdc" or file.get("dataChange", True)]

    @property
    def fingerprint(self) -> str:
        """A text of what the piece does, without the URLs, which differ between replies."""
        marked = [
            (k, (file.get("deletionVector") or {}).get("cardinality")) for k, file in self.files
        ]
        return f"{self.version} {self.id} {sorted(f'{kind}:{rows or 0}' for kind, rows in marked)}"


class Pieces:
    """The pieces of one reply, in the order of their versions.

    Within one, the files of a partition are together.
    """

    def __init__(self, definitions: Mapping[int, Definition]) -> None:
        """Takes the table's definitions, each under the first version that it holds for."""
        self._definitions = definitions
        # Without a name, SQLite spills to a file that is deleted as soon as it is opened.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute(_TABLE)

    def add(self, version: int, id: str, timestamp: int | None, action: JsonObject) -> None:
        ((kind, file),) = action.items()
        if kind not in ("add", "remove", "cdc") or not isinstance(file["path"], str):
            raise ValueError("it is not a file action")
        partition = orjson.dumps(file.get("partitionValues"), option=orjson.OPT_SORT_KEYS)
        about = (version, id, timestamp, file.get("size") or 0, partition, kind == "cdc")
        self._database.execute(_INSERT, (*about, orjson.dumps(action).decode()))

    def prefer_change_files(self) -> None:
        """Drops the adds and removes of each version that has change files to stand for them."""
        self._database.execute(
            "DELETE FROM pieces WHERE NOT is_change_file "
            "AND version IN (SELECT version FROM pieces WHERE is_change_file)"
        )

    def between(self, first: int, last: int) -> Iterator[Piece]:
        return self._select(f"WHERE version BETWEEN ? AND ? {_IN_ORDER}", first, last)

    def size_between(self, first: int, last: int) -> int:
        return int(self._one("total(size)", "WHERE version BETWEEN ? AND ?", first, last))

    def count_between(self, first: int, last: int) -> int:
        return int(self._one("count(*)", "WHERE version BETWEEN ? AND ?", first, last))

    def find(self, version: int, id: str) -> Piece | None:
        return next(self._select("WHERE version = ? AND id = ?", version, id), None)

    def last_version(self, up_to: int) -> int | None:
        version: int | None = self._one("max(version)", "WHERE version <= ?", up_to)
        return version

    def definition_at(self, version: int) -> Definition:
        return self._definitions[max(since for since in self._definitions if since <= version)]

    def __len__(self) -> int:
        return int(self._one("count(*)"))

    def __iter__(self) -> Iterator[Piece]:
        return self._select(_IN_ORDER)

    def _one(self, what: str, clause: str = "", *values: object) -> Any:
        return self._database.execute(f"SELECT {what} FROM pieces {clause}", values).fetchone()[0]

    def _select(self, clause: str, *values: object) -> Iterator[Piece]:
        for version, id, at, size, actions in self._database.execute(f"{_SELECT} {clause}", values):
            definition = self.definition_at(version)
            yield Piece(version, id, at, definition, size, orjson.loads(f"[{actions}]"))
