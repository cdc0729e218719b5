"""Shows a source's files and a derived log as the one folder of a Delta table."""

from sharing_server.delta.log.listing import LOG_DIRECTORY
from sharing_server.storage.folder import FileInfo, Folder, UrlSigner


class JoinedFolder:
    """The folder of a table's data files, with another's `_delta_log` in it.

    It has the location and the signer of the data files. So they are signed with their own store's
    credentials, and a log that names a file elsewhere is refused like any Delta table's.
    """

    def __init__(self, data: Folder, log: Folder) -> None:
        self.location = data.location
        self.data, self._log = data, log

    async def stat(self, name: str) -> FileInfo | None:
        return await self._holding(name).stat(name)

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        return await self._holding(directory).files(directory, after, before)

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        return await self._holding(file.name).read(file, start, end)

    async def signer(self, lifetime_seconds: int) -> UrlSigner | None:
        return await self.data.signer(lifetime_seconds)

    def _holding(self, name: str) -> Folder:
        return self._log if name.partition("/")[0] == LOG_DIRECTORY else self.data
