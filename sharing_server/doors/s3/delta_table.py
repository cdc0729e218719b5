"""The objects of one Delta table in the gateway, each made when it is asked for.

    _delta_log/_last_checkpoint
    _delta_log/VERSION.checkpoint.parquet
    _delta_log/VERSION.json
    data/NAME

The latest version always has a checkpoint, so a reader of it needs no commit. Shared history starts
with another, and is listed only to a reader that asks for what lies before the latest.
"""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.doors.content import Content
from sharing_server.doors.s3.actions import ACTIONS, DATA_FOLDER, adds, table_actions
from sharing_server.errors import InvalidRequest, NotFound
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.json_lines import write_rows
from sharing_server.scan.engines.files import EngineBatch, original_name
from sharing_server.scan.engines.history import file_named, first_unvacuumed, history_of
from sharing_server.scan.engines.snapshots import EngineSnapshot, EngineTable
from sharing_server.storage.folder import StoredFile
from sharing_server.storage.scratch import scratch_file

LOG_FOLDER = "_delta_log/"
_LAST_CHECKPOINT = f"{LOG_FOLDER}_last_checkpoint"
_LOG_FILE = re.compile(r"_delta_log/([0-9]{20})\.(json|checkpoint\.parquet)")
_LISTED_COMMIT_BYTES = 1024
"""The size listed for every commit. Readers ignore it, so a listing need not write the commit."""


@dataclass(frozen=True)
class Listed:
    """One object of a listing."""

    key: str
    size: int
    modified_ms: int


class _Checkpoint(Content):
    actions = 0


@dataclass(frozen=True)
class GatewayTable:
    """One recipient's table. Keys are paths from its folder."""

    table: EngineTable

    async def object(self, key: str) -> Content | StoredFile:
        """Gives the log file or the data file under a key."""
        if key.startswith(DATA_FOLDER):
            return await file_named(self.table, key.removeprefix(DATA_FOLDER))
        if key == _LAST_CHECKPOINT:
            return await self._last_checkpoint(await self.table.plan())
        if not (found := _LOG_FILE.fullmatch(key)):
            raise NotFound("There is no such key.")
        try:
            version = int(found[1])
            snapshot = await self.table.plan(version)
            if found[2] != "json":
                return await self._checkpoint(snapshot)
            before = await self.table.plan(version - 1) if version else None
        except InvalidRequest as error:  # The version is not shared, or no longer in the log.
            raise NotFound(error.message) from None
        if before and self.table.may_hold_yesterdays_files:
            # The commit would not remove those, and the reader would get their rows twice.
            raise NotFound("The table's window has moved since. Load the table again.")
        key_of_commit = ("commit", version, before and before.render_key, self._description)
        return await snapshot.cached(key_of_commit, lambda: self._commit(before, snapshot))

    async def objects(self, prefix: str, after: str, most: int) -> list[Listed]:
        """Lists, in order, up to `most` objects that start with a prefix and come after a key."""
        found: list[Listed] = []
        async with aclosing(self._candidates(prefix, after)) as candidates:
            async for listed in candidates:
                if listed.key.startswith(prefix) and listed.key > after:
                    found.append(listed)
                if len(found) == most or listed.key[: len(prefix)] > prefix:
                    break
        return found

    async def _candidates(self, prefix: str, after: str) -> AsyncGenerator[Listed, None]:
        snapshot, start = await self.table.plan(), max(prefix, after)
        if _overlap(prefix, LOG_FOLDER) and start < DATA_FOLDER:
            async for listed in self._log(snapshot, prefix, start):
                yield listed
        if _overlap(prefix, DATA_FOLDER):
            files = await snapshot.files()
            first = (
                files.part_of(start.removeprefix(DATA_FOLDER))
                if start.startswith(DATA_FOLDER)
                else 0
            )
            for part in range(first, files.parts):
                batch = await files.part(part)
                if not batch:
                    continue
                for name, size, time in batch.files.tuples("name", "size", "time"):
                    yield Listed(DATA_FOLDER + name, size, time)

    async def _log(
        self, snapshot: EngineSnapshot, prefix: str, start: str
    ) -> AsyncIterator[Listed]:
        latest = snapshot.version
        wants_history = start < f"{LOG_FOLDER}{latest:020}" and _overlap(prefix, f"{LOG_FOLDER}0")
        history = await (history_of(snapshot) if wants_history else history_of(snapshot, 1))
        first = await first_unvacuumed(snapshot, history[0].number) if history[1:] else latest
        for version in history[first - history[0].number :]:
            name = f"{LOG_FOLDER}{version.number:020}"
            if version.number in (first or latest, latest):
                key = f"{name}.checkpoint.parquet"
                if key.startswith(prefix) and key >= start:
                    own = snapshot if version.number == latest else await self.table.plan(first)
                    checkpoint = await self._checkpoint(own)
                    yield Listed(key, checkpoint.size, checkpoint.modified_ms)
            yield Listed(f"{name}.json", _LISTED_COMMIT_BYTES, version.timestamp)
        if _LAST_CHECKPOINT.startswith(prefix):
            content = await self._last_checkpoint(snapshot)
            yield Listed(_LAST_CHECKPOINT, content.size, content.modified_ms)

    async def _last_checkpoint(self, snapshot: EngineSnapshot) -> Content:
        checkpoint = await self._checkpoint(snapshot)
        fields = {"version": snapshot.version, "size": checkpoint.actions}
        return Content(json.dumps(fields).encode(), checkpoint.modified_ms)

    async def _checkpoint(self, snapshot: EngineSnapshot) -> _Checkpoint:
        async def write() -> _Checkpoint:
            files, shown, count = await snapshot.files(), snapshot.configuration, 2
            with reporting_file_faults("a checkpoint"):
                target = scratch_file(self.table.granted.settings.state_dir)
                with pq.ParquetWriter(target, ACTIONS, store_schema=False) as writer:
                    writer.write_table(pa.Table.from_pylist(table_actions(snapshot), ACTIONS))
                    for part in range(files.parts):
                        if batch := await files.part(part):
                            await threads.compute(
                                lambda: writer.write(_rows_of(adds(batch, shown, False)))
                            )
                            count += len(batch)
                modified = await _modified(snapshot)
                checkpoint = await threads.compute(lambda: _Checkpoint(target, modified))
            checkpoint.actions = count
            return checkpoint

        return await snapshot.cached(("checkpoint", snapshot.version, self._description), write)

    async def _commit(self, before: EngineSnapshot | None, after: EngineSnapshot) -> Content:
        """Writes a commit as the difference between two versions' files, whatever the real one did.

        Whether a file was inspected can differ between checkpoints, so here all of them are, and
        one is removed under each name that it may have had.
        """
        time = await after.timestamp()
        changes_data = await after.changes_data()
        new = await after.files(inspects_all=True)
        old = await before.files(inspects_all=True) if before else None
        is_alike = before and before.render_key == after.render_key
        if (
            old
            and is_alike
            and (touched := await after.file_keys_touched_since(after.version - 1)) is not None
        ):
            new, old = [
                await threads.compute(partial(files.among, touched)) for files in (new, old)
            ]
        with reporting_file_faults("a commit"):
            target = scratch_file(self.table.granted.settings.state_dir)
            _write(target, [{"commitInfo": {"timestamp": time, "operation": "WRITE"}}])
            if before is None or table_actions(before) != table_actions(after):
                _write(target, table_actions(after))
            parts = max(new.parts, old.parts if old else 1)
            for part in range(parts):
                batches = await old.part(part, parts) if old else None, await new.part(part, parts)
                await threads.compute(
                    partial(_write_difference, target, *batches, after, time, changes_data)
                )
            return await threads.compute(lambda: Content(target, time))

    @property
    def _description(self) -> str:
        return self.table.granted.grant.table.comment


