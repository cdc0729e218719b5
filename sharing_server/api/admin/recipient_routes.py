"""Recipients, with their grants, secrets and invitations."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from sharing_server.access.profiles import Profile
from sharing_server.admin import invitations
from sharing_server.admin.edits import recipients as edits
from sharing_server.admin.edits import secrets
from sharing_server.admin.invitations import Invitation, InvitationTerms, NewInvitation
from sharing_server.admin.views.contracts import (
    ContractListing,
    EndingContract,
    list_ending_contracts,
)
from sharing_server.admin.views.health import list_requests
from sharing_server.admin.views.paging import Paging, Search
from sharing_server.admin.views.recipients import (
    ExpiringSecret,
    ExpiryListing,
    RecipientListing,
    RecipientView,
    list_expiring,
    list_recipients,
    show_recipient,
)
from sharing_server.admin.warnings import warnings_of_recipient
from sharing_server.api.admin.calls import Call
from sharing_server.api.admin.operations import Operations
from sharing_server.config.document import Document
from sharing_server.database.usage import LastRequest
from sharing_server.paging import Page
from sharing_server.state import ServerState

operations = Operations()

RECIPIENT = "/recipients/{recipient}"


@dataclass(frozen=True)
class Rotated:
    """A recipient with a new secret."""

    recipient: RecipientView
    profile: Profile
    """The only copy of the secret."""


@operations.add("GET", "/recipients")
async def get_recipients(call: Call, query: RecipientListing) -> Page[RecipientView]:
    """List the recipients."""
    return await list_recipients(call.administration, query)


@operations.add("GET", RECIPIENT)
async def get_recipient(call: Call, recipient: str) -> RecipientView:
    """Show a recipient, and when each of its secrets was last used."""
    return await show_recipient(call.administration, recipient, call.state)


@operations.add("PUT", RECIPIENT, creates=True, conditional=True)
async def put_recipient(
    call: Call, recipient: str, body: Annotated[Document, RecipientView]
) -> RecipientView:
    """Make or replace a recipient. Its secrets stay; a new one has none until it is invited."""
    only, warn = call.precondition, partial(warnings_of_recipient, name=recipient)
    await call.put(lambda change: edits.put_recipient(change, recipient, body, only), warn)
    return await show_recipient(call.administration, recipient, call.state)


@operations.add("PATCH", RECIPIENT, conditional=True)
async def patch_recipient(
    call: Call, recipient: str, body: Annotated[Document, RecipientView]
) -> RecipientView:
    """Change some of a recipient's keys. Null removes one."""
    only, warn = call.precondition, partial(warnings_of_recipient, name=recipient)
    await call.apply(lambda change: edits.patch_recipient(change, recipient, body, only), warn)
    return await show_recipient(call.administration, recipient, call.state)


@operations.add("DELETE", RECIPIENT, conditional=True)
async def delete_recipient(call: Call, recipient: str) -> None:
    """End a recipient's access. Its usage stays."""
    await call.apply(lambda change: edits.delete_recipient(change, recipient, call.precondition))


@operations.add("PUT", RECIPIENT + "/shares/{share}")
async def grant(call: Call, recipient: str, share: str) -> RecipientView:
    """Give a recipient a share."""
    warn = partial(warnings_of_recipient, name=recipient)
    await call.apply(lambda change: edits.grant(change, recipient, [share]), warn)
    return await show_recipient(call.administration, recipient, call.state)


@operations.add("DELETE", RECIPIENT + "/shares/{share}")
async def ungrant(call: Call, recipient: str, share: str) -> None:
    """Take a share from a recipient."""
    await call.apply(lambda change: edits.ungrant(change, recipient, [share]))


@operations.add("POST", RECIPIENT + "/rotate")
async def rotate(call: Call, recipient: str, body: secrets.Rotation) -> Rotated:
    """Give a recipient a new secret, and end its old ones after the grace."""
    credential = await call.apply(lambda change: secrets.rotate(change, recipient, body))
    shown = await show_recipient(call.administration, recipient, call.state)
    return Rotated(shown, credential.full_profile(call.state.settings))


@operations.add("DELETE", RECIPIENT + "/secrets/{id}")
async def revoke_secret(call: Call, recipient: str, id: str) -> None:
    """End one of a recipient's secrets."""
    await call.apply(lambda change: secrets.revoke_secret(change, recipient, id))


@operations.add("GET", RECIPIENT + "/requests")
async def get_requests(call: Call, recipient: str, query: Search) -> Page[LastRequest]:
    """List a recipient's latest request for each table, action and outcome."""
    await show_recipient(call.administration, recipient, call.state)
    return await list_requests(call.administration, recipient, query)


@operations.add("GET", "/expiring-secrets")
async def get_expiring_secrets(call: Call, query: ExpiryListing) -> Page[ExpiringSecret]:
    """List the secrets that will soon end."""
    return await list_expiring(call.administration, query)


@operations.add("GET", "/ending-contracts")
async def get_ending_contracts(call: Call, query: ContractListing) -> Page[EndingContract]:
    """List the contracts that will soon end, or did in the last week."""
    return await list_ending_contracts(call.state, query)


@operations.add("POST", RECIPIENT + "/invitations", creates=True)
async def invite(call: Call, recipient: str, body: InvitationTerms) -> NewInvitation:
    """Make a link that gives a recipient a new secret, once."""
    call.status = 201

    async def warn(state: ServerState) -> list[str]:
        return invitations.warnings_of_invitation(state, recipient)

    return await call.apply(lambda change: invitations.invite(change, recipient, body), warn)


@operations.add("GET", RECIPIENT + "/invitations")
async def list_invitations(call: Call, recipient: str, query: Paging) -> Page[Invitation]:
    """List a recipient's invitations, the newest first."""
    await show_recipient(call.administration, recipient, call.state)
    return await invitations.list_invitations(call.administration, recipient, query)


@operations.add("DELETE", RECIPIENT + "/invitations/{id}")
async def withdraw_invitation(call: Call, recipient: str, id: str) -> None:
    """Withdraw an invitation that has not been used."""
    await call.apply(lambda change: invitations.withdraw(change, recipient, id))
