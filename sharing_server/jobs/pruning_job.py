"""The job that removes copies which are no longer needed, and counts those that are left."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from sharing_server.database.demand import forget_reads
from sharing_server.database.job_records import Progress
from sharing_server.database.tables import row_id
from sharing_server.errors import SharingError
from sharing_server.jobs.job import Backlog, Job, JobContext, backlog_every
from sharing_server.jobs.pruning import prune_store, store_owners
from sharing_server.jobs.targets import policies_digest
from sharing_server.scan.copy_plans import least_able_readers
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.read_notes import reader_in
from sharing_server.scan.reader import Reader

_READS_ARE_KEPT_FOR = timedelta(days=30)
_LONGEST_INTERVAL_SECONDS = 900
_RUNS_PER_URL_LIFETIME = 4
_INTERVAL_PER_RUN = 5


async def pruning_jobs(context: JobContext) -> list[Job]:
    """Lists the one job that prunes, once any copy has been needed."""
    return [PruningJob(context)] if await context.demand(_kept_for(context)) else []


class PruningJob(Job):
    """Prunes each folder of copies that may have changed.

    Its progress has a summary of each folder under `stores`. It passes over one whose tables have
    not been read lately, unless their policies have changed or it has marked copies.
    """

    kind = "pruning"

    def __init__(self, context: JobContext) -> None:
        super().__init__(context, "all")

    @property
    def is_per_replica(self) -> bool:
        return self.context.state.settings.rewrite_location is None

    async def backlog(self, progress: Progress | None) -> Backlog | None:
        if progress is None:
            return Backlog(0, time.time())
        lifetime = self.context.state.settings.pre_signed_url_timeout_seconds
        interval = min(_LONGEST_INTERVAL_SECONDS, lifetime / _RUNS_PER_URL_LIFETIME)
        interval = max(interval, _INTERVAL_PER_RUN * progress["seconds"])
        return backlog_every(interval, progress["ended"])

    async def run(self, progress: Progress | None) -> Progress:
        context, state, started = self.context, self.context.state, time.monotonic()
        earlier: Mapping[str, Any] = progress["stores"] if progress else {}
        names = await state.rewriter.store_names()
        owners = await store_owners(state, progress and progress["inCatalogs"])
        if owners.in_catalogs and set(names) - owners.tables.keys() - earlier.keys():
            owners = await store_owners(state)  # A table may have moved.
        lately = {d.table.lower() for d in await context.demand(state.settings.jobs.read_within)}
        readers = defaultdict(list)
        for demand in await context.demand(_kept_for(context)):
            readers[demand.table.lower()].append(reader_in(demand))

        stores, faults = {}, []
        for name in names:
            tables, before = owners.tables.get(name, []), earlier.get(name)
            summary = {"table": min(map(str, tables), default=None)}
            summary["audience"] = row_id([await policies_digest(state, table) for table in tables])
            is_read = any(str(table).lower() in lately for table in tables)
            if before and not (is_read or before["marked"]) and summary.items() <= before.items():
                stores[name] = before
            elif tables or owners.are_all_known:
                try:
                    counts = await prune_store(state, name, tables, partial(_readers_of, readers))
                except SharingError as error:
                    faults.append(
                        f"The copies of {summary['table'] or name} are left alone: {error}"
                    )
                    stores |= {name: before} if before else {}
                else:
                    left = {"copies": counts["kept"] + counts["marked"], "bytes": counts["bytes"]}
                    stores[name] = summary | left | {"marked": counts["marked"]}
        long_ago = time.time() - _kept_for(context).total_seconds()
        await context.records.execute(partial(forget_reads, before=long_ago))
        return {
            "stores": stores,
            "inCatalogs": owners.in_catalogs,
            "ended": time.time(),
            "seconds": time.monotonic() - started,
            "note": faults[0] if faults else None,
        }


def _kept_for(context: JobContext) -> timedelta:
    return max(_READS_ARE_KEPT_FOR, context.state.settings.jobs.read_within)


def _readers_of(seen: Mapping[str, Sequence[Reader]], table: GrantedTable) -> list[Reader]:
    """Gives the readers whose copies are kept: those seen, and the usual ones that are cheap.

    It would take reading footers to tell what the other usual ones need.
    """
    cheap = [reader for reader in least_able_readers(table) if not reader.misreads_far_times]
    return [*cheap, *dict.fromkeys(seen.get(str(table.grant.table).lower(), ()))]