def _write_difference(
    target: BinaryIO,
    old: EngineBatch | None,
    new: EngineBatch | None,
    snapshot: EngineSnapshot,
    time: int,
    changes_data: bool,
) -> None:
    were, are = (set(batch.files["name"].to_pylist() if batch else ()) for batch in (old, new))
    gone = {spelling for name in were - are for spelling in (name, original_name(name))} - are
    removal = {"deletionTimestamp": time, "dataChange": changes_data}
    _write(target, ({"remove": {"path": DATA_FOLDER + name, **removal}} for name in sorted(gone)))
    if new:
        known = set(old.files.tuples("name", "partition", "size") if old else ())
        is_new = pa.array(
            [each not in known for each in new.files.tuples("name", "partition", "size")]
        )
        added = adds(new, snapshot.configuration, changes_data).filter(is_new)
        write_rows(pa.record_batch({"add": added}), target)


def _write(target: BinaryIO, actions: Iterable[object]) -> None:
    target.writelines(json.dumps(action).encode() + b"\n" for action in actions)


def _rows_of(added: pa.StructArray) -> pa.RecordBatch:
    others = (pa.nulls(len(added), field.type) for field in list(ACTIONS)[:-1])
    return pa.record_batch([*others, added], ACTIONS)


async def _modified(snapshot: EngineSnapshot) -> int:
    """Gives when a version's files last changed. A window changes them at midnight."""
    midnight = (
        datetime.combine(snapshot.today, datetime.min.time(), UTC) if snapshot.today else None
    )
    return max(await snapshot.timestamp(), int(midnight.timestamp()) * 1000 if midnight else 0)


def _overlap(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)
