"""Reads a request's body, within a size and a time."""

import asyncio

import orjson
from aiohttp import web

from sharing_server.api.context import state_of
from sharing_server.doors.sharing.query import Fields
from sharing_server.errors import BodyTooLarge, BodyTooSlow, MalformedRequest

LARGEST_BODY_BYTES = 4 << 20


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


async def fields_of(request: web.Request) -> Fields:
    """Reads a request's body as a JSON object. An empty body has no fields."""
    try:
        fields = orjson.loads(await body_of(request) or b"{}")
    except orjson.JSONDecodeError as error:
        raise MalformedRequest(f"The request body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise MalformedRequest("The request body must be a JSON object, such as {}.")
    return fields
