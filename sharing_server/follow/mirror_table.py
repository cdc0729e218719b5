"""The Delta table of a mirror.

Each commit holds both the rows and the source version that they bring it to, so whenever the
process dies, a change is either applied and known to be, or neither.
"""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable, Schema
from deltalake.transaction import (
    AddAction,
    CommitProperties,
    RemoveAction,
    Transaction,
    create_table_with_add_actions,
)

from sharing_server.errors import FollowError
from sharing_server.follow.definition import Definition
from sharing_server.follow.faults import Refused
from sharing_server.follow.mirror_changes import files_after, files_with_nan_rewritten
from sharing_server.follow.mirror_files import MirrorFile, MirrorFiles
from sharing_server.follow.mirror_schema import MirrorSchema, partition_text
from sharing_server.follow.mirror_store import MirrorStore
from sharing_server.follow.rollbacks import Mark
from sharing_server.follow.windows import WindowRoute
from sharing_server.rows.faults import FileFault
from sharing_server.writing.statistics import statistics_properties

MirrorRows = Iterable[pa.Table | pa.RecordBatch]

_APPLICATION = "sharing-server.follow.v1"
_NUMBERS = (
    "version",
    "table",
    "layout",
    "partitioning",
    "markRoute",
    "markFirst",
    "markDigest",
    "windowDay",
)
# The last source version at which no footer hid a NaN. Earlier releases leave it behind.
_MENDED_VERSION = "mendedVersion"


@dataclass(frozen=True)
class MirrorSource:
    """What a mirror is a copy of. All numbers, which is what Delta keeps for an application."""

    version: int
    table: int
    layout: int
    partitioning: int | None = None
    """A digest of the partition columns.

    A mirror that stores none has no partitions, and stays so.
    """
    mark: Mark | None = None
    window_date: date | None = None
    """The date that the table's window went by, if it has one."""

    @classmethod
    def of(cls, definition: Definition, version: int, mark: Mark | None = None) -> Self:
        partitions = json.dumps(definition.metadata.get("partitionColumns") or [])
        table, layout, partitioning = (
            int.from_bytes(sha256(text.encode()).digest()[:7])
            for text in (definition.id, definition.layout, partitions)
        )
        return cls(version, table, layout, partitioning, mark)


