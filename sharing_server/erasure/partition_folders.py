"""Finds folders whose names hold the sought values. A vacuum may empty one and leave it there."""

from collections.abc import Callable
from functools import partial

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.derived.folders.partitions import partition_of
from sharing_server.erasure import log_traces
from sharing_server.erasure.contents import FileSearch
from sharing_server.storage.folder import StoredFolder
from sharing_server.storage.location import Location

NAMED_BY_THE_VALUE = "is a folder with the value in its name"
_LISTED_AT_ONCE = 8


async def telling_folders(
    root: StoredFolder, search: FileSearch, open_folder: Callable[[Location], StoredFolder]
) -> list[str]:
    """Gives the outermost folders whose partition values meet the condition, each with a slash."""

    async def below(name: str) -> list[str]:
        folder = open_folder(root.location / name[:-1]) if name else root
        return [f"{name}{each}/" for each in await folder.subfolders()]

    found, level = [], [""]
    while level:
        listed = await in_parallel(below, level, _LISTED_AT_ONCE)
        names = [name for some in listed for name in some]
        telling = await threads.compute(partial(_telling, names, search))
        found += telling
        level = [*{*names}.difference(telling)]
    return found


def _telling(names: list[str], search: FileSearch) -> list[str]:
    """Picks the names that meet the condition. Few do, so it halves only a list that has one."""
    actions = ({"add": {"partitionValues": partition_of(name)}} for name in names if "=" in name)
    if not log_traces.has_traces(actions, search.criterion, search.tests, search.cut_bounds):
        return []
    half = len(names) // 2
    return _telling(names[:half], search) + _telling(names[half:], search) if half else names
