"""One request for a page, with its cookies, its form and its defence against forgery."""

import hmac
import re
import secrets
import time
from collections.abc import Awaitable
from datetime import datetime
from typing import Any, ClassVar

from aiohttp import web

from sharing_server.access.sessions import Session
from sharing_server.admin.invitations import until_known_everywhere
from sharing_server.api.context import SERVICE, event_of, state_of
from sharing_server.config.document import SectionT
from sharing_server.console.forms import Form, read_form
from sharing_server.console.rendering import HEADERS, UnrenderedPage, link, off_the_loop
from sharing_server.console.submission import FormProgress, Submission, new_form_id
from sharing_server.errors import Forbidden, SharingError
from sharing_server.state import ServerState

_SESSION_SECONDS = 12 * 3600
_PAGE_SIZE = 25
_SMALL_FORM_BYTES = 65_536
SCRIPT_HEADER = "Form-Script"
"""The header of a form that forms.js sends, which no other site can set.

Its value is `ask` if the script only wants to know what became of an earlier sending.
"""


def session_seconds(expires: datetime | None) -> int:
    """Says how long a session may last, given when the credential that begins it ends."""
    left = int(expires.timestamp() - time.time()) if expires else _SESSION_SECONDS
    return max(1, min(_SESSION_SECONDS, left))


class SignInNeeded(Exception):
    """The visitor has no session, or it has ended."""


class ForgedForm(Forbidden):
    """A form comes from another site."""


