"""Finds folders whose names hold the sought values. A vacuum may empty one and leave it there."""

from collections.abc import Iterable
from functools import partial

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.derived.folders.partitions import partition_of
from sharing_server.erasure import log_traces
from sharing_server.erasure.contents import FileSearch
from sharing_server.storage.folder import StoredFolder

NAMED_BY_THE_VALUE = "is a folder with the value in its name"
_LISTED_AT_ONCE = 8
_HADOOP_MARK = "_$folder$"


async def telling_folders(
    root: StoredFolder, search: FileSearch, empty: Iterable[str]
) -> list[str]:
    """Gives the outermost folders whose partition values meet the condition, each with a slash.

    Some clients mark a folder by an object without content, so the `empty` files count too.
    """

    async def below(name: str) -> list[str]:
        folder = root.inside(name[:-1]) if name else root
        return [f"{name}{each}/" for each in await folder.subfolders()]

    found, level = [], [""]
    while level:
        listed = await in_parallel(below, level, _LISTED_AT_ONCE)
        names = [name for some in listed for name in some]
        telling = await threads.compute(partial(_telling, names, search))
        found += telling
        level = [*{*names}.difference(telling)]
    markers = {name.removesuffix(_HADOOP_MARK) + "/" for name in empty}
    others = [name for name in markers if not name.startswith(tuple(found))]
    return found + await threads.compute(partial(_telling, others, search))


def _telling(names: list[str], search: FileSearch) -> list[str]:
    """Picks the names that meet the condition. Few do, so it halves only a list that has one."""
    # Iceberg's writers spell a space as a plus.
    spelt = {each for name in names if "=" in name for each in (name, name.replace("+", " "))}
    partitions = [*map(partition_of, spelt)]
    actions = ({"add": {"partitionValues": each}} for each in partitions)
    if not (
        log_traces.has_traces(actions, search.criterion, search.tests, search.cut_bounds)
        or search.iceberg_traces.are_in_folders(partitions)
    ):
        return []
    half = len(names) // 2
    return _telling(names[:half], search) + _telling(names[half:], search) if half else names
