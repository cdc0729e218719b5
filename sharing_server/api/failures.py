"""Turns every failure into the protocol's error body, with an id that is also in the log."""

import logging
import os

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from sharing_server.errors import MalformedRequest, NotFound, SharingError
from sharing_server.telemetry.logs import request_id

logger = logging.getLogger(__name__)

REQUEST_ID_HEADER = "X-Request-Id"


@web.middleware
async def explain_failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    request_id.set(os.urandom(8).hex())
    try:
        return await handler(request)
    except SharingError as error:
        return _reply(request, error, error.status)
    except web.HTTPNotFound:
        message = "There is no such route. Check the endpoint in the profile file."
        return _reply(request, NotFound(message), 404)
    except web.HTTPError as error:
        return _reply(request, MalformedRequest(f"{error.text}."), error.status)
    except Exception:
        logger.exception("Unexpected failure")
        return _reply(request, SharingError("The server failed. Tell the provider."), 500)


async def add_request_id(request: web.Request, response: web.StreamResponse) -> None:
    response.headers[REQUEST_ID_HEADER] = request_id.get()


def _reply(request: web.Request, error: SharingError, status: int) -> web.Response:
    # The query string stays out of the log, as it may hold a token or a signature.
    level = logging.WARNING if status >= 500 else logging.INFO
    logger.log(level, "%s %s: %d %s", request.method, request.rel_url.raw_path, status, error)
    message = error.message.encode(errors="replace").decode()
    body = {
        "errorCode": error.code,
        "message": f"{message} (request {request_id.get()})",
        "requestId": request_id.get(),
    }
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return web.json_response(body=orjson.dumps(body), status=status, headers=headers)
