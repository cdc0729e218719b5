"""Declares pages, and serves each with the one way in which pages and forms fail."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from aiohttp import web

from sharing_server.api.context import SERVICE
from sharing_server.api.routes import PORTAL, Route
from sharing_server.console.page_request import SCRIPT_HEADER, ForgedForm, PageRequest, SignInNeeded
from sharing_server.console.rendering import HEADERS, UnrenderedPage
from sharing_server.console.submission import FormProgress
from sharing_server.database.form_receipts import FormReceipt
from sharing_server.errors import BodyTooLarge, Gone, SharingError

V = TypeVar("V", bound=PageRequest)
PageFunction = Callable[[V], Awaitable[web.StreamResponse]]
RepeatFunction = Callable[[V, FormReceipt], Awaitable[web.StreamResponse]]


@dataclass(frozen=True)
class PageHandler(Generic[V]):
    """Serves one page. Every form goes through here, which is why all fail in the same way."""

    function: PageFunction[V]
    needs_session: bool
    checks_form: bool
    repeat: RepeatFunction[V] | None
    kept_in: str

    async def serve(self, page_request: V) -> web.StreamResponse:
        if page_request.request.method == "POST":
            return await self._serve_form(page_request)
        try:
            await page_request.enter(needs_session=self.needs_session)
            return await page_request.finish(await self.function(page_request))
        except SignInNeeded:
            response = page_request.redirect("sign-in", next=page_request.page_after_sign_in)
        except Exception as failure:
            response = _failure_page(page_request, *page_request.describe_failure(failure))
        return await page_request.finish(response)

    async def _serve_form(self, page_request: V) -> web.StreamResponse:
        try:
            response = await page_request.finish(await self._take_form(page_request))
            is_refused = isinstance(response, UnrenderedPage) and response.status >= 400
            if not (is_refused and page_request.sent.has_id and not page_request.sent.is_shown):
                return response
            # The page has lost its form, as when the store that it lists has failed.
            response = page_request.render(self.kept_in, response.status)
        except SignInNeeded:
            page_request.form.message = "Your session has ended."
            response = page_request.render(self.kept_in, 401, needs_sign_in=True)
        except Exception as failure:
            message, status = page_request.describe_failure(failure)
            page_request.form.message, page_request.form.faulty = message, None
            if isinstance(failure, ForgedForm | Gone):
                is_done = page_request.progress is FormProgress.DONE
                message = f"{FormProgress.DONE.value} {message}" if is_done else message
                response = _failure_page(page_request, message, status)
            else:
                response = page_request.render(self.kept_in, status)
        return await page_request.finish(response)

    async def _take_form(self, page_request: V) -> web.StreamResponse:
        if self.checks_form:
            page_request.require_own_site()
        try:
            with suppress(SignInNeeded):
                await page_request.enter(needs_session=self.needs_session)
        except SharingError:
            with suppress(SharingError):
                await page_request.read_form()  # So that it can be kept.
            raise
        lacks_session = self.needs_session and not page_request.visitor
        try:
            await page_request.read_form()
        except BodyTooLarge:
            if lacks_session:  # Only those who are signed in may send a large form.
                raise SignInNeeded from None
            raise
        if (earlier := await self._earlier_reply(page_request)) is not None:
            return earlier
        if lacks_session:
            raise SignInNeeded
        if self.checks_form:
            page_request.require_own_form(needs_session=self.needs_session)
        if page_request.request.headers.get(SCRIPT_HEADER) == "ask":
            return _answer_to_ask(page_request)
        # A sending that was under way on another replica may be why this one is refused.
        try:
            response = await self.function(page_request)
        except SharingError:
            if (earlier := await self._earlier_reply(page_request)) is not None:
                return earlier
            raise
        earlier = await self._earlier_reply(page_request) if response.status >= 400 else None
        return response if earlier is None else earlier

    async def _earlier_reply(self, page_request: V) -> web.StreamResponse | None:
        administration = page_request.request.app[SERVICE].administration
        if (receipt := await page_request.sent.earlier_receipt(administration)) is None:
            return None
        if receipt.next_page is not None:
            return page_request.redirect(receipt.next_page)
        assert self.repeat
        return await self.repeat(page_request, receipt)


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
        repeat: RepeatFunction[V] | None = None,
        kept_in: str = "kept_form",
    ) -> Callable[[PageFunction[V]], PageFunction[V]]:
        """Declares a page, for GET unless `methods` says otherwise.

        `action` and `door` are for the audit log, which has the portal's requests. `repeat` gives a
        reply with a secret again, and must itself decide who may have it. `kept_in` is the template
        that shows a form whose page has failed.
        """
        with_head = (*methods, "HEAD") if "GET" in methods else methods or ("GET", "HEAD")

        def register(page: PageFunction[V]) -> PageFunction[V]:
            handler = PageHandler(page, needs_session, checks_form, repeat, kept_in)

            async def handle(request: web.Request) -> web.StreamResponse:
                return await handler.serve(self._kind(request))

            self.routes.append(Route(with_head, self._prefix + path, handle, action, door))
            return page

        return register


def _failure_page(page_request: PageRequest, message: str, status: int) -> web.Response:
    return page_request.render("failure", status, message=message, code=status)


def _answer_to_ask(page_request: PageRequest) -> web.Response:
    """Tells the script that a form has no receipt, or that there is no way to know."""
    progress = "nothing" if page_request.sent.is_known_to_be_new else "unknown"
    return web.Response(status=204, headers=HEADERS | {"Form-Progress": progress})
