"""The metrics by table that all replicas share, which are worked out when they are asked for."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from sharing_server.admin.views.health import may_read
from sharing_server.admin.views.push_metrics import push_metrics
from sharing_server.concurrency import in_parallel
from sharing_server.database.demand import positions_since
from sharing_server.errors import SharingError
from sharing_server.jobs.job import JobContext
from sharing_server.jobs.listing import all_jobs
from sharing_server.jobs.pruning_job import PruningJob
from sharing_server.jobs.status import JobState, JobStatus, backlog_of_stream, statuses_of

_STREAMS_COUNT_FOR_SECONDS = 7 * 24 * 3600
_PATIENCE_SECONDS = 5
_PARALLEL = 32


@dataclass(frozen=True)
class _Collected:
    families: Sequence[Metric]

    def collect(self) -> Sequence[Metric]:
        return self.families


async def table_metrics(context: JobContext) -> bytes:
    """Gives the metrics of jobs, copies and streams, but for any that cannot be had in time."""
    families: list[Metric] = []

    async def add(part: Awaitable[list[Metric]]) -> None:
        with suppress(SharingError, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                families.extend(await part)

    parts = (_of_jobs, _of_copies, _of_streams, push_metrics)
    await asyncio.gather(*(add(part(context)) for part in parts))
    return generate_latest(_Collected(sorted(families, key=lambda family: family.name)))


async def _of_jobs(context: JobContext) -> list[Metric]:
    groups: dict[tuple[str, str], list[JobStatus]] = defaultdict(list)
    for status in await statuses_of(context, await all_jobs(context)):
        groups[status.kind, status.table or ""].append(status)
    gauge = partial(GaugeMetricFamily, labels=["kind", "table"])
    lag = gauge("sharing_job_lag_seconds", "For how long a job's oldest work has waited")
    backlog = gauge("sharing_job_backlog_versions", "Commits that a job has not dealt with")
    states = GaugeMetricFamily("sharing_jobs", "Jobs by state", labels=["kind", "table", "state"])
    for labels, statuses in groups.items():
        if known := [each for each in statuses if each.backlog is not None]:
            lag.add_metric(labels, max(each.lag_seconds or 0 for each in known))
            backlog.add_metric(labels, max(each.backlog or 0 for each in known))
        for state in get_args(JobState):
            states.add_metric([*labels, state], sum(each.state == state for each in statuses))
    return [lag, backlog, states]


async def _of_copies(context: JobContext) -> list[Metric]:
    gauge = partial(GaugeMetricFamily, labels=["table"])
    count = gauge("sharing_stored_copies", "Copies and packs, as pruning last counted them")
    size = gauge("sharing_stored_copy_bytes", "Their size")
    record = (await context.records.all()).get(PruningJob(context).key)
    counts, sizes = Counter[str](), Counter[str]()
    for summary in record.progress["stores"].values() if record and record.progress else ():
        counts[summary["table"] or ""] += summary["copies"]
        sizes[summary["table"] or ""] += summary["bytes"]
    for table in counts:
        count.add_metric([table], counts[table])
        size.add_metric([table], sizes[table])
    return [count, size]


async def _of_streams(context: JobContext) -> list[Metric]:
    gauge = partial(GaugeMetricFamily, labels=["table"])
    lag = gauge("sharing_stream_lag_seconds", "Age of the first commit that some stream lacks")
    backlog = gauge("sharing_stream_backlog_versions", "Commits that the last stream lacks")
    database, state = context.records.database, context.state
    if not database.is_in_use:
        return []
    since = time.time() - _STREAMS_COUNT_FOR_SECONDS
    furthest_behind: dict[str, int] = {}
    for each in await database.query(partial(positions_since, moment=since)):
        is_further = each.version < furthest_behind.get(each.table, math.inf)
        if is_further and may_read(state, each.recipient, each.table):
            furthest_behind[each.table] = each.version

    async def measure(table: str) -> None:
        with suppress(SharingError):
            behind = await backlog_of_stream(state, table, furthest_behind[table])
            lag.add_metric([table], max(0, time.time() - behind.since) if behind.versions else 0)
            backlog.add_metric([table], behind.versions)

    await in_parallel(measure, [*furthest_behind], _PARALLEL)
    return [lag, backlog]
