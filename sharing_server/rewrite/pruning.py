"""Removes unused copies: one run marks them, and a later one finds the marks still there."""

import io
import time
from collections import Counter
from collections.abc import Collection

from sharing_server.concurrency import in_parallel
from sharing_server.rewrite.store import (
    REMOVAL_MARK,
    CopyStore,
    id_in,
    manifest_name,
    marks_lag,
    name_in,
)
from sharing_server.storage.folder import FileInfo

_PARALLEL = 32


async def prune(store: CopyStore, wanted: Collection[str], lifetime_seconds: int) -> Counter[str]:
    """Marks or removes the copies whose ids are not wanted, and counts each outcome.

    `bytes` counts the size of those that are left.
    """
    folder = store.folder
    marks = {name_in(file): file for file in await store.listed("marks")}
    sizes = {name_in(file): file.size for file in await store.listed("copies")}
    names = [*sizes]
    in_use = await store.names_for(wanted)
    # Until a server notices a mark, it may hand out one more URL.
    due_ms = (time.time() - lifetime_seconds - 2 * marks_lag(lifetime_seconds)) * 1000

    async def stands(name: str) -> bool:
        """Whether its manifest names a copy. Otherwise a killed process left it behind."""
        copy = await store.manifest(id_in(name))
        return bool(copy and copy.key and copy.key.endswith(f"/{name}"))

    async def judge(name: str) -> str:
        id, mark = id_in(name), marks.pop(name, None)
        if name in in_use:
            if mark:
                await folder.delete(mark.name)
            return "kept"
        if mark is None:
            await folder.create(f"marks/{name}", io.BytesIO())
        if mark is None or mark.modified_ms > due_ms:
            return "marked"
        if await stands(name):
            await folder.delete(manifest_name(id))
        if not mark.is_same(await folder.stat(mark.name)):
            return "kept"  # A server has just put it to use.
        await folder.delete(f"copies/{name}")
        await folder.delete(mark.name)
        return "removed"

    judged = dict(zip(names, await in_parallel(judge, names, _PARALLEL), strict=True))
    outcomes = Counter(judged.values())
    outcomes["bytes"] = sum(sizes[name] for name in names if judged[name] != "removed")
    strays = [m for n, m in marks.items() if m.modified_ms <= due_ms or REMOVAL_MARK not in n]
    for stray in (*strays, *await _bare_manifests(store, names, wanted, due_ms)):
        await folder.delete(stray.name)
    return outcomes


async def _bare_manifests(
    store: CopyStore, copies: Collection[str], wanted: Collection[str], due_ms: float
) -> list[FileInfo]:
    """Lists the old, unwanted manifests that have no copy of their own. No URL depends on them."""
    spared = {*wanted, *map(id_in, copies)}
    return [
        file
        for file in await store.listed("manifests")
        if id_in(name_in(file)) not in spared and file.modified_ms <= due_ms
    ]
