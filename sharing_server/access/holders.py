"""Who has a share."""

from collections.abc import Iterator

from sharing_server.access.authenticator import Authenticator
from sharing_server.access.known_recipients import KnownRecipients
from sharing_server.config.recipients import ANONYMOUS, DEFAULT
from sharing_server.shares.share_index import Shares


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
