"""Says which clients can read a table."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from sharing_server import threads
from sharing_server.admin.client_limits import limit_of_client, limits_of_engines
from sharing_server.admin.copy_check import Allowance, CopySample, CopyTrials
from sharing_server.admin.file_check import MENDED_BY_A_COPY, Oddity, facts_of, partition_oddities
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.doors.sharing.client import Client, Format
from sharing_server.errors import BrokenTable, Forbidden, SharingError, Unsupported
from sharing_server.scan.copy_plans import engines_of
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.reader import OWN_READER, Engine, UnreadableFeatures
from sharing_server.scan.rehearsal import Prospect, Rehearsal, in_batches

SPARK = OWN_READER
"""The reader that can read whatever this server can serve."""
_OF_BOTH = frozenset(
    {"deletionvectors", "columnmapping", "timestampntz", "typewidening", "varianttype"}
    | {"variantshredding-preview"}
)
_CLIENTS = {
    "Spark": Client(
        frozenset(Format), _OF_BOTH | {"variantshredding", "geospatial"}, is_spark=True
    ),
    "Python": Client(frozenset(Format), _OF_BOTH, is_python=True),
    "parquet-format clients": Client(),
}
_DOWNLOADS = "downloads"
_DOORS = {Engine.ICEBERG: "Iceberg", Engine.DELTA: "the S3 gateway"}
_FOR_READING = Allowance(files=8, bytes=16 << 20)


@dataclass(frozen=True)
class Effort:
    """How closely to look at a table's files. None is no limit."""

    footers: int | None
    copies: Allowance
    seconds: float | None


THOROUGH = Effort(None, Allowance(files=50, bytes=256 << 20, least_files=1), None)
QUICK = Effort(64, _FOR_READING, 5)
GLANCE = Effort(16, Allowance(files=0, bytes=0), 2)


@dataclass(frozen=True)
class Readability:
    """Who can read a table's latest version."""

    obstacles: dict[str, str | None]
    """Why each kind of client cannot, or None if it can."""
    fault: SharingError | None
    """What the provider must mend, if it keeps every client from reading."""
    files_copied: int
    """Of how many files Spark's copies were tried."""
    is_sampled: bool
    """Whether some footers were not read."""


async def readability(
    table: GrantedTable, effort: Effort, *, is_for_nobody: bool = False
) -> Readability:
    """Plans for each kind of client, reads footers, and tries copies. It keeps none.

    With `is_for_nobody`, filters on recipients' properties rule out no file.
    """
    unfiltered = is_for_nobody and bool(table.grant.table.options.properties_used)
    version = await table.attempt(lambda: Rehearsal.of(table, unfiltered=unfiltered))
    survey = _Survey(table, version, effort, knows_the_room_needed=not unfiltered)
    await table.attempt(survey.plan)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(effort.seconds):
                await survey.examine()
    except BrokenTable as error:
        for case in survey.cases.values():
            case.error = error
    return survey.result()


def in_words(obstacles: dict[str, str | None]) -> str:
    """Says in sentences which clients can read a table, and why the others cannot."""
    able = ", ".join(name for name, obstacle in obstacles.items() if not obstacle)
    unable = (f"Not by {name}: {obstacle}" for name, obstacle in obstacles.items() if obstacle)
    return " ".join([f"Readable by {able or 'none of the usual clients'}.", *unable])


