"""Makes a change of what people have edited in files, by comparing those with the ledger's copy.

So an edit has the same endings and consequences whether or not a server ran while it was made.
"""

from collections.abc import Collection

from sharing_server.admin.consequences.scope import Scope, access_keys
from sharing_server.admin.edits.change import AccessChange, verb_for
from sharing_server.config.document import Document
from sharing_server.config.issuers import IssuerSettings
from sharing_server.config.recipients import RecipientSettings
from sharing_server.config.settings import Authorization, Settings
from sharing_server.config.shares import ShareSettings
from sharing_server.config.values import UNREAD_SECRET
from sharing_server.database.ledger import (
    RECIPIENTS,
    SEEN_CONFIG,
    SEEN_SHARES,
    LedgerEntry,
    RecipientRecord,
)
from sharing_server.shares.share import Share
from sharing_server.state import ServerState

ACTOR = "files"
"""The actor that the trail names for an edit of files."""

_ACCESS = "access"


def notice_edits(change: AccessChange, earlier: ServerState | None = None) -> None:
    """Compares the files with the ledger's copy: all, or those that differ from `earlier`.

    `earlier` is the process's previous state. A replica that has yet to get a new file thus does
    not take its old one for an edit.
    """
    state, ledger = change.state, change.ledger
    seen_access = ledger.get(SEEN_CONFIG, _ACCESS)
    if earlier and seen_access:
        edited = Scope.of_files(earlier, state)
        shares, recipients, has_config = {*edited.by_share()}, edited.recipients, edited.has_config
    else:
        shares = {*ledger.section(SEEN_SHARES), *(s.name.lower() for s in state.settings.shares)}
        recipients, has_config = {*ledger.section(RECIPIENTS), *state.recipients.files}, True
    is_first_sight = seen_access is None
    last: dict[str, object] = {"shares": _last_shares(change, shares, is_first_sight)}
    if earlier:
        last["mask_key"] = earlier.settings.mask_key
    if has_config:
        last |= _from_access_keys(seen_access) if seen_access else {}
        change.record(LedgerEntry(SEEN_CONFIG, _ACCESS, access_keys(state.settings)))
    change.is_watched = earlier is not None
    files = _last_files(change, recipients, is_first_sight)
    _compare(change, state.settings.model_copy(update=last), files)


def notice_file(change: AccessChange, name: str) -> None:
    """Compares one recipient's file with the ledger's copy, before a command changes it."""
    _compare(change, change.state.settings, _last_files(change, [name], is_first_sight=True))


def _compare(change: AccessChange, settings: Settings, files: dict[str, RecipientSettings]) -> None:
    state = change.state
    before = change.before = change.before.with_files(settings, files)
    scope = change.scope = Scope.of_files(before, state)
    for name in scope.by_share():
        old, new = before.shares.get(name), state.shares.get(name)
        if (share := new or old) and not share.stored:
            change.note(f"share.{verb_for(old, new)}", share.name, *_differing_parts(old, new))
    for name in sorted(scope.recipients):
        had, has = (each.recipients.files.get(name) for each in (before, state))
        documents = (each.as_values() if each else None for each in (had, has))
        change.note(f"recipient.{verb_for(had, has)}", name, *documents)
    if scope.has_config:
        change.note("config.update", "config", access_keys(settings), access_keys(state.settings))


def _differing_parts(old: Share | None, new: Share | None) -> list[Document | None]:
    """Gives a share's keys before and after, with only the schemas and tables that differ.

    Those stand under their full names.
    """
    had, has = (_parts(share.settings) if share else {} for share in (old, new))
    differing = [name for name in had | has if had.get(name) != has.get(name)]
    return [
        share.settings.as_values("name", "schemas") | {n: parts[n] for n in differing if n in parts}
        if share
        else None
        for share, parts in ((old, had), (new, has))
    ]


def _parts(share: ShareSettings) -> dict[str, Document]:
    parts = {}
    for schema in share.schemas:
        parts[name := f"{share.name}.{schema.name}"] = schema.as_values("name", "tables")
        parts |= {f"{name}.{table.name}": table.as_values("name") for table in schema.tables}
    return parts


def _last_shares(
    change: AccessChange, names: Collection[str], is_first_sight: bool
) -> tuple[ShareSettings, ...]:
    """Gives the config's shares, with some as the ledger has them, and updates the ledger's."""
    shares = {share.name.lower(): share for share in change.state.settings.shares}
    for name in names:
        seen = change.ledger.get(SEEN_SHARES, name)
        values = shares[name].as_values() if name in shares else None
        change.record(LedgerEntry(SEEN_SHARES, name, values))
        if seen == values or is_first_sight:
            continue
        if seen:
            shares[name] = ShareSettings.from_stored(seen)
        else:
            del shares[name]
    return tuple(shares.values())


def _last_files(
    change: AccessChange, names: Collection[str], is_first_sight: bool
) -> dict[str, RecipientSettings]:
    """Gives the recipients' files, with some as the ledger has them."""
    files = dict(change.state.recipients.files)
    for name in names:
        record, file = change.ledger.record_of(name), files.get(name)
        seen = None if record.is_gone else record.settings
        if name in change.revision.recipients or seen == (file.as_values() if file else None):
            continue
        if file and is_first_sight and record.settings is None:
            first = RecipientRecord(record.generation, file.as_values())
            change.record(LedgerEntry(RECIPIENTS, name, first._asdict()))
        elif not change.files.is_certain_of(name, file):
            continue
        elif seen:
            files[name] = RecipientSettings.from_stored(seen)
        else:
            del files[name]
    return files


def _from_access_keys(values: Document) -> dict[str, object]:
    default = values["authorization"]
    if default is not None:
        default = Authorization.from_stored(default | {"bearerToken": UNREAD_SECRET})
    return {
        "authorization": default,
        "allow_anonymous": values["allowAnonymous"],
        "oidc": tuple(map(IssuerSettings.from_stored, values["oidc"])),
        "self_rotation": values["selfRotation"],
    }
