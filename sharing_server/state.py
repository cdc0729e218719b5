"""Everything that follows from one set of settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from sharing_server.access.authenticator import Authenticator
from sharing_server.access.limits import LimitsByRecipient
from sharing_server.access.recipient import Grant
from sharing_server.access.shares import Share, shares_of
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.recipients import RecipientSettings
from sharing_server.config.settings import Settings
from sharing_server.rewrite.rewriter import Rewriter
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.tokens.keyring import Keyring


@dataclass(frozen=True)
class ServerState:
    """The settings, recipients and open tables of a process. A reload replaces it whole."""

    settings: Settings
    recipients: Mapping[str, RecipientSettings]
    tables: TableRegistry
    rewriter: Rewriter | None
    keyring: Keyring
    shares: dict[str, Share]
    authenticator: Authenticator
    recipient_limits: LimitsByRecipient

    @classmethod
    def build(
        cls, settings: Settings, recipients: Mapping[str, RecipientSettings], keyring: Keyring
    ) -> Self:
        tables = TableRegistry(settings)
        shares = shares_of(settings, tables)
        authenticator = Authenticator(settings, recipients, shares, keyring)
        rewriter, recipient_limits = _rewriter(settings, tables), LimitsByRecipient(settings.limits)
        return cls(
            settings, recipients, tables, rewriter, keyring, shares, authenticator, recipient_limits
        )

    def updated(
        self, settings: Settings, recipients: Mapping[str, RecipientSettings]
    ) -> "ServerState":
        """The state under new settings. It keeps what they leave alone, loaded tables above all."""
        tables, keyring, shares = self.tables, self.keyring, self.shares
        if settings.signing_keys != self.settings.signing_keys:
            keyring = Keyring.from_settings(settings)
        if (settings.storage, settings.catalogs) != (self.settings.storage, self.settings.catalogs):
            tables.wake_waiters()
            tables.cache.clear()  # The collector may take long to get round to it.
            tables = TableRegistry(settings)
        tables.cache.max_bytes = settings.cache_bytes
        if settings != self.settings:
            shares = shares_of(settings, tables)
        authenticator = Authenticator(settings, recipients, shares, keyring, self.authenticator)
        rewriter = self.rewriter
        if tables is not self.tables or _rewriting(settings) != _rewriting(self.settings):
            rewriter = _rewriter(settings, tables)
        recipient_limits = self.recipient_limits
        if settings.limits != self.settings.limits:
            recipient_limits = LimitsByRecipient(settings.limits)
        return ServerState(
            settings, recipients, tables, rewriter, keyring, shares, authenticator, recipient_limits
        )

    def granted_table(self, grant: Grant) -> GrantedTable:
        """Joins a grant with what the functions of `scan` need to read its table."""
        limits = self.recipient_limits.of(grant.recipient.name)
        return GrantedTable(grant, self.settings, self.tables, self.rewriter, limits)

    def warnings(self) -> Iterator[str]:
        settings, has_others = self.settings, self.recipients or self.settings.oidc
        if not (has_others or self.authenticator.names):
            yield (
                "No credentials are configured, so every request is refused. Run `sharing-server "
                "recipient add`, or set authorization.bearerToken or allowAnonymous."
            )
        if settings.allow_anonymous:
            yield "allowAnonymous is set: whoever can reach this server can read every share."
        if has_others and settings.authorization and settings.authorization.shares is None:
            yield "authorization.bearerToken opens every share; authorization.shares narrows it."
        if names := self.authenticator.sharing_a_token:
            yield f"{' and '.join(names)} have the same token, so it is refused. Rotate one."
        holders = [(name, recipient.shares) for name, recipient in self.recipients.items()]
        for name, shares in (*holders, *((issuer.name, issuer.shares) for issuer in settings.oidc)):
            for share in shares:
                if share.lower() not in self.shares:
                    yield f'{name} is granted "{share}", but there is no such share.'


def _rewriter(settings: Settings, tables: TableRegistry) -> Rewriter | None:
    return Rewriter(settings, tables) if settings.rewrite_location else None


def _rewriting(settings: Settings) -> tuple[object, ...]:
    lifetime = settings.pre_signed_url_timeout_seconds
    return settings.rewrite_location, settings.rewrite_concurrency, lifetime
