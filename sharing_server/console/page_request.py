"""One request for a page, with its cookies, its form and its defence against forgery."""

import hmac
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, ClassVar, Generic, TypeVar

from aiohttp import web

from sharing_server.access.sessions import Session
from sharing_server.admin.invitations import until_known_everywhere
from sharing_server.api.context import SERVICE, event_of, state_of
from sharing_server.api.routes import PORTAL, Route
from sharing_server.config.document import SectionT
from sharing_server.console.forms import Form, read_form
from sharing_server.console.rendering import HEADERS, UnrenderedPage, link
from sharing_server.errors import Forbidden, SharingError
from sharing_server.state import ServerState

_SESSION_SECONDS = 12 * 3600
_PAGE_SIZE = 25
_SMALL_FORM_BYTES = 65_536


def session_seconds(expires: datetime | None) -> int:
    """Says how long a session may last, given when the credential that begins it ends."""
    left = int(expires.timestamp() - time.time()) if expires else _SESSION_SECONDS
    return max(1, min(_SESSION_SECONDS, left))


class SignInNeeded(Exception):
    """The visitor has no session, or it has ended."""


class PageRequest:
    """A request for a page, with all that the console and the portal have in common."""

    site: ClassVar[str]
    """The name of the site, which names its cookies and its folder of templates."""

    def __init__(self, request: web.Request) -> None:
        self.request, self.form = request, Form()
        self.root = ""
        """The relative path from the page to the site's folder."""
        self.session: Session | None = None
        self._cookies: dict[str, tuple[str, int | None]] = {}

    @property
    def state(self) -> ServerState:
        return state_of(self.request)

    @property
    def public_url(self) -> str | None:
        raise NotImplementedError

    async def enter(self, *, needs_session: bool) -> None:
        """Finds out who is visiting."""
        raise NotImplementedError

    def describe_failure(self, failure: Exception) -> tuple[str, int]:
        """Records a failure, and gives the message and the status for it."""
        raise NotImplementedError

    async def sign_out(self, visitor: str) -> web.Response:
        """Ends the session itself, so that a copy of its cookie opens nothing either."""
        session, administration = self.session, self.request.app[SERVICE].administration
        self.set_cookie("session", "")
        if session and administration:
            await administration.record(
                visitor, lambda change: change.record(*session.ending(visitor, change.ledger))
            )
            await until_known_everywhere()
        return self.redirect("sign-in")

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
        return web.Response(status=303, headers=HEADERS | {"Location": link(page, **query)})

    def return_to(self, wanted: str) -> web.Response:
        """Redirects to the page that was wanted before signing in, if it is one of this site's."""
        return self.redirect(wanted if re.fullmatch(r"[a-z-]+(\?[!-~]*)?", wanted) else "")

    def cookie(self, name: str) -> str:
        if name in self._cookies:
            return self._cookies[name][0]
        return self.request.cookies.get(f"{self.site}-{name}", "")

    def set_cookie(self, name: str, value: str, seconds: int | None = None) -> None:
        self._cookies[name] = value, seconds if value else 0

    @property
    def csrf_token(self) -> str:
        if not (self.cookie("session") or self.cookie("form")):
            self.set_cookie("form", secrets.token_urlsafe())
        return self._csrf_tokens()[0]

    @property
    def largest_form(self) -> int:
        """The size in bytes of the largest form that is read."""
        return _SMALL_FORM_BYTES

    async def read_form(self) -> None:
        """Reads the posted form, and refuses one that is not from this site."""
        self.form = await read_form(self.request, self.largest_form)
        sent = self.form.fields.pop("csrf", "").encode()
        is_own = self.request.headers.get("Sec-Fetch-Site", "same-origin") in (
            "same-origin",
            "none",
        )
        if not (is_own and any(hmac.compare_digest(sent, t.encode()) for t in self._csrf_tokens())):
            raise Forbidden("This form is not from this site, or is out of date. Open it again.")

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

    def _csrf_tokens(self) -> list[str]:
        nonce = self.cookie("session") or self.cookie("form")
        keys = self.state.keyring.derive(f"{self.site} form", nonce) if nonce else []
        return [key.hex() for key in keys]


V = TypeVar("V", bound=PageRequest)
PageFunction = Callable[[V], Awaitable[web.StreamResponse]]


class Pages(Generic[V]):
    """The pages of one module. Each gets a `PageRequest`, and its failures become a page too."""

    def __init__(self, kind: type[V], prefix: str = "") -> None:
        self.routes: list[Route] = []
        self._kind, self._prefix = kind, prefix

    def add(
        self,
        path: str,
        *methods: str,
        action: str = "",
        door: str = PORTAL,
        needs_session: bool = True,
        checks_form: bool = True,
    ) -> Callable[[PageFunction[V]], PageFunction[V]]:
        """Declares a page, for GET unless `methods` says otherwise.

        `action` and `door` are for the audit log, which has the portal's requests.
        """

        with_head = (*methods, "HEAD") if "GET" in methods else methods or ("GET", "HEAD")

        def register(page: PageFunction[V]) -> PageFunction[V]:
            async def handle(request: web.Request) -> web.StreamResponse:
                page_request = self._kind(request)
                try:
                    await page_request.enter(needs_session=needs_session)
                    if request.method == "POST" and checks_form:
                        await page_request.read_form()
                    return await page_request.finish(await page(page_request))
                except SignInNeeded:
                    wanted = page_request.here() if request.method == "GET" else ""
                    return await page_request.finish(
                        page_request.redirect("sign-in", next=wanted.removeprefix("./"))
                    )
                except Exception as failure:
                    message, status = page_request.describe_failure(failure)
                    return await page_request.finish(
                        page_request.render("failure", status, message=message, code=status)
                    )

            self.routes.append(Route(with_head, self._prefix + path, handle, action, door))
            return page

        return register


async def or_message(work: Awaitable[Any]) -> Any:
    """Awaits a part of a page that may fail alone, and gives its value or the error's message."""
    try:
        return await work
    except SharingError as error:
        return str(error)
