"""Signing in to the portal, and the page of a recipient's own secret."""

import json

from aiohttp import web

from sharing_server.access.authenticator import ACCESS_PREFIX
from sharing_server.access.recipient import Recipient
from sharing_server.admin.edits.secrets import OwnRotation, obstacle_to_own_rotation
from sharing_server.api.context import admitted
from sharing_server.api.rotation_routes import rotated_profile
from sharing_server.config.recipients import utc_text
from sharing_server.console.portal.visit import PORTAL_ROUTE, PortalVisit
from sharing_server.console.visit import Pages
from sharing_server.errors import InvalidRequest, SharingError

pages = Pages(PortalVisit, PORTAL_ROUTE)


@pages.add("", needs_session=False, action="portal")
async def portal(visit: PortalVisit) -> web.Response:
    return visit.redirect(f"{PORTAL_ROUTE[1:]}/")


@pages.add("/sign-in", "GET", "POST", needs_session=False, action="portal_sign_in")
async def portal_sign_in(visit: PortalVisit) -> web.Response:
    form = visit.form
    if visit.request.method != "POST":
        return visit.return_to(visit["next"]) if visit.recipient else visit.render("sign_in")
    try:
        visit.begin_session(admitted(visit.request, await _recipient_of(visit)))
    except SharingError as error:
        (form.message, status), form.faulty = (
            visit.explained(error),
            "upload" if form.upload else "token",
        )
        return visit.render("sign_in", status)
    return visit.return_to(visit["next"])


@pages.add("/sign-out", "POST", action="portal_sign_out")
async def portal_sign_out(visit: PortalVisit) -> web.Response:
    return await visit.sign_out(f"recipient:{visit.caller.name}")


@pages.add("/secret", "GET", "POST", action="portal_secret")
async def portal_secret(visit: PortalVisit) -> web.Response:
    recipient, form, status = visit.caller, visit.form, 200
    if visit.request.method == "POST":
        try:
            rotation = OwnRotation.from_values({"grace": form["grace"]}, None)
            return await rotated_profile(visit.request, recipient, rotation)
        except SharingError as error:
            form.message, status = visit.explained(error)
    form.fields.setdefault("grace", "24h")
    return visit.render(
        "secret",
        status,
        expires=recipient.expires and utc_text(recipient.expires),
        obstacle=obstacle_to_own_rotation(visit.state, recipient),
    )


async def _recipient_of(visit: PortalVisit) -> Recipient:
    secret, authenticator = visit.form["token"].strip(), visit.state.authenticator
    if visit.form.upload or secret.startswith("{"):
        try:
            profile = json.loads(visit.form.upload or secret)
            secret = (profile.get("bearerToken") or profile["clientSecret"]).strip()
            secret.encode()
        except (ValueError, LookupError, AttributeError, RecursionError):
            raise InvalidRequest(
                "That is no profile file. Choose the one that ends in .share."
            ) from None
    if secret.startswith(ACCESS_PREFIX):  # A session could outlast it, and rotate the secret.
        raise InvalidRequest("That is an access token. Sign in with the profile file instead.")
    return authenticator.by_secret(secret) or await authenticator.authenticate(f"Bearer {secret}")
