"""Turns credentials into a recipient."""

import json
import time
from contextlib import suppress
from dataclasses import replace

from sharing_server.access.federation import Issuer
from sharing_server.access.jwts import is_for, unverified_parts
from sharing_server.access.key_sets import KeySet
from sharing_server.access.known_recipients import KnownRecipients
from sharing_server.access.recipient import Recipient
from sharing_server.config.recipients import ANONYMOUS, DEFAULT, TokenSettings
from sharing_server.config.settings import Settings
from sharing_server.errors import InvalidRequest, Unauthenticated
from sharing_server.shares.share_index import Shares
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import secret_hash

ACCESS_PREFIX = "dsa1~"
_ACCESS_SECONDS = 3600
_OVERDUE_SECONDS = 300
"""How long an access token outlasts the `exp` that it shows.

Iceberg's Java client sends its secret for a new token only once that time has passed. It finds
`exp` between a token's only two periods, so those of a name are written as plus signs.
"""


class Authenticator:
    """Finds the recipient behind a bearer token, an OAuth token or an identity provider's JWT."""

    def __init__(
        self,
        settings: Settings,
        recipients: KnownRecipients,
        shares: Shares,
        keyring: Keyring,
        earlier: "Authenticator | None" = None,
    ) -> None:
        self._keyring, self._shares, self._admin_issuer = keyring, shares, settings.admin.oidc
        self._known = recipients
        self._admin_hashes = {
            secret_hash(a.token.get_secret_value()) for a in settings.admin.tokens
        }
        self._own: dict[str, tuple[Recipient, tuple[TokenSettings, ...]]] = {}
        """The recipients that the config itself defines, with their tokens."""
        # These fill as recipients call, so that a new revision costs nothing for those who do not.
        self._by_name: dict[str, tuple[Recipient, tuple[TokenSettings, ...]]] = {}
        self._by_hash: dict[str, tuple[Recipient, TokenSettings]] = {}
        if settings.allow_anonymous:
            self.add(Recipient(ANONYMOUS, shares))
        self._default_hash = None
        if default := settings.authorization:
            held = shares if default.shares is None else shares.granted_to(DEFAULT, default.shares)
            self._default_hash = secret_hash(default.bearer_token.get_secret_value())
            token = TokenSettings(sha256=self._default_hash)
            self._own[DEFAULT] = Recipient(DEFAULT, held, allowed_ips=default.allowed_ips), (token,)

        known = (
            {(i.settings.issuer, i.settings.jwks_url): i.keys for i in earlier.issuers}
            if earlier
            else {}
        )
        self.issuers: list[Issuer] = []
        for each in settings.oidc:
            keys = known.get((each.issuer, each.jwks_url)) or KeySet(each.issuer, each.jwks_url)
            self.issuers.append(Issuer(each, shares.granted_to(each.holder, each.shares), keys))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._own, *self._known]))

    @property
    def sharing_a_token(self) -> list[str]:
        """The names of the callers that have a token in common with another.

        A copied file would make one token stand for two callers, so it stands for neither.
        """
        hashes = [*self._known.file_owners, *filter(None, [self._default_hash])]
        names: set[str] = set()
        for each in hashes:
            callers = self.owners_of(each)
            if each in self._admin_hashes:
                callers = [*callers, "an admin"]
            if len(callers) > 1:
                names.update(callers)
        return sorted(names)

    def owners_of(self, sha256: str) -> list[str]:
        """Gives the names of the recipients that have a secret with this hash."""
        owners = self._known.owners_of(sha256)
        return [*owners, DEFAULT] if sha256 == self._default_hash else owners

    def is_taken(self, sha256: str) -> bool:
        """Whether a recipient or an admin has a secret with this hash."""
        return bool(self.owners_of(sha256)) or sha256 in self._admin_hashes

    def add(self, recipient: Recipient) -> None:
        self._own[recipient.name] = recipient, self._tokens(recipient.name)

    def named(self, name: str, claims: str = "") -> Recipient | None:
        """Gives a recipient by name, if it still has access.

        The caller must verify name and claims.
        """
        for issuer in self.issuers:
            if name.startswith(f"{issuer.settings.name}:"):
                with suppress(ValueError, RecursionError, Unauthenticated):
                    if isinstance(carried := json.loads(claims), dict):
                        return issuer.recipient(carried)
        if name in self._known and not self.live_secret_hashes(name):
            return None
        return self.defined(name)

    def defined(self, name: str) -> Recipient | None:
        """Gives a recipient with or without a live secret, for an operator to look at."""
        return found[0] if (found := self._with_tokens(name)) else None

    def live_secret_hashes(self, name: str) -> list[str]:
        return [token.sha256 for token in self._tokens(name) if token.is_live()]

    def holding(self, recipient: Recipient, sha256: str) -> Recipient:
        """Gives the recipient as the holder of one of its secrets, which a request goes back to."""
        found = self._with_secret(sha256) if sha256 else None
        return found[0] if found and found[0].name == recipient.name else recipient

    def by_secret(self, secret: str) -> Recipient | None:
        """Finds the recipient that has a bearer token or an OAuth client secret.

        It is for the portal, where an OAuth client signs in with its secret as it is.
        """
        return self._by_secret(secret, "oauth") or self._by_secret(secret, "bearer")

    async def authenticate(self, authorization: str) -> Recipient:
        token = bearer_token(authorization)
        recipient = (
            self._by_secret(token, "bearer")
            or self._by_access_token(token)
            or await self._by_federation(token)
            # Clients always send some token, so an open server has to accept any.
            or self.defined(ANONYMOUS)
        )
        if recipient is None:
            raise Unauthenticated(
                "The bearer token is missing or not valid. Ask the provider for a new profile file."
            )
        return recipient

    def exchange(self, client_id: str, secret: str) -> tuple[Recipient, str, int]:
        """Exchanges OAuth client credentials for an access token.

        It gives the recipient, the token and its life in seconds.
        """
        recipient = self._by_secret(secret, "oauth")
        if recipient is None or recipient.name != client_id.lower():
            raise Unauthenticated("The client id or secret is not valid.")
        _, token = self._by_hash[secret_hash(secret)]
        seconds = _ACCESS_SECONDS
        if ends := recipient.access_ends:
            seconds = max(1, min(seconds, int(ends.timestamp() - time.time())))
        due = seconds - _OVERDUE_SECONDS
        sealed = self._keyring.seal("access token", _binding(recipient, token), {}, due)
        return recipient, f"{ACCESS_PREFIX}{recipient.name.replace('.', '+')}~{sealed}", seconds

    def hand_back(self, access_token: str) -> tuple[Recipient, str, int]:
        """Gives what `exchange` does, but with the caller's own token and the rest of its life."""
        recipient = self._by_access_token(access_token)
        parts = unverified_parts(access_token.rpartition("~")[2])
        if recipient is None or parts is None:
            raise Unauthenticated("The access token is not valid. Send the client id and secret.")
        seconds = int(parts["payload"]["exp"] + _OVERDUE_SECONDS - time.time())
        return recipient, access_token, max(1, seconds)

    def _with_tokens(self, name: str) -> tuple[Recipient, tuple[TokenSettings, ...]] | None:
        if name not in self._by_name and name in self._known:
            file = self._known[name]
            properties = {key: [*filter(None, values)] for key, values in file.properties.items()}
            shares = self._shares.granted_to(name, file.shares)
            recipient = Recipient(
                name,
                shares,
                properties,
                file.allowed_ips,
                file.id,
                contract_ends=file.expires,
                limits=file.limits,
            )
            self._by_name[name] = recipient, file.tokens
        return self._own.get(name) or self._by_name.get(name)

    def _tokens(self, name: str) -> tuple[TokenSettings, ...]:
        return found[1] if (found := self._with_tokens(name)) else ()

    def _with_secret(self, sha256: str) -> tuple[Recipient, TokenSettings] | None:
        if sha256 not in self._by_hash:
            owners = self.owners_of(sha256)
            if len(owners) != 1 or sha256 in self._admin_hashes:
                return None
            found = self._with_tokens(owners[0])
            assert found
            token = next(token for token in reversed(found[1]) if token.sha256 == sha256)
            recipient = replace(found[0], secret_hash=sha256, expires=token.expires)
            self._by_hash[sha256] = recipient, token
        return self._by_hash[sha256]

    def _by_secret(self, secret: str, type: str) -> Recipient | None:
        # Looking up a hash takes a time that says nothing about the secret.
        found = self._with_secret(secret_hash(secret))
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
        """Finds the recipient of an OAuth access token, which ends with the secret that got it."""
        if not text.startswith(ACCESS_PREFIX):
            return None
        name, _, sealed = text.removeprefix(ACCESS_PREFIX).partition("~")
        for token in self._tokens(name.replace("+", ".")):
            if (
                token.type == "oauth"
                and token.is_live()
                and (found := self._with_secret(token.sha256))
            ):
                with suppress(InvalidRequest):
                    binding = _binding(found[0], token)
                    self._keyring.open(
                        "access token", binding, sealed, grace_seconds=_OVERDUE_SECONDS
                    )
                    return found[0]
        return None

    async def _by_federation(self, token: str) -> Recipient | None:
        if not self.issuers:
            return None
        if (unverified := unverified_parts(token)) is None:
            return None
        if (admin := self._admin_issuer) and is_for(
            unverified["payload"], admin.issuer, admin.audience
        ):
            return None
        for issuer in self.issuers:
            if issuer.is_meant_by(unverified["payload"]):
                return await issuer.authenticate(token, unverified["header"].get("kid"))
        return None


def bearer_token(authorization: str) -> str:
    """Gives the token in an Authorization header, or an empty text if that has another scheme."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _binding(recipient: Recipient, token: TokenSettings) -> str:
    return recipient.identity + token.sha256
