"""The schemas that a table has had, found without reading every commit."""

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.log.delta_log import DeltaLog
from sharing_server.errors import BrokenTable, Unsupported, VersionGone


async def configurations_between(log: DeltaLog, first: int, last: int) -> list[TableConfiguration]:
    """Finds one configuration for each schema of some versions, but for unreadable ones.

    It halves the range until both ends agree, so it misses a change that was undone again.
    """

    async def at(version: int) -> TableConfiguration | None:
        try:
            return await log.configuration(version)
        except (VersionGone, BrokenTable, Unsupported):
            return None

    async def search(low: int, high: int) -> None:
        ends = [await at(low), await at(high)]
        found.update({each.schema.text: each for each in ends if each})
        if high - low > 1 and len({each and each.schema.text for each in ends}) > 1:
            middle = (low + high) // 2
            await search(low, middle)
            await search(middle, high)

    found: dict[str, TableConfiguration] = {}
    await search(first, last)
    return [*found.values()]
