"""Masks values. Nulls stay null. Everything here blocks."""

from hashlib import sha256

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.config.table_options import Mask
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.rows.columns import nulls
from sharing_server.text_columns import as_bytes, hex_digits, join
from sharing_server.turns import turn

_STARS = "****"
_DAYS_IN_400_YEARS = 146_097
_VALUES_PER_TURN = 2048


def masked(values: pa.Array, mask: Mask, shown: Column, key: bytes) -> pa.Array:
    """Masks values, and gives them in the type of the column that the recipient is shown."""
    kind = arrow_type(shown)
    match mask:
        case "hash":
            return _hashed(values, key)
        case "blank" if values.type in (pa.string(), pa.binary()):
            return pc.binary_slice(values.view(pa.binary()), 0, 0).view(kind)
        case "blank":
            return nulls(len(values), shown)
        case "last4":
            # Of a shorter value, the last four characters would be all of it.
            ends = pc.extract_regex(values, r"(?s).(?P<end>.{4})$")
            ends = pc.if_else(values.is_valid(), pc.struct_field(ends, 0).fill_null(""), values)
            return join(_STARS, ends)
    return _start_of(mask, values).view(kind)


def _start_of(unit: str, values: pa.Array) -> pa.Array:
    """Gives the start of each value's year or month, as a count of days or microseconds.

    Arrow's years end at 32767, but the calendar repeats every 400.
    """
    is_date = pa.types.is_date32(values.type)
    plain, integer = (pa.date32(), pa.int32()) if is_date else (pa.timestamp("us"), pa.int64())
    cycle = pa.scalar(_DAYS_IN_400_YEARS * (1 if is_date else 86_400_000_000), integer)
    counts = values.view(integer)
    shift = pc.multiply(pc.divide(counts, cycle), cycle)
    near = pc.floor_temporal(pc.subtract(counts, shift).view(plain), unit=unit)
    starts = pc.add(near.view(integer), shift)
    return pc.if_else(pc.less_equal(starts, counts), starts, None)  # Else it is before all time.


def _hashed(values: pa.Array, key: bytes) -> pa.Array:
    """Gives each value's HMAC-SHA256 in hexadecimal.

    A number counts as its digits, so that ids of any type join.
    """
    is_number = pa.types.is_integer(values.type)
    encoded = (values if is_number else values.view(pa.binary())).dictionary_encode()
    if not len(distinct := encoded.dictionary):
        return pa.nulls(len(values), pa.string())
    distinct = distinct.cast(pa.string()) if is_number else distinct
    # As in RFC 2104. `hmac` would set the key up anew for each value, and take three times as long.
    block = key.ljust(sha256().block_size, b"\0")
    new_inner, new_outer = (sha256(bytes(b ^ pad for b in block)).copy for pad in (0x36, 0x5C))
    digests = bytearray()
    for start in range(0, len(distinct), _VALUES_PER_TURN):
        with turn():
            for value in as_bytes(distinct.slice(start, _VALUES_PER_TURN)):
                inner, outer = new_inner(), new_outer()
                inner.update(value)
                outer.update(inner.digest())
                digests += outer.digest()
    hashes = pa.Array.from_buffers(pa.binary(32), len(distinct), [None, pa.py_buffer(digests)])
    return hex_digits(hashes).take(encoded.indices)
