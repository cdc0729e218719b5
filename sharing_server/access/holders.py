"""Who has a share."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from sharing_server.access.authenticator import Authenticator
from sharing_server.access.known_recipients import KnownRecipients
from sharing_server.access.recipient import Grant
from sharing_server.config.recipients import ANONYMOUS, DEFAULT
from sharing_server.errors import Forbidden, NotFound
from sharing_server.shares.share import SharedTable
from sharing_server.shares.share_index import Shares

_GRANTS_PER_TURN = 32


@dataclass(frozen=True)
class KnownGrants:
    """The grants of one table to the recipients that can be listed."""

    grants: Sequence[Grant]
    is_federated: bool
    """Whether an identity provider's recipients have the table too."""

    @cached_property
    def digest(self) -> str:
        """A digest that changes when a policy is added to those in force, or taken from them."""
        policies = sorted({grant.policy.fingerprint for grant in self.grants})
        return sha256(ascii([policies, self.is_federated]).encode()).hexdigest()[:32]


class Holders:
    """The recipients and issuers that have one share. A grant that is void counts for nothing."""

    def __init__(
        self, share: str, shares: Shares, known: KnownRecipients, authenticator: Authenticator
    ) -> None:
        self._share, self._known, self._authenticator = share.lower(), known, authenticator
        self._void = shares.void_holders(share)

    def recipients(self) -> Iterator[str]:
        """Yields the holders that have a file or a row of their own, in no particular order."""
        return (name for name in self._known.naming(self._share) if name not in self._void)

    def count_recipients(self) -> int:
        if self._void:
            return sum(1 for _ in self.recipients())
        return self._known.count_naming(self._share)

    def in_the_config(self) -> dict[str, frozenset[str]]:
        """Gives the holders that the config itself defines, each with its properties' names."""
        own = filter(None, map(self._authenticator.defined, (DEFAULT, ANONYMOUS)))
        holders = {each.name: frozenset[str]() for each in own if self._share in each.shares}
        return holders | {
            issuer.settings.holder: frozenset(issuer.settings.property_claims)
            for issuer in self._authenticator.issuers
            if self._share in issuer.shares
        }

    async def grants_of(self, table: SharedTable) -> KnownGrants:
        """Gives each holder's grant of a table of the share, if it can read or is pushed to."""
        grants, pushed = [], {*self._known.with_push()}
        for count, name in enumerate(sorted({*self.recipients(), DEFAULT, ANONYMOUS}), start=1):
            find = self._authenticator.defined if name in pushed else self._authenticator.named
            if recipient := find(name):
                with suppress(Forbidden, NotFound):  # It lacks a property, or the share.
                    grants.append(await recipient.grant(*table.names))
            if count % _GRANTS_PER_TURN == 0:
                await asyncio.sleep(0)
        issuers = self._authenticator.issuers
        return KnownGrants(grants, any(self._share in issuer.shares for issuer in issuers))
