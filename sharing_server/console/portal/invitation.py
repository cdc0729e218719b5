"""An invitation's page. It is there also where the portal is switched off."""

from aiohttp import web

from sharing_server.admin.invitations import INVITATION_ROUTE, find_open_invitation, redeem
from sharing_server.api.context import administration_of, admit, endpoint_of
from sharing_server.api.failures import failure_reply
from sharing_server.api.rotation_routes import profile_reply
from sharing_server.console.page_request import Pages
from sharing_server.console.portal.page_request import PORTAL_ROUTE, PortalRequest
from sharing_server.errors import SharingError


class _InvitationRequest(PortalRequest):
    async def enter(self, *, needs_session: bool) -> None:
        self.root = f"{PORTAL_ROUTE[1:]}/"


pages = Pages(_InvitationRequest)


# The link is itself a secret.
@pages.add(INVITATION_ROUTE, "GET", "POST", checks_form=False, action="invitation")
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
            credential = await redeem(administration, found)
            return profile_reply(
                recipient.name, credential.full_profile(page_request.state.settings, endpoint)
            )
    except SharingError as error:
        if request.method == "POST" and "text/html" not in request.headers.get("Accept", ""):
            return failure_reply(request, error)
        raise
    return page_request.render("invitation", invitation=found, shares=[*recipient.shares.values()])
