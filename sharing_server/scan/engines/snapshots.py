"""Plans one version of a table for an engine. Its files are loaded only if they are asked for."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import NamedTuple, TypeVar
from uuid import NAMESPACE_URL, uuid5

import pyarrow as pa

from sharing_server import threads
from sharing_server.cache import Cacheable
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.log.replay import replacements
from sharing_server.delta.snapshot import Snapshot
from sharing_server.errors import NotFound
from sharing_server.rewrite.spec import CopySpec
from sharing_server.scan.authorised_files import authorised_among, authorised_files
from sharing_server.scan.decisions import choose_snapshot, plan_version
from sharing_server.scan.engines.files import EngineBatch, EngineFiles
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.plain_source import PlainSource
from sharing_server.scan.reader import Reader
from sharing_server.scan.recent_reads import readable_days
from sharing_server.scan.spec import ScanSpec

T = TypeVar("T", bound=Cacheable)

_MOST_COMMITS_TO_COMPARE = 100


class Difference(NamedTuple):
    """The files that one commit ends and those that it brings, by their positions."""

    ended: list[int]
    brought: list[int]


@dataclass(frozen=True)
class EngineTable:
    """One recipient's table, as one kind of engine reads it.

    Its methods have no deadline, so a door calls them inside `granted.attempt`.
    """

    granted: GrantedTable
    reader: Reader

    async def plan(self, version: int | None = None, day: date | None = None) -> "EngineSnapshot":
        """Plans the latest version, or an earlier one if the recipient may still have it."""
        self.granted.require_url_access()
        snapshot = await choose_snapshot(self.granted, ScanSpec(version), self.reader)
        if day and day not in readable_days(self.granted, self.reader.keys_issued_seconds):
            raise NotFound("The table's window has moved since. Load the table again.")
        return await self.of(snapshot, day)

    @property
    def may_hold_yesterdays_files(self) -> bool:
        """Whether the engine may still be reading files from before its window moved."""
        return len(readable_days(self.granted, self.reader.keys_issued_seconds)) > 1

    def uuid_of(self, configuration: TableConfiguration) -> str:
        """Gives Iceberg's UUID for the table.

        It changes with the policy, or if the table is replaced.
        """
        return str(
            uuid5(NAMESPACE_URL, ascii(self.granted.grant.policy.table_id(configuration.id)))
        )

    def folder_of(self, configuration: TableConfiguration) -> str:
        """Names the folder of the table's Iceberg objects.

        Engines cache a manifest list by its path, so it also changes where the UUID is kept.
        """
        uuid, changes = self.uuid_of(configuration), self.granted.policy.column_changes.digest
        return str(uuid5(NAMESPACE_URL, uuid + changes)) if changes else uuid

    async def of(self, snapshot: Snapshot, day: date | None) -> "EngineSnapshot":
        """Plans a version that has been chosen already."""
        plan = await plan_version(self.granted.in_the_background(), snapshot, self.reader, day)
        assert isinstance(plan.source, PlainSource)
        return EngineSnapshot(self, snapshot, plan.source)


@dataclass(frozen=True)
class EngineSnapshot:
    """One version, with logical names, and without deletion vectors or anything hidden."""

    table: EngineTable
    _snapshot: Snapshot
    _source: PlainSource

    @property
    def version(self) -> int:
        return self._snapshot.version

    @property
    def today(self) -> date | None:
        """The day that the table's window goes by, if it has one."""
        return self._source.table.today

    @property
    def configuration(self) -> TableConfiguration:
        return self._spec.configuration

    @property
    def table_id(self) -> str:
        """The table's id as the recipient is told it."""
        return self.table.granted.grant.policy.table_id(self._snapshot.configuration.id)

    @property
    def description(self) -> str:
        """The provider's comment on the table."""
        return self.table.granted.grant.table.comment

    @property
    def has_commit(self) -> bool:
        """Whether the log has this version's commit, and not only a checkpoint of it."""
        return self.version in self._snapshot.latest.commit_versions

    @cached_property
    def render_key(self) -> Hashable:
        """A cache key that is equal for versions which hand out an original in the same way."""
        granted = self.table.granted
        policy = granted.grant.policy
        return (
            self._snapshot.latest.generation,
            self._source.engine,
            self._spec.digest,
            self._spec.source.partition_keys,
            self.today,
            policy.fingerprint,
            policy.column_changes.digest,
            self._spec.ordered_as and self._spec.ordered_as.digest,
            policy.auxiliary_locations,
            policy.withholds_the_past,
            granted.rewriter,
        )

    async def timestamp(self) -> int:
        return await self._snapshot.timestamp()

    async def files(self) -> EngineFiles:
        originals = await authorised_files(self._source.table, self._snapshot)
        return EngineFiles(originals, self._source, self._spec)

    async def following(self) -> "EngineSnapshot":
        """Plans the next version. There must be one, and a recipient of this one may have it."""
        snapshot = self.table.granted.require_readable(await self._snapshot.following())
        if snapshot.configuration is self._snapshot.configuration:
            source = replace(self._source.at(snapshot.version), are_live=snapshot.is_current)
            return EngineSnapshot(self.table, snapshot, source)
        return await self.table.of(snapshot, self.today)

    async def action_count(self) -> int:
        """Counts the file actions of this version's commit."""
        return len((await self._snapshot.latest.commit(self.version)).files)

    async def differences(self, last: int) -> tuple[EngineBatch | None, list[Difference]]:
        """Tells what each of the next versions, up to `last`, changes of the files.

        They must be few and small, and share this one's `render_key`. The batch has those of the
        files that the recipient has rows in, each with its `position`.
        """
        table, latest = self._source.table, self._snapshot.latest
        commits = await latest.commits(range(self.version + 1, last + 1))
        live = await self._snapshot.files()
        named, steps = await threads.compute(replacements, live, [c.files for c in commits])
        files = await authorised_among(table, FileSet([MaskedBatch(named)]), self._snapshot)
        batch = await EngineFiles(files, self._source, self._spec).part(0, 1)
        return batch, [Difference(*step) for step in steps]

    async def file_keys_touched_since(self, version: int) -> pa.Array | None:
        """Gives the keys that the commits after a version name, up to this one.

        None if that is not quickly known.
        """
        latest = self._snapshot.latest
        versions = range(version + 1, self.version + 1)
        if not 0 < len(versions) <= _MOST_COMMITS_TO_COMPARE or any(
            v not in latest.commit_versions for v in versions
        ):
            return None
        commits = await latest.commits(versions)
        batches = [batch for commit in commits for batch in commit.files.batches]
        return await threads.compute(
            lambda: pa.concat_arrays([pa.array([], pa.string()), *(b["key"] for b in batches)])
        )

    async def changes_data(self) -> bool:
        """Whether this version's commit did more than rearrange rows."""
        commit = await self._snapshot.latest.commit(self.version)
        return any(batch["data_change"].true_count for batch in commit.files.batches)

    async def cached(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """Caches what a door makes of this version.

        The work is shared, and outlasts its request.
        """

        async def load() -> T:
            return await make()

        return await self._snapshot.latest.cached((self.render_key, key), load)

    @cached_property
    def _spec(self) -> CopySpec:
        return self._source.spec(self._snapshot.configuration)
