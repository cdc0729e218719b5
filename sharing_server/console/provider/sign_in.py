"""Signing in to the console: by token, by an identity provider, or by a one-time link."""

from dataclasses import asdict

from aiohttp import web

from sharing_server.access.admin_sessions import LINK, SESSION, open_admin, seal_admin
from sharing_server.access.admins import Admin
from sharing_server.access.authorization_code import Attempt, admin_of_code, authorization_url
from sharing_server.api.failures import throttle
from sharing_server.config.admin import AdminIssuer
from sharing_server.console.provider.visit import ConsoleVisit
from sharing_server.console.rendering import HEADERS, link
from sharing_server.console.visit import Pages, session_seconds
from sharing_server.database.used_ids import use_once
from sharing_server.errors import Gone, NotFound, SharingError, Unauthenticated
from sharing_server.state import ServerState

pages = Pages(ConsoleVisit)

_LINK_SECONDS = 24 * 3600
_ATTEMPT, _ATTEMPT_SECONDS = "attempt to sign in", 600


def sign_in_link(state: ServerState, admin: Admin) -> str:
    sealed = seal_admin(state.keyring, state.admins, LINK, admin, _LINK_SECONDS)
    return f"{state.settings.admin_url}/{link('sign-in', link=sealed)}"


@pages.add("/sign-in", "GET", "POST", needs_session=False)
async def sign_in(visit: ConsoleVisit) -> web.Response:
    try:
        if visit.request.method == "POST":
            admin = await visit.state.admins.authenticate(visit.form["token"].strip())
            return _begin_session(visit, admin, visit["next"])
        if visit.admin:
            return visit.return_to(visit["next"])
        if visit["link"] and visit.request.method == "GET":
            return _begin_session(visit, await _use_link(visit), "")
    except SharingError as error:
        return _refused(visit, error)
    return visit.render("sign_in")


@pages.add("/sign-out", "POST")
async def sign_out(visit: ConsoleVisit) -> web.Response:
    return await visit.sign_out(f"admin:{visit.call.admin.name}")


@pages.add("/oidc-start", needs_session=False)
async def oidc_start(visit: ConsoleVisit) -> web.Response:
    if too_many := throttle(visit.request):  # Each attempt costs the identity provider a request.
        raise too_many
    url = await authorization_url(_issuer(visit), attempt := Attempt(), _redirect_uri(visit))
    kept = asdict(attempt) | {"next": visit["next"][:1000]}
    visit.set_cookie(
        "attempt", visit.state.keyring.seal(_ATTEMPT, "", kept, _ATTEMPT_SECONDS), _ATTEMPT_SECONDS
    )
    return web.Response(status=303, headers=HEADERS | {"Location": url})


@pages.add("/oidc-return", needs_session=False)
async def oidc_return(visit: ConsoleVisit) -> web.Response:
    try:
        kept = visit.state.keyring.open(_ATTEMPT, "", visit.cookie("attempt"))
        wanted, attempt = kept.pop("next"), Attempt(**kept)
        visit.set_cookie("attempt", "")
        if visit["state"] != attempt.state:
            raise Unauthenticated("This is the answer to another attempt to sign in. Try again.")
        if not visit["code"]:
            raise Unauthenticated(f"The identity provider refused: {visit['error'][:100]}.")
        admin = await admin_of_code(
            visit.state.admins, _issuer(visit), attempt, _redirect_uri(visit), visit["code"]
        )
    except SharingError as error:
        return _refused(visit, error)
    return _begin_session(visit, admin, wanted)


async def _use_link(visit: ConsoleVisit) -> Admin:
    found = open_admin(visit.state.keyring, visit.state.admins, LINK, visit["link"])
    if found and await _use_up(visit, found[1]["id"]):
        return found[0]
    raise Gone("This link has been used, or has expired. Sign in with an admin token.")


async def _use_up(visit: ConsoleVisit, id: str) -> bool:
    """False if the link of this id had been used up before."""
    database = visit.administration.database

    def use() -> bool:
        with database.writing(alone=False) as connection:
            return use_once(connection, id)

    return await database.run(use)


def _begin_session(visit: ConsoleVisit, admin: Admin, wanted: str) -> web.Response:
    seconds = session_seconds(admin.expires)
    visit.set_cookie(
        "session",
        seal_admin(visit.state.keyring, visit.state.admins, SESSION, admin, seconds),
        seconds,
    )
    return visit.return_to(wanted)


def _refused(visit: ConsoleVisit, error: SharingError) -> web.Response:
    visit.admin = None
    visit.form.message, status = visit.explained(error)
    visit.form.faulty = "token" if "token" in visit.form.fields else None
    return visit.render("sign_in", status)


def _issuer(visit: ConsoleVisit) -> AdminIssuer:
    if not ((issuer := visit.state.settings.admin.oidc) and issuer.client_id):
        raise NotFound("Signing in through an identity provider takes admin.oidc.clientId.")
    return issuer


def _redirect_uri(visit: ConsoleVisit) -> str:
    return f"{visit.state.settings.admin_url}/oidc-return"
