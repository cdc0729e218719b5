"""Signing in to the portal, and the page of a recipient's own secret."""

import json

from aiohttp import web

from sharing_server.access.authenticator import ACCESS_PREFIX
from sharing_server.access.recipient import Recipient
from sharing_server.admin.edits.secrets import OwnRotation, obstacle_to_own_rotation
from sharing_server.api.context import admit
from sharing_server.api.rotation_routes import rotated_profile
from sharing_server.config.recipients import utc_text
from sharing_server.console.page_request import Pages
from sharing_server.console.portal.page_request import PORTAL_ROUTE, PortalRequest
from sharing_server.errors import InvalidRequest, SharingError

pages = Pages(PortalRequest, PORTAL_ROUTE)


@pages.add("", needs_session=False, action="portal")
async def portal(page_request: PortalRequest) -> web.Response:
    return page_request.redirect(f"{PORTAL_ROUTE[1:]}/")


@pages.add("/sign-in", "GET", "POST", needs_session=False, action="portal_sign_in")
async def portal_sign_in(page_request: PortalRequest) -> web.Response:
    form = page_request.form
    if page_request.request.method != "POST":
        return (
            page_request.return_to(page_request["next"])
            if page_request.recipient
            else page_request.render("sign_in")
        )
    try:
        page_request.begin_session(admit(page_request.request, await _recipient_of(page_request)))
    except SharingError as error:
        form.message, status = page_request.describe_failure(error)
        form.faulty = "upload" if form.upload else "token"
        return page_request.render("sign_in", status)
    return page_request.return_to(page_request["next"])


@pages.add("/sign-out", "POST", action="portal_sign_out")
async def portal_sign_out(page_request: PortalRequest) -> web.Response:
    return await page_request.sign_out(f"recipient:{page_request.caller.name}")


@pages.add("/secret", "GET", "POST", action="portal_secret")
async def portal_secret(page_request: PortalRequest) -> web.Response:
    recipient, form, status = page_request.caller, page_request.form, 200
    if page_request.request.method == "POST":
        try:
            rotation = OwnRotation.from_values({"grace": form["grace"]}, None)
            return await rotated_profile(page_request.request, recipient, rotation)
        except SharingError as error:
            form.message, status = page_request.describe_failure(error)
    form.fields.setdefault("grace", "24h")
    return page_request.render(
        "secret",
        status,
        expires=utc_text(recipient.expires) if recipient.expires else None,
        obstacle=obstacle_to_own_rotation(page_request.state, recipient),
    )


async def _recipient_of(page_request: PortalRequest) -> Recipient:
    secret, authenticator = page_request.form["token"].strip(), page_request.state.authenticator
    if page_request.form.upload or secret.startswith("{"):
        try:
            profile = json.loads(page_request.form.upload or secret)
            secret = (profile.get("bearerToken") or profile["clientSecret"]).strip()
            secret.encode()
        except (ValueError, LookupError, AttributeError, RecursionError):
            raise InvalidRequest(
                "That is no profile file. Choose the one that ends in .share."
            ) from None
    if secret.startswith(ACCESS_PREFIX):  # A session could outlast it, and rotate the secret.
        raise InvalidRequest("That is an access token. Sign in with the profile file instead.")
    return authenticator.by_secret(secret) or await authenticator.authenticate(f"Bearer {secret}")
