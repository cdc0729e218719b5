"""The stored form of a derived log, and the marks by which its losses are noticed.

    NAME/log-000001/_delta_log/   A Delta log, whose commits are only ever created.
    NAME/log-000001/marks/        An empty file for the highest version that has been served.
    NAME/files/                   The data files and deletion vectors that this server wrote.

A version is marked before it is served, here and in stateDir. A log that ends before its mark has
lost commits. It is retired, and the one with the next number begins under another table id.
"""

import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import orjson

from sharing_server import threads
from sharing_server.delta.log.listing import LOG_DIRECTORY, commit_name
from sharing_server.delta.snapshot import Snapshot
from sharing_server.derived.commits import FORMAT_VERSION, NOTE, checkpoint_actions
from sharing_server.errors import DamagedLog, LaterFormat, OutOfResources
from sharing_server.storage.folder import StoredFolder
from sharing_server.storage.location import Location
from sharing_server.storage.scratch import scratch_file
from sharing_server.storage.stores import Stores
from sharing_server.writing.log import LogAction, encoded_line, write_checkpoint

_RETIRED = 10**20 - 1
"""The mark of a retired log: a version that it never reaches."""
_FIRST_READ_BYTES = 16 << 10


@dataclass(frozen=True)
class CommitNote:
    """What the first line of a commit says."""

    attempt: str
    table_id: str
    sources: Mapping[str, Any]


class Marks:
    """The highest version that has been served, as the name of an empty file in a directory."""

    def __init__(self, folder: StoredFolder, directory: str) -> None:
        self._folder, self._directory = folder, directory

    async def highest(self) -> int:
        """Gives the highest version that is marked, or -1."""
        return max(await self._versions(), default=-1)

    async def raise_to(self, version: int) -> None:
        marked = await self._versions()
        if max(marked, default=-1) < version:
            await self._folder.create(self._name(version), io.BytesIO())
            # The last stays, or a listing that is under way could miss both it and the new one.
            for earlier in sorted(marked)[:-1]:
                await self._folder.delete(self._name(earlier))

    async def _versions(self) -> list[int]:
        files = await self._folder.files(self._directory, "", ":")
        names = (file.name.rpartition("/")[2] for file in files)
        return [int(name) for name in names if re.fullmatch(r"[0-9]{20}", name)]

    def _name(self, version: int) -> str:
        return f"{self._directory}/{version:020}"


class StoredLog:
    """One of a derived table's numbered logs. Only the last is in use."""

    def __init__(self, stores: Stores, place: Location, number: int) -> None:
        self.number = number
        self.folder = stores.folder(place / f"log-{number:06}")
        self.marks = Marks(self.folder, "marks")

    @classmethod
    async def current(cls, stores: Stores, place: Location) -> tuple[Self, int]:
        """Finds the log that is in use, which may be empty yet, and its highest marked version."""
        names = await stores.folder(place).subfolders()
        numbers = (int(name[4:]) for name in names if re.fullmatch(r"log-[0-9]{6,}", name))
        log = cls(stores, place, max(numbers, default=1))
        while (marked := await log.marks.highest()) == _RETIRED:
            log = cls(stores, place, log.number + 1)
        return log, marked

    async def retire(self) -> None:
        await self.marks.raise_to(_RETIRED)

    async def create_commit(
        self, version: int, actions: Iterable[LogAction], scratch: Path
    ) -> None:
        """Writes a version's commit, unless it has one. `note` then tells whose it is."""
        try:
            with scratch_file(scratch) as content:
                lines = chain(map(encoded_line, actions), [_end(version)])
                await threads.compute(content.writelines, lines)
                content.seek(0)
                await self.folder.create(commit_name(version), content)
        except OSError as error:
            raise OutOfResources(error) from None

    async def note(self, version: int) -> CommitNote:
        """Reads a commit's first line, and refuses a format that this release does not know."""
        file, text = await self.folder.stat(commit_name(version)), b""
        while file and b"\n" not in text and len(text) < file.size:
            end = min(file.size, 4 * len(text) + _FIRST_READ_BYTES)
            text += await self.folder.read(file, len(text), end)
        try:
            info = orjson.loads(text.partition(b"\n")[0])["commitInfo"]
            if (found := info[NOTE]["version"]) != FORMAT_VERSION:
                raise LaterFormat.of("The server's log of this table", found, FORMAT_VERSION)
            assert file
            if await self.folder.read(file, file.size - len(_end(version))) != _end(version):
                raise ValueError("it has been cut short")
            return CommitNote(info["txnId"], info[NOTE]["tableId"], info[NOTE]["sources"])
        except (ValueError, LookupError, TypeError):
            raise DamagedLog(f"The server's log of this table lacks version {version}.") from None

    async def checkpoint(self, snapshot: Snapshot, scratch: Path) -> None:
        """Writes a version's checkpoint, unless it has one."""
        files, version = await snapshot.files(), snapshot.version
        with scratch_file(scratch) as content:
            actions = checkpoint_actions(snapshot.configuration, files)
            await threads.compute(write_checkpoint, content, actions)
            content.seek(0)
            await self.folder.create(f"{LOG_DIRECTORY}/{version:020}.checkpoint.parquet", content)
        hint = {"version": version, "size": len(files) + 2, "numOfAddFiles": len(files)}
        # A local upload replaces nothing. Without the hint, a reader only lists more.
        await self.folder.delete(f"{LOG_DIRECTORY}/_last_checkpoint")
        await self.folder.upload(
            f"{LOG_DIRECTORY}/_last_checkpoint", io.BytesIO(orjson.dumps(hint))
        )


def _end(version: int) -> bytes:
    """Gives a commit's last line. Without it, a file that is cut between lines would look whole."""
    return b'{"txn":{"appId":"sharing-server","version":%d}}\n' % version
