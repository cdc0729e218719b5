"""Writes to the ledger what a change ends, so that no later file, import or restore undoes it."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from sharing_server.admin.consequences.scope import Place
from sharing_server.admin.credentials import now
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.namesakes import is_same_recipient
from sharing_server.config.recipients import (
    DEFAULT,
    RecipientSettings,
    TokenSettings,
    token_id,
    utc_text,
)
from sharing_server.config.settings import Settings
from sharing_server.config.shares import ShareSettings
from sharing_server.database.invitations import withdraw_invitations
from sharing_server.database.ledger import (
    ENDED_SECRETS,
    RECIPIENTS,
    SEEN_SHARES,
    UNLISTED,
    LedgerEntry,
    RecipientRecord,
    ended_grants,
    void_grants,
)
from sharing_server.shares.share import Share
from sharing_server.state import ServerState
from sharing_server.storage.location import Location


def record_endings(change: AccessChange) -> None:
    """Adds to the ledger the tables, grants, secrets and recipients that a change ends."""
    for name, places in change.scope.by_share().items():
        old, new = change.before.shares.get(name), change.state.shares.get(name)
        if old:
            change.record(*_unlisted(old, new, places))
        if old and not new:
            _void_grants(change, name, old.digest)
        if new and not (old and new.stored):  # A config can be rolled back over a namesake too.
            _begin_share(change, new)
    for name in sorted(change.scope.recipients):
        _record_recipient(change, name)
    if change.scope.has_config:
        had, has = _grants_in(change.before.settings), _grants_in(change.state.settings)
        change.record(
            *(LedgerEntry(void_grants(share), holder, None) for holder, share in had ^ has)
        )


def _unlisted(old: Share, new: Share | None, places: Iterable[Place]) -> Iterable[LedgerEntry]:
    def location_in(share: Share | None, schema: str, table: str) -> str | None:
        listed = share.schemas[schema].listed if share and schema in share.schemas else {}
        return listed[table].location if table in listed else None

    for place in (place for place in places if len(place) == 2):
        if (location := location_in(old, *place)) and location != location_in(new, *place):
            name = ".".join((old.name, *place))
            yield LedgerEntry(UNLISTED, str(Location.parse(location).resolved()), name)


def _void_grants(change: AccessChange, share: str, digest: str) -> None:
    """Voids the grants of a deleted share that files or the database still name.

    A later share of the same name is not theirs.
    """
    holders = {*change.before.recipients.naming(share)} & {*change.state.recipients.naming(share)}
    holders |= {holder for holder, name in _grants_in(change.before.settings) if name == share}
    for name, record in change.ledger.section(RECIPIENTS).items():  # Also files that are missing.
        if share in map(str.lower, (record["settings"] or {}).get("shares", ())):
            holders.add(name)
    holders -= change.before.shares.void_holders(share)
    change.record(*(LedgerEntry(void_grants(share), holder, digest) for holder in holders))


def _begin_share(change: AccessChange, share: Share) -> None:
    name = share.name.lower()
    if share.stored and (seen := change.ledger.get(SEEN_SHARES, name)):
        # The config has lost a share of this name, and no server has noticed yet.
        _void_grants(change, name, ShareSettings.from_stored(seen).digest)
    void = change.ledger.section(void_grants(name))
    # The API fills a share step by step, so that one that is empty proves nothing.
    has_tables = any(each.listed or each.settings.discover for each in share.schemas.values())
    if void and (has_tables or not share.stored):
        returned = (holder for holder, digest in void.items() if digest == share.digest)
        change.record(*(LedgerEntry(void_grants(name), holder, None) for holder in returned))


def _record_recipient(change: AccessChange, name: str) -> None:
    record, old = change.ledger.record_of(name), change.before.recipients.get(name)
    seen = RecipientSettings.from_stored(record.settings) if record.settings else None
    last, new = _as_written(change.before, name) or seen, _as_written(change.state, name)
    is_meant = change.scope.way in ("request", "import")
    if new is None:
        if last and is_meant:
            _end_all(change, name, old or last)
        if last:
            is_removed = is_meant or record.is_removed
            _save(
                change, name, RecipientRecord(record.generation, last.as_values(), True, is_removed)
            )
        return

    generation = record.generation
    if last and not is_same_recipient(change, last, new, was_gone=old is None):
        _end_issued_secrets(change, name)
        if old and is_meant:
            _end_all(change, name, old)
        elif last.stable_id and new.stable_id:  # Their ids leave no doubt that the last is gone.
            _end_all(change, name, last)
        generation, last, old = generation + 1, None, None
    _record_grants(change, name, last, new)
    if old:
        is_written = "tokens" in new.model_fields_set
        _record_secrets(change, old.tokens, change.state.recipients[name].tokens, is_written)
        if old.id != new.id:
            _withdraw_invitations(change, name)
    is_stored = name in change.revision.recipients
    _save(change, name, RecipientRecord(generation, None if is_stored else new.as_values()))


def _record_grants(
    change: AccessChange, name: str, last: RecipientSettings | None, new: RecipientSettings
) -> None:
    had = {share.lower() for share in last.shares} if last else set()
    has = {share.lower() for share in new.shares}
    if change.scope.way != "restore":
        change.record(*(LedgerEntry(void_grants(share), name, None) for share in had ^ has))
    if change.scope.way in ("request", "import"):
        lost = (share for share in had - has if share in change.state.shares)
        change.record(*(LedgerEntry(ended_grants(share), name, "") for share in lost))


def _record_secrets(
    change: AccessChange,
    old: Sequence[TokenSettings],
    new: Sequence[TokenSettings],
    is_written: bool,
) -> None:
    """Ends the secrets that a recipient has lost.

    By hand, that takes a rotation or a shorter list. A file that is rolled back to an ended secret,
    or cut off before its `tokens`, ends none for good.
    """
    ends, known = {token.sha256: token.expires for token in new}, {token.sha256 for token in old}
    fresh = [t for t in new if t.sha256 not in known and not change.ledger.end_of_secret(t.sha256)]
    is_shortened = is_written and ends.keys() < known
    for token in old:
        end = ends.get(token.sha256, now())
        is_replaced = any(
            not (t.created and token.created) or t.created >= token.created for t in fresh
        )
        if end and (change.scope.way != "files" or is_replaced or is_shortened):
            _end_secret(change, token, end)


def _end_all(change: AccessChange, name: str, recipient: RecipientSettings) -> None:
    for token in recipient.tokens:
        _end_secret(change, token, now())
    _end_issued_secrets(change, name)
    _withdraw_invitations(change, name)


def _end_issued_secrets(change: AccessChange, name: str) -> None:
    if issued := change.revision.secrets.get(name):
        for token in issued.tokens:
            _end_secret(change, token, now())
        change.store("secrets", (name,), issued.as_values(), None)


def _end_secret(change: AccessChange, token: TokenSettings, end: datetime) -> None:
    earlier = (token.expires, change.ledger.end_of_secret(token.sha256))
    if all(end < moment for moment in earlier if moment):
        change.record(LedgerEntry(ENDED_SECRETS, token_id(token.sha256), utc_text(end)))


def _withdraw_invitations(change: AccessChange, name: str) -> None:
    if change.has_connection:
        withdraw_invitations(change.connection, change.ledger.label_of(name), utc_text(now()))


def _save(change: AccessChange, name: str, record: RecipientRecord) -> None:
    change.record(
        LedgerEntry(RECIPIENTS, name, None if record == RecipientRecord() else record._asdict())
    )


def _as_written(state: ServerState, name: str) -> RecipientSettings | None:
    """Gives a recipient without the secrets that the database has issued to its file."""
    stored = state.revision.recipients.get(name)
    return stored.settings if stored else state.recipients.files.get(name)


def _grants_in(settings: Settings) -> set[tuple[str, str]]:
    """Gives each holder that the config itself has, with each share that it names."""
    holders = {issuer.holder: issuer.shares for issuer in settings.oidc}
    holders[DEFAULT] = (settings.authorization and settings.authorization.shares) or ()
    return {(holder, share.lower()) for holder, shares in holders.items() for share in shares}
