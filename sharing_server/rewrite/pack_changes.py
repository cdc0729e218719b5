"""Tells from the packs of added and removed files whether one tenant's rows have changed.

Most often the indexes decide: the slices that come and go have the same bytes, or other
statistics. Otherwise the slices are read, as a writer may put the same rows in another order.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from sharing_server import threads
from sharing_server.policy.redaction import Redaction
from sharing_server.rewrite.pack_index import PackedSlice, PackIndex
from sharing_server.rewrite.packs import Packs
from sharing_server.rewrite.slice_sums import SliceSums
from sharing_server.rewrite.tasks import CopyTask

_PACKS_WITHOUT_A_THREAD = 4


class _ChangedPack(NamedTuple):
    task: CopyTask
    slices: PackIndex
    times: int
    """How many more times its file was added than removed."""


class _ChangedSlice(NamedTuple):
    pack_id: str
    partition: str
    slice: PackedSlice
    times: int


@dataclass(frozen=True)
class PackChanges:
    """The packs of the files that some commits add and remove."""

    _packs: Packs
    _changed: Sequence[_ChangedPack] | None
    """None if some file has no pack."""

    @classmethod
    async def of(cls, packs: Packs, counted: Sequence[tuple[CopyTask, int]]) -> Self:
        """Finds the packs of some tasks, each of which has the times that its file was added."""
        changed = []
        for task, times in counted:
            if (index := await packs.index(task.pack_id or "")) is None:
                return cls(packs, None)
            changed.append(_ChangedPack(task, index, times))
        return cls(packs, changed)

    @property
    def nbytes(self) -> int:
        return 1000 * len(self._changed or ())

    def memory_parts(self) -> Sequence[Self | PackIndex]:
        return (self, *(each.slices for each in self._changed or ()))

    async def reach(self, redaction: Redaction) -> bool | None:
        """Whether the rows under a redaction have changed. None if the packs cannot tell."""
        if not self._changed:
            return None if self._changed is None else False
        spec = self._changed[0].task.spec.pack
        if spec is None or (member := spec.member_for(redaction)) is None:
            return None
        if len(self._changed) <= _PACKS_WITHOUT_A_THREAD:
            slices = self._slices(member.key)
        else:
            slices = await threads.compute(self._slices, member.key)
        if not slices:
            return None if slices is None else False
        if sum(each.slice.rows * each.times for each in slices):
            return True
        if len(slices) == 2 and _have_other_bounds(*(each.slice for each in slices)):
            return True
        come, gone = ({s.partition for s in slices if s.times * sign > 0} for sign in (1, -1))
        if come != gone:
            return None  # Two writers may spell one partition differently.
        return await self._rows_differ(slices, member.key)

    def _slices(self, key: str) -> list[_ChangedSlice] | None:
        """Gives a key's slices, but for those with no rows and those that came as they went."""
        found: dict[tuple[str, str], _ChangedSlice] = {}
        net = Counter[tuple[str, str]]()
        for task, index, times in self._changed or ():
            if (own := index.find(key)) is None:
                return None
            if own.rows:
                partition = repr(sorted(task.partition.items()))
                found[own.digest, partition] = _ChangedSlice(task.pack_id or "", partition, own, 0)
                net[own.digest, partition] += times
        return [each._replace(times=net[id]) for id, each in found.items() if net[id]]

    async def _rows_differ(self, slices: Sequence[_ChangedSlice], key: str) -> bool | None:
        net, shapes = Counter[str](), []
        for each in slices:
            found = await SliceSums.around(self._packs, each.pack_id, key, each.slice)
            shapes.append(found.fields)
            if each.slice.digest not in found.sums or found.fields != shapes[0]:
                return None
            net[each.partition] += each.times * found.sums[each.slice.digest]
        return any(net.values())


def _have_other_bounds(one: PackedSlice, other: PackedSlice) -> bool:
    """Whether two slices' statistics, which no order of rows affects, tell them apart."""
    return bool(one.stats and other.stats and one.rows == other.rows and one.stats != other.stats)
