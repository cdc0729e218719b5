"""Writes the gateway's commits, each as the difference between two versions' files.

A listing must give every commit's exact size, as Spark and s3fs read no further. So it writes them
all, and small ones together. A commit's bytes do not depend on which were written beside it.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from sharing_server import threads
from sharing_server.doors.content import Content
from sharing_server.doors.s3.actions import DATA_FOLDER, adds, table_actions
from sharing_server.errors import NotFound
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.table_files import FileGone
from sharing_server.scan.engines.files import EngineBatch
from sharing_server.scan.engines.history import REFUSALS
from sharing_server.scan.engines.snapshots import EngineSnapshot
from sharing_server.storage.scratch import scratch_file

_ACTIONS_AT_ONCE = 4096
_DEAD_END = {
    "minReaderVersion": 3,
    "minWriterVersion": 7,
    **{f"{side}Features": ["loadTheTableAgain"] for side in ("reader", "writer")},
}
"""The protocol of a commit that cannot be told as a difference, which no reader goes past."""


class _Step(NamedTuple):
    """One commit, with the versions on either side."""

    before: EngineSnapshot | None
    after: EngineSnapshot
    time: int
    changes_data: bool
    actions: int

    @property
    def is_small(self) -> bool:
        """Whether its own actions tell the difference, and are few."""
        is_alike = self.before is not None and self.before.render_key == self.after.render_key
        return is_alike and self.actions <= _ACTIONS_AT_ONCE


class _File(NamedTuple):
    identity: tuple[str, str, int]
    """Its name, partition values and size."""
    add: dict[str, Any]


async def commits_from(first: EngineSnapshot, last: int) -> list[Content]:
    """Gives the commits from one version to another.

    One whose predecessor is not to be had, or whose files are gone, stops whoever replays it.
    Readers start from the checkpoint of that version, and Spark insists on a commit beside it.
    """
    steps = [await _step(await _version_before(first), first)]
    while steps[-1].after.version < last:
        steps.append(await _step(steps[-1].after, await steps[-1].after.following()))
    written: dict[int, Content] = {}

    async def write(index: int) -> Content:
        if index not in written and len(run := _small_run(steps[index:])) > 1:
            with suppress(FileGone):  # That may concern only a later one.
                written.update(enumerate(await _small_commits(run), index))
        if index in written:
            return written.pop(index)
        step = steps[index]
        return (await _small_commits([step]))[0] if step.is_small else await _large_commit(step)

    commits = []
    for index, step in enumerate(steps):
        before, after, commit = step.before, step.after, None
        if before or not after.version:
            key = ("commit", after.version, before and before.render_key, after.description)
            with suppress(FileGone):
                commit = await after.cached(key, partial(write, index))
        commits.append(commit or Content(_lines([{"protocol": _DEAD_END}, _info(step)]), step.time))
    return commits


async def _version_before(snapshot: EngineSnapshot) -> EngineSnapshot | None:
    # A commit would not remove yesterday's files, and their reader would get those rows twice.
    if snapshot.version and not snapshot.table.may_hold_yesterdays_files:
        with suppress(NotFound, *REFUSALS):
            return await snapshot.table.plan(snapshot.version - 1)
    return None


async def _step(before: EngineSnapshot | None, after: EngineSnapshot) -> _Step:
    time = await after.timestamp()
    if not after.has_commit:
        return _Step(None, after, time, changes_data=True, actions=0)
    return _Step(before, after, time, await after.changes_data(), await after.action_count())


def _small_run(steps: Sequence[_Step]) -> Sequence[_Step]:
    """Gives as many of the first steps as can be written together."""
    actions = 0
    for count, step in enumerate(steps):
        actions += step.actions
        if not step.is_small or actions > _ACTIONS_AT_ONCE:
            return steps[:count]
    return steps


async def _small_commits(steps: Sequence[_Step]) -> list[Content]:
    assert steps[0].before
    batch, differences = await steps[0].before.differences(steps[-1].after.version)

    def write() -> list[Content]:
        positions = batch.files["position"].to_pylist() if batch else []
        files = dict(zip(positions, _files_of(batch, steps[0].after), strict=True))
        commits = []
        for step, difference in zip(steps, differences, strict=True):
            old, new = ([files[at] for at in side if at in files] for side in difference)
            commits.append(Content(_lines([*_head(step), *_changes(old, new, step)]), step.time))
        return commits

    return await threads.compute(write)


async def _large_commit(step: _Step) -> Content:
    """Compares all files of two versions, or those that the commit names, a part at a time."""
    before, after = step.before, step.after
    old, new = await before.files() if before else None, await after.files()
    if old and before and before.render_key == after.render_key:
        touched = await after.file_keys_touched_since(before.version)
        if touched is not None:
            old, new = [await threads.compute(files.among, touched) for files in (old, new)]

    def write(target: BinaryIO, were: EngineBatch | None, are: EngineBatch | None) -> None:
        old_files = _files_of(were, before) if before else []
        target.write(_lines(_changes(old_files, _files_of(are, after), step)))

    with reporting_file_faults("a commit"):
        target = scratch_file(after.table.granted.settings.state_dir)
        target.write(_lines(_head(step)))
        parts = max(new.parts, old.parts if old else 1)
        for part in range(parts):
            were = await old.part(part, parts) if old else None
            await threads.compute(write, target, were, await new.part(part, parts))
        return await threads.compute(Content, target, step.time)


def _files_of(batch: EngineBatch | None, snapshot: EngineSnapshot) -> list[_File]:
    if batch is None:
        return []
    actions = adds(batch, snapshot.configuration).to_pylist(maps_as_pydicts="strict")
    return [*map(_File, batch.files.tuples("name", "partition", "size"), actions)]


def _info(step: _Step) -> dict[str, object]:
    return {"commitInfo": {"timestamp": step.time, "operation": "WRITE"}}


def _head(step: _Step) -> list[dict[str, object]]:
    """Gives the actions before those of files: the commit's time, and any new metadata."""
    before, after = step.before, step.after
    is_same = before is not None and (
        before.configuration is after.configuration or table_actions(before) == table_actions(after)
    )
    return [_info(step), *([] if is_same else table_actions(after))]


def _changes(old: Sequence[_File], new: Sequence[_File], step: _Step) -> list[object]:
    """Gives the removes and adds that turn some files into others, in the order of their names."""
    were, are = ({file.identity[0] for file in files} for files in (old, new))
    known = {file.identity for file in old}
    added = sorted((file for file in new if file.identity not in known), key=lambda f: f.identity)
    removal = {"deletionTimestamp": step.time, "dataChange": step.changes_data}
    return [
        *({"remove": {"path": DATA_FOLDER + name, **removal}} for name in sorted(were - are)),
        *({"add": file.add | {"dataChange": step.changes_data}} for file in added),
    ]


def _lines(actions: Iterable[object]) -> bytes:
    return b"".join(json.dumps(action).encode() + b"\n" for action in actions)
