"""Signing in to the console: by token, by an identity provider, or by a one-time link."""

from dataclasses import asdict

from aiohttp import web

from sharing_server.access.admin_sessions import LINK, SESSION, open_admin, seal_admin
from sharing_server.access.admins import Admin
from sharing_server.access.authorization_code import (
    Attempt,
    admin_of_code,
    authorization_url,
    refusal,
)
from sharing_server.api.failures import throttle
from sharing_server.config.admin import AdminIssuer
from sharing_server.console.page_request import session_seconds
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.rendering import HEADERS, link
from sharing_server.database.used_ids import use_once
from sharing_server.errors import Gone, NotFound, SharingError, Unauthenticated
from sharing_server.state import ServerState

pages = Pages(ConsoleRequest)

_LINK_SECONDS = 24 * 3600
_LONGEST_NEXT = 2500  # With the rest, it fills a cookie.
_ATTEMPT, _ATTEMPT_SECONDS = "attempt to sign in", 600


def sign_in_link(state: ServerState, admin: Admin) -> str:
    """Makes a link that signs an admin in to the console, once."""
    sealed = seal_admin(state.keyring, state.admins, LINK, admin, _LINK_SECONDS)
    return f"{state.settings.admin_url}/{link('sign-in', link=sealed)}"


@pages.add("/sign-in", "GET", "POST", needs_session=False, kept_in="sign_in")
async def sign_in(page_request: ConsoleRequest) -> web.Response:
    try:
        if page_request.request.method == "POST":
            if not (token := page_request.form["token"].strip()):
                raise Unauthenticated("Enter an admin token.")
            admin = await page_request.state.admins.authenticate(token)
            return _begin_session(page_request, admin, page_request["next"])
        if page_request.admin:
            return page_request.return_to(page_request["next"])
        if page_request["link"] and page_request.request.method == "GET":
            return _begin_session(page_request, await _use_link(page_request), page_request["next"])
    except SharingError as error:
        return _refused(page_request, error)
    return page_request.render("sign_in")


@pages.add("/sign-out", "POST", needs_session=False)
async def sign_out(page_request: ConsoleRequest) -> web.Response:
    return await page_request.sign_out(f"admin:{page_request.visitor}")


@pages.add("/oidc-start", needs_session=False)
async def oidc_start(page_request: ConsoleRequest) -> web.Response:
    # Each attempt costs the identity provider a request.
    if too_many := throttle(page_request.request):
        raise too_many
    issuer = _issuer(page_request)
    attempt = Attempt()
    url = await authorization_url(issuer, attempt, _redirect_uri(page_request))
    kept = asdict(attempt) | {"next": page_request["next"][:_LONGEST_NEXT]}
    page_request.set_cookie(
        "attempt",
        page_request.state.keyring.seal(_ATTEMPT, "", kept, _ATTEMPT_SECONDS),
        _ATTEMPT_SECONDS,
    )
    return web.Response(status=303, headers=HEADERS | {"Location": url})


@pages.add("/oidc-return", needs_session=False)
async def oidc_return(page_request: ConsoleRequest) -> web.Response:
    wanted = ""
    try:
        kept = page_request.state.keyring.open(_ATTEMPT, "", page_request.cookie("attempt"))
        wanted, attempt = kept.pop("next"), Attempt(**kept)
        page_request.set_cookie("attempt", "")
        if page_request["state"] != attempt.state:
            raise Unauthenticated("This is the answer to another attempt to sign in. Try again.")
        if page_request["error"] or not page_request["code"]:
            raise refusal(_issuer(page_request), page_request.request.query)
        admin = await admin_of_code(
            page_request.state.admins,
            _issuer(page_request),
            attempt,
            _redirect_uri(page_request),
            page_request["code"],
        )
    except SharingError as error:
        return _refused(page_request, error, wanted)
    return _begin_session(page_request, admin, wanted)


async def _use_link(page_request: ConsoleRequest) -> Admin:
    found = open_admin(
        page_request.state.keyring, page_request.state.admins, LINK, page_request["link"]
    )
    if found and await _use_up(page_request, found[1]["id"]):
        return found[0]
    raise Gone("This link has been used, or has expired. Sign in with an admin token.")


async def _use_up(page_request: ConsoleRequest, id: str) -> bool:
    """Marks the link of this id as used, and says whether this was its first use."""
    database = page_request.administration.database

    def use() -> bool:
        with database.writing(alone=False) as connection:
            return use_once(connection, id)

    return await database.run(use)


def _begin_session(page_request: ConsoleRequest, admin: Admin, wanted: str) -> web.Response:
    seconds = session_seconds(admin.expires)
    page_request.set_cookie(
        "session",
        seal_admin(page_request.state.keyring, page_request.state.admins, SESSION, admin, seconds),
        seconds,
    )
    return page_request.return_to(wanted)


def _refused(page_request: ConsoleRequest, error: SharingError, wanted: str = "") -> web.Response:
    page_request.admin = None
    page_request.form.message, status = page_request.describe_failure(error)
    page_request.form.faulty = "token" if "token" in page_request.form.fields else None
    return page_request.render("sign_in", status, wanted=wanted)


def _issuer(page_request: ConsoleRequest) -> AdminIssuer:
    if not ((issuer := page_request.state.settings.admin.oidc) and issuer.client_id):
        raise NotFound("Signing in through an identity provider takes admin.oidc.clientId.")
    return issuer


def _redirect_uri(page_request: ConsoleRequest) -> str:
    return f"{page_request.state.settings.admin_url}/oidc-return"
