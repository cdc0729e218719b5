"""Values as the text of a cell, with nothing rounded. Everything here blocks."""

from base64 import b64encode

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.rows.json_lines import json_texts
from sharing_server.rows.raw_values import date_text, raw, time_text
from sharing_server.text_columns import join, rewrite_unless

_DAY = 86_400_000_000
_FOUR_DIGIT_YEARS = range(-719_528, 2_932_897)


def as_texts(values: pa.Array) -> pa.Array:
    """Gives each value as text.

    Dates and times are ISO 8601, binary is Base64, and what is nested is JSON.
    """
    kind = values.type
    if pa.types.is_string(kind):
        return _valid(values)
    if pa.types.is_nested(kind):
        return json_texts(values)
    if pa.types.is_binary(kind):
        encoded = [None if v is None else b64encode(v) for v in values.to_pylist()]
        return pa.array(encoded, pa.binary()).view(pa.string())
    if pa.types.is_temporal(kind):
        return _times(values)
    texts = values.cast(pa.string())
    if pa.types.is_decimal(kind):  # Arrow gives small ones an exponent.
        is_plain = pc.invert(pc.match_substring(texts, "E"))
        return rewrite_unless(is_plain, values, texts, lambda number: f"{number:f}")
    return texts


def _valid(texts: pa.Array) -> pa.Array:
    """Replaces what is not valid UTF-8, as a table's strings may hold any bytes."""
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        values = raw(texts).to_pylist()
        return pa.array(
            [v if v is None else v.decode(errors="replace") for v in values], pa.string()
        )
    return texts


def _times(values: pa.Array) -> pa.Array:
    counts, is_date = raw(values), pa.types.is_date32(values.type)
    unit = 1 if is_date else _DAY
    low, high = _FOUR_DIGIT_YEARS.start * unit, _FOUR_DIGIT_YEARS.stop * unit
    is_usual = pc.and_(pc.greater_equal(counts, low), pc.less(counts, high))
    usual = pc.if_else(is_usual, counts, pa.scalar(0, counts.type))
    texts = usual.view(pa.date32() if is_date else pa.timestamp("us")).cast(pa.string())
    texts = pc.replace_substring(pc.replace_substring(texts, " ", "T"), ".000000", "")
    texts = rewrite_unless(is_usual, counts, texts, date_text if is_date else time_text)
    return join(texts, "Z") if not is_date and values.type.tz else texts
