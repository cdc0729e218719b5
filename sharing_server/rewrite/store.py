"""Where one table's copies are kept. Any number of processes may share it.

copies/ID-RANDOM.parquet   Never changed, and never written twice.
copies/ID-RANDOM.pack      The same, for a pack. Everything here treats it as one more copy.
manifests/ID.json          Created once, after its copy. The first writer's stands. One that names
                           the copy of another ID only points to the manifest of that.
marks/ID-RANDOM.parquet    Left by pruning, and removed by whoever uses the copy.
marks/removal-RANDOM       Tells every process that copies were removed without warning.

In a replica's own folder, a copy's name has digests of its bytes and of its original's key in place
of RANDOM. So another replica can tell what to make for a name, and that it has made the same.
"""

import asyncio
import io
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from hashlib import file_digest
from typing import BinaryIO, Self
from uuid import uuid4

import orjson

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.keys import foreign_prefix
from sharing_server.errors import BrokenTable, FileChanged, LaterFormat
from sharing_server.rewrite.room import EVICTION_MARK
from sharing_server.rewrite.tasks import Copy
from sharing_server.storage.folder import FileInfo, StoredFolder

MANIFEST_VERSION = 1

_BYTES_PER_COPY = 800
_MOST_REMEMBERED = 100_000
_REMEMBERED_SECONDS = 48 * 3600
_LISTED_PER_SOUGHT = 100
_PARALLEL = 32
_BYTES_PER_MANIFEST = 200
DIGEST_BYTES = 8
REMOVAL_MARK = "removal-"

TakeRoom = Callable[[int], AbstractAsyncContextManager[None]]
"""A function that makes room for so many bytes while they are written, or raises."""


def marks_lag(lifetime_seconds: int) -> float:
    """Gives the seconds for which a server may go on without noticing a new mark."""
    return min(60, lifetime_seconds / 10)


