"""Makes, replaces and deletes the database's recipients, and their grants."""

from collections.abc import Sequence

from sharing_server.admin.edits.change import Change
from sharing_server.admin.etags import ALWAYS, Precondition
from sharing_server.admin.recipient_documents import (
    existing_shares,
    new_document,
    with_shares,
    without_shares,
)
from sharing_server.admin.views.recipients import RecipientView, recipient_etag
from sharing_server.admin.views.view import editable_keys
from sharing_server.config.document import Document
from sharing_server.config.recipients import RecipientSettings, recipient_name
from sharing_server.database.revision import Row
from sharing_server.errors import ConfigError, NotFound


def put_recipient(change: Change, name: str, values: Document, only: Precondition = ALWAYS) -> bool:
    """Its secrets stay as they are. True if it is new."""
    change.sources.require_editable_recipient(name := recipient_name(name))
    stored = change.revision.recipients.get(name)
    earlier = stored.settings if stored else None
    only.require(f"The recipient {name}", recipient_etag(earlier) if earlier else None)
    if "tokens" in values:
        raise ConfigError("tokens cannot be set; invite the recipient, or rotate", at=["tokens"])
    keys = editable_keys(values, RecipientView, name)
    del keys["name"]
    sent = RecipientSettings.from_values(new_document(keys), None)

    # A share that a file has lost must not keep the recipient's other keys from being changed.
    held = {share.lower(): share for share in (earlier.shares if earlier else ())}
    wanted = {share.lower(): share for share in sent.shares}
    new = [share for key, share in wanted.items() if key not in held]
    spelt = {s.lower(): s for s in existing_shares(change.files.settings, change.revision, new)}
    kept = {"id": earlier.id, "tokens": earlier.tokens} if earlier else {"tokens": ()}
    shares = tuple((held | spelt)[key] for key in wanted)
    store_recipient(change, name, sent.model_copy(update={**kept, "shares": shares}).as_values())
    return earlier is None


def grant(change: Change, name: str, shares: Sequence[str]) -> None:
    earlier = stored_recipient(change, name)
    wanted = existing_shares(change.files.settings, change.revision, shares)
    values = earlier.as_values() | {"shares": with_shares(earlier.shares, wanted)}
    store_recipient(change, name, values, "grant")


def ungrant(change: Change, name: str, shares: Sequence[str]) -> None:
    earlier = stored_recipient(change, name)
    values = earlier.as_values() | {"shares": without_shares(name, earlier.shares, shares)}
    store_recipient(change, name, values, "ungrant")


def delete_recipient(change: Change, name: str, only: Precondition = ALWAYS) -> None:
    only.require(f"The recipient {name}", recipient_etag(stored_recipient(change, name)))
    change.sources.require_no_namesake("recipient", name.lower())
    store_recipient(change, name, None)


def ungrant_from_all(change: Change, share: str) -> None:
    """With one entry in the trail, as there may be tens of thousands."""
    holders = sorted(change.revision.holders.get(share.lower()) or ())
    documents = ((name, change.revision.recipients[name].without_share(share)) for name in holders)
    change.store_rows([Row("recipient", *each) for each in documents])
    if holders:
        change.note("share.ungrant", share, {"recipients": holders}, {"recipients": []})


def stored_recipient(change: Change, name: str) -> RecipientSettings:
    change.sources.require_editable_recipient(name.lower())
    if (stored := change.revision.recipients.get(name.lower())) is None:
        raise NotFound(f'There is no recipient "{name}".')
    return stored.settings


def store_recipient(change: Change, name: str, values: Document | None, verb: str = "") -> None:
    stored = change.revision.recipients.get(name := name.lower())
    change.store(
        "recipient", (name,), stored.settings.as_values() if stored else None, values, verb
    )
    if issued := change.revision.secrets.get(name):  # To a file's recipient of that name.
        change.store("secrets", (name,), issued.as_values(), None)
