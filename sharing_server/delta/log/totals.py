"""A version's size and file count, if possible without listing its files."""

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import Kind
from sharing_server.delta.actions.file_set import Totals
from sharing_server.delta.log.commit import Commit
from sharing_server.delta.log.delta_log import DeltaLog

_MOST_COMMITS_AFTER_CHECKSUM = 1000

# These add only files that are not live, and remove only files that are. Other operations, such
# as recomputing statistics, add a live file again, and it would be counted twice.
_COUNTABLE_OPERATIONS = {
    "WRITE",
    "STREAMING UPDATE",
    "DELETE",
    "UPDATE",
    "MERGE",
    "OPTIMIZE",
    "TRUNCATE",
    "REPLACE TABLE",
    "REPLACE TABLE AS SELECT",
    "CREATE OR REPLACE TABLE AS SELECT",
}


async def totals_at(log: DeltaLog, version: int) -> Totals:
    """Gives a version's totals, from a version checksum if that spares loading its files."""
    if log.loaded_files(version) is None and (totals := await _from_checksum(log, version)):
        return totals
    return (await log.files(version)).totals()


async def _from_checksum(log: DeltaLog, version: int) -> Totals | None:
    base = max((at for at in log.listing.checksums if at <= version), default=None)
    if base is None or version - base > _MOST_COMMITS_AFTER_CHECKSUM:
        return None
    later = range(base + 1, version + 1)
    if not all(at in log.listing.commits for at in later):
        return None

    table_id = (await log.configuration(version)).id
    try:
        checksum = orjson.loads(await log.folder.read(log.listing.checksums[base]))
        files, size = int(checksum["numFiles"]), int(checksum["tableSizeBytes"])
        if checksum.get("metadata", {"id": table_id})["id"] != table_id:
            return None  # Left behind by an earlier table in the same place.
    except (ValueError, KeyError, TypeError):
        return None

    for commit in await log.commits([log.listing.commit(at) for at in later]):
        change = _net_change(commit)
        if change is None:
            return None
        files, size = files + change.files, size + change.size
    return Totals(files, size)


def _net_change(commit: Commit) -> Totals | None:
    if not len(commit.files):
        return Totals(0, 0)
    batches = commit.files.batches
    added, removed = (
        pa.chunked_array(batch["size"].filter(batch.is_kind(kind)) for batch in batches)
        for kind in (Kind.ADD, Kind.REMOVE)
    )
    only_restates = not len(removed) and any(batch["data_change"].false_count for batch in batches)
    if commit.operation not in _COUNTABLE_OPERATIONS or removed.null_count or only_restates:
        return None
    size = pc.sum(added, min_count=0).as_py() - pc.sum(removed, min_count=0).as_py()
    return Totals(len(added) - len(removed), size)
