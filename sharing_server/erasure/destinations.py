"""Searches what has been delivered to recipients' own stores, and has it delivered afresh."""

import io
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sharing_server import threads
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Schema
from sharing_server.erasure.contents import FileContent, FileSearch, RowSearch
from sharing_server.erasure.criterion import Criterion
from sharing_server.erasure.cut_bounds import CutBounds
from sharing_server.erasure.findings import SearchOutcome
from sharing_server.erasure.log_traces import texts_of
from sharing_server.errors import PushFailed, SharingError
from sharing_server.jobs.destinations import DestinationJob
from sharing_server.jobs.job import JobContext
from sharing_server.jobs.push_listing import push_jobs
from sharing_server.policy.row_filter import RowTest
from sharing_server.push.faults import PushInterrupted
from sharing_server.push.journal import JournalEntry
from sharing_server.push.places import TablePlace
from sharing_server.rewrite.spec import copy_spec_for
from sharing_server.shares.share import SharedTable
from sharing_server.writing.statistics import BOUND_LENGTH

_LARGEST_FILE_BYTES = 512 << 20
_MOST_ROUNDS = 10
_DELIVERED = re.compile(r"(data|snapshots|changes|metadata)/\d{10}-|_delta_log/")


@dataclass(frozen=True)
class DeliveredTable:
    """A shared table or view whose rows may have been delivered."""

    shared: SharedTable
    configuration: TableConfiguration
    version: int
    is_clean_at: Callable[[int], Awaitable[bool]]
    """A function that tells whether a version is known to have no matching row."""
    trusts_names: bool = True
    """Whether a row that meets the condition there is one of those that are sought."""


@dataclass(frozen=True)
class DestinationSearch:
    """One search of all destinations. Those of an ended grant still have its rows."""

    context: JobContext
    criterion: Criterion
    findings: SearchOutcome
    redelivers: bool

    async def run(self, tables: Sequence[DeliveredTable]) -> list[str]:
        """Searches, and gives the folders that are to be delivered afresh."""
        afresh = []
        for job in await push_jobs(self.context):
            if isinstance(job, DestinationJob):
                async with job.client() as client:
                    for table in tables:
                        with self._reporting_failure(job, table):
                            place = job.place_of(client, table.shared)
                            if await self._search(job, place, table) and self.redelivers:
                                await job.deliver_afresh(place)
                                afresh.append(place.store.location)
        return afresh

    @contextmanager
    def _reporting_failure(self, job: DestinationJob, table: DeliveredTable) -> Iterator[None]:
        try:
            yield
        except SharingError as error:
            folder, name = job.target.settings.location, "/".join(table.shared.names)
            self.findings.add("destinations", folder, name, f"cannot be searched: {error}")

    async def _search(self, job: DestinationJob, place: TablePlace, table: DeliveredTable) -> bool:
        """Searches one table's place, and tells whether anything was found."""
        if (entry := await _latest_entry(place)) is None:
            if str(table.shared).lower() not in await job.target.tables():
                return False
        elif entry.owner != job.target.owner_id:
            return False
        test = await self._test_for(job, table) if table.trusts_names else None
        cut = CutBounds(self.criterion.texts, [BOUND_LENGTH])
        if cut and entry:
            cut.disregard(texts_of([file.stats for file in entry.live_files()]))
        search = FileSearch(self.criterion, [RowSearch(test)] if test else [], cut_bounds=cut)
        contents = await self._contents(place, search)
        entry = await _latest_entry(place)
        clean = await _clean_files(entry, table) if entry else set()
        found = {
            name: content
            for name, content in contents.items()
            if content is not FileContent.NOTHING
            and not (content is FileContent.OTHER_COLUMNS and name in clean)
        }
        for name, content in found.items():
            self.findings.add("destinations", place.store.location, name, content.value)
        return bool(found)

    async def _contents(self, place: TablePlace, search: FileSearch) -> dict[str, FileContent]:
        """Searches the files that deliveries have written, until a listing has no new one."""
        contents: dict[str, FileContent] = {}
        for _ in range(_MOST_ROUNDS):
            names = [name async for name in place.store.names("") if _DELIVERED.match(name)]
            is_whole = True
            for name in (name for name in names if name not in contents):
                if (data := await place.store.read(name, _LARGEST_FILE_BYTES)) is None:
                    is_whole = False
                    continue
                contents[name] = await threads.compute(search.content_of, name, io.BytesIO(data))
                self.findings.count("destinations", len(data))
            if is_whole:
                return contents
        raise PushFailed("Its files are replaced faster than they can be searched.")

    async def _test_for(self, job: DestinationJob, table: DeliveredTable) -> RowTest | None:
        """Fits the condition to the columns as the recipient has got them."""
        configuration = table.configuration
        with suppress(SharingError):
            grant = await job.target.recipient.grant(*table.shared.names)
            redaction = grant.policy.redaction.at(table.version)
            shown = copy_spec_for(configuration, configuration, redaction).presentation
            return self.criterion.test_of_shown(shown)
        if table.shared.options.mask_columns:  # The grant has ended, and its masks are not known.
            return None
        return self.criterion.test_for(Schema(configuration.schema.text, mapped=False))


async def _latest_entry(place: TablePlace) -> JournalEntry | None:
    """Reads the last entry of a place's journal, which a delivery may be replacing."""
    for _ in range(_MOST_ROUNDS):
        with suppress(PushInterrupted):
            return await place.journal.latest()
    raise PushFailed("Its journal is replaced faster than it can be read.")


async def _clean_files(entry: JournalEntry, table: DeliveredTable) -> set[str]:
    """Gives the files that have only rows of a version which is known to be clean."""
    is_whole = entry.format in ("delta", "iceberg") or (
        entry.commit is not None and entry.commit.previous_version is None
    )
    if is_whole and entry.source and await table.is_clean_at(entry.source.version):
        return {file.name for file in entry.live_files()}
    return set()
