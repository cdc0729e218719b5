"""Tables with a column of a type that only some clients have."""

import pyarrow as pa

from tests.support.logs import Log, field, metadata, protocol
from tests.support.stored import array, map_of, struct

_VARIANT = {"metadata": b"\x01\x00\x00", "value": b"\x0c\x01"}
_POINT = bytes.fromhex("0101000000" + "000000000000f03f" * 2)
ODD_TYPES = {
    "variant": ("variant", ["variantType"], [_VARIANT]),
    "nested_variant": (struct(v="variant"), ["variantType"], [{"v": _VARIANT}]),
    "interval": ("interval day to second", [], [1]),
    "nested_interval": (array("interval year to month"), [], pa.array([[1]], pa.list_(pa.int32()))),
    "void_column": ("void", [], None),
    "array_of_void": (array("void"), [], None),
    "struct_of_void": (struct(a="void"), [], None),
    "geometry": ("geometry(OGC:CRS84)", ["geospatial"], [_POINT]),
    "nanos": ("timestamp_nanos", ["timestampNanos"], pa.array([1], pa.timestamp("ns", "UTC"))),
    "varchar": ("varchar(5)", [], ["a"]),
    "nested_char": (array("char(1)"), [], [["a"]]),
    "narrow_keys": (
        map_of("byte", "long"),
        [],
        pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int64())),
    ),
}
"""The type of the column `x`, the features that it takes, and its one value."""


def with_odd_type(root, name):
    kind, features, values = ODD_TYPES[name]
    log = Log(root, protocol(*features), metadata(field("id", "long"), field("x", kind)))
    log.commit(log.data("file", id=[1], **({} if values is None else {"x": values})))
    return log
