"""Plans one version of a table for an engine. Its files are loaded only if they are asked for."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import TypeVar
from uuid import NAMESPACE_URL, uuid5

import pyarrow as pa

from sharing_server import threads
from sharing_server.cache import Cacheable
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.snapshot import LatestSnapshot, Snapshot
from sharing_server.errors import NotFound
from sharing_server.rewrite.presentation import NARROW_KEYS
from sharing_server.rewrite.spec import WIDE_PARTITIONS, CopySpec
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.inspection import Inspector
from sharing_server.scan.plain.engines import Engine
from sharing_server.scan.plain.files import PlainFiles
from sharing_server.scan.planner import authorised_files
from sharing_server.scan.reader import Requirements
from sharing_server.scan.recent_reads import RecentReads, is_still_readable, readable_days
from sharing_server.scan.sources import Copies, copies_for

T = TypeVar("T", bound=Cacheable)

_MOST_COMMITS_TO_COMPARE = 100


@dataclass(frozen=True)
class PlainTable:
    """One recipient's table, as one kind of engine reads it.

    Its methods have no deadline, so a door calls them inside `granted.attempt`.
    """

    granted: GrantedTable
    engine: Engine
    keys_issued: float
    """When the engine got the keys that it signs with. See `recent.py`."""

    async def plan(self, version: int | None = None, day: date | None = None) -> "PlainSnapshot":
        """The latest version, or an earlier one if the recipient may still have it."""
        table = self.granted
        table.require_url_access()
        latest = await table.latest_snapshot(version)
        if version is None:
            lifetime = table.settings.pre_signed_url_timeout_seconds
            (await RecentReads.of(table)).note_latest(latest, lifetime)
        elif not await self.may_have(latest, version):
            raise NotFound(f"Version {version} of this table does not exist or is not shared.")
        if day and day not in readable_days(table, self.keys_issued):
            raise NotFound("The table's window has moved since. Load the table again.")
        return await self.of(await table.snapshot_at(latest, version), day)

    def uuid_of(self, configuration: TableConfiguration) -> str:
        """Iceberg's name for the table. It changes with the policy, or if it is replaced."""
        return str(
            uuid5(NAMESPACE_URL, ascii(self.granted.grant.policy.table_id(configuration.id)))
        )

    async def may_have(self, latest: LatestSnapshot, version: int) -> bool:
        """As far as `historyShared` goes. The policy may still refuse it."""
        if version >= latest.version or self.granted.policy.history_shared:
            return version <= latest.version
        return await is_still_readable(self.granted, latest, version, self.keys_issued)

    async def of(self, snapshot: Snapshot, day: date | None) -> "PlainSnapshot":
        table = self.granted.in_the_background().on_one_day(
            snapshot, day.isoformat() if day else None
        )
        needed = Requirements([snapshot.configuration])
        source = copies_for(
            table, snapshot.latest, needed, self.engine.reader, are_live=snapshot.is_current
        )
        if self.engine is Engine.ICEBERG:  # Or else Polars fails on them.
            source = replace(source, simplified=source.simplified | {NARROW_KEYS})
        if self.engine is Engine.DELTA:  # Or else ClickHouse multiplies them by 2^64.
            source = replace(source, simplified=source.simplified | {WIDE_PARTITIONS})
        plain = PlainSnapshot(self, snapshot, replace(source, is_strict=True))
        self.engine.require_types(plain.configuration)
        return plain


@dataclass(frozen=True)
class PlainSnapshot:
    """One version, with logical names, and without deletion vectors or anything hidden."""

    table: PlainTable
    _snapshot: Snapshot
    _source: Copies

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
        """As the recipient is told it."""
        return self.table.granted.grant.policy.table_id(self._snapshot.configuration.id)

    @cached_property
    def lineage(self) -> Hashable:
        """Equal for versions in which the same original is handed out in the same way."""
        table, options = self.table, self.table.granted.grant.table.options
        policy, schema = (
            table.granted.grant.policy,
            (self._spec.digest, self._spec.source.partition_keys),
        )
        settings = (policy.auxiliary_locations, options.inspect_every_file, table.granted.rewriter)
        return (
            self._snapshot.latest.log.generation,
            table.engine,
            policy.fingerprint,
            schema,
            self.today,
            settings,
            policy.keeps_the_past,
        )

    async def timestamp(self) -> int:
        return await self._snapshot.timestamp()

    async def files(self) -> PlainFiles:
        return await (await self.files_to_inspect()).sampled()

    async def files_to_inspect(self) -> PlainFiles:
        """With every original inspected, however large the table."""

        async def new_inspector() -> Inspector:
            return Inspector(self._spec, self.table.engine)

        table, engine = self._source.table, self.table.engine
        key = (self._snapshot.latest.log.generation, Inspector, engine, self._spec.digest)
        inspector = await table.tables.cache.get(key, new_inspector)
        originals = await authorised_files(table, self._snapshot)
        return PlainFiles(originals, self._source, self._spec, engine, inspector)

    async def keys_touched_since(self, version: int) -> pa.Array | None:
        """Those that later commits name, up to this one. None if that is not quickly known."""
        log = self._snapshot.latest.log
        versions = range(version + 1, self.version + 1)
        if not 0 < len(versions) <= _MOST_COMMITS_TO_COMPARE or any(
            v not in log.listing.commits for v in versions
        ):
            return None
        commits = await log.commits([log.listing.commit(each) for each in versions])
        batches = [batch for commit in commits for batch in commit.files.batches]
        return await threads.compute(
            lambda: pa.concat_arrays([pa.array([], pa.string()), *(b["key"] for b in batches)])
        )

    async def changes_data(self) -> bool:
        """False if its commit only rearranged rows."""
        log = self._snapshot.latest.log
        commit = await log.commit(log.listing.commit(self.version))
        return any(batch["data_change"].true_count for batch in commit.files.batches)

    async def remembered(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """What a door makes of this version. The work is shared, and outlasts its request."""

        async def load() -> T:
            return await make()

        generation = self._snapshot.latest.log.generation
        return await self._source.table.tables.cache.get((generation, self.lineage, key), load)

    @cached_property
    def _spec(self) -> CopySpec:
        return self._source.spec(self._snapshot.configuration)
