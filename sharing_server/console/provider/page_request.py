"""A request for a page of the console, and how a form there becomes a change."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

from aiohttp import web

from sharing_server import threads
from sharing_server.access.admin_sessions import SESSION, open_admin
from sharing_server.access.admins import Admin
from sharing_server.access.sessions import Session
from sharing_server.admin.administration import Administration
from sharing_server.admin.consequences.consequence import Consequence
from sharing_server.admin.definitions import Definitions
from sharing_server.admin.edits.outcome import Edit
from sharing_server.admin.etags import IF_NEW, Precondition, etag_of
from sharing_server.admin.releasing import change_with_releases
from sharing_server.admin.views.shares import ShareViews
from sharing_server.admin.views.view import View
from sharing_server.admin.warnings import warnings_of_consequences
from sharing_server.api.admin.app import report_admin_failure
from sharing_server.api.admin.calls import Call
from sharing_server.api.bodies import LARGEST_BODY_BYTES, has_large_body
from sharing_server.api.context import administration_of, event_of
from sharing_server.console.page_request import PageRequest, SignInNeeded
from sharing_server.console.provider.wording import for_the_provider
from sharing_server.errors import Conflict, NotFound, PreconditionFailed, SharingError
from sharing_server.state import ServerState

T = TypeVar("T")
Show = Callable[[int], Awaitable[web.Response]]
"""A function that renders a form under some status."""


class _Unconfirmed(Exception):
    """A change has consequences that the admin has not been shown."""

    def __init__(self, consequences: Sequence[Consequence]) -> None:
        self.consequences = consequences
        # Of very many recipients, each process may name others.
        self.digest = etag_of(
            [
                (each.text, each.recipient_count, each.recipient_count < 100 and each.recipients)
                for each in consequences
            ]
        )


class ConsoleRequest(PageRequest):
    """A request by an admin or a viewer, or by somebody who has yet to sign in."""

    site = "console"
    admin: Admin | None = None
    rival: View | None = None
    """The object as another admin has just left it, if that kept a form from being saved."""
    _state: ServerState | None = None

    @property
    def state(self) -> ServerState:
        """The state when the admin entered. A whole page shows that, whatever changes meanwhile."""
        return self._state or super().state

    @property
    def public_url(self) -> str | None:
        return self.state.settings.admin.public_url

    @property
    def visitor(self) -> str:
        return self.admin.name if self.admin else ""

    @property
    def largest_form(self) -> int:
        """The size in bytes of the largest form. An admin's may have a field for each column."""
        return LARGEST_BODY_BYTES if self.admin else super().largest_form

    @property
    def administration(self) -> Administration:
        return administration_of(self.request)

    @property
    def call(self) -> Call:
        assert self.admin
        return Call(self.request, self.admin)

    @cached_property
    def views(self) -> ShareViews:
        return ShareViews(self.state, Definitions(self.administration.files, self.state.revision))

    @property
    def precondition(self) -> Precondition:
        """The condition under which the form may be saved.

        A form carries the ETag of what it was filled from, and none if it makes something.
        """
        return Precondition(self.form["etag"]) if self.form["etag"] else IF_NEW

    def may_change(self, view: View | None = None) -> bool:
        return bool(self.admin and self.admin.may_change and not (view and view.file))

    def require_changeable(self, view: View | None = None) -> None:
        """Refuses a viewer, and a change to an object that a file defines."""
        if not self.admin:
            raise SignInNeeded
        self.admin.require_admin_role()
        if view and view.file:
            raise Conflict(f"{view.name} is defined in {view.file}, and can be changed only there.")

    async def enter(self, *, needs_session: bool) -> None:
        found = open_admin(self.state.keyring, self.state.admins, SESSION, self.cookie("session"))
        if found:
            admin, session = found[0], Session(*found[1]["session"])
            await self.administration.current_state()
            if not session.is_ended(f"admin:{admin.name}", self.state.revision.ledger):
                self.admin, self.session, self._state = admin, session, self.state
                event_of(self.request).is_admitted = True
        if needs_session and not self.admin:
            raise SignInNeeded

    def describe_failure(self, failure: Exception) -> tuple[str, int]:
        error, status = report_admin_failure(self.request, failure)
        return str(error) if self.admin else error.message, status

    def worded(self, message: str) -> str:
        return for_the_provider(message)

    async def submit(
        self,
        edit: Edit[object],
        show: Show,
        next_page: str,
        *,
        current: View | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> web.Response:
        """Makes a change once its consequences have been confirmed, or shows why it is refused."""
        self.require_changeable(current)
        if self.form.fields.pop("back", ""):
            return await show(200)
        try:
            await self._apply(edit, next_page, self.form.fields.pop("confirmed", ""))
        except _Unconfirmed as question:
            impact, digest = question.consequences, question.digest
            warnings = await self._warnings(edit, impact)
            return self.render("confirm", impact=impact, digest=digest, warnings=warnings)
        except SharingError as error:
            self.form.refuse(error, aliases)
            if isinstance(error, PreconditionFailed) and current:
                self.rival, self.form.fields["etag"] = current, current.etag
                self.form.message = (
                    f"Somebody else has changed {current.name} since you opened this page."
                )
            elif isinstance(error, PreconditionFailed) and "name" in self.form.fields:
                self.form.faulty = "name"
            return await show(self.describe_failure(error)[1])
        return self.redirect(next_page)

    async def act(
        self,
        edit: Edit[object],
        *,
        title: str,
        verb: str,
        back: str,
        next_page: str,
    ) -> web.Response:
        """Serves the page of an edit without fields.

        A GET asks, with the consequences, and a POST makes it.
        """
        self.require_changeable()
        try:
            if self.request.method != "POST":
                outcome = await threads.compute(self.administration.dry_run, edit)
                raise _Unconfirmed(outcome.consequences)
            await self._apply(edit, next_page, self.form["confirmed"], always_asks=True)
        except _Unconfirmed as question:
            impact, digest = question.consequences, question.digest
            return self.render(
                "act", title=title, verb=verb, back=back, impact=impact, digest=digest
            )
        except NotFound as error:
            if self.request.method == "POST":
                raise
            return self.nothing_to_do(error, next_page)
        return self.redirect(next_page)

    def nothing_to_do(self, error: NotFound, next_page: str) -> web.Response:
        """Shows that what a page would remove is gone, as it is when Back leads there."""
        onwards = re.sub(r"[?&]done=\w+", "", next_page)
        return self.render("nothing_to_do", message=error.message, onwards=onwards)

    async def store(self, edit: Edit[T], next_page: str | None = None) -> T:
        """Makes a change that needs no confirming, once however often its form is sent."""
        return await self.sent.store(self.call.apply, edit, next_page)

    async def _warnings(self, edit: Edit[object], impact: Sequence[Consequence]) -> list[str]:
        """Says what would not work after an edit."""
        with suppress(SharingError):  # Saving will tell.
            outcome = await threads.compute(self.administration.dry_run, edit)
            return await warnings_of_consequences(outcome.state, impact)
        return []

    async def _apply(
        self, edit: Edit[object], next_page: str, confirmed: str, *, always_asks: bool = False
    ) -> None:
        """Stores an edit if its consequences, as its own transaction finds them, were confirmed."""

        def review(consequences: Sequence[Consequence]) -> None:
            is_only_a_grant = all((c.kind, c.key) == ("begun", "shares") for c in consequences)
            question = _Unconfirmed(consequences)
            if (always_asks or not is_only_a_grant) and question.digest != confirmed:
                raise question

        apply = partial(
            change_with_releases,
            self.administration,
            self.visitor,
            review=review,
            is_large=has_large_body(self.request),
        )
        await self.sent.store(apply, edit, next_page)
