"""Deletion vector descriptors (Delta protocol, "Deletion Vector Descriptor Schema") as columns."""

from functools import cache
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions import z85
from sharing_server.delta.actions.keys import encode_name, key_of
from sharing_server.storage.location import Location
from sharing_server.text_columns import escape, join, null_unless, optional

DESCRIPTOR = pa.struct(
    {
        "storageType": pa.string(),
        "pathOrInlineDv": pa.string(),
        "offset": pa.int32(),
        "sizeInBytes": pa.int32(),
        "cardinality": pa.int64(),
    }
)
COLUMNS = {
    "dv_id": pa.string(),  # Null if the file has no vector.
    "dv_key": pa.string(),  # Where the vector is, unless it is inline.
    "dv_inline": pa.string(),  # JSON-escaped.
    "dv_offset": pa.int32(),
    "dv_size": pa.int32(),
    "dv_cardinality": pa.int64(),
}

_UUID_LENGTH = 20


def descriptor_columns(descriptors: pa.StructArray, root: Location) -> dict[str, pa.Array]:
    """Turns descriptors into the `COLUMNS` of a batch. Raises ValueError for a bad one."""
    if descriptors.null_count == len(descriptors):
        return {name: pa.nulls(len(descriptors), kind) for name, kind in COLUMNS.items()}
    storage, where, offset, size, cardinality = descriptors.flatten()
    if any(c.null_count != descriptors.null_count for c in (storage, where, size, cardinality)):
        raise ValueError("a deletion vector descriptor is incomplete")

    @cache  # One file usually holds the vectors of many data files.
    def locate(address: str | None) -> str | None:
        return address and _file_key(address[0], address[1:], root)

    address = join(storage, where)
    identity = join(address, *optional("@", offset), skip_nulls=True)
    return {
        "dv_id": null_unless(descriptors.is_valid(), identity),
        "dv_key": pa.array(map(locate, address.to_pylist()), pa.string()),
        "dv_inline": escape(null_unless(pc.equal(storage, "i"), where)),
        "dv_offset": offset,
        "dv_size": size,
        "dv_cardinality": cardinality,
    }


def _file_key(storage: str, where: str, root: Location) -> str | None:
    match storage:
        case "i":
            return None
        case "p":
            return key_of(where, root)
        case "u":
            folder, uuid = where[:-_UUID_LENGTH], UUID(bytes=z85.decode(where[-_UUID_LENGTH:]))
            return key_of(encode_name(f"./{folder}/deletion_vector_{uuid}.bin"), root)
    raise ValueError(f"{storage!r} is not a deletion vector storage type")
