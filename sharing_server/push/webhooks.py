"""Makes the calls of a webhook, as the Standard Webhooks specification has them."""

import hmac
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import orjson

from sharing_server.config.document import Document
from sharing_server.config.recipients import RecipientSettings, token_id, utc_text
from sharing_server.config.values import Network
from sharing_server.database.tables import row_id
from sharing_server.errors import ConfigError, PushFailed
from sharing_server.push.addresses import is_allowed, is_public
from sharing_server.push.client import AddressRefused, GuardedClient
from sharing_server.push.faults import ReceiverGone
from sharing_server.push.targets import Webhook

_SECRET_PREFIX = "whsec_"
_SHORTEST_KEY_BYTES = 24
_PATIENCE_SECONDS = 15
_WARNINGS = (timedelta(days=1), timedelta(days=14))
"""How long before a secret's end its recipient is told, the shortest first."""


@dataclass(frozen=True)
class WebhookMessage:
    """One event. Every try to tell of it has the same id and the same body."""

    type: str
    time: datetime
    data: Document
    distinction: str = ""
    """What tells it from another event with the same type and data."""


def new_webhook_secret() -> str:
    return _SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()


def require_reachable_url(url: str, allowed: Sequence[Network]) -> None:
    """Refuses a URL that spells out an address which no call could reach. It looks nothing up."""
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):  # A name is judged as each call connects.
        if not (is_public(host) or is_allowed(host, allowed)):
            raise ConfigError(f"url: {AddressRefused(host, host)}", at=["url"])


async def call(client: GuardedClient, webhook: Webhook, message: WebhookMessage) -> None:
    """Sends a message, and raises unless the receiver has taken it."""
    content = {"type": message.type, "timestamp": utc_text(message.time), "data": message.data}
    body, now = orjson.dumps(content), str(int(time.time()))
    id = "msg_" + row_id(webhook.owner_id, webhook.name, body, message.distinction)
    signature = hmac.digest(_key_of(webhook), f"{id}.{now}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }
    reply = await client.request(
        "POST", webhook.settings.url, headers, body, seconds=_PATIENCE_SECONDS, most_bytes=0
    )
    if reply.status == 410:
        raise ReceiverGone("The receiver answered 410, so it wants no more calls.")
    if not reply.is_ok:
        note = ", and no redirect is followed" if 300 <= reply.status < 400 else ""
        raise PushFailed(f"The receiver answered {reply.status}{note}.")


def trial_message() -> WebhookMessage:
    return WebhookMessage("webhook.test", datetime.now(UTC), {}, secrets.token_hex(16))


def expiry_message(name: str, recipient: RecipientSettings) -> WebhookMessage | None:
    """Gives the warning that is in force, if the recipient's last secret will soon end."""
    ends = {token.expires: token for token in recipient.tokens if token.expires}
    if not ends or any(token.expires is None for token in recipient.tokens):
        return None
    end = max(ends)
    left = end - datetime.now(UTC)
    if (warning := next((each for each in _WARNINGS if left <= each), None)) is None:
        return None
    data = {"recipient": name, "secretId": token_id(ends[end].sha256), "expires": utc_text(end)}
    since = max(end - warning, ends[end].created or end - warning)
    return WebhookMessage("secret.expiring", since, data, row_id(data, warning.days))


def _key_of(webhook: Webhook) -> bytes:
    with suppress(ValueError):
        text = webhook.secret(webhook.settings.secret).removeprefix(_SECRET_PREFIX)
        if len(key := b64decode(text, validate=True)) >= _SHORTEST_KEY_BYTES:
            return key
    raise PushFailed(
        "The webhook's secret is not valid. The provider must mend it.",
        detail=f'make one with: echo "{_SECRET_PREFIX}$(openssl rand -base64 32)"',
    )
