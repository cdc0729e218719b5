"""A request for a page of the portal."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from aiohttp import web

from sharing_server import threads
from sharing_server.access.recipient import Grant, Recipient
from sharing_server.access.sessions import Session
from sharing_server.admin.credentials import now
from sharing_server.admin.edits.secrets import obstacle_to_own_rotation
from sharing_server.admin.lookup import name_parts
from sharing_server.admin.views.recipients import SOON
from sharing_server.api.context import admit, event_of, state_of
from sharing_server.api.failures import record_failure, throttle
from sharing_server.config.admin import LOGO_TYPES, PortalSettings
from sharing_server.config.recipients import DEFAULT, utc_text
from sharing_server.console.page_request import PageRequest, SignInNeeded, session_seconds
from sharing_server.console.rendering import FRAMED_POLICY, HEADERS, link
from sharing_server.doors.s3.faults import BadSignature
from sharing_server.doors.s3.keys import holders_of, issue_keys
from sharing_server.errors import BodyTooSlow, InvalidRequest, MalformedRequest, NotFound

PORTAL_ROUTE = "/portal"
NO_PROFILE = "That is no profile file. Choose the small one that ends in .share."

_SESSION = "session of the portal"


class PortalRequest(PageRequest):
    """A request by a recipient, or by somebody who has yet to sign in.

    A session is sealed under a pair of the recipient's S3 keys, so it ends when those do.
    """

    site = "portal"
    recipient: Recipient | None = None

    @property
    def public_url(self) -> str | None:
        return self.state.settings.public_url

    @property
    def portal(self) -> PortalSettings:
        return self.state.settings.portal

    @property
    def caller(self) -> Recipient:
        assert self.recipient
        return self.recipient

    @property
    def visitor(self) -> str:
        return self.recipient.name if self.recipient else ""

    @property
    def page_after_sign_in(self) -> str:
        return link("table", name=self["name"]) if self._is_download else super().page_after_sign_in

    @property
    def _is_download(self) -> bool:
        return self.request.path.endswith("/download")

    def render(self, template: str, /, status: int = 200, **context: Any) -> web.Response:
        response = super().render(template, status, **context)
        if self._is_download:
            response.headers["Content-Security-Policy"] = FRAMED_POLICY
        return response

    @property
    def profile_file(self) -> str:
        """The name of the file that the recipient signed in with, or else the one it was given."""
        name = unquote(self.cookie("file"))
        if re.fullmatch(r"[\w ()+.-]{1,100}", name):
            return name
        if self.caller.name == DEFAULT:
            return self.portal.profile_file
        return re.sub(r"[^\w.-]", "_", self.caller.name) + ".share"

    @property
    def near_expiry(self) -> str | None:
        """When the secret of this session ends, if that is soon."""
        ends = self.recipient.expires if self.recipient and not self.recipient.claims else None
        return utc_text(ends) if ends and ends < now() + SOON else None

    @property
    def obstacle_to_rotation(self) -> str | None:
        return obstacle_to_own_rotation(self.state, self.caller)

    def secret_keys(self) -> list[bytes]:
        """Binds a form's secret to the cookie, as a rotation may end the session itself."""
        return self.sent.keys(self.state.keyring, self.cookie("session"))

    async def read_form(self) -> None:
        try:
            await super().read_form()
        except MalformedRequest as error:
            if self.request.content_type != "multipart/form-data" or isinstance(error, BodyTooSlow):
                raise
            raise type(error)(NO_PROFILE) from None

    @property
    def has_push(self) -> bool:
        known = self.state.recipients.get(self.caller.name)
        return bool(known and known.has_push)

    async def enter(self, *, needs_session: bool) -> None:
        if not self.portal.enabled:
            raise NotFound("The provider has switched its portal off. Use your profile file.")
        # One whose contract has ended is told so, but may still sign in as somebody else.
        if (recipient := self._signed_in()) and (
            needs_session or recipient.seconds_of_contract > 0
        ):
            self.recipient = admit(self.request, recipient)
        elif too_many := throttle(self.request):
            raise too_many
        elif needs_session:
            raise SignInNeeded

    def describe_failure(self, failure: Exception) -> tuple[str, int]:
        error, status = record_failure(self.request, failure)
        return error.message, status

    async def grant(self) -> Grant:
        """Gives the recipient's grant for the table that the URL's `name` says."""
        event, names = event_of(self.request), name_parts(self["name"])
        event.share, event.schema, event.table = names
        grant = await self.caller.grant(*names)
        event.granted = grant.table.names
        return grant

    def begin_session(self, recipient: Recipient) -> None:
        keys = issue_keys(self.state.keyring, recipient)
        seconds = session_seconds(recipient.expires)
        sealed = self.state.keyring.seal(
            _SESSION, keys.secret, Session.begin(seconds)._asdict(), seconds
        )
        self.set_cookie("session", f"{keys.id}~{sealed}", seconds)
        self.set_cookie("file", quote(self.form.upload_name[:101], errors="replace"), seconds)

    def _signed_in(self) -> Recipient | None:
        id, _, sealed = self.cookie("session").partition("~")
        with suppress(BadSignature):
            for holder in holders_of(self.state.keyring, self.state.authenticator, id):
                with suppress(InvalidRequest):
                    session = Session(**self.state.keyring.open(_SESSION, holder.secret, sealed))
                    visitor = f"recipient:{holder.recipient.name}"
                    if not session.is_ended(visitor, self.state.revision.ledger):
                        self.session = session
                        return holder.recipient
        return None


async def logo(request: web.Request) -> web.Response:
    with suppress(OSError):
        if path := state_of(request).settings.portal.logo:
            policy = "default-src 'none'; style-src 'unsafe-inline'; sandbox"  # It may be an SVG.
            headers = HEADERS | {"Cache-Control": "max-age=300", "Content-Security-Policy": policy}
            body = await threads.blocking(path.read_bytes)
            return web.Response(
                body=body, content_type=LOGO_TYPES[path.suffix.lower()], headers=headers
            )
    raise NotFound("The provider has no logo here.")
