"""Names a folder's files in the log by their content as well as by their paths.

Delta takes a path for the same bytes for ever: ids, copies and clients' caches all rest on that. A
folder's file can be overwritten, so the log has `_vREVISION/PATH`. Once the file has changed, that
name is of a file that is gone, and never of other rows.
"""

from hashlib import blake2b

from sharing_server.delta.actions.keys import encode_name
from sharing_server.storage.folder import FileInfo, Folder

_MARK = "_v"
_DIGITS = 24
_PREFIX_LENGTH = len(_MARK) + _DIGITS + 1


def revision_of(file: FileInfo) -> str:
    """Gives a digest of a file's path and content, which is the same on every replica."""
    identity = ascii((file.name, file.size, file.tag)).encode()
    return _MARK + blake2b(identity, digest_size=_DIGITS // 2).hexdigest()


def logged_path(file: FileInfo) -> str:
    return f"{revision_of(file)}/{encode_name(file.name)}"


def revision_in(path: str) -> str:
    """Reads the revision from a logged path. A converted file's name starts with it."""
    start = 0 if path.startswith(_MARK) else path.rindex("/") + 1
    return path[start : start + _PREFIX_LENGTH - 1]


class RevisedFolder:
    """A folder whose files are found under their logged paths, while they are unchanged."""

    def __init__(self, stored: Folder) -> None:
        self.location, self._stored = stored.location, stored

    async def stat(self, name: str) -> FileInfo | None:
        revision, _, stored_name = name.partition("/")
        file = await self._stored.stat(stored_name) if stored_name else None
        return file if file and revision_of(file) == revision else None

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        return await self._stored.files(directory, after, before)

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        return await self._stored.read(file, start, end)

    async def signer(self, lifetime_seconds: int) -> None:
        """Presigns nothing, so the server sends each file, and only while it is unchanged.

        A store's own URL would give whatever is written there next, past any policy.
        """