@dataclass
class _Case:
    """What has been found for one kind of client."""

    copies: CopySample
    prospect: Prospect | None = None
    error: SharingError | None = None
    oddities: set[Oddity] = field(default_factory=set)

    @contextmanager
    def noting(self, *kinds: type[SharingError]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            self.error = error


class _Survey:
    """One look at a table, for all kinds of client."""

    def __init__(
        self, table: GrantedTable, version: Rehearsal, effort: Effort, knows_the_room_needed: bool
    ) -> None:
        self._table, self._version, self._effort = table, version, effort
        self._knows_the_room_needed, self._is_sampled = knows_the_room_needed, True
        self._engines = {engine.value: engine for engine in engines_of(table.settings)}
        names = [*_CLIENTS, *self._engines, _DOWNLOADS]
        self.cases = {name: _Case(CopySample(effort.copies)) for name in names}
        self._readings = CopySample(_FOR_READING if effort.copies.files else effort.copies)

    async def plan(self) -> None:
        """Finds the refusals that follow from the schema and the protocol."""
        readers = {name: client.reader for name, client in _CLIENTS.items()}
        readers |= {name: engine.reader(time.time()) for name, engine in self._engines.items()}
        for name, case in self.cases.items():
            with case.noting(Unsupported, Forbidden):
                if name not in _CLIENTS:
                    self._table.require_url_access()
                case.prospect = await self._version.prospect(readers.get(name, OWN_READER))
                if name == _DOWNLOADS:
                    arrow_schema(case.prospect.shown.schema.columns)

    async def examine(self) -> None:
        """Finds what follows from the files. It raises for one that no client could read."""
        files, most = await self._version.files(), self._effort.footers
        async for batch in threads.compute_in_steps(in_batches(files, most)):
            await self._examine(batch)
        trials = CopyTrials(self._version.folders, self._table.settings.state_dir)
        with self.cases[_DOWNLOADS].noting(Unsupported):
            await trials.bytes_needed(self._readings)
        for case, _ in self._hopeful():
            with case.noting(Unsupported):
                needed = await trials.bytes_needed(case.copies)
                with case.noting(BrokenTable):
                    self._require_a_place(case.copies, needed)
        self._is_sampled = most is not None and len(files) > most

    def result(self) -> Readability:
        if not self._table.settings.doors.export:
            del self.cases[_DOWNLOADS]
        obstacles: dict[str, str | None] = {}
        for name, case in self.cases.items():
            obstacles |= self._verdicts(name, case)
        errors = [case.error for case in self.cases.values()]
        faults = (error for error in errors if error and error.needs_provider)
        fault = next(faults, None) if all(errors) else None
        tried = len(self.cases["Spark"].copies.chosen())
        return Readability(obstacles, fault, tried, self._is_sampled)

    def _hopeful(self) -> list[tuple[_Case, Prospect]]:
        return [(c, c.prospect) for c in self.cases.values() if c.prospect and not c.error]

    async def _examine(self, files: FileBatch) -> None:
        if not (hopeful := self._hopeful()):
            return
        visible, logged = hopeful[0][1].visible, self._version.configuration
        partitions = [column for column in logged.partition_columns if column in visible.columns]
        facts = await facts_of(files, self._version, visible)
        everywhere = await threads.compute(partition_oddities, files, partitions)
        times = dict(zip(facts, files["time"].fill_null(0).to_pylist(), strict=True))
        for case, prospect in hopeful:
            with case.noting(Unsupported):
                tasks = await prospect.tasks(files)
                case.copies.add(tasks, facts, times)
                copied = {task.key for task in tasks}
                case.oddities |= everywhere
                for key, file in facts.items():
                    case.oddities |= file.oddities - (MENDED_BY_A_COPY if key in copied else set())
        if not self.cases[_DOWNLOADS].error:
            with suppress(Forbidden):  # Its files hold no column.
                readings = await threads.compute(self._version.readings, files)
                self._readings.add(readings, facts, times)

    def _require_a_place(self, copies: CopySample, size: int) -> None:
        if copies.original_bytes:
            self._table.rewriter.store_name(self._version.folders)
            self._table.rewriter.require_room(size if self._knows_the_room_needed else 0)

    def _verdicts(self, name: str, case: _Case) -> dict[str, str | None]:
        """Gives a kind's obstacle. A door is split where only some of its engines have one."""
        if isinstance(case.error, UnreadableFeatures):
            return {name: f"{case.error.cause}."}
        if case.error or not case.prospect:
            return {name: str(case.error)}
        if name in _CLIENTS:
            return {name: limit_of_client(_CLIENTS[name], case.prospect, case.oddities)}
        if not (engine := self._engines.get(name)):
            return {name: None}
        shared = self._table.grant.table
        names = shared.share, shared.schema, shared.name
        if not (limits := limits_of_engines(engine, case.prospect.shown, names, case.oddities)):
            return {name: None}
        unable = _listed([*dict.fromkeys(each for limit in limits for each in limit.engines)])
        verdicts: dict[str, str | None] = {f"{name} (except {unable})": None}
        door = _DOORS[engine]
        return verdicts | {f"{_listed(each.engines)} through {door}": each.cause for each in limits}


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
