"""Sums the digests of each slice's rows, so that slices can be compared whatever their order.

Neighbours in a pack are done together, as a commit has all tenants ask at once.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b, sha256
from typing import Self

import pyarrow as pa

from sharing_server import memory, threads
from sharing_server.rewrite.pack_index import PackedSlice
from sharing_server.rewrite.packs import Packs
from sharing_server.rows.data_file import DECODING_BYTES
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.row_groups import RowGroups
from sharing_server.rows.row_keys import row_keys

_BLOCK_BYTES = 256 << 10
_KEYED_BYTES = 1 << 20
_BYTES_PER_SUM = 200


@dataclass(frozen=True)
class SliceSums:
    """The sums of the slices that start in one block of a pack, by the slices' digests."""

    sums: Mapping[str, int]
    fields: pa.Schema | None = None
    """The columns of those slices. Sums can be compared only if these are equal."""

    @classmethod
    async def around(cls, packs: Packs, pack_id: str, key: str, own: PackedSlice) -> Self:
        """Gives the sums of a key's slice and its neighbours. It lacks any that have gone."""
        block = own.offset // _BLOCK_BYTES

        async def load() -> Self:
            place, index = await packs.locate(pack_id, key), await packs.index(pack_id)
            every = await threads.compute(index.slices) if index else []
            slices = [each for each in every if each.rows and each.offset // _BLOCK_BYTES == block]
            if not (place and slices):
                return cls({})
            start, end = block * _BLOCK_BYTES, max(each.offset + each.size for each in slices)
            async with memory.BUDGET.claim(DECODING_BYTES) as share:
                await share.take()
                content = await packs.store.folder.read(place[0], start, end)
                with reporting_file_faults("a slice"):
                    return await threads.compute(cls._of, slices, content, start)

        return await packs.indexes.get(
            (SliceSums, packs.store.folder.location, pack_id, block), load
        )

    @classmethod
    def _of(cls, slices: Sequence[PackedSlice], content: bytes, start: int) -> Self:
        sums, fields = Counter[str](), None
        owners: list[str] = []
        batches: list[pa.RecordBatch] = []

        def add_up() -> None:
            for owner, row in zip(owners, row_keys(pa.concat_batches(batches)), strict=True):
                sums[owner] += int.from_bytes(blake2b(row, digest_size=16).digest())
            del owners[:], batches[:]

        held = 0
        for each in {each.digest: each for each in slices}.values():
            at = each.offset - start
            for batch in _batches(each, content[at : at + each.size]):
                fields, held = batch.schema, held + batch.nbytes
                owners += [each.digest] * len(batch)
                batches.append(batch)
                if held >= _KEYED_BYTES:
                    add_up()
                    held = 0
        if batches:
            add_up()
        return cls(dict(sums), fields)

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_SUM * len(self.sums)

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


def _batches(entry: PackedSlice, content: bytes) -> Iterator[pa.RecordBatch]:
    """Yields a slice's rows, unless it has no column or its pack has just been replaced."""
    if sha256(content).hexdigest().startswith(entry.digest):
        file = RowGroups(pa.BufferReader(content))
        for group in range(file.footer.num_row_groups if file.fields.names else 0):
            yield from file.read(group, range(len(file.fields)), 1)
