"""Shows a catalog-managed table's folder as if every ratified commit were published, and no other.

All else can then read the table like any other (Delta protocol, "Reading Catalog-managed Tables").
"""

import asyncio
import re
from dataclasses import dataclass

from sharing_server.catalogs.unity import CatalogEntry
from sharing_server.delta.log.listing import LOG_DIRECTORY, commit_name
from sharing_server.storage.folder import FileInfo, Folder, UrlSigner

_VERSIONED = re.compile(rf"{LOG_DIRECTORY}/(\d{{20}})\.(.+)")


@dataclass(frozen=True, slots=True)
class _Commit(FileInfo):
    stored: FileInfo

    def is_same(self, other: FileInfo | None) -> bool:
        """Whether two files are the same commit, by name and tag.

        Size and time are ignored, since publishing moves a commit but never changes it.
        """
        return other is not None and (self.name, self.tag) == (other.name, other.tag)


class RatifiedFolder:
    """A table's folder with its staged commits in place of published ones."""

    def __init__(self, stored: Folder, entry: CatalogEntry) -> None:
        self.location = stored.location
        self.stored, self.entry = stored, entry
        """The folder in storage and the catalog's entry, replaced as its answers change."""

    async def stat(self, name: str) -> FileInfo | None:
        version, latest = _version_of(name), self.entry.latest
        if latest is None or version is None:
            return await self.stored.stat(name)
        if version > latest:
            return None
        if name == commit_name(version) and (staged := self.entry.staged.get(version)):
            file = await self.stored.stat(f"{LOG_DIRECTORY}/_staged_commits/{staged}")
            if file:  # Else it was published and cleaned up while the catalog was not told.
                return self._shown(name, file)
        file = await self.stored.stat(name)
        return file and self._shown(name, file)

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        entry = self.entry
        listed = await self.stored.files(directory, after, before)
        if entry.latest is None or directory != LOG_DIRECTORY:
            return listed
        names = (commit_name(v) for v in entry.staged if after < f"{v:020}.json" < before)
        staged = await asyncio.gather(*map(self.stat, names))
        ratified = (file for file in listed if (_version_of(file.name) or 0) <= entry.latest)
        shown = {file.name: self._shown(file.name, file) for file in ratified}
        return list((shown | {file.name: file for file in staged if file}).values())

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        return await self.stored.read(
            file.stored if isinstance(file, _Commit) else file, start, end
        )

    async def signer(self, lifetime_seconds: int) -> UrlSigner | None:
        return await self.stored.signer(lifetime_seconds)

    def _shown(self, name: str, file: FileInfo) -> FileInfo:
        if name != commit_name(_version_of(name) or 0):
            return file
        return _Commit(name, file.size, file.modified_ms, self.entry.id, file)


def _version_of(name: str) -> int | None:
    found = _VERSIONED.fullmatch(name)
    return int(found[1]) if found else None