class PageRequest:
    """A request for a page, with all that the console and the portal have in common."""

    site: ClassVar[str]
    """The name of the site, which names its cookies and its folder of templates."""

    def __init__(self, request: web.Request) -> None:
        self.request, self.form = request, Form()
        self.root = ""
        """The relative path from the page to the site's folder."""
        self.session: Session | None = None
        self.submission: Submission | None = None
        self._sent_token = ""
        self._cookies: dict[str, tuple[str, int | None]] = {}

    @property
    def state(self) -> ServerState:
        return state_of(self.request)

    @property
    def public_url(self) -> str | None:
        raise NotImplementedError

    @property
    def visitor(self) -> str:
        """The name of whoever is signed in, or "" if nobody is."""
        raise NotImplementedError

    @property
    def sent(self) -> Submission:
        """The submission of a POST."""
        assert self.submission
        return self.submission

    @property
    def form_id(self) -> str:
        return self.submission.id_to_show() if self.submission else new_form_id()

    @property
    def progress(self) -> FormProgress:
        return self.submission.progress if self.submission else FormProgress.NOTHING

    def secret_keys(self) -> list[bytes]:
        """Gives the bytes for this form's secret: the first for a new one, and any for a repeat."""
        return self.sent.keys(self.state.keyring, self.visitor)

    async def enter(self, *, needs_session: bool) -> None:
        """Finds out who is visiting."""
        raise NotImplementedError

    def describe_failure(self, failure: Exception) -> tuple[str, int]:
        """Records a failure, and gives the message and the status for it."""
        raise NotImplementedError

    def worded(self, message: str) -> str:
        """Gives an error's message in words for this site's readers."""
        return message

    async def sign_out(self, visitor: str) -> web.Response:
        """Ends the session itself, so that a copy of its cookie opens nothing either."""
        session, administration = self.session, self.request.app[SERVICE].administration
        if session and administration:
            await administration.record(
                visitor, lambda change: change.record(*session.ending(visitor, change.ledger))
            )
            await until_known_everywhere()
        self.set_cookie("session", "")
        return self.redirect("sign-in")

    async def done_outside_the_database(self, next_page: str) -> web.Response:
        """Leads on from a form whose work no transaction holds, and notes that it is done."""
        await self.sent.remember(self.request.app[SERVICE].administration, next_page)
        return self.redirect(next_page)

    def __getitem__(self, name: str) -> str:
        """Gives a parameter of the URL."""
        return self.request.query.get(name, "")

    def query(self, model: type[SectionT], **fixed: object) -> SectionT:
        """Reads a listing's parameters from the URL, which may have others too."""
        keys = {str(field.alias) for field in model.model_fields.values()} - {"maxResults"}
        given = {key: self[key].strip() for key in keys if self[key].strip()}
        return model.from_values({"maxResults": _PAGE_SIZE, **given, **fixed}, None)

    def here(self, **changes: object) -> str:
        """Gives a link to this page, with other values for some parameters."""
        query: dict[str, object] = {**self.request.query, "done": None, **changes}
        return link(self.request.path.rpartition("/")[2], **query)

    def render(self, template: str, /, status: int = 200, **context: Any) -> web.Response:
        """Gives the response for a page, whose template `finish` renders."""
        context |= {
            "page_request": self,
            "form": self.form,
            "request_id": event_of(self.request).request_id,
        }
        return UnrenderedPage(f"{self.site}/{template}", status, context)

    def redirect(self, page: str, /, **query: object) -> web.Response:
        """Leads to a page. The script is only told which, so that it is loaded once."""
        if SCRIPT_HEADER in self.request.headers:
            return web.Response(status=204, headers=HEADERS | {"Form-Next": link(page, **query)})
        return web.Response(status=303, headers=HEADERS | {"Location": link(page, **query)})

    def return_to(self, wanted: str) -> web.Response:
        """Redirects to the page that was wanted before signing in, if it is one of this site's."""
        is_own = re.fullmatch(r"[a-z-]*(\?[!-~]*)?", wanted)
        return self.redirect(re.sub(r"^\?", "./?", wanted) if is_own else "")

    @property
    def has_a_page(self) -> bool:
        """Whether this URL can also be opened, and not only posted to."""
        return any(route.method == "GET" for route in self.request.match_info.route.resource or ())

    @property
    def page_after_sign_in(self) -> str:
        """This page, or for a file the page that offers it."""
        format = None if self["format"] == "csv" else self["format"]
        return self.here(format=format, done=self["done"]).removeprefix("./")

    def cookie(self, name: str) -> str:
        if name in self._cookies:
            return self._cookies[name][0]
        return self.request.cookies.get(f"{self.site}-{name}", "")

    def set_cookie(self, name: str, value: str, seconds: int | None = None) -> None:
        self._cookies[name] = value, seconds if value else 0

    @property
    def csrf_token(self) -> str:
        """The token that shows that a form was opened in this browser, and by this visitor.

        It outlasts the session, so a form can be sent after signing in again.
        """
        if not self.cookie("form"):
            self.set_cookie("form", secrets.token_urlsafe())
        return self._csrf_tokens(self.visitor)[0]

    @property
    def token_for_kept_form(self) -> str:
        """The token for a form that is offered again. One that may be forged gets no better one."""
        is_own = self._is_from_script or self.request.headers.get("Sec-Fetch-Site") == "same-origin"
        return self.csrf_token if is_own and self.visitor else self._sent_token

    @property
    def largest_form(self) -> int:
        """The size in bytes of the largest form that is read."""
        return _SMALL_FORM_BYTES

    async def read_form(self) -> None:
        self.form = await read_form(self.request, self.largest_form)
        self._sent_token, id = (self.form.fields.pop(name, "") for name in ("csrf", "formId"))
        address = {**self.request.query, "done": "", "": self.request.path}
        self.submission = await off_the_loop(Submission, id, address, self.form.fields)

    def require_own_site(self) -> None:
        if self.request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise ForgedForm("This form is not from this site.")

    def require_own_form(self, *, needs_session: bool) -> None:
        """Refuses a form that this visitor has not opened in this browser."""
        sent, valid = self._sent_token, self._csrf_tokens(self.visitor)
        if not needs_session:
            valid += self._csrf_tokens("")
        if self._is_from_script:  # That vouches for the browser, even if it has lost its cookies.
            if not needs_session:
                return
            sent, *valid = (token.partition(".")[2] for token in (sent, *valid))
        elif not self.cookie("form"):
            valid = []
        if not any(hmac.compare_digest(sent.encode(), token.encode()) for token in valid):
            who = f" You are now signed in as {self.visitor}." if self.visitor else ""
            raise Forbidden(f"This form was opened in another session.{who} Send it again.")

    async def finish(self, response: web.StreamResponse) -> web.StreamResponse:
        """Renders a response if it is a page, and adds the cookies that were set meanwhile."""
        if isinstance(response, UnrenderedPage):
            await response.render()
        is_secure = self.request.secure or (self.public_url or "").startswith("https:")
        for name, (value, seconds) in self._cookies.items():
            # Without a path, a cookie is for the page's folder, whatever a proxy calls that.
            response.set_cookie(
                f"{self.site}-{name}",
                value,
                max_age=seconds,
                path="",
                httponly=True,
                samesite="Lax",
                secure=is_secure,
            )
        return response

    @property
    def _is_from_script(self) -> bool:
        return SCRIPT_HEADER in self.request.headers

    def _csrf_tokens(self, visitor: str) -> list[str]:
        """Gives a token for each signing key. Its second part depends on the visitor alone."""
        derive = self.state.keyring.derive
        browser = derive(f"{self.site} form", f"{visitor}\n{self.cookie('form')}")
        person = derive(f"{self.site} visitor", visitor)
        return [f"{a.hex()}.{b[:16].hex()}" for a, b in zip(browser, person, strict=True)]


async def or_message(work: Awaitable[Any]) -> Any:
    """Awaits a part of a page that may fail alone, and gives its value or the error's message."""
    try:
        return await work
    except SharingError as error:
        return str(error)
