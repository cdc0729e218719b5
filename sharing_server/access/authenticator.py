"""Turns credentials into a recipient."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import jwt

from sharing_server.access.federation import Issuer
from sharing_server.access.key_sets import KeySet
from sharing_server.access.recipient import Recipient, granted
from sharing_server.access.shares import Share
from sharing_server.config.recipients import ANONYMOUS, DEFAULT, RecipientSettings, TokenSettings
from sharing_server.config.settings import Settings
from sharing_server.errors import InvalidRequest, Unauthenticated
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import secret_hash

_ACCESS_PREFIX = "dsa1~"
_ACCESS_SECONDS = 3600


class Authenticator:
    """Finds the recipient behind a bearer token, an OAuth token or an identity provider's JWT."""

    def __init__(
        self,
        settings: Settings,
        recipients: Mapping[str, RecipientSettings],
        shares: Mapping[str, Share],
        keyring: Keyring,
        earlier: "Authenticator | None" = None,
    ) -> None:
        self._keyring = keyring
        self._by_name: dict[str, Recipient] = {}
        self._tokens: dict[str, tuple[TokenSettings, ...]] = {}
        if settings.allow_anonymous:
            self.add(Recipient(ANONYMOUS, shares))
        if default := settings.authorization:
            names = shares if default.shares is None else default.shares
            self.add(Recipient(DEFAULT, granted(shares, names), allowed_ips=default.allowed_ips))
            digest = secret_hash(default.bearer_token.get_secret_value())
            self._tokens[DEFAULT] = (TokenSettings(sha256=digest),)
        for name, file in recipients.items():
            properties = {key: [*filter(None, values)] for key, values in file.properties.items()}
            self.add(
                Recipient(name, granted(shares, file.shares), properties, file.allowed_ips, file.id)
            )
            self._tokens[name] = file.tokens

        # A copied file would make one token stand for two recipients, so it stands for neither.
        owners = Counter(d for tokens in self._tokens.values() for d in {t.sha256 for t in tokens})
        self.sharing_a_token = sorted(
            name
            for name, tokens in self._tokens.items()
            if any(owners[t.sha256] > 1 for t in tokens)
        )
        self._by_hash = {
            token.sha256: (
                replace(self._by_name[name], secret_hash=token.sha256, expires=token.expires),
                token,
            )
            for name, tokens in self._tokens.items()
            for token in tokens
            if owners[token.sha256] == 1
        }

        known = (
            {(i.settings.issuer, i.settings.jwks_url): i.keys for i in earlier.issuers}
            if earlier
            else {}
        )
        self.issuers: list[Issuer] = []
        for each in settings.oidc:
            keys = known.get((each.issuer, each.jwks_url)) or KeySet(each.issuer, each.jwks_url)
            self.issuers.append(Issuer(each, shares, keys))

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    def add(self, recipient: Recipient) -> None:
        self._by_name[recipient.name] = recipient

    def named(self, name: str, claims: str = "") -> Recipient | None:
        """A recipient who still has access. The caller must verify name and claims."""
        for issuer in self.issuers:
            if name.startswith(f"{issuer.settings.name}:"):
                with suppress(ValueError, AttributeError, RecursionError, Unauthenticated):
                    return issuer.recipient(json.loads(claims))
        if name in self._tokens and not any(token.is_live() for token in self._tokens[name]):
            return None
        return self._by_name.get(name)

    def live_secret_hashes(self, name: str) -> list[str]:
        return [token.sha256 for token in self._tokens.get(name, ()) if token.is_live()]

    async def authenticate(self, authorization: str) -> Recipient:
        scheme, _, token = authorization.partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        recipient = (
            self._by_secret(token, "bearer")
            or self._by_access_token(token)
            or await self._by_federation(token)
            # Clients always send some token, so an open server has to accept any.
            or self._by_name.get(ANONYMOUS)
        )
        if recipient is None:
            raise Unauthenticated(
                "The bearer token is missing or not valid. Ask the provider for a new profile file."
            )
        return recipient

    def exchange(self, client_id: str, secret: str) -> tuple[Recipient, str, int]:
        """OAuth client credentials: gives an access token and its life in seconds."""
        recipient = self._by_secret(secret, "oauth")
        if recipient is None or recipient.name != client_id.lower():
            raise Unauthenticated("The client id or secret is not valid.")
        _, token = self._by_hash[secret_hash(secret)]
        seconds = _ACCESS_SECONDS
        if token.expires:
            seconds = max(1, min(seconds, int(token.expires.timestamp() - time.time())))
        sealed = self._keyring.seal("access token", _binding(recipient, token), {}, seconds)
        return recipient, f"{_ACCESS_PREFIX}{recipient.name}~{sealed}", seconds

    def _by_secret(self, secret: str, type: str) -> Recipient | None:
        # Looking up a hash takes a time that says nothing about the secret.
        found = self._by_hash.get(secret_hash(secret))
        if not secret or found is None or found[1].type != type:
            return None
        recipient, token = found
        if not token.is_live():
            raise Unauthenticated(
                "These credentials have expired. Ask the provider for a new profile file.",
                recipient=recipient.name,
            )
        return recipient

    def _by_access_token(self, text: str) -> Recipient | None:
        """The recipient of an OAuth access token, which ends with the secret that got it."""
        if not text.startswith(_ACCESS_PREFIX):
            return None
        name, _, sealed = text.removeprefix(_ACCESS_PREFIX).partition("~")
        for token in self._tokens.get(name, ()):
            if token.type == "oauth" and token.is_live() and token.sha256 in self._by_hash:
                with suppress(InvalidRequest):
                    self._keyring.open("access token", _binding(self._by_name[name], token), sealed)
                    return self._by_hash[token.sha256][0]
        return None

    async def _by_federation(self, token: str) -> Recipient | None:
        if not self.issuers:
            return None
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
        except (jwt.PyJWTError, UnicodeError, RecursionError):
            return None
        for issuer in self.issuers:
            if issuer.is_meant_by(unverified["payload"]):
                return await issuer.authenticate(token, unverified["header"].get("kid"))
        return None


def _binding(recipient: Recipient, token: TokenSettings) -> str:
    return recipient.identity + token.sha256
