"""Turns every failure into the protocol's error body, with an id that is also in the log."""

import logging

import orjson
from aiohttp import web

from sharing_server.api.context import event_of
from sharing_server.errors import MalformedRequest, NotFound, SharingError, Unauthenticated

logger = logging.getLogger(__name__)

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def failure_reply(request: web.Request, failure: Exception, /, **more: str) -> web.Response:
    error, status = _explained(failure)
    event = event_of(request)
    event.error_code = error.code
    if isinstance(error, Unauthenticated):
        event.recipient = error.recipient
    # The query string stays out of the log, as it may hold a token or a signature.
    level = logging.WARNING if status >= 500 else logging.INFO
    logger.log(level, "%s %s: %d %s", request.method, request.rel_url.raw_path, status, error)
    message = error.message.encode(errors="replace").decode()
    body = {
        "errorCode": error.code,
        "message": f"{message} (request {event.request_id})",
        "requestId": event.request_id,
        **more,
    }
    return web.json_response(body=orjson.dumps(body), status=status, headers=_HEADERS.get(status))


def _explained(failure: Exception) -> tuple[SharingError, int]:
    match failure:
        case SharingError():
            return failure, failure.status
        case web.HTTPNotFound():
            return NotFound("There is no such route. Check the endpoint in the profile file."), 404
        case web.HTTPError():
            return MalformedRequest(f"{failure.text}."), failure.status
    logger.error("Unexpected failure", exc_info=failure)
    return SharingError("The server failed. Tell the provider."), 500
