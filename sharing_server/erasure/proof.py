"""Searches everything that could hold a matching row of one table. Read `Proof` from the top.

A file that shows the condition's columns is judged by its rows. Any other that the server has
written is judged by what it was made from: after a purge, that is the table's latest version.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from sharing_server import threads
from sharing_server.delta.actions.keys import name_of
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Schema
from sharing_server.derived.folders.partitions import partition_of
from sharing_server.erasure.aliases import targets_in
from sharing_server.erasure.contents import FileContent, FileSearch, RowSearch
from sharing_server.erasure.criterion import Criterion
from sharing_server.erasure.destinations import DeliveredTable
from sharing_server.erasure.findings import Place, SearchOutcome
from sharing_server.erasure.folder_search import FolderSearch, Judge, all_files
from sharing_server.erasure.partition_folders import NAMED_BY_THE_VALUE, telling_folders
from sharing_server.erasure.stored_table import StoredTable
from sharing_server.errors import SharingError
from sharing_server.jobs.needs import Needs, wanted_ids
from sharing_server.jobs.targets import CopyTarget
from sharing_server.rewrite.store import name_in
from sharing_server.scan.copy_plans import CopyPlan, plan_copies
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.shares.share import SharedTable
from sharing_server.storage.folder import StoredFile

_UNDECLARED = "lies outside the table's locations, and may hold a matching row"


@dataclass
class Proof:
    """One search. The originals come before the purge, so that it covers all that they lose."""

    criterion: Criterion
    findings: SearchOutcome = field(default_factory=SearchOutcome)
    _clean: set[str] = field(default_factory=set)
    """The keys of the table's files that have no matching row."""
    _doubtful: set[str] = field(default_factory=set)
    """The keys of its other files."""

    async def search_originals(self, table: GrantedTable) -> None:
        """Searches the table's folder with its log, and the files that the log names elsewhere."""
        stored = await StoredTable.of(table)
        search = await self._search_of_originals(stored)
        needs_partitions = any(
            column.physical_name in each.partition_keys
            for each in search.searches
            for column in each.test.inputs
        )
        partitions: dict[str, dict[str, str | None]] = {}
        undeclared: list[str] = []
        is_derived = table.tables.is_derived(table.grant.table.location)

        async def listing() -> list[StoredFile]:
            nonlocal partitions, undeclared
            files = await stored.in_its_folder()
            now = await StoredTable.of(table)
            partitions = await now.partitions() if needs_partitions else {}
            others, undeclared = ([], []) if is_derived else await now.elsewhere()
            iceberg = await now.iceberg()
            return files + others + (await iceberg.metadata_elsewhere() if iceberg else [])

        def partition(file: StoredFile) -> dict[str, str | None]:
            return partitions.get(stored.key_of(file)) or dict(partition_of(file.file.name))

        folder = FolderSearch(search, table.settings.state_dir, partition)
        await folder.run(listing)
        self._note(folder, stored)
        for key in undeclared:
            place, _, name = name_of(key).partition("://")
            self.findings.add("table", f"{place}:/", name, _UNDECLARED)
        await self._search_folder_names(stored, folder)

    async def search_derived_files(self, table: GrantedTable) -> None:
        """Searches the log and the files that the server writes for a table that is not Delta."""
        if not (tables := table.tables).is_derived(table.grant.table.location):
            return
        stored = await StoredTable.of(table)
        place = tables.stores.folder(tables.derived_place(table.grant.table.location))
        partitions = await stored.partitions()

        async def listing() -> list[StoredFile]:
            files = (await stored.elsewhere())[0]
            named = {each.folder.location / each.file.name for each in files}
            rest = await all_files(place)
            return files + [f for f in rest if place.location / f.file.name not in named]

        search = await self._search_of_originals(stored)
        folder = FolderSearch(
            search, table.settings.state_dir, lambda file: partitions.get(stored.key_of(file), {})
        )
        await folder.run(listing)
        self._note(folder, stored)

    async def search_copies(
        self, tables: Sequence[GrantedTable], targets: Sequence[CopyTarget]
    ) -> None:
        """Searches the copies and packs of a table, under each of its locations and policies."""
        opened = [await StoredTable.of(table) for table in tables]
        for stored in {each.latest.folder.location: each for each in opened}.values():
            await self._search_copies(stored, await targets_in(stored.latest.folder, targets))

    async def _search_copies(self, stored: StoredTable, targets: Sequence[CopyTarget]) -> None:
        rewriter = stored.table.rewriter
        store = await rewriter.store(rewriter.store_name([stored.latest.folder]))
        keys = pa.array(self._doubtful, pa.string())

        async def plan_among_doubtful(table: GrantedTable) -> CopyPlan:
            return await threads.compute((await plan_copies(table)).among, keys)

        needs, ids = Needs(plan_among_doubtful), await store.stored_ids()
        suspects = await store.names_for(await wanted_ids(targets, needs, ids) if keys else ())
        is_masked = any(self._is_masked(target.table.grant.table) for target in targets)

        def judge(stored: StoredFile, content: FileContent) -> FileContent:
            if is_masked or content is FileContent.OTHER_COLUMNS:
                is_suspect = name_in(stored.file) in suspects
                return FileContent.OTHER_COLUMNS if is_suspect else FileContent.NOTHING
            return content

        await self._search_store(stored, "copies", judge)

    async def search_view(self, view: GrantedTable, source: GrantedTable) -> DeliveredTable:
        """Searches a view that has just been refreshed, and its copies."""
        is_fed = not self._doubtful.isdisjoint(await (await StoredTable.of(source)).live_keys())
        trusts_names = is_fed or self.criterion.has_telling_text  # Its `id` may be another's.

        def judge(stored: StoredFile, content: FileContent) -> FileContent:
            if content is FileContent.OTHER_COLUMNS:
                return content if is_fed else FileContent.NOTHING
            return content if trusts_names else FileContent.NOTHING

        stored = await StoredTable.of(view)
        folder = FolderSearch(self._search_of_copies(stored), view.settings.state_dir)
        await folder.run(stored.in_its_folder)
        folder.report(self.findings, "views", judge)
        await self._search_store(stored, "views", judge)
        keys = {
            stored.key_of(file)
            for file, content in folder.contents.items()
            if judge(file, content) is FileContent.NOTHING
        }
        return _delivered(view.grant.table, stored, keys, trusts_names)

    async def as_delivered(self, table: GrantedTable) -> DeliveredTable:
        return _delivered(table.grant.table, await StoredTable.of(table), self._clean, True)

    async def _search_folder_names(self, stored: StoredTable, searched: FolderSearch) -> None:
        """Names each folder that tells of the values, unless a file in it has been named."""
        root = await stored.folder()
        empty = [each.file.name for each in await stored.in_its_folder() if not each.file.size]
        named = [f.file.name for f, c in searched.contents.items() if c is not FileContent.NOTHING]
        for name in await telling_folders(root, searched.search, empty):
            if not any(file.startswith(name) for file in named):
                self.findings.add("table", root.location, name, NAMED_BY_THE_VALUE)

    async def _search_of_originals(self, stored: StoredTable) -> FileSearch:
        """Fits the condition to each schema that the log has, so a dropped column counts too."""
        latest = stored.latest
        first = latest.unbroken_from(latest.version)
        known = [latest.configuration, *await latest.configurations_between(first, latest.version)]
        if not (searches := self._searches(known)):
            self.criterion.required_test(latest.configuration.schema)
        iceberg = await stored.iceberg()
        return FileSearch(
            self.criterion,
            searches,
            is_original=True,
            cut_bounds=await stored.cut_bounds(self.criterion.texts, iceberg),
            iceberg=iceberg.metadata if iceberg else None,
        )

    def _search_of_copies(self, stored: StoredTable) -> FileSearch:
        return FileSearch(self.criterion, self._searches([stored.latest.configuration]))

    def _searches(self, configurations: Sequence[TableConfiguration]) -> list[RowSearch]:
        """Gives the distinct ways to read the condition's columns, by physical or logical name."""
        found = {}
        for each in configurations:
            logical = Schema(each.schema.text, mapped=False)
            keys = frozenset(each.partition_keys)
            names = frozenset(column.name for column in each.partition_columns)
            for schema, by_id, partition in (
                (each.schema, each.maps_by_id, keys),
                (logical, False, names if names == keys else frozenset[str]()),
            ):
                if test := self.criterion.test_for(schema):
                    found[test.inputs, by_id, partition] = RowSearch(test, by_id, partition)
        return [*found.values()]

    async def _search_store(self, stored: StoredTable, place: Place, judge: Judge) -> None:
        rewriter = stored.table.rewriter
        store = await rewriter.store(rewriter.store_name([stored.latest.folder]))

        async def listing() -> list[StoredFile]:
            return [StoredFile(store.folder, file) for file in await store.listed("copies")]

        folder = FolderSearch(self._search_of_copies(stored), stored.table.settings.state_dir)
        await folder.run(listing)
        folder.report(self.findings, place, judge)

    def _note(self, folder: FolderSearch, stored: StoredTable) -> None:
        folder.report(self.findings, "table")
        for file, content in folder.contents.items():
            (self._clean if content is FileContent.NOTHING else self._doubtful).add(
                stored.key_of(file)
            )

    def _is_masked(self, shared: SharedTable) -> bool:
        """Whether a table's copies may have other values under a name that the condition uses."""
        tested = {path[0] for path in self.criterion.paths}
        options = shared.options
        names = (*options.mask_columns, *options.rename_columns, *options.rename_columns.values())
        return any(part in name.lower() for name in names for part in tested)


def _delivered(
    shared: SharedTable, stored: StoredTable, clean: set[str], trusts_names: bool
) -> DeliveredTable:
    async def is_clean_at(version: int) -> bool:
        with suppress(SharingError):
            now = await StoredTable.of(stored.table)
            return version <= now.latest.version and await now.live_keys(version) <= clean
        return False

    latest = stored.latest
    return DeliveredTable(shared, latest.configuration, latest.version, is_clean_at, trusts_names)
