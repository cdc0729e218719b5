"""Searches all files of a folder that writers may be changing meanwhile."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sharing_server import memory, threads
from sharing_server.concurrency import in_parallel
from sharing_server.erasure.contents import FileContent, FileSearch
from sharing_server.erasure.findings import Place, SearchOutcome
from sharing_server.errors import FileChanged, Unavailable
from sharing_server.rows.data_file import DECODING_BYTES
from sharing_server.rows.table_files import fetched
from sharing_server.storage.folder import Folder, StoredFile, StoredFolder
from sharing_server.storage.location import Location

ListFiles = Callable[[], Awaitable[Sequence[StoredFile]]]
Judge = Callable[[StoredFile, FileContent], FileContent]
"""A function that says what a file holds, given what a search of it has found."""

_FILES_AT_ONCE = 4
_MOST_ROUNDS = 10
_PAUSE_SECONDS = 1
_MAY_PASS = (FileContent.UNREADABLE, FileContent.NO_PARTITION)


@dataclass
class FolderSearch:
    """One search of some stored files."""

    search: FileSearch
    scratch: Path
    partition_of: Callable[[StoredFile], Mapping[str, str | None]] = lambda file: {}
    contents: dict[StoredFile, FileContent] = field(default_factory=dict)
    """What each file holds. One that is still being written is not among them."""

    async def run(self, list_files: ListFiles) -> None:
        """Lists and searches until a listing has nothing that an earlier one could have missed.

        A file that is gone before it is read may have been rewritten to one that was not listed.
        One that is being written has no row but from the files that are there. One that cannot be
        read gets a second look, as its writer may be about to finish.
        """
        started_ms, was_whole = 1000 * time.time(), False
        folders: dict[Location, Folder] = {}
        for _ in range(_MOST_ROUNDS):
            # With one object for each folder, a file is equal to itself in the next listing.
            listed = [
                StoredFile(folders.setdefault(folder.location, folder), file)
                for folder, file in await list_files()
            ]
            doubted = self._doubted()
            self.contents = {f: c for f, c in self.contents.items() if f not in doubted}
            new = [each for each in listed if each.file.size and each not in self.contents]
            found = await in_parallel(self._content_of, new, _FILES_AT_ONCE)
            is_whole = True
            for each, content in zip(new, found, strict=True):
                if content is None:
                    is_whole = is_whole and await each.folder.stat(each.file.name) is not None
                elif content not in _MAY_PASS or each.file.modified_ms < started_ms:
                    self.contents[each] = content
            if is_whole and was_whole and self._doubted() <= doubted:
                return
            was_whole = is_whole
            if any(content in _MAY_PASS for content in found):
                await asyncio.sleep(_PAUSE_SECONDS)
        raise Unavailable("Files are removed faster than they can be searched. Try again.")

    def report(
        self,
        findings: SearchOutcome,
        place: Place,
        judge: Judge = lambda file, content: content,
    ) -> None:
        """Adds the files to some findings. `judge` may know better what one holds."""
        for each, content in self.contents.items():
            findings.count(place, each.file.size)
            if (verdict := judge(each, content)) is not FileContent.NOTHING:
                findings.add(place, each.folder.location, each.file.name, verdict.value)

    def _doubted(self) -> set[StoredFile]:
        return {file for file, content in self.contents.items() if content in _MAY_PASS}

    async def _content_of(self, stored: StoredFile) -> FileContent | None:
        """Searches a file, and gives None if it has changed or gone since it was listed."""
        name, partition = stored.file.name, self.partition_of(stored)
        try:
            async with (
                fetched(*stored, self.scratch) as source,
                memory.BUDGET.holding(DECODING_BYTES),
            ):
                return await threads.compute(self.search.content_of, name, source, partition)
        except FileChanged:
            return None


async def all_files(folder: StoredFolder) -> list[StoredFile]:
    return [StoredFile(folder, file) async for page in folder.walk() for file in page]
