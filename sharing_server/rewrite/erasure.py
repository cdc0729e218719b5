"""Keeps copies from outliving the rows that they were made of."""

from collections import Counter
from collections.abc import Collection, Sequence

from sharing_server.concurrency import in_parallel
from sharing_server.rewrite.store import REMOVAL_MARK, CopyStore, id_in, name_in
from sharing_server.rewrite.tasks import CopyTask, stored_ids
from sharing_server.rows.table_files import FileGone, TableFolders, find
from sharing_server.storage.folder import FileInfo

_PARALLEL = 64


async def require_unvacuumed(
    tasks: Sequence[CopyTask], sources: TableFolders, store: CopyStore
) -> None:
    """Refuses the tasks if a source is gone, and removes the copies of all that are."""

    async def absence(key: str) -> FileGone | None:
        try:
            await find(key, sources)
        except FileGone as error:
            return error
        return None

    keys = [*{task.key for task in tasks}]
    errors = zip(keys, await in_parallel(absence, keys, _PARALLEL), strict=True)
    if gone := {key: error for key, error in errors if error}:
        await store.remove([*stored_ids(task for task in tasks if task.key in gone)])
        raise gone[min(gone)]


async def purge(store: CopyStore, wanted: Collection[str]) -> Counter[str]:
    """Removes all but the wanted copies at once, and counts by kind what it removed and kept.

    Manifests go too, as they hold statistics.
    """
    in_use = await store.names_for(wanted)
    spared_ids = {*wanted, *map(id_in, in_use)}
    counts, doomed = Counter[str](), list[FileInfo]()
    for kind in ("manifests", "copies"):  # In this order, no manifest names a missing copy.
        for file in await store.listed(kind):
            name = name_in(file)
            if name in in_use or (kind == "manifests" and id_in(name) in spared_ids):
                counts["kept"] += 1 if kind == "copies" else 0
            else:
                counts["temporary files" if name.endswith(".tmp") else kind] += 1
                counts["bytes"] += file.size
                doomed.append(file)
    if doomed:
        doomed += [f for f in await store.listed("marks") if REMOVAL_MARK not in f.name]
        try:
            await in_parallel(store.folder.delete, [file.name for file in doomed], _PARALLEL)
        finally:
            await store.announce_removal()
    return counts