class CopyStore:
    """The folder of one table's copies, with a memory of those that were seen there."""

    def __init__(
        self, folder: StoredFolder, lifetime_seconds: int, take_room: TakeRoom | None = None
    ) -> None:
        """Trusts a copy that was seen for one URL lifetime, since pruning waits that long.

        `take_room` is for a replica's own folder, which is bounded.
        """
        self.folder, self._take_room = folder, take_room
        self._lifetime = lifetime_seconds
        self._prefix = foreign_prefix(folder.location)
        self._seen: OrderedDict[str, tuple[Copy, float]] = OrderedDict()
        self._marked: set[str] = set()
        self._looked_at = -math.inf
        self.epoch = object()
        """A value that stays the same while no copy that was seen can have been removed."""
        self._looking = asyncio.Lock()

    async def look(self) -> None:
        """Catches up with pruning, and with an operator who has emptied the folder."""
        lag = 0 if self.folder.location.is_local else marks_lag(self._lifetime)
        since = time.monotonic() - lag
        async with self._looking:
            if self._looked_at > since:
                return
            started = time.monotonic()
            earlier, self._marked = self._marked, {*map(name_in, await self.listed("marks"))}
            if any(name.startswith(REMOVAL_MARK) for name in self._marked - earlier):
                self.forget()
            elif self._marked - earlier or started > self._looked_at + self._lifetime:
                self.epoch = object()
            for name in self._marked:
                self._seen.pop(id_in(name), None)
            long_ago = started - max(self._lifetime, _REMEMBERED_SECONDS)
            while self._seen:
                oldest = next(iter(self._seen))
                if self._seen[oldest][1] >= long_ago:
                    break
                del self._seen[oldest]
            sample = next((copy for copy, _ in reversed(self._seen.values()) if copy.key), None)
            if sample and not await self._is_there(sample):
                self.forget()
            self._looked_at = started

    def recall(self, id: str) -> Copy | None:
        """Gives a copy that was seen lately and is not marked for pruning, without any request."""
        copy, seen_at = self._seen.get(id, (None, -math.inf))
        is_recent = time.monotonic() < seen_at + self._lifetime
        return copy if copy and is_recent and self._name_of(copy) not in self._marked else None

    async def find(self, id: str) -> Copy | None:
        """Looks a copy up in the folder, and takes any mark of pruning off it."""
        started, copy = time.monotonic(), await self.manifest(id)
        if copy and copy.key and (owner := id_in(self._name_of(copy))) != id:
            copy = await self.find(owner)
            if copy is None:
                await self.folder.delete(manifest_name(id))
        elif copy and (name := self._name_of(copy)) in self._marked:
            # Pruning removes the manifest and then looks for the mark, so one of us sees the other.
            await self.folder.delete(f"marks/{name}")
            self._marked.discard(name)
            copy = await self.manifest(id)
        if copy and id_in(self._name_of(copy)) == id and not await self._is_there(copy):
            await self.folder.delete(manifest_name(id))
            return None
        if copy:
            self._remember(id, copy, started)
        return copy

    async def survey(self, ids: Sequence[str]) -> None:
        """Finds many copies with two listings, where `find` takes three requests for each.

        It does nothing where the listings would cost more than they save, or not fit in memory.
        """
        if self.folder.location.is_local:
            return
        started = time.monotonic()
        expected = 256 * len(await self.folder.files("manifests", "", "01"))
        if expected > min(_MOST_REMEMBERED, _LISTED_PER_SOUGHT * len(ids)):
            return
        manifests = {file.name: file for file in await self.listed("manifests")}
        names = {"", *map(name_in, await self.listed("copies"))} - self._marked

        async def note(id: str) -> None:
            file = manifests[manifest_name(id)]
            copy = self._seen[id][0] if id in self._seen else await self._read(file)
            if copy and self._name_of(copy) in names:
                self._remember(id, copy, started)

        await in_parallel(note, [id for id in ids if manifest_name(id) in manifests], _PARALLEL)

    async def publish(
        self,
        id: str,
        content: BinaryIO | None,
        about: Copy,
        source: bytes = b"",
        *,
        extension: str = "parquet",
        replaces: bool = False,
    ) -> Copy:
        """Gives the copy that stands, which is another process's if that was first.

        Without content, the manifest points to the copy that `about` names, if any. `source` is
        the SHA-256 of the original's key. A copy that this `replaces` is left for pruning.
        """
        size = about.size + len(about.stats or "") + _BYTES_PER_MANIFEST
        name = self._name_of(about) or None
        async with self._take_room(size) if content and self._take_room else nullcontext():
            if content:
                name = f"{id}-{await self._suffix_for(content, source)}.{extension}"
                await self.folder.upload(f"copies/{name}", content)
            if replaces:
                await self.folder.delete(manifest_name(id))
            standing = await self._create_manifest(id, name, about)
        if content and name != self._name_of(standing):
            await self.folder.delete(f"copies/{name}")
        return standing

    async def _create_manifest(self, id: str, name: str | None, about: Copy) -> Copy:
        manifest = {"version": MANIFEST_VERSION, "copy": name, "size": about.size}
        manifest |= {"rows": about.rows, "stats": about.stats}
        await self.folder.create(manifest_name(id), io.BytesIO(orjson.dumps(manifest)))
        # Read back, since a request that was retried can seem to have lost against itself.
        if (standing := await self.find(id)) is None:
            raise FileChanged(manifest_name(id))
        return standing

    async def was_purged_since(self, moment: float) -> bool:
        marks = await self.listed("marks")
        purges = (m for m in marks if REMOVAL_MARK in m.name and EVICTION_MARK not in m.name)
        return any(mark.modified_ms >= moment * 1000 for mark in purges)

    def forget(self) -> None:
        self._seen, self.epoch = OrderedDict(), object()

    async def remove(self, ids: Sequence[str]) -> None:
        """Removes copies at once, whoever may hold a URL of one."""

        async def remove_one(id: str) -> bool:
            if copy := await self.manifest(id):
                if name := self._name_of(copy):
                    await self.folder.delete(f"copies/{name}")
                    await self.folder.delete(manifest_name(id_in(name)))
                await self.folder.delete(manifest_name(id))
            return copy is not None

        if any(await in_parallel(remove_one, ids, _PARALLEL)):
            await self.announce_removal()

    async def announce_removal(self) -> None:
        """Has every process forget the copies that it has seen, when it next looks."""
        earlier = await self.folder.files("marks", REMOVAL_MARK, f"{REMOVAL_MARK}~")
        await self.folder.create(f"marks/{REMOVAL_MARK}{uuid4().hex}", io.BytesIO())
        for mark in earlier:
            await self.folder.delete(mark.name)
        self.forget()

    async def names_for(self, ids: Collection[str]) -> set[str]:
        """Gives the names of the copies that some ids now stand for."""

        async def name_for(id: str) -> str:
            name = self._name_of(copy) if (copy := await self.manifest(id)) else ""
            return await name_for(id_in(name)) if name and id_in(name) != id else name

        return set(await in_parallel(name_for, [*ids], _PARALLEL)) - {""}

    async def stored_ids(self) -> set[str]:
        """Lists the ids that have a manifest or a copy."""
        files = [*await self.listed("manifests"), *await self.listed("copies")]
        return {id_in(name_in(file)) for file in files}

    async def manifest(self, id: str) -> Copy | None:
        file = await self.folder.stat(manifest_name(id))
        return await self._read(file) if file else None

    async def listed(self, directory: str) -> list[FileInfo]:
        return await self.folder.files(directory, "", "~")

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_COPY * (len(self._seen) + len(self._marked))

    def memory_parts(self) -> Sequence[Self]:
        return (self,)

    async def _suffix_for(self, content: BinaryIO, source: bytes) -> str:
        if self._take_room is None:
            return uuid4().hex
        digest = await threads.compute(file_digest, content, "sha256")  # type: ignore[arg-type]
        content.seek(0)
        return (digest.digest()[:DIGEST_BYTES] + source[:DIGEST_BYTES]).hex()

    async def _read(self, file: FileInfo) -> Copy | None:
        try:
            fields = orjson.loads(await self.folder.read(file))
            if fields["version"] != MANIFEST_VERSION:
                raise LaterFormat.of("A copy of this table", fields["version"], MANIFEST_VERSION)
            key = fields["copy"] and f"{self._prefix}copies/{fields['copy']}"
            return Copy(key, fields["size"], fields["rows"], fields["stats"])
        except FileChanged:
            return None
        except (ValueError, LookupError, TypeError) as error:
            raise BrokenTable(
                "The record of one of this table's copies is corrupt. The provider must delete it.",
                detail=f"{self.folder.location / file.name}: {error!r}",
            ) from None

    def _remember(self, id: str, copy: Copy, seen_at: float) -> None:
        self._seen.pop(id, None)  # The oldest stay in front.
        self._seen[id] = (copy, seen_at)
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.popitem(last=False)

    async def _is_there(self, copy: Copy) -> bool:
        return await self.folder.stat(f"copies/{self._name_of(copy)}") is not None

    @staticmethod
    def _name_of(copy: Copy) -> str:
        return (copy.key or "").rpartition("/")[2]


def manifest_name(id: str) -> str:
    return f"manifests/{id}.json"


def id_in(name: str) -> str:
    """Gives the id in the name of a copy, a mark or a manifest."""
    return name.partition("-")[0].removesuffix(".json")


def source_digest_in(name: str) -> bytes:
    """Gives the start of the SHA-256 of the original's key, from a replica's own copy's name."""
    return bytes.fromhex(name.removesuffix(".parquet")[-2 * DIGEST_BYTES :])


def has_same_bytes(name: str, other: str) -> bool:
    """Whether two names, of slices or of a replica's own copies, stand for the same file."""
    return name.rpartition("-")[2] == other.rpartition("-")[2]


def name_in(file: FileInfo) -> str:
    return file.name.rpartition("/")[2]
