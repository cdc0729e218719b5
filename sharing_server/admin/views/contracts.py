"""The contracts that will soon end, or lately have."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import Field

from sharing_server import threads
from sharing_server.admin.views.paging import Search
from sharing_server.config.recipients import parse_moment, utc_text
from sharing_server.config.values import Duration
from sharing_server.paging import Page
from sharing_server.state import ServerState

_SOON = timedelta(days=30)
_LATELY = timedelta(days=7)


@dataclass(frozen=True)
class EndingContract:
    """A recipient's end, or that of everybody from an identity provider."""

    recipient: str
    expires: str
    has_ended: bool
    contact: str


class ContractListing(Search):
    """A page of the contracts that end soon, and then of those that did in the last week."""

    within: Annotated[Duration, Field(default_factory=lambda: _SOON)]
    """How soon a contract must end to be listed. 30d if left out."""


async def list_ending_contracts(
    state: ServerState, listing: ContractListing
) -> Page[EndingContract]:
    def choose() -> Page[EndingContract]:
        now, found = datetime.now(UTC), {}
        for name, end, contact in _contracts(state):
            if -_LATELY <= end - now <= listing.within and listing.finds(name, contact):
                contract = EndingContract(name, utc_text(end), end <= now, contact)
                found[f"{contract.has_ended:d} {contract.expires} {name}"] = contract
        page = listing.page_of_keys(found)
        return Page([found[key] for key in page.items], page.next_page_token)

    return await threads.compute(choose)


def _contracts(state: ServerState) -> Iterator[tuple[str, datetime, str]]:
    """Yields the name, the end and the contact of all who have an end."""
    stored = state.revision.recipients
    for name, row in stored.items():
        if row.contract_ends:
            yield name, parse_moment(row.contract_ends), row.contact
    for name, file in state.recipients.files.items():
        if file.expires and name not in stored:
            yield name, file.expires, file.contact
    yield from ((each.holder, each.expires, "") for each in state.settings.oidc if each.expires)
