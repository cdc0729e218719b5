"""Says whether a table's files are packed, and for whom."""

from collections.abc import Sequence
from dataclasses import dataclass

from sharing_server import threads
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.rewrite.pack_spec import PackMember, PackSpec
from sharing_server.scan.granted_table import GrantedTable

_SHARE_OF_THE_ROOM = 1 / 3


@dataclass(frozen=True)
class PackPlanner:
    """Decides about one table's new packs. A copy has the same bytes whatever it decides."""

    table: GrantedTable
    latest: LatestSnapshot

    async def members(self, spec: PackSpec) -> Sequence[PackMember] | None:
        """Gives the members of a new pack, which are none if it is by value. None for no pack."""
        if spec.is_by_member:
            return await threads.compute(spec.members_among, await self.table.peers()) or None
        return () if await self._has_room_for_all_rows() else None

    async def _has_room_for_all_rows(self) -> bool:
        """Whether packs of the whole table would fit. Else a few recipients' own rows still may."""
        settings = self.table.settings
        if settings.rewrite_location:
            return True
        totals = await (await self.latest.at(self.latest.version)).totals()
        return totals.size <= settings.copy_bytes * _SHARE_OF_THE_ROOM
