"""Signing in to the portal, and the page of a recipient's own secret."""

import json
from functools import partial

from aiohttp import web

from sharing_server.access.authenticator import ACCESS_PREFIX
from sharing_server.access.recipient import Recipient
from sharing_server.admin.edits.secrets import OwnRotation, rotate_own
from sharing_server.admin.invitations import until_known_everywhere
from sharing_server.api.context import administration_of, admit, endpoint_of
from sharing_server.config.recipients import utc_text
from sharing_server.console.pages import Pages
from sharing_server.console.portal.page_request import NO_PROFILE, PORTAL_ROUTE, PortalRequest
from sharing_server.console.secret_forms import earlier_credential, grace_choices, profile_download
from sharing_server.database.form_receipts import FormReceipt
from sharing_server.errors import Forbidden, InvalidRequest, SharingError
from sharing_server.tokens.secrets import secret_from

pages = Pages(PortalRequest, PORTAL_ROUTE)


@pages.add("", needs_session=False, action="portal")
async def portal(page_request: PortalRequest) -> web.Response:
    return page_request.redirect(f"{PORTAL_ROUTE[1:]}/", **page_request.request.query)


@pages.add(
    "/sign-in", "GET", "POST", needs_session=False, action="portal_sign_in", kept_in="sign_in"
)
async def portal_sign_in(page_request: PortalRequest) -> web.Response:
    form = page_request.form
    if page_request.request.method != "POST":
        return (
            page_request.return_to(page_request["next"])
            if page_request.recipient and page_request["next"]
            else page_request.render("sign_in")
        )
    try:
        page_request.begin_session(admit(page_request.request, await _recipient_of(page_request)))
    except SharingError as error:
        form.message, status = page_request.describe_failure(error)
        form.faulty = "upload" if form.upload else "token"
        return page_request.render("sign_in", status)
    return page_request.return_to(page_request["next"])


@pages.add("/sign-out", "POST", needs_session=False, action="portal_sign_out")
async def portal_sign_out(page_request: PortalRequest) -> web.Response:
    return await page_request.sign_out(f"recipient:{page_request.visitor}")


async def profile_again(page_request: PortalRequest, receipt: FormReceipt) -> web.Response:
    """Gives a profile again to the page that asked for it, even if its session has since ended."""
    remedy = "If it never reached you, ask the provider for a new invitation."
    credential, owner = await earlier_credential(page_request, receipt, remedy)
    admit(page_request.request, owner)
    return profile_download(page_request, credential, endpoint_of(page_request.request))


@pages.add("/secret", "GET", "POST", action="portal_secret", repeat=profile_again)
async def portal_secret(page_request: PortalRequest) -> web.Response:
    recipient, form, status = page_request.caller, page_request.form, 200
    graces = grace_choices(recipient.expires, "No time: it has leaked")
    if page_request.request.method == "POST":
        try:
            return await _rotate(page_request)
        except SharingError as error:
            form.message, status = page_request.describe_failure(error)
    expires = utc_text(recipient.expires) if recipient.expires else None
    return page_request.render("secret", status, expires=expires, graces=graces)


async def _rotate(page_request: PortalRequest) -> web.Response:
    request, recipient = page_request.request, page_request.caller
    rotation = OwnRotation.from_values({"grace": page_request.form["grace"]}, None)
    if obstacle := page_request.obstacle_to_rotation:
        raise Forbidden(obstacle)
    endpoint, secret = endpoint_of(request), secret_from(page_request.secret_keys()[0])
    credential = await page_request.sent.store(
        partial(administration_of(request).apply, f"recipient:{recipient.name}"),
        lambda change: rotate_own(change, recipient, rotation, secret),
    )
    await until_known_everywhere()
    return profile_download(page_request, credential, endpoint)


async def _recipient_of(page_request: PortalRequest) -> Recipient:
    secret, authenticator = page_request.form["token"].strip(), page_request.state.authenticator
    if page_request.form.upload or secret.startswith("{"):
        try:
            profile = json.loads(page_request.form.upload or secret)
            secret = (profile.get("bearerToken") or profile["clientSecret"]).strip()
            secret.encode()
        except (ValueError, LookupError, AttributeError, RecursionError):
            raise InvalidRequest(NO_PROFILE) from None
    if not secret:
        raise InvalidRequest("Choose your profile file, or paste its token.")
    if secret.startswith(ACCESS_PREFIX):  # A session could outlast it, and rotate the secret.
        raise InvalidRequest("That is an access token. Sign in with the profile file instead.")
    return authenticator.by_secret(secret) or await authenticator.authenticate(f"Bearer {secret}")
