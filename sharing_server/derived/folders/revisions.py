"""Names a folder's files in the log by their content as well as by their paths.

Delta takes a path for the same bytes for ever: ids, copies and clients' caches all rest on that. A
folder's file can be overwritten, so the log has `_vREVISION/PATH`. Once the file has changed, that
name is of a file that is gone, and never of other rows.
"""

from collections.abc import Hashable
from hashlib import blake2b

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.keys import encode_name
from sharing_server.storage.folder import FileInfo, Folder, RenamingSigner, UrlSigner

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
        self.listed: frozenset[str] = frozenset()
        """The revisions in the last listing."""

    async def stat(self, name: str) -> FileInfo | None:
        revision, _, stored_name = name.partition("/")
        file = await self._stored.stat(stored_name) if stored_name else None
        return file if file and revision_of(file) == revision else None

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        return await self._stored.files(directory, after, before)

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        return await self._stored.read(file, start, end)

    async def signer(self, lifetime_seconds: int) -> UrlSigner | None:
        signer = await self._stored.signer(lifetime_seconds)
        return signer and _RevisionSigner(signer, self.listed)


class _RevisionSigner(RenamingSigner):
    """Presigns the current revisions. The URL of any other leads nowhere, as after a vacuum."""

    def __init__(self, signer: UrlSigner, listed: frozenset[str]) -> None:
        self._signer, self._listed = signer, listed
        self.prefix, self.query = signer.prefix, signer.query
        self.expires_ms, self.is_quick = signer.expires_ms, signer.is_quick

    @property
    def reuse_key(self) -> Hashable | None:
        key = self._signer.reuse_key
        return None if key is None else (key, hash(self._listed))

    def signatures(self, paths: pa.Array) -> pa.Array:
        return self._signer.signatures(paths)

    def stored_keys(self, keys: pa.Array) -> pa.Array:
        revisions = pc.utf8_slice_codeunits(keys, 0, _PREFIX_LENGTH - 1).to_pylist()
        is_current = pa.array([each in self._listed for each in revisions], pa.bool_())
        return pc.if_else(is_current, pc.utf8_slice_codeunits(keys, _PREFIX_LENGTH), keys)
