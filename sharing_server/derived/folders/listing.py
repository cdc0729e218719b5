"""Lists the files of a Parquet folder, and refuses a folder whose files are not its rows."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from sharing_server import threads
from sharing_server.catalogs.formats import TableFormat, format_among, may_be_parquet
from sharing_server.derived.folders.revisions import revision_of
from sharing_server.errors import BrokenTable, UnsupportedTable
from sharing_server.storage.folder import FileInfo, StoredFolder
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores

MOST_FILES = 250_000
_SMALLEST_FILE_BYTES = 12
_SIGNS_ABOVE = ("_delta_log", ".hoodie", "_spark_metadata", "metadata")


@dataclass(frozen=True)
class FolderListing:
    """The files that may be Parquet files, by their revisions."""

    files: dict[str, FileInfo]

    @cached_property
    def digest(self) -> str:
        return sha256("".join(sorted(self.files)).encode()).hexdigest()[:32]


async def list_folder(folder: StoredFolder) -> FolderListing:
    files: dict[str, FileInfo] = {}

    def take(page: list[FileInfo]) -> None:
        # A hidden folder may hold anything, such as this server's own state.
        names = (f.name for f in page if "/." not in f"/{f.name}".replace("/.hoodie", "/"))
        if found := format_among(names):
            raise _not_its_rows("holds", found)
        wanted = (f for f in page if f.size >= _SMALLEST_FILE_BYTES and may_be_parquet(f.name))
        files.update((revision_of(file), file) for file in wanted)

    async for page in folder.walk():
        await threads.compute(take, page)
        if len(files) > MOST_FILES:
            raise UnsupportedTable(
                f"This folder has over {MOST_FILES:,} files. The provider must compact them, or "
                "convert the folder to a Delta or Iceberg table."
            )
    return FolderListing(files)


async def require_no_table_above(stores: Stores, location: Location) -> None:
    """Refuses a folder inside a table, such as Iceberg's `data` or a partition of Delta's."""
    for place in list(location.resolved().ancestors())[:-1]:
        for name in _SIGNS_ABOVE:
            with suppress(BrokenTable):  # The server may be allowed to read only the folder itself.
                files = await stores.folder(place).files(name, "", "~")
                if found := format_among(file.name for file in files):
                    raise _not_its_rows("lies inside", found)


def _not_its_rows(relation: str, found: TableFormat) -> UnsupportedTable:
    return UnsupportedTable(
        f"This folder {relation} {found.description}, whose files are not its rows, so it cannot "
        f"be shared as `format: parquet`. The provider must {found.remedy}."
    )
