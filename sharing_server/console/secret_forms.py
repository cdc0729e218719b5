"""What the forms that hand out a secret have in common."""

from datetime import datetime, timedelta

from aiohttp import web

from sharing_server.access.recipient import Recipient
from sharing_server.admin.credentials import Credential, duration, now
from sharing_server.admin.invitations import until_known_everywhere
from sharing_server.api.context import administration_of
from sharing_server.api.rotation_routes import profile_reply
from sharing_server.config.recipients import parse_moment, utc_text
from sharing_server.console.page_request import PageRequest
from sharing_server.console.rendering import distance_text
from sharing_server.database.form_receipts import FormReceipt
from sharing_server.errors import Gone, Unauthenticated
from sharing_server.tokens.secrets import secret_from, secret_hash

_REPEATABLE_FOR = timedelta(hours=1)
_GRACES = {"24h": "24 hours", "7d": "7 days", "1h": "1 hour"}


def grace_choices(end: datetime | None, no_grace: str) -> dict[str, str]:
    """Gives the graces that a secret can have if it expires at `end`. The first is the default.

    One grace stands for all that are longer than the time that is left.
    """
    too_long = sorted((g for g in _GRACES if end and end < now() + duration(g)), key=duration)
    choices = {}
    for grace, text in _GRACES.items():
        if grace not in too_long:
            choices[grace] = text
        elif end and grace == too_long[-1]:
            choices[grace] = f"Until it expires anyway, {distance_text(utc_text(end))}"
    return choices | {"0": no_grace}


def profile_download(
    page_request: PageRequest, credential: Credential, endpoint: str | None = None
) -> web.Response:
    """Gives a profile as a file, with the sentence that the page shows once it has come."""
    profile = credential.full_profile(page_request.state.settings, endpoint)
    response = profile_reply(credential.recipient, profile)
    end = credential.expires
    response.headers["Form-Note"] = (
        f"Its secret ends {distance_text(utc_text(end))}, at {end:%Y-%m-%d %H:%M} UTC."
        if end
        else "Its secret does not expire."
    )
    return response


def repeatable_keys(page_request: PageRequest, receipt: FormReceipt) -> list[bytes]:
    """Gives the bytes that an earlier sending may have made its secret of, for an hour."""
    is_recent = now() < parse_moment(receipt.time) + _REPEATABLE_FOR
    return page_request.secret_keys() if is_recent else []


async def earlier_credential(
    page_request: PageRequest, receipt: FormReceipt, remedy: str
) -> tuple[Credential, Recipient]:
    """Gives the secret that an earlier sending of a form issued, if it is live, and its owner."""
    state = await administration_of(page_request.request).current_state()
    for secret in map(secret_from, repeatable_keys(page_request, receipt)):
        try:
            recipient = state.authenticator.by_secret(secret)
        except Unauthenticated:
            break
        if recipient:
            tokens = state.recipients[recipient.name].tokens
            token = next(each for each in tokens if each.sha256 == secret_hash(secret))
            await until_known_everywhere()
            return Credential(recipient.name, secret, token.type, token.expires), recipient
    raise Gone(f"Its profile can no longer be downloaded. {remedy}")
