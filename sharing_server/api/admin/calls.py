"""One request by an admin, and what its reply says of the change that it made."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from aiohttp import web

from sharing_server.access.admins import Admin
from sharing_server.admin.administration import Administration
from sharing_server.admin.consequences.consequence import Consequence
from sharing_server.admin.definitions import Definitions
from sharing_server.admin.edits.outcome import Edit, Outcome, accept_all, refusing_to_widen
from sharing_server.admin.etags import Precondition
from sharing_server.admin.releasing import change_with_releases
from sharing_server.admin.views.shares import ShareViews
from sharing_server.api.context import administration_of, state_of
from sharing_server.config.document import Section
from sharing_server.state import ServerState

T = TypeVar("T")
Warn = Callable[[ServerState], Awaitable[list[str]]]

_REMEDY = (
    "Send the keys that are left out, or use PATCH, where null removes a key by name. "
    "To store it as it is, add ?widen=true."
)


class WriteQuery(Section):
    """How a write is made."""

    dry_run: bool = False
    """Store nothing, and answer with the consequences and the warnings."""
    widen: bool = False
    """Store it even if it lifts a restriction that it does not name."""


@dataclass(frozen=True)
class Report:
    """What the reply to a write has beside the object."""

    consequences: list[Consequence]
    warnings: list[str]


@dataclass(frozen=True)
class DryRun(Report):
    """What a write would do."""

    needs_widen: bool
    """Whether it would be refused without widen=true."""
    dry_run: bool = True


class NotStored(Exception):
    """The signal that a dry run has its outcome, and that the rest of its route must not run."""


@dataclass
class Call:
    """One request by an authenticated admin."""

    request: web.Request
    admin: Admin
    how: WriteQuery = field(default_factory=WriteQuery)
    is_large: bool = False
    """Whether its body has an object's keys, and enough of them to be checked before the lock."""
    status: int = 200
    outcome: Outcome[Any] | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def administration(self) -> Administration:
        return administration_of(self.request)

    @property
    def state(self) -> ServerState:
        """The state that its change has led to, whatever followed, or else the current one."""
        return self.outcome.state if self.outcome else state_of(self.request)

    @property
    def views(self) -> ShareViews:
        return ShareViews(self.state, Definitions(self.administration.files, self.state.revision))

    @property
    def precondition(self) -> Precondition:
        headers = self.request.headers
        return Precondition(headers.get("If-Match"), headers.get("If-None-Match"))

    async def apply(self, edit: Edit[T], warn: Warn | None = None) -> T:
        """Stores an edit. `warn` looks for what will not work in the state that it leads to."""
        self.admin.require_admin_role()
        is_dry = self.how.dry_run
        review = accept_all if is_dry or self.how.widen else refusing_to_widen(_REMEDY)
        outcome = await change_with_releases(
            self.administration,
            self.admin.name,
            edit,
            review,
            is_dry=is_dry,
            is_large=self.is_large,
        )
        self.warnings = await warn(outcome.state) if warn else []
        self.outcome = outcome
        if is_dry:
            raise NotStored
        return outcome.result

    async def put(self, edit: Edit[bool], warn: Warn | None = None) -> None:
        """Stores an edit that says whether it made something new."""
        self.status = 201 if await self.apply(edit, warn) else 200
