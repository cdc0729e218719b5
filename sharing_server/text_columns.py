"""Builds text, mostly JSON, a whole column at a time."""

import json
from binascii import hexlify
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Text: TypeAlias = str | pa.Array
"""A part of each row's text: the same for every row, or one per row."""

_STRING = pa.string()
_NOTHING = pa.scalar("", _STRING)


def join(*parts: Text, skip_nulls: bool = False) -> pa.Array:
    """Concatenates row by row. A null part makes its row null, unless nulls are skipped."""
    merged: list[Text] = []
    for part in parts:
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    handling = "replace" if skip_nulls else "emit_null"
    return pc.binary_join_element_wise(*map(_text, merged), _NOTHING, null_handling=handling)


def _text(part: Text) -> pa.Scalar | pa.Array:
    if isinstance(part, str):
        return pa.scalar(part, _STRING)
    return part if part.type == _STRING else part.cast(_STRING)


def optional(before: str, values: pa.Array, after: str = "") -> list[Text]:
    """Gives parts for `join(skip_nulls=True)` that vanish together wherever the value is null."""
    if values.null_count == len(values):
        return []
    return [join(before, values, after)] if values.null_count else [before, values, after]


def null_unless(keep: pa.Array, texts: pa.Array) -> pa.Array:
    """Keeps the texts where `keep` holds, and makes the others null.

    Given a null scalar instead, pyarrow 23's `if_else` garbles texts that are a slice.
    """
    return pc.if_else(keep, texts, pa.nulls(len(texts), texts.type))


def rewrite_unless(
    plain: pa.Array, texts: pa.Array, quick: pa.Array, slow: Callable[[Any], str | None]
) -> pa.Array:
    """Takes `quick` where `plain` holds, and asks Python about the few other rows of `texts`."""
    others = pc.invert(plain.fill_null(True))
    if not others.true_count:
        return quick
    rewritten = pa.array(map(slow, texts.filter(others).to_pylist()), pa.string())
    return pc.replace_with_mask(quick, others, rewritten)


def escape(texts: pa.Array) -> pa.Array:
    """Gives what stands between the quotes of each text as a JSON string, in ASCII.

    Clients split replies at characters such as U+2028, so nothing but ASCII is safe.
    """
    texts = texts.cast(pa.string())
    quick = pc.replace_substring(texts, '"', '\\"')
    plain = pc.ascii_is_printable(texts)
    if may_contain(texts, "\\"):
        plain = pc.and_not(plain, pc.match_substring(texts, "\\"))
    return rewrite_unless(plain, texts, quick, escape_one)


def escape_one(text: str) -> str:
    return json.dumps(text)[1:-1]


def unescape_one(escaped: str) -> str:
    text: str = json.loads(f'"{escaped}"')
    return text


def hex_digits(digests: pa.Array) -> pa.Array:
    """Gives each digest of a fixed-width binary column as hexadecimal text."""
    width = digests.type.byte_width
    raw = digests.buffers()[1].slice(digests.offset * width, len(digests) * width)
    digits = [None, pa.py_buffer(hexlify(raw))]
    fixed = pa.Array.from_buffers(pa.binary(2 * width), len(digests), digits)
    return fixed.cast(pa.binary()).view(pa.string())


def may_contain(texts: pa.Array, character: str) -> bool:
    """Rules a character out of a whole column, far faster than a search row by row."""
    return character.encode() in concatenated(texts).to_pybytes()


def as_bytes(texts: pa.Array) -> list[bytes]:
    """Gives the rows of a column without nulls as bytes, three times as fast as `to_pylist`."""
    bounds, data = _bounds(texts), concatenated(texts).to_pybytes()
    first = bounds[0]
    return [data[start - first : end - first] for start, end in pairwise(bounds)]


def concatenated(texts: pa.Array) -> pa.Buffer:
    """Gives all rows back to back, without copying."""
    bounds = _bounds(texts)
    return texts.buffers()[2].slice(bounds[0], bounds[-1] - bounds[0])


def _bounds(texts: pa.Array) -> Sequence[int]:
    offsets = memoryview(texts.buffers()[1]).cast("B").cast("i")
    return offsets[texts.offset : texts.offset + len(texts) + 1]
