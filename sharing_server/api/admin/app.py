"""Puts the admin port's routes together, and gives its failures their replies."""

import logging
import math
import re
import time
from functools import cache

from aiohttp import web
from aiohttp.typedefs import Handler

from sharing_server.admin.consequences.consequence import WouldWiden
from sharing_server.admin.plain_values import plain
from sharing_server.api.admin import (
    job_routes,
    push_routes,
    recipient_routes,
    record_routes,
    share_routes,
    task_routes,
)
from sharing_server.api.admin.calls import Call
from sharing_server.api.admin.openapi import openapi_document
from sharing_server.api.admin.operations import ROOT, Operation, Operations
from sharing_server.api.connections import Connections
from sharing_server.api.context import EVENT, REQUEST_ID_HEADER, SERVICE, Service, event_of
from sharing_server.api.failures import FAILURE_HEADERS, error_for_caller, throttle
from sharing_server.api.middleware import address_of
from sharing_server.api.probe_routes import probes
from sharing_server.config.document import Document
from sharing_server.errors import (
    MalformedRequest,
    NotFound,
    SharingError,
)
from sharing_server.telemetry.audit import Event, new_request_id
from sharing_server.telemetry.logs import request_id

logger = logging.getLogger(__name__)

CONNECTIONS = web.AppKey("connections", Connections)

_own = Operations()


def create_admin_app(service: Service) -> web.Application:
    app = web.Application(middlewares=[_guard])
    app[SERVICE], app[CONNECTIONS] = service, Connections()
    app.add_routes([*probes, *(operation.route for operation in all_operations())])
    app.on_response_prepare.append(_add_headers)
    return app


def all_operations() -> list[Operation]:
    modules = (share_routes, recipient_routes, push_routes, task_routes, job_routes, record_routes)
    return [*(operation for module in modules for operation in module.operations), *_own]


@_own.add("GET", "/openapi.json")
async def get_openapi(call: Call) -> Document:
    """This document."""
    return _document()


@cache
def _document() -> Document:
    return openapi_document(all_operations())


def report_admin_failure(request: web.Request, failure: Exception) -> tuple[SharingError, int]:
    """Counts and logs a failure, and gives the error that an admin is shown, with its status."""
    error, status = error_for_caller(failure)
    if isinstance(failure, web.HTTPNotFound):
        error = NotFound(f"There is no such route. {ROOT}/openapi.json lists them.")
    if too_many := throttle(request):
        return too_many, too_many.status
    level = logging.WARNING if status >= 500 else logging.INFO
    cause = str(error).replace("\n", " ")
    logger.log(level, "Admin %s %s: %d %s", request.method, request.rel_url.raw_path, status, cause)
    return error, status


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    id = new_request_id()
    request_id.set(id)
    request[EVENT] = Event(id, "admin", address_of(request))
    connection = request.app[CONNECTIONS][request.protocol]
    connection.idle_since = math.inf
    try:
        texts = (*request.match_info.values(), *request.query, *request.query.values())
        if any(re.search("[\0\ud800-\udfff]", text) for text in texts):
            raise MalformedRequest("The URL holds a NUL, or bytes that are not UTF-8.")
        return await handler(request)
    except Exception as failure:
        error, status = report_admin_failure(request, failure)
        # An admin may know what a recipient may not, such as what a store answered.
        message = str(error) if event_of(request).is_admitted else error.message
        body = {"errorCode": error.code, "message": message, "requestId": id}
        if isinstance(error, WouldWiden):
            body["consequences"] = plain(error.consequences)
        headers = dict(FAILURE_HEADERS.get(status, {}))
        if isinstance(failure, web.HTTPMethodNotAllowed):
            headers["Allow"] = failure.headers["Allow"]
        return web.json_response(body, status=status, headers=headers)
    finally:
        connection.idle_since = time.monotonic()


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers[REQUEST_ID_HEADER] = request_id.get()
