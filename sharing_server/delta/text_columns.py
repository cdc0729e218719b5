"""Builds text, mostly JSON, a whole column at a time."""

import json
from binascii import hexlify
from collections.abc import Callable
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Text: TypeAlias = str | pa.Array
"""The same text for every row, or one text per row."""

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
    """Parts for `join(skip_nulls=True)` that vanish together wherever the value is null."""
    if values.null_count == len(values):
        return []
    return [join(before, values, after)] if values.null_count else [before, values, after]


def rewrite_unless(
    plain: pa.Array, texts: pa.Array, quick: pa.Array, slow: Callable[[str], str | None]
) -> pa.Array:
    """Takes `quick` where `plain` holds, and asks Python about the few other rows of `texts`."""
    others = pc.invert(plain.fill_null(True))
    if not others.true_count:
        return quick
    rewritten = pa.array(map(slow, texts.filter(others).to_pylist()), pa.string())
    return pc.replace_with_mask(quick, others, rewritten)


def escape(texts: pa.Array) -> pa.Array:
    """What stands between the quotes of each text as a JSON string, in ASCII.

    Clients split replies at characters such as U+2028, so nothing but ASCII is safe.
    """
    texts = texts.cast(pa.string())
    quick = pc.replace_substring(texts, '"', '\\"')
    plain = pc.match_substring_regex(texts.view(pa.binary()), r"^[ -\[\]-~]*$")
    return rewrite_unless(plain, texts, quick, escape_one)


def escape_one(text: str) -> str:
    return json.dumps(text)[1:-1]


def unescape_one(escaped: str) -> str:
    text: str = json.loads(f'"{escaped}"')
    return text


def hex_digits(digests: pa.Array) -> pa.Array:
    width = digests.type.byte_width
    raw = digests.buffers()[1].slice(digests.offset * width, len(digests) * width)
    digits = [None, pa.py_buffer(hexlify(raw))]
    fixed = pa.Array.from_buffers(pa.binary(2 * width), len(digests), digits)
    return fixed.cast(pa.binary()).view(pa.string())


def concatenated(texts: pa.Array) -> pa.Buffer:
    """All rows back to back, without copying."""
    _, offsets, data = texts.buffers()
    bounds = memoryview(offsets).cast("B").cast("i")
    start, end = bounds[texts.offset], bounds[texts.offset + len(texts)]
    return data.slice(start, end - start)
