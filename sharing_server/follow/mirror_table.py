"""The local Delta table of a mirror.

Each commit holds both the rows and the source version that they bring it to, so whenever the
process dies, a change is either applied and known to be, or neither.
"""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from hashlib import sha256
from pathlib import Path
from typing import Self
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable, Schema
from deltalake.transaction import (
    AddAction,
    CommitProperties,
    RemoveAction,
    Transaction,
    create_table_with_add_actions,
)
from filelock import FileLock, Timeout

from sharing_server.errors import FollowError
from sharing_server.follow.kernel import CHANGE_TYPE
from sharing_server.follow.remote import Refused
from sharing_server.follow.replies import Definition
from sharing_server.follow.row_bag import RowBag

_APPLICATION = "sharing-server.follow.v1"
_LOCK = "_follow.lock"
_MOST_REMOVED_ROWS = 1_000_000
_SMALL_FILE_BYTES = 1 << 20
_MOST_SMALL_FILES = 32


@dataclass(frozen=True)
class Source:
    """What a mirror is a copy of. All numbers, which is what Delta keeps for an application."""

    version: int
    table: int
    layout: int

    @classmethod
    def of(cls, definition: Definition, version: int) -> Self:
        digests = (sha256(text.encode()).digest() for text in (definition.id, definition.layout))
        return cls(version, *(int.from_bytes(digest[:7]) for digest in digests))


class MirrorTable:
    """Writes the Delta table of a mirror, which one process at a time may do."""

    def __init__(self, root: Path, name: str) -> None:
        self._root = root.expanduser().absolute()
        self._name = name.lower()
        self._root.mkdir(parents=True, exist_ok=True)
        is_ours = (self._root / _LOCK).exists() or not any(self._root.iterdir())
        if not (self.source() if self._exists() else is_ours):
            raise FollowError(
                f"{root} holds something other than a mirror of {name}. Use a new folder."
            )
        try:
            self._lock = FileLock(self._root / _LOCK, preserve_lock_file=True).acquire(timeout=0)
        except Timeout:
            raise FollowError(f"Another process is keeping the mirror in {root}.") from None

    def source(self) -> Source | None:
        if not self._exists():
            return None
        table = DeltaTable(self._root)
        saved = [table.transaction_version(self._key(field.name)) for field in fields(Source)]
        numbers = [number for number in saved if number is not None]
        return Source(*numbers) if numbers == saved else None

    def replace(self, source: Source, definition: Definition, rows: Iterable[pa.Table]) -> None:
        schema, held = Schema.from_json(definition.plain_schema), self.source()
        added = [self._add(self._write(_conformed(some, schema))) for some in rows if len(some)]
        note = self._note(source)
        if held and held.layout == source.layout:
            table, actions = DeltaTable(self._root), list[AddAction | RemoveAction](added)
            table.create_write_transaction(actions, "overwrite", schema, commit_properties=note)
        else:
            create_table_with_add_actions(
                str(self._root), schema, added, "overwrite", commit_properties=note
            )

    def apply(self, source: Source, definition: Definition, changes: Iterable[pa.Table]) -> None:
        """Raises Refused, having changed nothing, if a snapshot is needed instead."""
        table, schema = DeltaTable(self._root), Schema.from_json(definition.plain_schema)
        old = [self._root / path for path in pa.table(table.get_add_actions())["path"].to_pylist()]
        written: list[Path] = []
        try:
            removed = self._stage(changes, schema, written)
            files = self._merged(self._without(removed, [*written, *old], written), written)
        except BaseException:
            for path in written:
                path.unlink()
            raise
        for path in set(written) - files:
            path.unlink()
        actions: list[AddAction | RemoveAction] = [
            *map(self._add, files - set(old)),
            *map(self._remove, set(old) - files),
        ]
        table.create_write_transaction(
            actions, "append", schema, commit_properties=self._note(source)
        )

    def _stage(self, changes: Iterable[pa.Table], schema: Schema, written: list[Path]) -> RowBag:
        """Writes the rows that arrive, and gives those that leave."""
        removed = [pa.schema(schema.to_arrow()).empty_table()]
        for rows in changes:
            arrives = pc.is_in(rows[CHANGE_TYPE], pa.array(["insert", "update_postimage"]))
            rows = _conformed(rows, schema)
            if pc.any(arrives).as_py():
                written.append(self._write(rows.filter(arrives)))
            removed.append(rows.filter(pc.invert(arrives)))
            if sum(map(len, removed)) > _MOST_REMOVED_ROWS:
                raise Refused("So many rows were removed that a snapshot is quicker.")
        return RowBag(pa.concat_tables(removed))

    def _without(self, removed: RowBag, files: list[Path], written: list[Path]) -> set[Path]:
        kept = set(files)
        for path in files:
            if (rest := removed.take_from(path)) is not None:
                kept.remove(path)
                if len(rest):
                    written.append(self._write(rest))
                    kept.add(written[-1])
        if removed:
            raise Refused("The changes delete rows that the mirror does not have.")
        return kept

    def _merged(self, files: set[Path], written: list[Path]) -> set[Path]:
        small = {path for path in files if path.stat().st_size < _SMALL_FILE_BYTES}
        if len(small) <= _MOST_SMALL_FILES:
            return files
        some = sorted(small)[: 4 * _MOST_SMALL_FILES]
        tables = [pq.read_table(path, partitioning=None) for path in some]
        written.append(self._write(pa.concat_tables(t.cast(tables[0].schema) for t in tables)))
        return files.difference(some) | {written[-1]}

    def _write(self, rows: pa.Table) -> Path:
        path = self._root / f"{uuid4()}.parquet"
        pq.write_table(rows, path)
        return path

    def _add(self, path: Path) -> AddAction:
        stats = json.dumps({"numRecords": pq.read_metadata(path).num_rows})
        return AddAction(path.name, path.stat().st_size, {}, _now(), True, stats)

    def _remove(self, path: Path) -> RemoveAction:
        return RemoveAction(path.name, True, _now(), size=path.stat().st_size, partition_values={})

    def _note(self, source: Source) -> CommitProperties:
        return CommitProperties(
            custom_metadata={"sourceTable": self._name, "sourceVersion": source.version},
            app_transactions=[Transaction(self._key(k), v) for k, v in asdict(source).items()],
        )

    def _key(self, name: str) -> str:
        return f"{_APPLICATION}/{self._name}/{name}"

    def _exists(self) -> bool:
        return any(self._root.glob("_delta_log/*.json"))


def _conformed(rows: pa.Table, schema: Schema) -> pa.Table:
    wanted = pa.schema(schema.to_arrow())
    return rows.select(wanted.names).cast(wanted)


def _now() -> int:
    return int(time.time() * 1000)
