"""Says which clients can read a table."""

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.values import ORDERED
from sharing_server.errors import Unsupported
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.planner import shown_configuration
from sharing_server.scan.reader import Reader, UnreadableFeatures

_USUAL = frozenset(
    {"deletionvectors", "columnmapping", "timestampntz", "typewidening", "varianttype"}
)
SPARK = Reader(_USUAL | {"variantshredding", "variantshredding-preview"})
"""It reads whatever this server can serve."""
_READERS = {
    "Spark": SPARK,
    "Python": Reader(_USUAL | {"variantshredding-preview"}),
    "parquet-format clients": Reader(),
}
# No reader feature announces other types, so such a table is served, and then only Spark reads it.
_COMMON_TYPES = ORDERED | {"binary", "struct", "array", "map", "variant"}


async def obstacles_by_client(table: GrantedTable) -> dict[str, str | None]:
    """Why each kind of client cannot read the latest version, or None if it can."""
    obstacles: dict[str, str | None] = {}
    for name, reader in _READERS.items():
        try:
            obstacles[name] = _obstacle(await shown_configuration(table, reader), reader)
        except UnreadableFeatures as error:
            obstacles[name] = f"{error.cause}."
        except Unsupported as error:
            obstacles[name] = error.message
    return obstacles


def in_words(obstacles: dict[str, str | None]) -> str:
    able = ", ".join(name for name, obstacle in obstacles.items() if not obstacle)
    unable = (f"Not by {name}: {obstacle}" for name, obstacle in obstacles.items() if obstacle)
    return " ".join([f"Readable by {able}.", *unable])


def _obstacle(shown: TableConfiguration, reader: Reader) -> str | None:
    if reader is not SPARK and (others := shown.schema.types - _COMMON_TYPES):
        return f"This table has columns of type {' and '.join(sorted(others))}."
    return None
