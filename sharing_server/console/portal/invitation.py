"""An invitation's page. It is there also where the portal is switched off."""

from functools import partial

from aiohttp import web

from sharing_server.admin.invitations import (
    INVITATION_ROUTE,
    find_open_invitation,
    redeem,
    until_known_everywhere,
)
from sharing_server.api.context import administration_of, admit, endpoint_of
from sharing_server.api.failures import failure_reply
from sharing_server.console.pages import Pages
from sharing_server.console.portal.account import profile_again
from sharing_server.console.portal.page_request import PORTAL_ROUTE, PortalRequest
from sharing_server.console.secret_forms import profile_download
from sharing_server.errors import SharingError
from sharing_server.tokens.secrets import secret_from


class _InvitationRequest(PortalRequest):
    async def enter(self, *, needs_session: bool) -> None:
        self.root = f"{PORTAL_ROUTE[1:]}/"


pages = Pages(_InvitationRequest)


# The link is itself a secret.
@pages.add(
    INVITATION_ROUTE,
    "GET",
    "POST",
    needs_session=False,
    checks_form=False,
    action="invitation",
    repeat=profile_again,
)
async def invitation(page_request: _InvitationRequest) -> web.Response:
    """Shows an invitation, or redeems it.

    A GET uses nothing up, as mail scanners follow links. The first POST gets the profile.
    """
    request, administration = page_request.request, administration_of(page_request.request)
    try:
        found, recipient = await find_open_invitation(administration, page_request["code"])
        admit(request, recipient)
        endpoint = endpoint_of(request)
        if request.method == "POST":
            secret = secret_from(page_request.secret_keys()[0])
            credential = await page_request.sent.store(
                partial(administration.apply, f"recipient:{recipient.name}"),
                lambda change: redeem(change, found, secret),
            )
            await until_known_everywhere()
            return profile_download(page_request, credential, endpoint)
    except SharingError as error:
        if request.method == "POST" and "text/html" not in request.headers.get("Accept", ""):
            return failure_reply(request, error)
        raise
    return page_request.render("invitation", invitation=found, shares=[*recipient.shares.values()])
