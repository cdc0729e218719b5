"""Everything that follows from one set of settings and one revision of the database."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Self

from cachetools import TTLCache

from sharing_server import memory
from sharing_server.access.admins import Admins
from sharing_server.access.authenticator import Authenticator
from sharing_server.access.holders import Holders, KnownGrants
from sharing_server.access.known_recipients import KnownRecipients
from sharing_server.access.limits import LimitsByRecipient, RecipientLimits
from sharing_server.access.recipient import Grant
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.recipients import DEFAULT, RecipientSettings
from sharing_server.config.settings import Settings
from sharing_server.database.ledger import Remember
from sharing_server.database.revision import EMPTY, Revision
from sharing_server.derived.kinds import open_derived
from sharing_server.errors import BrokenTable
from sharing_server.policy.redaction import Redaction
from sharing_server.rewrite.rewriter import Rewriter
from sharing_server.scan.column_history import StoredNames
from sharing_server.scan.deadline import Deadline
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.read_notes import ReadNotes
from sharing_server.shares.share import SharedTable
from sharing_server.shares.share_index import Shares
from sharing_server.storage.location import Location
from sharing_server.tokens.keyring import Keyring

_SHORTEST_ADMIN_TOKEN = 20
_MOST_NAMED = 20
_TABLES_WITH_GRANTS = 1024
_GRANTS_SECONDS = 60  # A last secret may expire without any change of the state.


@dataclass(frozen=True)
class ServerState:
    """The settings, recipients and open tables of a process. A reload replaces it whole."""

    settings: Settings
    recipients: KnownRecipients
    tables: TableRegistry
    rewriter: Rewriter
    keyring: Keyring
    shares: Shares
    authenticator: Authenticator
    recipient_limits: LimitsByRecipient
    revision: Revision = EMPTY
    remember: Remember | None = None
    """The function by which a serving process writes to the ledger what it has seen of a table."""
    admins: Admins = field(default=None)  # type: ignore[assignment]
    reads: ReadNotes = field(default_factory=ReadNotes)
    _grants: TTLCache[SharedTable, KnownGrants] = field(
        default_factory=lambda: TTLCache(_TABLES_WITH_GRANTS, _GRANTS_SECONDS), init=False
    )

    def __post_init__(self) -> None:
        admins = Admins(self.settings.admin, self.authenticator, self.admins)
        object.__setattr__(self, "admins", admins)

    @classmethod
    def build(
        cls, settings: Settings, recipients: Mapping[str, RecipientSettings], keyring: Keyring
    ) -> Self:
        memory.BUDGET.max_bytes = settings.memory_bytes
        tables, known = TableRegistry(settings, open_derived), KnownRecipients(recipients, EMPTY)
        shares = Shares(settings, tables, EMPTY)
        authenticator = Authenticator(settings, known, shares, keyring)
        rewriter, recipient_limits = Rewriter(settings, tables), LimitsByRecipient(settings.limits)
        return cls(
            settings=settings,
            recipients=known,
            tables=tables,
            rewriter=rewriter,
            keyring=keyring,
            shares=shares,
            authenticator=authenticator,
            recipient_limits=recipient_limits,
        )

    def with_revision(self, revision: Revision) -> "ServerState":
        """Gives the state under another revision. Its cost does not grow with what that holds."""
        if revision is self.revision:
            return self
        shares, known = self.shares.with_revision(revision), self.recipients.with_revision(revision)
        authenticator = Authenticator(
            self.settings, known, shares, self.keyring, self.authenticator
        )
        return replace(
            self, revision=revision, shares=shares, recipients=known, authenticator=authenticator
        )

    def with_files(
        self, settings: Settings, recipients: Mapping[str, RecipientSettings]
    ) -> "ServerState":
        """Gives the state with other shares and recipients from files.

        Unlike `updated`, it changes only who may read what.
        """
        shares = self.shares
        if settings is not self.settings:
            shares = Shares(settings, self.tables, self.revision, self.shares)
        known = KnownRecipients(recipients, self.revision, self.recipients)
        authenticator = Authenticator(settings, known, shares, self.keyring, self.authenticator)
        return replace(
            self, settings=settings, shares=shares, recipients=known, authenticator=authenticator
        )

    def updated(
        self, settings: Settings, recipients: Mapping[str, RecipientSettings]
    ) -> "ServerState":
        """Gives the state under new settings. It keeps what they leave alone, like open tables."""
        tables, keyring, shares = self.tables, self.keyring, self.shares
        if settings.signing_keys != self.settings.signing_keys:
            keyring = Keyring.from_settings(settings)
        if _places(settings) != _places(self.settings):
            tables.wake_waiters()
            tables.cache.clear()  # The collector may take long to get round to it.
            tables = TableRegistry(settings, open_derived)
            tables.require_shared_logs = self.tables.require_shared_logs
        tables.settings = settings
        tables.resize(settings.cache_bytes)
        memory.BUDGET.max_bytes = settings.memory_bytes
        if settings != self.settings:
            shares = Shares(settings, tables, self.revision, self.shares)
        known = KnownRecipients(recipients, self.revision, self.recipients)
        authenticator = Authenticator(settings, known, shares, keyring, self.authenticator)
        rewriter = self.rewriter
        if tables is not self.tables or _rewriting(settings) != _rewriting(self.settings):
            rewriter = Rewriter(settings, tables)
        recipient_limits = self.recipient_limits
        if settings.limits != self.settings.limits:
            recipient_limits = LimitsByRecipient(settings.limits)
        return ServerState(
            settings=settings,
            recipients=known,
            tables=tables,
            rewriter=rewriter,
            keyring=keyring,
            shares=shares,
            authenticator=authenticator,
            recipient_limits=recipient_limits,
            revision=self.revision,
            remember=self.remember,
            admins=self.admins,
            reads=self.reads,
        )

    def holders_of(self, share: str) -> Holders:
        return Holders(share, self.shares, self.recipients, self.authenticator)

    async def grants_of(self, table: SharedTable) -> KnownGrants:
        """Gives the grants of all the recipients that can be listed, and can read a table."""
        if (grants := self._grants.get(table)) is None:
            holders = self.holders_of(table.share)
            grants = self._grants[table] = await holders.grants_of(table)
        return grants

    def limits_of(self, name: str) -> RecipientLimits:
        recipient = self.authenticator.defined(name)
        return self.recipient_limits.of(name, recipient.limits if recipient else None)

    def granted_table(self, grant: Grant) -> GrantedTable:
        """Joins a grant with what the functions of `scan` need to read its table."""
        if grant.table.is_stored:
            _require_no_links(grant.table)
        limits = self.limits_of(grant.recipient.name)
        return GrantedTable(
            grant=grant,
            settings=self.settings,
            tables=self.tables,
            rewriter=self.rewriter,
            limits=limits,
            names=StoredNames(self.revision.ledger, self.remember),
            deadline=Deadline.of_requests(self.settings),
            granted_since=partial(self._granted_since, grant),
            peers=partial(self._redactions_of, grant.table),
            reads=self.reads,
        )

    async def _redactions_of(self, table: SharedTable) -> list[Redaction]:
        return [grant.policy.redaction for grant in (await self.grants_of(table)).grants]

    def _granted_since(self, grant: Grant) -> float:
        """Gives when this process learnt of the last change to a grant.

        It may have been wider since.
        """
        table = grant.table
        return max(
            self.shares.learnt_at(*table.names),
            self.recipients.learnt_at(grant.recipient.name),
            table.found_after,
        )

    def warnings(self) -> Iterator[str]:
        """Yields the operator's warnings about credentials, grants and an unused database."""
        settings, has_others = self.settings, self.recipients or self.settings.oidc
        if not (has_others or settings.needs_database or self.authenticator.names):
            yield (
                "No credentials are configured, so every request is refused. Run `sharing-server "
                "recipient add`, or set authorization.bearerToken or allowAnonymous."
            )
        earlier = settings.default_database_file
        if not settings.keeps_database_in_state_dir and earlier.exists():
            yield (
                f"{earlier} is no longer read, and nor is what it says has been ended. Run "
                f"`sharing-server database restore {earlier}`, and then move that file away."
            )
        if self._has_logs_that_replicas_lack():
            yield (
                "Views, Iceberg tables and Parquet folders are refused, as signingKeys or database "
                "is set and rewriteLocation is not. Set it to a place that all replicas share. On "
                f"a single server, {settings.state_dir} keeps the versions that they have had."
            )
        if settings.allow_anonymous:
            yield "allowAnonymous is set: whoever can reach this server can read every share."
        if has_others and settings.authorization and settings.authorization.shares is None:
            yield "authorization.bearerToken opens every share; authorization.shares narrows it."
        if names := self.authenticator.sharing_a_token:
            yield f"{' and '.join(names)} have the same token, so it is refused. Rotate one."
        if settings.admin.port is not None and not (settings.admin.tokens or settings.admin.oidc):
            yield "admin has neither tokens nor oidc, so nobody can use its port."
        for admin in settings.admin.tokens:
            if len(admin.token) < _SHORTEST_ADMIN_TOKEN:
                yield f"The admin token of {admin.name} is short. Use: openssl rand -hex 32"
        holders = [(name, recipient.shares) for name, recipient in self.recipients.files.items()]
        if settings.authorization:
            holders.append((DEFAULT, settings.authorization.shares or ()))
        holders += [(issuer.holder, issuer.shares) for issuer in settings.oidc]
        for name, shares in holders:
            for share in shares:
                if share.lower() not in self.shares:
                    yield f'{name} is granted "{share}", but there is no such share.'
        for share in self.shares:
            if void := sorted(self.shares.void_holders(share)):
                yield (
                    f'The share "{share}" was deleted, and this is another of its name. The old '
                    f"grants do not hold for it: {', '.join(void[:_MOST_NAMED])}. To grant it, "
                    "use `sharing-server recipient grant`, or take it from `shares` and add it "
                    "again once that is applied."
                )

    def _has_logs_that_replicas_lack(self) -> bool:
        """Whether it is set up as a replica is, and has derived tables in its own stateDir."""
        settings = self.settings
        if not settings.keeps_derived_logs_apart:
            return False
        schemas = (schema for share in settings.shares for schema in share.schemas)
        tables = chain(*(schema.tables for schema in schemas), self.revision.tables())
        has_iceberg = any(catalog.iceberg for catalog in settings.catalogs)
        return has_iceberg or any(table.is_derived for table in tables)


def _require_no_links(table: SharedTable) -> None:
    """Refuses a stored table if one of its locations has become a link.

    Its links were resolved when it was stored. A new one could lead out of allowedLocations.
    """
    for place in (table.location, *map(Location.parse, table.options.auxiliary_locations)):
        if place.resolved() != place:
            raise BrokenTable(
                "This table's folder has become a link. The provider must save its location again.",
                detail=str(place),
            )


def _places(settings: Settings) -> tuple[object, ...]:
    return settings.storage, settings.catalogs, settings.derived_location


def _rewriting(settings: Settings) -> tuple[object, ...]:
    lifetime = settings.pre_signed_url_timeout_seconds
    return settings.rewrite_location, settings.copy_bytes, settings.rewrite_concurrency, lifetime
