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
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.doors.content import Content
from sharing_server.doors.extended_file import ExtendedFile
from sharing_server.doors.s3.actions import ACTIONS, DATA_FOLDER, adds, table_actions
from sharing_server.doors.s3.commits import commits_from
from sharing_server.errors import InvalidRequest, NotFound
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.scan.engines.files import EngineFile
from sharing_server.scan.engines.history import file_named, first_unvacuumed, history_of
from sharing_server.scan.engines.snapshots import EngineSnapshot, EngineTable
from sharing_server.storage.scratch import scratch_file

LOG_FOLDER = "_delta_log/"
_LAST_CHECKPOINT = f"{LOG_FOLDER}_last_checkpoint"
_LOG_FILE = re.compile(r"_delta_log/([0-9]{20})\.(json|checkpoint\.parquet)")


@dataclass(frozen=True)
class Listed:
    """What a listing and a HEAD say of one object."""

    key: str
    size: int
    modified_ms: int
    etag: str

    @classmethod
    def of(cls, key: str, found: Content | EngineFile | ExtendedFile) -> Self:
        if isinstance(found, Content):
            # A new policy can change a log file, but not its size or time. An MD5 tells rclone.
            return cls(key, found.size, found.modified_ms, f'"{found.md5}"')
        return cls.of_data(key, found.size, found.modified_ms)

    @classmethod
    def of_data(cls, key: str, size: int, modified_ms: int) -> Self:
        """Describes a data file. The store's own tag differs between replicas of a local folder."""
        digest = sha256(f"{key}{size}".encode()).hexdigest()[:32]
        # With a dash, no client takes it for an MD5 to check the bytes against.
        return cls(key, size, modified_ms, f'"{digest}-1"')


class _Checkpoint(Content):
    actions = 0


@dataclass(frozen=True)
class GatewayTable:
    """One recipient's table. Keys are paths from its folder."""

    table: EngineTable

    async def object(self, key: str) -> Content | EngineFile:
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
        except InvalidRequest as error:  # The version is not shared, or no longer in the log.
            raise NotFound(error.message) from None
        if found[2] == "json":
            return (await commits_from(snapshot, version))[0]
        return await self._checkpoint(snapshot)

    async def objects(self, prefix: str, after: str, most: int) -> list[Listed]:
        """Lists, in order, up to `most` objects that start with a prefix and come after a key."""
        found: list[Listed] = []
        async with aclosing(self._candidates(prefix, after, most)) as candidates:
            async for listed in candidates:
                if listed.key.startswith(prefix) and listed.key > after:
                    found.append(listed)
                if len(found) == most or listed.key[: len(prefix)] > prefix:
                    break
        return found

    async def _candidates(self, prefix: str, after: str, most: int) -> AsyncGenerator[Listed, None]:
        snapshot, start = await self.table.plan(), max(prefix, after)
        if _overlap(prefix, LOG_FOLDER) and start < DATA_FOLDER:
            async for listed in self._log(snapshot, prefix, start, most + 1):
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
                    yield Listed.of_data(DATA_FOLDER + name, size, time)

    async def _log(
        self, snapshot: EngineSnapshot, prefix: str, start: str, most: int
    ) -> AsyncIterator[Listed]:
        latest = snapshot.version
        wants_history = start < f"{LOG_FOLDER}{latest:020}" and _overlap(prefix, f"{LOG_FOLDER}0")
        history = await (history_of(snapshot) if wants_history else history_of(snapshot, 1))
        first = await first_unvacuumed(snapshot, history[0].number) if history[1:] else latest
        names = {version: f"{LOG_FOLDER}{version:020}" for version in range(first, latest + 1)}

        def is_wanted(key: str) -> bool:
            return key.startswith(prefix) and key >= start

        async def planned(version: int) -> EngineSnapshot:
            return snapshot if version == latest else await self.table.plan(version)

        wanted = [version for version, name in names.items() if is_wanted(f"{name}.json")][:most]
        written = await commits_from(await planned(wanted[0]), wanted[-1]) if wanted else []
        commits = dict(zip(wanted, written, strict=True))
        for version, name in names.items():
            if version in (first or latest, latest) and is_wanted(
                key := f"{name}.checkpoint.parquet"
            ):
                yield Listed.of(key, await self._checkpoint(await planned(version)))
            if version in commits:
                yield Listed.of(f"{name}.json", commits[version])
        if _LAST_CHECKPOINT.startswith(prefix):
            yield Listed.of(_LAST_CHECKPOINT, await self._last_checkpoint(snapshot))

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
                                lambda: writer.write(_rows_of(adds(batch, shown)))
                            )
                            count += len(batch)
                modified = await _modified(snapshot)
                checkpoint = await threads.compute(lambda: _Checkpoint(target, modified))
            checkpoint.actions = count
            return checkpoint

        return await snapshot.cached(("checkpoint", snapshot.version, snapshot.description), write)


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
