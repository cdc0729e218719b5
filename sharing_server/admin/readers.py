"""Says which clients can read a table."""

import time
from functools import partial

from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.delta.schema.values import ORDERED
from sharing_server.errors import Unsupported
from sharing_server.scan.copy_plans import engines_of
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.planner import shown_configuration
from sharing_server.scan.reader import OWN_READER, Engine, Reader, UnreadableFeatures

SPARK = OWN_READER
"""The reader that can read whatever this server can serve."""
_READERS = {
    "Spark": SPARK,
    "Python": Reader(frozenset(SPARK.features or ()) - {"variantshredding"}),
    "parquet-format clients": Reader(),
}
# No reader feature announces other types, so such a table is served, and then only Spark reads it.
_COMMON_TYPES = ORDERED | {"binary", "struct", "array", "map", "variant"}


async def obstacles_by_client(table: GrantedTable) -> dict[str, str | None]:
    """Gives why each kind of client cannot read the latest version, or None if it can."""
    doors = table.settings.doors
    trials = {name: partial(_try_sharing, table, reader) for name, reader in _READERS.items()}
    for engine in engines_of(table.settings):
        trials[engine.value] = partial(_try_engine, table, engine)
    if doors.export:
        trials["downloads"] = partial(_try_download, table)
    obstacles: dict[str, str | None] = dict.fromkeys(trials)
    for name, trial in trials.items():
        try:
            await trial()
        except UnreadableFeatures as error:
            obstacles[name] = f"{error.cause}."
        except Unsupported as error:
            obstacles[name] = error.message
    return obstacles


def in_words(obstacles: dict[str, str | None]) -> str:
    """Says in sentences which clients can read a table, and why the others cannot."""
    able = ", ".join(name for name, obstacle in obstacles.items() if not obstacle)
    unable = (f"Not by {name}: {obstacle}" for name, obstacle in obstacles.items() if obstacle)
    return " ".join([f"Readable by {able}.", *unable])


async def _try_sharing(table: GrantedTable, reader: Reader) -> None:
    shown = await shown_configuration(table, reader)
    if reader is not SPARK and (others := shown.schema.types - _COMMON_TYPES):
        raise Unsupported(f"This table has columns of type {' and '.join(sorted(others))}.")


async def _try_engine(table: GrantedTable, engine: Engine) -> None:
    table.require_url_access()
    await shown_configuration(table, engine.reader(time.time()))


async def _try_download(table: GrantedTable) -> None:
    table.require_url_access()
    arrow_schema((await shown_configuration(table, OWN_READER)).schema.columns)
