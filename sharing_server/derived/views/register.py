"""What the server remembers of views beside their logs, under `views/` in the derived location.

sources/ID    For each view that has stored rows: its sources, so that a purge finds it.
used/ID/      A mark of the last hour in which it was shared.
names/HASH/   For each table name, a mark of the highest version that it has had.
"""

import io
import time
from hashlib import sha256

import orjson

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.concurrency import in_parallel
from sharing_server.derived.log import Marks
from sharing_server.errors import LaterFormat
from sharing_server.shares.view_locations import VIEW, ViewDefinition
from sharing_server.storage.location import Location

BEGINNING = "beginning.json"
"""The file in a view's log folder that has its first version and its table id."""
_FORMAT_VERSION = 1
_PARALLEL_DELETES = 16


class ViewRegister:
    """The views that have stored rows, whether or not they are still shared."""

    def __init__(self, tables: TableRegistry) -> None:
        self._tables = tables
        self._folder = tables.stores.folder(
            Location.parse(tables.settings.derived_location) / "views"
        )

    async def enter(self, location: Location, view: ViewDefinition) -> None:
        """Notes a view. Call it before any of its rows are stored."""
        await self.note_use(location)
        entry = {"version": _FORMAT_VERSION, "sources": [str(s.location) for s in view.sources]}
        await self._folder.create(f"sources/{location.bucket}", io.BytesIO(orjson.dumps(entry)))

    async def note_use(self, location: Location) -> None:
        await self._uses(location).raise_to(int(time.time() // 3600))

    async def unused_seconds(self, location: Location) -> float:
        return time.time() - 3600 * (await self._uses(location).highest() + 1)

    def versions_of(self, name: str) -> Marks:
        return Marks(self._folder, f"names/{sha256(ascii(name.lower()).encode()).hexdigest()[:32]}")

    async def locations(self) -> list[Location]:
        """Lists the views, without their definitions."""
        files = await self._folder.files("sources", "0", "g")
        return [Location(VIEW, file.name.rpartition("/")[2], "") for file in files]

    async def sources_of(self, location: Location) -> list[Location]:
        if (file := await self._folder.stat(f"sources/{location.bucket}")) is None:
            return []
        entry = orjson.loads(await self._folder.read(file))
        if entry["version"] != _FORMAT_VERSION:
            raise LaterFormat.of(
                str(self._folder.location / file.name), entry["version"], _FORMAT_VERSION
            )
        return [*map(Location.parse, entry["sources"])]

    async def remove(self, location: Location) -> int:
        """Deletes a view's rows and its log, and gives the number of its data files."""
        place = self._tables.stores.folder(self._tables.derived_place(location))
        names = [file.name async for page in place.walk() for file in page]
        rows = [name for name in names if name.startswith("files/")]
        # If this fails halfway, no table id is used again, and no log names missing files.
        ids = [name for name in names if name.endswith(BEGINNING)]
        for part in (ids, sorted({*names} - {*rows, *ids}), rows):
            await in_parallel(place.delete, part, _PARALLEL_DELETES)
        for mark in await self._folder.files(f"used/{location.bucket}", "", ":"):
            await self._folder.delete(mark.name)
        await self._folder.delete(f"sources/{location.bucket}")
        return len(rows)

    def _uses(self, location: Location) -> Marks:
        return Marks(self._folder, f"used/{location.bucket}")
