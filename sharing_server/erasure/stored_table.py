"""A table's own files as the store has them, and what its log says of them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import orjson
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.catalogs.ratified import RatifiedFolder
from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.delta.actions.keys import FOREIGN_MARK, encode_name, foreign_prefix
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.erasure import log_traces
from sharing_server.erasure.cut_bounds import CutBounds
from sharing_server.erasure.folder_search import all_files
from sharing_server.erasure.iceberg_source import IcebergOriginal
from sharing_server.errors import BrokenTable
from sharing_server.rows.table_files import FileGone, find
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.storage.folder import StoredFile, StoredFolder
from sharing_server.storage.location import Location


@dataclass(frozen=True)
class StoredTable:
    """One table's folder, and the files that its log names elsewhere."""

    table: GrantedTable
    latest: LatestSnapshot
    """The latest version, with its whole log listed."""

    @classmethod
    async def of(cls, table: GrantedTable) -> "StoredTable":
        async def latest() -> LatestSnapshot:
            return await table.with_whole_log(await table.latest_snapshot())

        return cls(table, await table.attempt(latest))

    async def folder(self) -> StoredFolder:
        location, tables = self.table.grant.table.location, self.table.tables
        if location.is_in_catalog:  # It may lend the credentials.
            folder = await tables.folder(location)
            return cast(
                StoredFolder, folder.stored if isinstance(folder, RatifiedFolder) else folder
            )
        return tables.stores.folder(self.latest.folder.location)

    async def in_its_folder(self) -> list[StoredFile]:
        """Lists the table's folder, but for a stateDir that lies in it."""
        folder = await self.folder()
        own = Location.parse(str(self.table.settings.state_dir)).resolved()
        root = folder.location.resolved()
        is_inside = root.contains(own)
        files = await all_files(folder)
        return [f for f in files if not (is_inside and own.contains(root / f.file.name))]

    async def elsewhere(self) -> tuple[list[StoredFile], list[str]]:
        """Finds the files that the log names outside the folder.

        It also gives the keys of those in no declared location, which are not looked for.
        """
        keys: set[str] = set()
        async for files in self.all_actions():
            keys.update(
                files["key"].filter(pc.match_substring(files["key"], FOREIGN_MARK)).tolist()
            )
        sources, found, undeclared = self.table.folders(self.latest), [], []
        for key in sorted(keys):
            if key.startswith(tuple(foreign_prefix(each.location) for each in sources)):
                with suppress(FileGone):
                    found.append(StoredFile(*await find(key, sources)))
            else:
                undeclared.append(key)
        return found, undeclared

    async def partitions(self) -> dict[str, dict[str, str | None]]:
        """Gives the partition values of each file that the log names, by its key."""
        found, parsed = {}, dict[str, dict[str, str | None]]()
        async for files in self.all_actions():
            for key, text in zip(files["key"].tolist(), files["partition"].tolist(), strict=True):
                if text and text != "{}":
                    found[key] = parsed.get(text) or parsed.setdefault(text, orjson.loads(text))
        return found

    async def all_actions(self) -> AsyncIterator[FileBatch]:
        """Yields the files of the first and the last version that can be read, and all commits'."""
        for version in {self.latest.unbroken_from(self.latest.version), self.latest.version}:
            for part in await (await self.latest.at(version)).files():
                yield FileBatch(part.pick(part.batch.rows))
        async for _, files in self.commits():
            yield files

    async def commits(self) -> AsyncIterator[tuple[int, FileBatch]]:
        """Yields the file actions of each commit that can be read, from the newest back."""
        for version in sorted(self.latest.commit_versions, reverse=True):
            with suppress(BrokenTable):
                for batch in (await self.latest.commit(version)).files.batches:
                    yield version, batch

    async def live_keys(self, version: int | None = None) -> set[str]:
        snapshot = await self.latest.at(self.latest.version if version is None else version)
        files = await snapshot.files()
        return await threads.compute(
            lambda: {key for part in files for key in part.pick(part.batch["key"]).tolist()}
        )

    async def iceberg(self) -> IcebergOriginal | None:
        return await IcebergOriginal.at(self.table.tables, self.table.grant.table.location)

    async def cut_bounds(self, texts: Sequence[str], iceberg: IcebergOriginal | None) -> CutBounds:
        """Gives the beginnings of some texts, but for those that a current file has as a bound.

        Such a file either has the sought row itself, or shows that other rows begin alike.
        """
        cut = CutBounds(texts, iceberg.cut_lengths() if iceberg else ())
        if cut and iceberg:
            async for bounds in iceberg.current_texts():
                cut.disregard(bounds)
        elif cut:
            for part in await (await self.latest.at(self.latest.version)).files():
                stats = part.pick(part.batch["stats"]).tolist()
                cut.disregard(await threads.compute(log_traces.texts_in_stats, stats))
        return cut

    def key_of(self, stored: StoredFile) -> str:
        location = stored.folder.location
        prefix = "" if location == self.latest.folder.location else foreign_prefix(location)
        return prefix + encode_name(stored.file.name)

    async def last_version_that_needs(self, keys: set[str]) -> int | None:
        """Gives the newest version whose changes cannot be read without one of some files."""
        async for version, files in self.commits():
            is_read = pc.or_(files["data_change"], files.is_kind(Kind.CDC))
            if not keys.isdisjoint(files["key"].filter(is_read).tolist()):
                return version
        return None
