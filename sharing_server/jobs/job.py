"""What a job is: it brings one thing up to a version, and stores how far it got.

It is no queue. After a crash it compares and goes on, and a backlog of commits is one run. A lease
keeps two workers from doing the same run, but a worker that only seemed dead may still finish its
own. So a job must stay right if it runs twice at once, as it does by create-only writes.
"""

import asyncio
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import ClassVar

from sharing_server.config.settings import Settings
from sharing_server.database.demand import Demand, demand_since
from sharing_server.database.job_records import JobRecords, Progress
from sharing_server.database.tables import row_id
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.rewrite.cluster import Clusters
from sharing_server.state import ServerState
from sharing_server.telemetry.audit import Event
from sharing_server.waits import is_waiting

_LONGEST_BACKOFF_SECONDS = 300
_LONGEST_ERROR = 2000


@dataclass(frozen=True)
class Backlog:
    """The work that a job has before it."""

    versions: int
    """The number of commits that it has not dealt with. 0 if it is due for another reason."""
    since: float
    """When the oldest of that work arose, in seconds since the epoch."""


class PartlyDone(Exception):
    """A run has failed for some cause, and yet has progress to store."""

    def __init__(self, cause: Exception, progress: Progress) -> None:
        self.cause, self.progress = cause, progress


@dataclass(frozen=True)
class JobContext:
    """What all jobs of one process work with."""

    current_state: Callable[[], ServerState]
    """A function for the state in force. A long run must ask again before it hands anything out."""
    records: JobRecords
    clusters: Clusters = field(default_factory=Clusters)
    audit: Callable[[Event], None] = lambda event: None
    """A function that adds what a job has handed out to the audit log and to usage."""
    is_access_known: Callable[[], bool] = lambda: True
    """A function that tells whether the state is recent enough to hand anything out under."""
    listings: dict[str, tuple[ServerState, Sequence["Job"]]] = field(default_factory=dict)
    """The jobs of each family that follows from the state alone, with the state that gave them."""

    @property
    def state(self) -> ServerState:
        return self.current_state()

    async def demand(self, within: timedelta) -> list[Demand]:
        """Lists the ways in which copies have been needed lately, on any replica."""
        database, since = self.records.database, time.time() - within.total_seconds()
        return (
            await database.query(partial(demand_since, moment=since)) if database.is_in_use else []
        )


class Job(ABC):
    """One thing that the server keeps up to date. Jobs are listed anew all the time."""

    kind: ClassVar[str]
    runs_at_once: ClassVar[int] = 2
    """How many jobs of this kind a worker runs side by side. Other kinds never wait for them."""
    longest_look_seconds: ClassVar[float] = 10
    """The longest time between two calls of `backlog`. They come faster while there is work."""
    retries_by_backlog: ClassVar[bool] = False
    """Whether `backlog` says when a failure is tried again. Otherwise that is after its rest."""

    def __init__(self, context: JobContext, subject: str, table: str | None = None) -> None:
        """Makes the job `KIND:SUBJECT`. `table` is the full name under which metrics count it."""
        self.context, self.table = context, table
        self.id = f"{self.kind}:{subject}"
        self.worker = ""
        """The worker that runs it, under whose name a run can store progress on its way."""

    @property
    def is_per_replica(self) -> bool:
        """Whether each stateDir needs the job done for itself."""
        return False

    @property
    def definition(self) -> str:
        """A digest of the job's settings. When it changes, a job that rests is tried at once."""
        return ""

    @property
    def key(self) -> str:
        """The key of the job's record."""
        replica = replica_name(self.context.state.settings) if self.is_per_replica else ""
        return row_id(self.id.lower(), replica)

    @abstractmethod
    async def backlog(self, progress: Progress | None) -> Backlog | None:
        """Compares the stored progress with what is wanted. None if there is nothing to do.

        It must be cheap and change nothing, as servers call it too, to report on the job.
        """

    @abstractmethod
    async def run(self, progress: Progress | None) -> Progress:
        """Does all that is due, and gives the progress to store."""

    async def pause(self, woken: asyncio.Event, seconds: float) -> None:
        """Waits until the next look. A job that would notice new work may wait for longer."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await woken.wait()

    def rest_seconds(self, failures: int, run_seconds: float) -> float:
        """Gives the least time until the next run, after one that took so long."""
        return min(_LONGEST_BACKOFF_SECONDS, 2 ** min(failures - 1, 20)) if failures else 0


async def backlog_after(latest: LatestSnapshot, progress: Progress | None) -> Backlog | None:
    """Gives the commits after a progress that has a table's id as `table`, and a `version`."""
    if not progress or progress["table"] != latest.configuration.id:
        return Backlog(0, time.time())
    if (versions := latest.version - progress["version"]) <= 0:
        return Backlog(0, time.time()) if versions else None
    first = max(progress["version"] + 1, latest.unbroken_from(latest.version))
    is_listed = first in latest.commit_versions
    return Backlog(
        versions, await latest.times.earliest_of(first) / 1000 if is_listed else time.time()
    )


def backlog_every(seconds: float, last_done_at: float) -> Backlog | None:
    """Gives the backlog of work that is due every so many seconds."""
    due = last_done_at + seconds
    return None if is_waiting(due, seconds) else Backlog(0, min(due, time.time()))


def replica_name(settings: Settings) -> str:
    """Names this machine's stateDir, in a way that outlasts a restart."""
    return f"{socket.gethostname()}/{row_id(str(settings.state_dir))[:8]}"


def storable(error: str) -> str:
    """Gives an error's text in a form and a length that either database can store."""
    return error.encode(errors="backslashreplace").decode().replace("\0", " ")[:_LONGEST_ERROR]
