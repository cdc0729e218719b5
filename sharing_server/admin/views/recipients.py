"""Recipients and their secrets, from files and the database alike. No hash is shown."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

from pydantic import Field

from sharing_server import threads
from sharing_server.admin.administration import Administration
from sharing_server.admin.definitions import DefinedIn, Definitions
from sharing_server.admin.etags import etag_of
from sharing_server.admin.views.paging import Listing, Search
from sharing_server.admin.views.view import View, source_of
from sharing_server.config.document import Document
from sharing_server.config.push import PUSH_KEYS
from sharing_server.config.recipients import RecipientSettings, TokenSettings, token_id, utc_text
from sharing_server.config.values import Duration
from sharing_server.database.connection import DatabaseUnavailable
from sharing_server.database.usage import last_uses
from sharing_server.errors import NotFound
from sharing_server.paging import Page
from sharing_server.push.targets import external_id
from sharing_server.state import ServerState

SOON = timedelta(days=14)

_LastUses = Mapping[tuple[str, str], str]


@dataclass(frozen=True)
class SecretView:
    """One of a recipient's secrets."""

    id: str
    """What the audit log calls it."""
    type: str
    created: str | None
    expires: str | None
    live: bool
    last_used: str | None
    source: DefinedIn
    """Only one that the database holds can be revoked through the API."""


@dataclass(frozen=True)
class RecipientView(View):
    """A recipient."""

    model = RecipientSettings

    id: str
    secrets: list[SecretView]
    """Its secrets, the newest last."""
    has_ended: bool
    """Whether the time in `expires` has passed, so that it gets nothing."""
    last_seen: str | None
    """Its latest request with any secret, even one that has since been revoked."""
    external_id: str | None
    """What the trust policy of a role for its destinations must ask for."""


@dataclass(frozen=True)
class ExpiringSecret(SecretView):
    """A live secret that will soon end."""

    recipient: str
    superseded: bool
    """Whether its recipient has one that lasts longer."""


class RecipientListing(Listing):
    """A page of recipients. The search looks at names, comments and contacts."""

    share: str = ""
    """A share. Only recipients that are granted it are listed."""


class ExpiryListing(Search):
    """A page of the secrets that will soon end, the first to end first."""

    within: Annotated[Duration, Field(default_factory=lambda: SOON)]
    """How soon a secret must end to be listed. 14d if left out."""


async def list_recipients(
    administration: Administration, listing: RecipientListing
) -> Page[RecipientView]:
    state, stored = administration.state, administration.state.revision.recipients
    known = state.recipients

    def is_wanted(name: str) -> bool:
        if listing.source and (listing.source == "database") != (name in stored):
            return False
        if not listing.search:
            return True
        keys = stored.get(name) or known[name]
        return listing.finds(name, keys.comment, keys.contact)

    def choose() -> Page[str]:
        names = state.holders_of(listing.share).recipients() if listing.share else known
        return listing.page_of_keys(filter(is_wanted, names))

    page = await threads.compute(choose)
    return Page(await _views(administration, state, page.items), page.next_page_token)


async def show_recipient(
    administration: Administration, name: str, state: ServerState | None = None
) -> RecipientView:
    """Shows a recipient as it is in some state, or else now."""
    state = state or administration.state
    if name.lower() not in state.recipients:
        raise NotFound(f'There is no recipient "{name}".')
    return (await _views(administration, state, [name.lower()]))[0]


async def list_expiring(
    administration: Administration, listing: ExpiryListing
) -> Page[ExpiringSecret]:
    state = administration.state

    def choose() -> Page[str]:
        found = expiries(state, listing.within)
        return listing.page_of_keys(
            {f"{end} {name}" for name, end, _ in found if listing.finds(name)}
        )

    page = await threads.compute(choose)
    chosen = [key.split() for key in page.items]
    uses = await _last_uses(administration, state, [name for _, name in chosen])
    items = []
    for end, name in chosen:
        secrets = [_secret(state, name, token, uses) for token in state.recipients[name].tokens]
        superseded = any(each.expires is None or each.expires > end for each in secrets)
        items += [
            ExpiringSecret(**vars(each), recipient=name, superseded=superseded)
            for each in secrets
            if each.expires == end
        ]
    return Page(items, page.next_page_token)


def expiries(state: ServerState, within: timedelta = SOON) -> Iterator[tuple[str, str, bool]]:
    """Yields the recipient and the end of each secret that soon ends, and whether it is their last.

    It blocks.
    """
    start = datetime.now(UTC)
    first, last, stored = utc_text(start), utc_text(start + within), state.revision.recipients
    everybody = [(name, each.expiries, len(each.hashes)) for name, each in stored.items()]
    for name in state.recipients.files.keys() - stored.keys():
        tokens = state.recipients[name].tokens
        everybody.append(
            (name, tuple(utc_text(t.expires) for t in tokens if t.expires), len(tokens))
        )
    for name, ends, count in everybody:
        for end in ends:
            if first < end <= last:
                yield name, end, len(ends) == count and end == max(ends)


def recipient_etag(settings: RecipientSettings) -> str:
    return etag_of(settings.as_values("tokens", *PUSH_KEYS))


def shown_keys(state: ServerState, name: str, settings: RecipientSettings) -> Document:
    """Gives a recipient's editable keys, without void grants, so sending them back renews none."""
    shares = [share for share in settings.shares if not state.shares.is_void(name, share)]
    return settings.as_values("version", "id", "tokens", *PUSH_KEYS) | {"shares": shares}


async def _views(
    administration: Administration, state: ServerState, names: Sequence[str]
) -> list[RecipientView]:
    """Shows some recipients as they are in the state that their names come from."""
    sources = Definitions(administration.files, state.revision)
    uses = await _last_uses(administration, state, names)
    seen = {name: time for (name, _), time in sorted(uses.items(), key=lambda use: use[1])}

    def view(name: str) -> RecipientView:
        settings, file = state.recipients[name], sources.file_of_recipient(name)
        return RecipientView(
            settings=shown_keys(state, name, settings),
            name=name,
            source=source_of(file),
            file=file,
            etag=recipient_etag(settings),
            id=settings.id,
            secrets=[_secret(state, name, token, uses) for token in settings.tokens],
            has_ended=bool(settings.expires and settings.expires <= datetime.now(UTC)),
            last_seen=seen.get(name),
            external_id=external_id(name, settings),
        )

    return await threads.PAGES.run(lambda: [*map(view, names)])


async def _last_uses(
    administration: Administration, state: ServerState, names: Sequence[str]
) -> _LastUses:
    """Gives when each secret of some recipients was last used.

    While the database is away it gives nothing, so that the rest can still be shown.
    """
    if names and administration.database.is_in_use and administration.is_database_reachable:
        with suppress(DatabaseUnavailable):
            labels = {state.revision.ledger.label_of(name): name for name in names}
            uses = await administration.database.query(partial(last_uses, recipients=[*labels]))
            return {(labels[label], secret): time for (label, secret), time in uses.items()}
    return {}


def _secret(state: ServerState, name: str, token: TokenSettings, uses: _LastUses) -> SecretView:
    id = token_id(token.sha256)
    created, expires = (utc_text(each) if each else None for each in (token.created, token.expires))
    is_stored = name in (state.revision.owners.get(token.sha256) or ())
    source: DefinedIn = "database" if is_stored else "file"
    return SecretView(
        id=id,
        type=token.type,
        created=created,
        expires=expires,
        live=token.is_live(),
        last_used=uses.get((name, id)),
        source=source,
    )