class MirrorTable:
    """Writes the Delta table of a mirror, which one process at a time may do."""

    def __init__(self, root: Path | str, name: str) -> None:
        """Opens and claims the mirror at `root`, which is a folder, or as text a bucket's URL."""
        self._store = MirrorStore(root)
        self._name = name.lower()
        with self._store.reporting_failures():
            if not (self.source() or (self._log is None and self._store.is_empty_or_claimed())):
                raise FollowError(
                    f"{root} holds something other than a mirror of {name}. Use a new folder."
                )
            self._store.claim()
        self.source()  # Another process may have committed until the claim.

    def source(self) -> MirrorSource | None:
        """Reads from the log what the mirror is now a copy of.

        The next commit must directly follow what was read here.
        """
        with self._store.reporting_failures():
            self._log = self._store.log()
            self._held = self._source_in(self._log) if self._log else None
        return self._held

    def replace(self, source: MirrorSource, definition: Definition, rows: MirrorRows) -> None:
        """Replaces all of the mirror's rows with a snapshot's, in one commit."""
        held, logged = self.source(), definition.configuration.partition_columns
        if len(logged) == len(definition.configuration.schema.columns):
            logged = ()  # A file without columns could not hold rows.
        source = self._as_held(source)
        schema = MirrorSchema(
            definition, [c.name for c in logged if source.partitioning is not None]
        )
        with self._store.reporting_failures():
            new = self._staged(schema, lambda files: files.write(map(schema.conformed, rows)))
            if held and (held.layout, held.partitioning) == (source.layout, source.partitioning):
                self._commit(source, schema, self._files(schema), new)
                return
            create_table_with_add_actions(
                self._store.uri,
                Schema.from_json(schema.text),
                [_add(file, schema) for file in new],
                "overwrite",
                schema.partitioned_by,
                configuration=statistics_properties(schema),
                storage_options=self._store.options,
                commit_properties=self._commit_properties(source),
            )
        self.source()

    def apply(self, source: MirrorSource, definition: Definition, changes: MirrorRows) -> None:
        """Applies changes in one commit.

        Raises Refused, having changed nothing, if a snapshot is needed instead.
        """
        self._update(source, self._schema(definition), partial(files_after, changes))

    def mend(self, definition: Definition) -> None:
        """Replaces the files in which an earlier release wrote bounds that hide a NaN.

        Raises Refused, having changed nothing, if a snapshot is needed instead.
        """
        assert self._log and self._held
        with self._store.reporting_failures():
            if self._log.transaction_version(self._key(_MENDED_VERSION)) == self._held.version:
                return
        if (schema := self._schema(definition)).columns_with_floats:
            self._update(self._held, schema, files_with_nan_rewritten)

    def _schema(self, definition: Definition) -> MirrorSchema:
        assert self._log, "changes follow a snapshot"
        return MirrorSchema(definition, self._log.metadata().partition_columns)

    def _update(
        self,
        source: MirrorSource,
        schema: MirrorSchema,
        change: Callable[[list[MirrorFile], MirrorFiles], list[MirrorFile]],
    ) -> None:
        """Commits the files that a function makes of the mirror's present ones."""
        with self._store.reporting_failures():
            old = self._files(schema)
            try:
                new = self._staged(schema, partial(change, old))
            except (FileFault, FileNotFoundError) as fault:
                raise Refused(f"A file of the mirror cannot be read: {fault}") from None
            self._commit(self._as_held(source), schema, old, new)

    def _staged(
        self, schema: MirrorSchema, write: Callable[[MirrorFiles], list[MirrorFile]]
    ) -> list[MirrorFile]:
        """Writes a commit's files, and deletes those that it does not need.

        Nothing is deleted after this, as a commit that seems to fail may have been made.
        """
        files, kept = MirrorFiles(self._store, schema), []
        try:
            kept = write(files)
            return kept
        finally:
            files.delete_all_but(kept)

    def _commit(
        self,
        source: MirrorSource,
        schema: MirrorSchema,
        old: list[MirrorFile],
        new: list[MirrorFile],
    ) -> None:
        assert self._log
        self._set_properties(statistics_properties(schema))
        actions: list[AddAction | RemoveAction] = [
            *(_add(file, schema) for file in set(new) - set(old)),
            *(_remove(file, schema) for file in set(old) - set(new)),
        ]
        self._log.create_write_transaction(
            actions,
            "append",
            Schema.from_json(schema.text),
            schema.partitioned_by,
            commit_properties=self._commit_properties(source),
        )
        self.source()

    def _set_properties(self, properties: dict[str, str]) -> None:
        """Gives the table any of these properties that it lacks, in a commit of their own."""
        assert self._log and self._held
        if properties.keys() - self._log.metadata().configuration.keys():
            unmoved = CommitProperties(self._provenance(self._held), max_commit_retries=0)
            self._log.alter.set_table_properties(properties, commit_properties=unmoved)

    def _files(self, schema: MirrorSchema) -> list[MirrorFile]:
        assert self._log
        adds = pa.table(self._log.get_add_actions())
        paths, sizes = adds["path"].to_pylist(), adds["size_bytes"].to_pylist()
        if not paths:
            return []
        values = [
            [*map(partition_text, adds["partition"].combine_chunks().field(name))]
            for name in schema.partitioned_by
        ]
        return [
            MirrorFile(unquote(path), size, tuple(partition))
            for path, size, *partition in zip(paths, sizes, *values, strict=True)
        ]

    def _as_held(self, source: MirrorSource) -> MirrorSource:
        stays_unpartitioned = self._held and self._held.partitioning is None
        return replace(source, partitioning=None) if stays_unpartitioned else source

    def _source_in(self, log: DeltaTable) -> MirrorSource | None:
        numbers = [log.transaction_version(self._key(name)) for name in _NUMBERS]
        version, table, layout, partitioning, route, first, digest, day = numbers
        if version is None or table is None or layout is None:
            return None
        mark = Mark(WindowRoute(route), first or 0, digest or 0) if route else None
        window_date = date.fromordinal(day) if day else None
        return MirrorSource(version, table, layout, partitioning, mark, window_date)

    def _commit_properties(self, source: MirrorSource) -> CommitProperties:
        mark = source.mark
        marked = (int(mark.route), mark.first, mark.digest) if mark else (0, 0, 0)
        day = source.window_date.toordinal() if source.window_date else 0
        numbers = (source.version, source.table, source.layout, source.partitioning, *marked, day)
        named = dict(zip(_NUMBERS, numbers, strict=True)) | {_MENDED_VERSION: source.version}
        return CommitProperties(
            custom_metadata=self._provenance(source),
            max_commit_retries=0,
            app_transactions=[
                Transaction(self._key(name), number)
                for name, number in named.items()
                if number is not None
            ],
        )

    def _provenance(self, source: MirrorSource) -> dict[str, Any]:
        return {"sourceTable": self._name, "sourceVersion": source.version}

    def _key(self, name: str) -> str:
        return f"{_APPLICATION}/{self._name}/{name}"


def _add(file: MirrorFile, schema: MirrorSchema) -> AddAction:
    partition = dict(zip(schema.partitioned_by, file.partition, strict=True))
    return AddAction(file.path, file.size, partition, _now(), True, file.stats)


def _remove(file: MirrorFile, schema: MirrorSchema) -> RemoveAction:
    partition = dict(zip(schema.partitioned_by, file.partition, strict=True))
    return RemoveAction(file.path, True, _now(), size=file.size, partition_values=partition)


def _now() -> int:
    return int(time.time() * 1000)
