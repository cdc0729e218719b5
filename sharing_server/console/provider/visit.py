"""A request for a page of the console, and how a form there becomes a change."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from aiohttp import web

from sharing_server.access.admin_sessions import SESSION, open_admin
from sharing_server.access.admins import Admin
from sharing_server.admin.administration import Administration, Edit
from sharing_server.admin.edits.impact import Consequence, impact_of
from sharing_server.admin.etags import IF_NEW, Precondition, etag_of
from sharing_server.admin.views.shares import ShareViews
from sharing_server.admin.views.view import View
from sharing_server.api.admin.app import for_admins
from sharing_server.api.admin.operations import Call
from sharing_server.api.bodies import LARGEST_BODY_BYTES
from sharing_server.api.context import administration_of, event_of
from sharing_server.console.visit import SignInNeeded, Visit
from sharing_server.database.connection import DatabaseUnavailable
from sharing_server.database.used_ids import is_used
from sharing_server.errors import Conflict, PreconditionFailed, SharingError

Show = Callable[[int], Awaitable[web.Response]]
"""Renders a form under some status."""


class ConsoleVisit(Visit):
    """A visit by an admin or a viewer, or by somebody who has yet to sign in."""

    site = "console"
    admin: Admin | None = None
    session_id = ""
    rival: View | None = None
    """The object as another admin has just left it, if that kept a form from being saved."""

    @property
    def public_url(self) -> str | None:
        return self.state.settings.admin.public_url

    @property
    def largest_form(self) -> int:
        """A policy has a field for each column."""
        return LARGEST_BODY_BYTES if self.admin else super().largest_form

    @property
    def administration(self) -> Administration:
        return administration_of(self.request)

    @property
    def call(self) -> Call:
        assert self.admin
        return Call(self.request, self.admin)

    @property
    def views(self) -> ShareViews:
        return self.call.views

    @property
    def precondition(self) -> Precondition:
        """A form carries the ETag of what it was filled from, and none if it makes something."""
        return Precondition(self.form["etag"]) if self.form["etag"] else IF_NEW

    def may_change(self, view: View | None = None) -> bool:
        return bool(self.admin and self.admin.may_change and not (view and view.file))

    def require_changeable(self, view: View | None = None) -> None:
        self.call.admin.require_admin_role()
        if view and view.file:
            raise Conflict(f"{view.name} is defined in {view.file}, and can be changed only there.")

    async def enter(self, *, needs_session: bool) -> None:
        found = open_admin(self.state.keyring, self.state.admins, SESSION, self.cookie("session"))
        if found and not await self._was_signed_out(found[1]):
            self.admin, self.session_id = found
            event_of(self.request).is_admitted = True
        if needs_session:
            if not self.admin:
                raise SignInNeeded
            await self.administration.current_state()

    async def _was_signed_out(self, id: str) -> bool:
        """False while the database is away: pages must then still show, and can change nothing."""
        with suppress(DatabaseUnavailable):
            if self.administration.is_in_touch:
                return await self.administration.database.query(lambda db: is_used(db, id))
        return False

    def explained(self, failure: Exception) -> tuple[str, int]:
        error, status = for_admins(self.request, failure)
        return str(error) if self.admin else error.message, status

    async def submit(
        self,
        edit: Edit[object],
        show: Show,
        done: Callable[[], web.Response],
        *,
        current: View | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> web.Response:
        """Makes a change once its consequences have been confirmed, or shows why it is refused."""
        self.require_changeable(current)
        if self.form.fields.pop("back", ""):
            return await show(200)
        try:
            if question := await self.confirmation(edit):
                return question
            await self.call.apply(edit)
        except SharingError as error:
            self.form.refuse(error, aliases)
            if isinstance(error, PreconditionFailed) and current:
                self.rival, self.form.fields["etag"] = current, current.etag
                self.form.message = (
                    f"Somebody else has changed {current.name} since you opened this page."
                )
            elif isinstance(error, PreconditionFailed):
                self.form.faulty = "name"
            return await show(self.explained(error)[1])
        return done()

    async def confirmation(self, edit: Edit[object]) -> web.Response | None:
        """A page that says whom an edit affects, unless nobody or this form has confirmed that."""
        confirmed, (impact, digest) = self.form.fields.pop("confirmed", ""), await self.impact(edit)
        return (
            self.render("confirm", impact=impact, digest=digest)
            if impact and digest != confirmed
            else None
        )

    async def impact(self, edit: Edit[object]) -> tuple[list[Consequence], str]:
        """With a digest, so that a confirmation holds only for what was shown."""
        before = self.state
        impact = await asyncio.to_thread(
            lambda: impact_of(before, self.administration.rehearse(edit))
        )
        return impact, etag_of(impact)

    async def act(
        self,
        edit: Edit[object],
        *,
        title: str,
        verb: str,
        back: str,
        done: Callable[[], web.Response],
    ) -> web.Response:
        """For an edit without fields. A GET asks, with the consequences, and a POST makes it."""
        self.require_changeable()
        impact, digest = await self.impact(edit)
        if self.form["confirmed"] == digest:
            await self.call.apply(edit)
            return done()
        return self.render("act", title=title, verb=verb, back=back, impact=impact, digest=digest)
