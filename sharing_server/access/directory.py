"""Turns credentials into a recipient."""

from collections.abc import Mapping
from hashlib import sha256

from sharing_server.access.recipient import Recipient
from sharing_server.access.shares import Share
from sharing_server.config.settings import Settings
from sharing_server.errors import Unauthenticated

DEFAULT = "default"
ANONYMOUS = "anonymous"


class Directory:
    def __init__(self, settings: Settings, shares: Mapping[str, Share]) -> None:
        self._by_name: dict[str, Recipient] = {}
        self._by_token: dict[bytes, Recipient] = {}
        if settings.allow_anonymous:
            self._by_name[ANONYMOUS] = Recipient(ANONYMOUS, shares)
        if authorization := settings.authorization:
            names = shares if authorization.shares is None else authorization.shares
            granted = {name.lower(): shares[name.lower()] for name in names}
            self._by_name[DEFAULT] = Recipient(DEFAULT, granted)
            token = authorization.bearer_token.get_secret_value()
            self._by_token[_digest(token)] = self._by_name[DEFAULT]

    def __len__(self) -> int:
        return len(self._by_name)

    def add(self, recipient: Recipient) -> None:
        self._by_name[recipient.name] = recipient

    def named(self, name: str) -> Recipient | None:
        return self._by_name.get(name)

    def authenticate(self, authorization: str) -> Recipient:
        scheme, _, token = authorization.partition(" ")
        known = self._by_token.get(_digest(token.strip())) if scheme.lower() == "bearer" else None
        # Clients always send some token, so an open server has to accept any.
        if recipient := known or self.named(ANONYMOUS):
            return recipient
        raise Unauthenticated(
            "The bearer token is missing or not valid. Ask the provider for a new profile file."
        )


def _digest(token: str) -> bytes:
    """Looking up a hash takes a time that says nothing about the token."""
    return sha256(token.encode(errors="surrogateescape")).digest()
