"""The journal that a delivered table has beside it, under `_sharing/`.

Each entry is the table's whole state, and is made by a create-only write under the next number.
That write is the commit: whatever a format shows its readers follows from the entry, and is written
afterwards, by whoever finds it missing. So a delivery happens exactly once, whenever a worker dies.

The recipient can edit these files. Nothing in them decides what it may see.
"""

import gzip
import re
import zlib
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from sharing_server import threads
from sharing_server.config.push import DeliveryFormat
from sharing_server.errors import Unsupported
from sharing_server.push.faults import PlaceTaken, PushInterrupted
from sharing_server.push.stores.store import DestinationStore, Upload

FOLDER = "_sharing/"
_ENTRY = re.compile(rf"{FOLDER}(\d{{10}})\.json\.gz")
_LARGEST_BYTES = 128 << 20


class _Stored(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)


class DeliveredFile(_Stored):
    """A data file at a destination."""

    name: str
    size: int
    rows: int
    sha256: str
    stats: str
    """Its statistics, in the form that its format needs."""


FilesBySource = dict[str, list[DeliveredFile]]
"""Data files, under the id of the scan's file whose rows they have."""


class DeliveredVersion(_Stored):
    """The version of the shared table that a destination is equal to."""

    shown_id: str
    version: int
    today: str | None
    fingerprint: str
    proof: str
    """A signature of the first three, so that the recipient cannot name a version for itself."""


class JournalCommit(_Stored):
    """The last change that a table's readers are shown."""

    number: int
    """1 for the first."""
    stamp: str
    """A random text, by which its files are told from somebody else's."""
    time_ms: int
    version: int
    previous_version: int | None
    """The version that it leads on from, unless it starts afresh."""
    is_new_schema: bool
    is_rewrite: bool
    """Whether the policy has changed, so that nothing from before may stay."""
    added: list[str]
    removed: dict[str, int]
    """The size of each file that it removes, by name."""


class JournalEntry(_Stored):
    """The state of one delivered table."""

    version: Literal[1] = 1
    number: int = 0
    owner: str
    format: DeliveryFormat
    id: str = Field(pattern=r"^[0-9a-f]{32}$")
    """The id of the table at the destination."""
    source: DeliveredVersion | None = None
    commit: JournalCommit | None = None
    schema_text: str = ""
    schema_id: int = 0
    first_field_id: int = 1
    """The first of Iceberg's field ids for this schema. Those before were of earlier schemas."""
    has_had_ntz: bool = False
    files: FilesBySource = Field(default_factory=dict)
    staged: FilesBySource = Field(default_factory=dict)
    """Files that a long delivery has written for the next commit, so that a kill loses few."""
    retired: dict[str, float] = Field(default_factory=dict)
    """The files that only running queries may still need, each with when it is to be deleted."""

    @property
    def commits(self) -> int:
        return self.commit.number if self.commit else 0

    def live_files(self) -> list[DeliveredFile]:
        return [file for files in self.files.values() for file in files]


class Journal:
    """Reads and adds the entries of one table."""

    def __init__(self, store: DestinationStore) -> None:
        self._store = store
        self._seen: list[int] = []

    async def last_number(self) -> int | None:
        found = [_ENTRY.fullmatch(name) async for name in self._store.names(FOLDER)]
        self._seen = [int(each[1]) for each in found if each]
        return max(self._seen, default=None)

    async def latest(self) -> JournalEntry | None:
        if (number := await self.last_number()) is None:
            return None
        if (content := await self._store.read(_name(number), _LARGEST_BYTES)) is None:
            raise PushInterrupted
        try:
            entry = await threads.compute(_decoded, content)
        except (ValueError, zlib.error):
            entry = None
        if entry is None or entry.number != number:
            raise PlaceTaken(
                f"{self._store.location}/{_name(number)} is damaged, or of a newer release. "
                "Empty that table's folder to have it delivered afresh."
            )
        return entry

    async def add(self, entry: JournalEntry) -> bool:
        """Adds an entry, and gives False if another worker has certainly added its own instead."""
        name, content = _name(entry.number), await threads.compute(_encoded, entry)
        if not await self._store.create(name, Upload.of(content)):
            found = await self._store.read(name, _LARGEST_BYTES)
            if found is not None and found != content:
                return False
        # Old entries are deleted, so a worker that has slept for long can make one of them again.
        if await self.last_number() != entry.number:
            raise PushInterrupted
        await self.delete_before(entry)
        return True

    async def delete_before(self, entry: JournalEntry) -> None:
        """Deletes the earlier entries that the last listing had."""
        for number in [each for each in self._seen if each < entry.number]:
            await self._store.delete(_name(number))


def _name(number: int) -> str:
    return f"{FOLDER}{number:010}.json.gz"


def _encoded(entry: JournalEntry) -> bytes:
    text = entry.model_dump_json(by_alias=True).encode()
    if len(text) > _LARGEST_BYTES:
        raise Unsupported("It has too many files to be delivered. The provider must compact it.")
    return gzip.compress(text, compresslevel=1, mtime=0)


def _decoded(content: bytes) -> JournalEntry:
    text = zlib.decompressobj(wbits=31).decompress(content, _LARGEST_BYTES)
    return JournalEntry.model_validate_json(text)
