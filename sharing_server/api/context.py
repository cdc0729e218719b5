"""What a handler needs to know of the process and of its caller."""

import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aiohttp import web

from sharing_server.access.limits import RecipientLimits
from sharing_server.access.recipient import Grant, Recipient
from sharing_server.access.unauthenticated import UnauthenticatedLimit
from sharing_server.admin.administration import Administration
from sharing_server.admin.usage_recorder import UsageRecorder
from sharing_server.api.connections import Connections
from sharing_server.database.job_database import job_database
from sharing_server.database.job_records import JobRecords
from sharing_server.errors import MalformedRequest, NotFound, Unavailable
from sharing_server.jobs.job import JobContext
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.state import ServerState
from sharing_server.telemetry.audit import AuditLog, Event
from sharing_server.telemetry.metrics import Metrics
from sharing_server.turns import recipient_at_work, request_of


@dataclass
class Service:
    """What lasts as long as a serving process, with its current state."""

    state: ServerState
    """The current state. It is replaced whole when the settings change."""
    audit: AuditLog
    metrics: Metrics | None = None
    is_ready: bool = True
    connections: Connections = field(default_factory=Connections)
    unauthenticated: UnauthenticatedLimit = field(default_factory=UnauthenticatedLimit)
    administration: Administration | None = None
    usage: UsageRecorder | None = None

    @cached_property
    def jobs(self) -> JobContext:
        """What this process lists and reports the jobs with, or runs them."""
        records = JobRecords(job_database(self.state.settings))
        return JobContext(lambda: self.state, records, audit=self.record)

    def record(self, event: Event) -> None:
        """Adds a request, or a call that this server has made, to the audit log and to usage."""
        self.audit.write(event)
        if self.usage:
            self.usage.count(event, self.state.revision.ledger)

    @property
    def is_loaded(self) -> bool:
        return self.administration is None or self.administration.is_loaded

    def require_known_access(self) -> None:
        """Refuses while the process cannot know whose access has been ended."""
        if not self.is_loaded:
            raise Unavailable("The server has not yet read its database. Try again.")
        if self.administration and self.administration.is_past_grace:
            raise Unavailable(
                "The server has lost touch with its database. Try again.",
                detail="it has not been read for databaseGraceSeconds",
            )


SERVICE = web.AppKey("service", Service)
# aiohttp 3.14 warns of a plain string, and 3.13 has nothing else.
EVENT: Any = getattr(web, "RequestKey", str)("event")
REQUEST_ID_HEADER = "X-Request-Id"


def state_of(request: web.Request) -> ServerState:
    return request.app[SERVICE].state


def administration_of(request: web.Request) -> Administration:
    if (administration := request.app[SERVICE].administration) is None:
        raise NotFound("This server keeps no database.")
    return administration


def event_of(request: web.Request) -> Event:
    event: Event = request[EVENT]
    return event


def limits_of(request: web.Request) -> RecipientLimits:
    """Gives the limits of the recipient that has been admitted."""
    return state_of(request).limits_of(event_of(request).recipient or "")


async def recipient_of(request: web.Request) -> Recipient:
    """Authenticates a request by its bearer token, and admits its recipient."""
    header = request.headers.get("Authorization", "")
    return admit(request, await state_of(request).authenticator.authenticate(header))


def admit(request: web.Request, recipient: Recipient) -> Recipient:
    """Holds a recipient to its addresses, contract and request rate, and notes it for the audit."""
    event = event_of(request)
    event.recipient, event.token = recipient.name, recipient.token_id
    recipient.require_address(event.address)
    recipient.require_contract()
    recipient_at_work.set(recipient.name)
    if not event.is_admitted:
        event.is_admitted = True
        state_of(request).limits_of(recipient.name).count_request()
    return recipient


async def grant_of(request: web.Request) -> Grant:
    """Admits a request's recipient, and gives its grant of the table that the route names."""
    names, recipient = request.match_info, await recipient_of(request)
    grant = await recipient.grant(names["share"], names["schema"], names["table"])
    event_of(request).granted = grant.table.names
    return grant


def endpoint_of(request: web.Request) -> str:
    """Gives the endpoint at which the caller reaches this server."""
    settings = state_of(request).settings
    if settings.public_url:
        return settings.public_endpoint
    if not re.fullmatch(r"[\w.:\[\]-]+", request.host, re.ASCII):
        raise MalformedRequest("The Host header is not a host name.")
    return f"{request.scheme}://{request.host}{settings.endpoint}"


@asynccontextmanager
async def planning(request: web.Request, grant: Grant) -> AsyncIterator[GrantedTable]:
    """Counts a request among its recipient's queries of one table."""
    table, event = state_of(request).granted_table(grant), event_of(request)
    event.share, event.schema, event.table = event.granted = grant.table.names
    with request_of(grant.recipient.name):
        async with table.limits.planning.place(grant.table.location):
            yield table


def exporting(request: web.Request, grant: Grant) -> AbstractAsyncContextManager[None]:
    """Counts a request among those in which this server decodes a table's rows for a recipient."""
    return limits_of(request).exports.place_for(grant.table.location)
