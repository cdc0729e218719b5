"""Which door a route belongs to, and whether it is open."""

from aiohttp import web
from aiohttp.typedefs import Handler

from sharing_server.api.context import event_of, state_of
from sharing_server.errors import NotFound

DELTA_SHARING, ICEBERG, S3, EXPORT = "delta-sharing", "iceberg", "s3", "export"
PORTAL = "portal"
S3_ACTION = "s3_"
"""Starts the name of each handler that speaks S3, for either door."""
DOOR_OF_HANDLER = web.AppKey("doors", dict[Handler, str])


def require_open(request: web.Request) -> None:
    door = event_of(request).door
    if not getattr(state_of(request).settings.doors, door or "", True):
        raise NotFound(f"The provider has switched this way of reading off (doors.{door}).")
