"""Reads a request's body, within a size, a depth and a time."""

import asyncio
from array import array
from collections.abc import Iterator
from itertools import accumulate

import orjson
from aiohttp import web

from sharing_server import threads
from sharing_server.admin.edits.sizes import MOST_VALUES
from sharing_server.api.context import state_of
from sharing_server.doors.sharing.query import Fields
from sharing_server.errors import BodyTooLarge, BodyTooSlow, MalformedRequest

LARGEST_BODY_BYTES = 4 << 20
_SMALL_BODY_BYTES = 2048
_DEEPEST_KEYS, _DEEPEST_JSON = 32, 1024
_SLICE_BYTES = 32_768
_STEPS_IN_DEPTH = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NO_PUNCTUATION = bytes(set(range(256)) - set(b'[]{},"'))


async def body_of(request: web.Request, largest: int = LARGEST_BODY_BYTES) -> bytes:
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise MalformedRequest("The request's body may not be compressed. Send it as it is.")
    seconds, body = state_of(request).settings.limits.read_seconds, bytearray()
    try:
        async with asyncio.timeout(seconds):
            while len(body) <= largest and (piece := await request.content.readany()):
                body += piece
    except TimeoutError:
        raise BodyTooSlow(
            f"The request's body did not arrive within {seconds:g} seconds (limits.readSeconds)."
        ) from None
    except web.RequestPayloadError:
        raise MalformedRequest("The request's body is not encoded as its headers say.") from None
    if len(body) > largest:
        raise BodyTooLarge(f"The request's body is over the limit of {largest:,} bytes.")
    return bytes(body)


async def keys_of(request: web.Request) -> Fields:
    """Reads a request's body for one of the config's models, which take no deep nesting."""
    return await fields_of(request, _DEEPEST_KEYS)


async def fields_of(request: web.Request, deepest: int = _DEEPEST_JSON) -> Fields:
    """Reads a request's body as a JSON object. An empty body has no fields.

    It may be nested as deeply as can be parsed, since a query ignores a malformed hint.
    """
    body = await body_of(request)
    if len(body) > _SLICE_BYTES:
        async for _ in threads.compute_in_steps(_checking_shape(body, deepest)):
            pass
    elif len(body) > deepest:
        next(_checking_shape(body, deepest), None)
    try:
        fields = orjson.loads(body or b"{}")
    except orjson.JSONDecodeError as error:
        raise MalformedRequest(f"The request body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise MalformedRequest("The request body must be a JSON object, such as {}.")
    return fields


def has_large_body(request: web.Request) -> bool:
    """Whether the body that has been read is more than a few keys' worth."""
    return request.content.total_bytes > _SMALL_BODY_BYTES


def _checking_shape(body: bytes, deepest: int) -> Iterator[None]:
    """Refuses JSON with too many values, or nested too deeply, before an object is made of it.

    It reads the punctuation outside texts, and yields after each slice.
    """
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    quotes = commas = brackets = depth = 0
    for start in range(0, len(body), _SLICE_BYTES):
        pieces = body[start : start + _SLICE_BYTES].translate(None, _NO_PUNCTUATION).split(b'"')
        outside = b"".join(pieces[quotes % 2 :: 2])
        steps = array("b", outside.translate(_STEPS_IN_DEPTH, b","))
        quotes, commas = quotes + len(pieces) - 1, commas + outside.count(b",")
        brackets += len(steps)
        # A value has two brackets at most, and with its key four quotes.
        if max(commas + 1, brackets // 2, quotes // 4) > MOST_VALUES:
            raise MalformedRequest(f"The request body may have {MOST_VALUES:,} values at most.")
        if max(accumulate(steps, initial=depth)) > deepest:
            raise MalformedRequest(f"The request body may be nested {deepest:,} deep at most.")
        depth += sum(steps)
        yield
