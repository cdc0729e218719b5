"""Turns every failure into the protocol's error body, with an id that is also in the log."""

import errno
import logging

import orjson
from aiohttp import web

from sharing_server.api.context import SERVICE, event_of
from sharing_server.api.routes import route_of
from sharing_server.doors.iceberg.catalog import error_body
from sharing_server.doors.s3.faults import error_xml
from sharing_server.errors import (
    ConfigError,
    InvalidRequest,
    MalformedRequest,
    NotFound,
    OutOfResources,
    PolicyDoesNotFit,
    SharingError,
    TooManyRequests,
    Unauthenticated,
)

logger = logging.getLogger(__name__)

FAILURE_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def failure_reply(request: web.Request, failure: Exception, /, **more: str) -> web.Response:
    """Records a failure, and gives its reply in the error format of the request's route."""
    error, status = record_failure(request, failure)
    event = event_of(request)
    more = {} if event.is_throttled else more
    message = error.message.encode(errors="replace").decode()
    message = f"{message} (request {event.request_id})"
    errors = route.errors if (route := route_of(request)) else None
    if errors == "s3" or is_signed_for_s3(request):
        status, xml = error_xml(error, status, message, event.request_id)
        return web.Response(body=xml, status=status, content_type="application/xml")
    body: dict[str, object] = {
        "errorCode": error.code,
        "message": message,
        "requestId": event.request_id,
    }
    if errors == "iceberg":
        body = error_body(status, message, is_of_a_table=event.table is not None)
        if more:
            body["error_description"] = message
    body |= more
    return web.json_response(
        body=orjson.dumps(body), status=status, headers=FAILURE_HEADERS.get(status)
    )


def is_signed_for_s3(request: web.Request) -> bool:
    """Whether a request comes from an S3 client, whatever path it is for."""
    return request.headers.get("Authorization", "").startswith("AWS")


def record_failure(request: web.Request, failure: Exception) -> tuple[SharingError, int]:
    """Counts, audits and logs a failure, and gives the error and status that a recipient sees."""
    error, status = error_for_caller(failure)
    event = event_of(request)
    if too_many := throttle(request):
        error, status = too_many, too_many.status
    event.error_code, event.needs_provider = error.code, error.needs_provider
    event.is_policy_refused = isinstance(error, PolicyDoesNotFit)
    if isinstance(error, Unauthenticated):
        event.recipient = error.recipient
    if not event.is_throttled:
        # The query string stays out of the log, as it may hold a token or a signature.
        level = logging.WARNING if status >= 500 or error.needs_provider else logging.INFO
        logger.log(level, "%s %s: %d %s", request.method, request.rel_url.raw_path, status, error)
    return error, status


def throttle(request: web.Request) -> TooManyRequests | None:
    """Counts a request that has failed before its caller was admitted."""
    event, service = event_of(request), request.app[SERVICE]
    if event.is_admitted:
        return None
    per_second = service.state.settings.limits.unauthenticated_per_second
    error = service.unauthenticated.count(event.address, per_second)
    event.is_throttled = error is not None
    return error


def error_for_caller(failure: Exception) -> tuple[SharingError, int]:
    """Gives the error that a caller may be shown, and its status."""
    match failure:
        case ConfigError():  # A body or a form was held to a model of the config.
            return InvalidRequest(failure.message), InvalidRequest.status
        case SharingError():
            return failure, failure.status
        case (
            MemoryError() | OSError(errno=errno.ENOSPC | errno.EFBIG | errno.EDQUOT | errno.EMFILE)
        ):
            return OutOfResources(failure), OutOfResources.status
        case web.HTTPNotFound():
            return NotFound("There is no such route. Check the endpoint in the profile file."), 404
        case web.HTTPError():
            return MalformedRequest(f"{failure.text}."), failure.status
    logger.error("Unexpected failure", exc_info=failure)
    return SharingError("The server failed. Tell the provider."), 500
