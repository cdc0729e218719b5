"""A view as a table. A request computes its first version, and a job all that follow."""

import asyncio
import io
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import orjson

from sharing_server import threads
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.concurrency import abandon
from sharing_server.delta.log.listing import LOG_DIRECTORY
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.derived.commits import NewVersion, logged_files
from sharing_server.derived.log import StoredLog
from sharing_server.derived.table import DerivedTable, Head, LostRace
from sharing_server.derived.views.children import run_in_a_child
from sharing_server.derived.views.failures import ViewFailure, as_view_failure
from sharing_server.derived.views.plans import ViewPlan
from sharing_server.derived.views.register import BEGINNING, ViewRegister
from sharing_server.derived.views.sources import TableFiles
from sharing_server.derived.views.tasks import FedQuery, WriteDifferences
from sharing_server.derived.views.writing import FileTarget
from sharing_server.shares.view_locations import ViewDefinition
from sharing_server.storage.location import Location
from sharing_server.writing.log import encoded_checkpoint

ComputeElsewhere = Callable[[ViewPlan, FileTarget], Awaitable[TableFiles]]
"""A function that has another engine write a view's rows, as plain files in the view's folder."""

_LOOK_SECONDS = 1
_FAILURE_SECONDS = 60


@dataclass(frozen=True)
class Refreshed:
    """A version of a view, and the inputs whose rows it is known to have."""

    head: Head
    inputs: dict[str, Any]
    is_computed: bool
    """False if the inputs had not changed, so that there was nothing to compute."""


class ViewTable(DerivedTable):
    """A table whose files hold the result of some SQL."""

    def __init__(self, tables: TableRegistry, location: Location, view: ViewDefinition) -> None:
        super().__init__(tables, location)
        self.view, self.register = view, ViewRegister(tables)
        self._failed: tuple[dict[str, Any], float, str] | None = None
        """The inputs, the time and the cause of the last failure to compute a first version."""
        self._named_version = -1

    async def catch_up(self, head: Head | None) -> Head:
        head = head or await self._first_version()
        if head.snapshot.version > self._named_version:
            await self.register.versions_of(self.view.name).raise_to(head.snapshot.version)
            self._named_version = head.snapshot.version
        return head

    async def refresh(self, elsewhere: ComputeElsewhere | None = None) -> Refreshed:
        """Brings the view up to its sources' latest versions."""
        while True:
            with suppress(LostRace):
                head = await self.head()
                plan = await self._plan()
                if head and head.sources["inputs"] == plan.inputs:
                    return Refreshed(head, plan.inputs, is_computed=False)
                try:
                    latest = await self._computed(head, plan, elsewhere)
                except ViewFailure:
                    if head and await self._has_moved_on(head):
                        continue
                    raise
                # Another process may have committed right after this one.
                inputs = plan.inputs if latest is head else latest.sources["inputs"]
                return Refreshed(latest, inputs, is_computed=True)

    async def stored_files(self, head: Head) -> TableFiles:
        configuration, files = head.snapshot.configuration, await head.snapshot.files()
        places = [self.own_folder.location]
        return await threads.compute(
            TableFiles.listed, "its own files", places, configuration, files
        )

    async def commit_files(self, head: Head | None, new: NewVersion) -> Head:
        """Commits a version, and deletes its new files if another process has come first."""
        try:
            return await self.commit(head, new)
        except LostRace:
            for file in (*new.added, *new.change_files):
                await self.own_folder.delete(file.path)
            raise

    async def _has_moved_on(self, head: Head) -> bool:
        """Whether a head's files may be gone: it is no longer the last, or its log is given up."""
        await self.start_over_if_files_are_lost()
        latest = await self.head()
        return latest is None or latest.snapshot.version != head.snapshot.version

    async def _first_version(self) -> Head:
        """Computes the first version, unless another process commits one meanwhile."""
        plan = await self._plan()
        if self._failed and self._failed[0] == plan.inputs and time.monotonic() < self._failed[1]:
            raise ViewFailure(self._failed[2])
        computing = asyncio.create_task(self._computed(None, plan, None))
        try:
            while not (await asyncio.wait([computing], timeout=_LOOK_SECONDS))[0]:
                if head := await self.head():
                    return head
            return computing.result()
        except ViewFailure as failure:
            self._failed = plan.inputs, time.monotonic() + _FAILURE_SECONDS, failure.detail
            raise
        finally:
            abandon(computing)

    async def _plan(self) -> ViewPlan:
        with as_view_failure():
            return await ViewPlan.of(self.tables, self.view)

    async def _computed(
        self, head: Head | None, plan: ViewPlan, elsewhere: ComputeElsewhere | None
    ) -> Head:
        """Computes the rows, and commits those that differ from a head's."""
        if head is None:
            await self.register.enter(self.location, self.view)
        shape, target = plan.layout.shape, FileTarget(self.own_folder.location, plan.layout)
        is_comparable = head is not None and shape.is_that_of(head.snapshot.configuration)
        stored = await self.stored_files(head) if head and is_comparable else None
        staged = await elsewhere(plan, target) if elsewhere else None
        try:
            query = FedQuery.all_of(staged) if staged else await plan.query()
            changes = await run_in_a_child(self.tables, WriteDifferences(query, target, stored))
        finally:
            for name in staged.files["key"].to_pylist() if staged else ():
                await self.own_folder.delete(name)
        if head and is_comparable and not (changes.added or changes.removed):
            return head
        live = (
            await threads.compute(list, logged_files(await head.snapshot.files())) if head else []
        )
        new = NewVersion(
            operation="REFRESH",
            sources={"inputs": plan.inputs},
            shape=shape,
            added=changes.added,
            removed=[live[position] for position in changes.removed] if is_comparable else live,
            change_files=changes.change_files,
        )
        return await self.commit_files(head, new)

    async def _beginning(self, log: StoredLog, new: NewVersion) -> tuple[int, str]:
        """Begins after the last version that the table's name has had, under whichever SQL.

        The version before is then an empty checkpoint, as if the log had been cleaned up.
        """
        last = await self.register.versions_of(self.view.name).highest()
        proposed = {"version": last + 1, "tableId": str(uuid4())}
        await log.folder.create(BEGINNING, io.BytesIO(orjson.dumps(proposed)))
        if (file := await log.folder.stat(BEGINNING)) is None:
            raise LostRace
        agreed = orjson.loads(await log.folder.read(file))
        version, table_id = agreed["version"], agreed["tableId"]
        if version:
            protocol, metadata = new.shape.protocol(None), new.shape.metadata(table_id)
            content = io.BytesIO(
                encoded_checkpoint([{"protocol": protocol}, {"metaData": metadata}])
            )
            await log.folder.create(
                f"{LOG_DIRECTORY}/{version - 1:020}.checkpoint.parquet", content
            )
        return version, table_id

    async def _last_version(self) -> LatestSnapshot | None:
        snapshot = await super()._last_version()
        return snapshot if snapshot and snapshot.version in snapshot.commit_versions else None
