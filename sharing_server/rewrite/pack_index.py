"""The index at the end of a pack, which says where each slice is.

    slices   Whole Parquet files, end to end.
    shards   Compressed JSON objects, from a key to a `PackedSlice` as a list.
    sizes    The size of each shard, in 4 bytes.
    footer   The size of the shards, their number, two flags, a CRC-32, the version, and "PACK".

The index stays compressed in memory. A lookup opens the one shard that its key belongs in.
"""

import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import orjson

from sharing_server.errors import LaterFormat

PACK_VERSION = 1

_FOOTER = struct.Struct("<QI??IH4s")
_MAGIC = b"PACK"
_SLICES_PER_SHARD = 32
_COMPRESSION_LEVEL = 1
_BYTES_PER_SHARD = 48


class PackedSlice(NamedTuple):
    """One slice of a pack."""

    offset: int
    size: int
    rows: int
    digest: str
    """The start of the SHA-256 of its bytes."""
    stats: str | None


NO_SLICE = PackedSlice(0, 0, 0, "", None)
"""The entry of a key that has no rows in the pack's original."""


@dataclass(frozen=True)
class PackIndex:
    """The slices of one pack, by their keys."""

    _shards: Sequence[bytes]
    names_all_values: bool
    """Whether a key that is not in the index has no rows."""
    holds_all_slices: bool
    """Whether `find` has an answer for every key."""

    @classmethod
    def of(cls, slices: Mapping[str, PackedSlice | None], names_all_values: bool) -> Self:
        """Makes an index. None stands for a slice that was left out, as a large one is."""
        shards: list[dict[str, object]] = [{} for _ in range(len(slices) // _SLICES_PER_SHARD + 1)]
        for key, entry in slices.items():
            shards[_shard_of(key, len(shards))][key] = entry and tuple(entry)
        packed = [zlib.compress(orjson.dumps(shard), _COMPRESSION_LEVEL) for shard in shards]
        return cls(packed, names_all_values, names_all_values and None not in slices.values())

    @staticmethod
    def size_in(tail: bytes) -> int:
        """Reads the size of the index from a pack's last bytes, or raises ValueError."""
        if len(tail) < _FOOTER.size or not tail.endswith(_MAGIC):
            raise ValueError("it does not end as a pack does")
        size, count, *_, version, _ = _FOOTER.unpack(tail[-_FOOTER.size :])
        if version > PACK_VERSION:
            raise LaterFormat.of("A pack of this table's copies", version, PACK_VERSION)
        if version != PACK_VERSION:
            raise ValueError(f"no pack has version {version}")
        return int(size + 4 * count + _FOOTER.size)

    @classmethod
    def parse(cls, index: bytes) -> Self:
        """Reads an index, or raises ValueError if any of it is damaged."""
        size, count, names_all, holds_all, *_ = _FOOTER.unpack(index[-_FOOTER.size :])
        if len(index) != cls.size_in(index) or not count:
            raise ValueError("its index is cut short")
        ends = accumulate(struct.unpack_from(f"<{count}I", index, size), initial=0)
        parsed = cls([index[start:end] for start, end in pairwise(ends)], names_all, holds_all)
        if parsed.encoded() != index:
            raise ValueError("its index does not match its checksum")
        return parsed

    def encoded(self) -> bytes:
        sizes, flags = [*map(len, self._shards)], (self.names_all_values, self.holds_all_slices)
        body = b"".join([*self._shards, struct.pack(f"<{len(sizes)}I", *sizes)])
        checksum = zlib.crc32(bytes(flags), zlib.crc32(body))
        return body + _FOOTER.pack(sum(sizes), len(sizes), *flags, checksum, PACK_VERSION, _MAGIC)

    def find(self, key: str) -> PackedSlice | None:
        """Gives a key's slice, which may have no rows. None if it needs a copy of its own."""
        shard = _opened(self._shards[_shard_of(key, len(self._shards))])
        if key not in shard:
            return NO_SLICE if self.names_all_values else None
        return PackedSlice(*entry) if (entry := shard[key]) else None

    def keys(self) -> dict[str, bool]:
        """Gives each key in the index, and whether `find` has an answer for it. Blocks."""
        return {key: bool(entry) for each in self._shards for key, entry in _opened(each).items()}

    def slices(self) -> list[PackedSlice]:
        """Lists the slices that have rows. Blocks."""
        entries = (entry for each in self._shards for entry in _opened(each).values())
        return [found for entry in entries if entry and (found := PackedSlice(*entry)).size]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._shards)) + _BYTES_PER_SHARD * len(self._shards)

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


def _shard_of(key: str, shards: int) -> int:
    return zlib.crc32(key.encode()) % shards


def _opened(shard: bytes) -> dict[str, Any]:
    entries: dict[str, Any] = orjson.loads(zlib.decompress(shard))
    return entries
