"""A folder on this machine. Symbolic links may not lead out of it."""

import errno
import os
import re
import shutil
import stat
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sharing_server import threads
from sharing_server.atomic_files import drafted
from sharing_server.errors import BrokenTable, FileChanged, Unavailable, Unsupported
from sharing_server.storage.folder import DirectoryKeys, FileInfo
from sharing_server.storage.location import Location

_ABSENT = (FileNotFoundError, NotADirectoryError)
_COPIED_BYTES = 1 << 20
_WALKED_AT_ONCE = 1000


class LocalFolder:
    """A `StoredFolder` on this machine."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._root = str(location)

    async def stat(self, name: str) -> FileInfo | None:
        # A stat takes less time than handing it to a thread would.
        with _reporting_disk_failures():
            file = self._stat(name)
            if file:
                self._real_path(name)
            return file

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        def scan() -> list[FileInfo]:
            with _reporting_disk_failures():
                names = (entry.name for entry in self._entries(directory))
                found = (self._stat(f"{directory}/{n}") for n in names if after < n < before)
                return [file for file in found if file]

        return await threads.blocking(scan)

    async def exists(self) -> bool:
        return os.path.isdir(self._root)

    async def subfolders(self) -> list[str]:
        def scan() -> list[str]:
            with _reporting_disk_failures():
                return [e.name for e in self._entries("") if e.is_dir(follow_symlinks=False)]

        return await threads.blocking(scan)

    def inside(self, name: str) -> "LocalFolder":
        return LocalFolder(self.location / name)

    async def walk(self) -> AsyncGenerator[list[FileInfo], None]:
        waiting = [""]

        def scan() -> list[FileInfo]:
            found: list[FileInfo] = []
            with _reporting_disk_failures():
                while waiting and len(found) < _WALKED_AT_ONCE:
                    prefix = waiting.pop()
                    for entry in self._entries(prefix):
                        name = prefix + entry.name
                        if not entry.is_dir():
                            found += filter(None, [self._stat(name)])
                        elif not entry.is_symlink():
                            waiting.append(f"{name}/")
                        elif not re.search(r"(^|/)[._]", name):
                            raise BrokenTable(
                                "A folder of this table is a link. The provider must replace it "
                                "with the folder, or hide it by a name that starts with a period.",
                                detail=entry.path,
                            )
            return found

        while waiting:
            yield await threads.blocking(scan)

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        return await threads.blocking(self._read, file, start, file.size if end is None else end)

    async def signer(self, lifetime_seconds: int) -> None:
        return None

    async def directory_keys(self, seconds: int) -> DirectoryKeys:
        raise Unsupported("A local folder gives no directory access. Query it for file URLs.")

    async def upload(self, name: str, content: BinaryIO) -> None:
        await self.create(name, content)

    async def create(self, name: str, content: BinaryIO) -> None:
        def write() -> None:
            path = Path(self._real_path(name))
            with (
                _reporting_disk_failures(),
                suppress(FileExistsError),
                drafted(path, replace=False) as stream,
            ):
                shutil.copyfileobj(content, stream, _COPIED_BYTES)

        await threads.blocking(write)

    async def delete(self, name: str) -> None:
        with _reporting_disk_failures():
            await threads.blocking(Path(self._real_path(name)).unlink, missing_ok=True)

    def open(self, file: FileInfo) -> BinaryIO:
        """Opens a file to read. Raises FileChanged unless it is still the one described."""
        with _reporting_disk_failures(), suppress(*_ABSENT):
            stream = open(self._real_path(file.name), "rb")  # noqa: SIM115
            if _is_described(stream, file):
                return stream
            stream.close()
        raise FileChanged(f"{self._root}/{file.name}")

    def _read(self, file: FileInfo, start: int, end: int) -> bytes:
        with _reporting_disk_failures(), self.open(file) as stream:
            stream.seek(start)
            data = stream.read(end - start)
            if not _is_described(stream, file):
                raise FileChanged(f"{self._root}/{file.name}")
            return data

    def _stat(self, name: str) -> FileInfo | None:
        try:
            status = os.stat(f"{self._root}/{name}")
        except (*_ABSENT, ValueError):
            return None
        return _describe(name, status) if stat.S_ISREG(status.st_mode) else None

    def _entries(self, directory: str) -> list[os.DirEntry[str]]:
        try:
            return list(os.scandir(self._real_path(directory)))
        except _ABSENT:
            return []

    def _real_path(self, name: str) -> str:
        root = os.path.realpath(self._root)
        path = os.path.realpath(f"{root}/{name}")
        if os.path.commonpath([root, path]) != root:
            raise BrokenTable(
                "A file of this table is a link to somewhere outside it. "
                "The provider must replace the link with the file.",
                detail=f"{self._root}/{name}",
            )
        return path


def _is_described(stream: BinaryIO, file: FileInfo) -> bool:
    return file == _describe(file.name, os.fstat(stream.fileno()))


def _describe(name: str, status: os.stat_result) -> FileInfo:
    tag = (status.st_ino, status.st_mtime_ns)
    return FileInfo(
        name, status.st_size, status.st_mtime_ns // 1_000_000, tag, changed_ns=status.st_ctime_ns
    )


@contextmanager
def _reporting_disk_failures() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise BrokenTable(
            "The server may not reach this table's files. The provider must grant it access.",
            detail=str(error),
        ) from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise BrokenTable(
                "This table names a file that cannot exist. The provider must mend it.",
                detail=str(error),
            ) from None
        raise Unavailable("The table's disk failed. Try again.", detail=str(error)) from None
