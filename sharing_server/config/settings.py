"""The server's config file: a superset of the reference server's. See docs/configuration.md."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    ByteSize,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sharing_server.config.admin import SQLITE, AdminSettings, DatabaseUrl, PortalSettings
from sharing_server.config.document import Section, problem
from sharing_server.config.issuers import IssuerSettings
from sharing_server.config.jobs import JobSettings
from sharing_server.config.limits import Limits
from sharing_server.config.push import Outbound
from sharing_server.config.shares import ShareSettings
from sharing_server.config.storage import CatalogSettings, StorageSettings
from sharing_server.config.table_options import TableOptions
from sharing_server.config.values import (
    UNITY_SCHEMA,
    UNITY_TABLE,
    UNREAD_SECRET,
    LocalPath,
    Networks,
    OneOrMany,
    PathOrStdout,
    Secret,
    StoreText,
    Texts,
    WatchedPath,
    WebUrl,
    catalog_named_by,
    format_version,
    require_distinct,
)
from sharing_server.config.yaml_text import KeyPath

CONFIG_VERSION = 1
_SHORTEST_KEY = 32
_ACCEPTABLE_STALENESS_SECONDS = 10


class Authorization(Section):
    """The `authorization` section: the token of the recipient named `default`."""

    bearer_token: Secret
    shares: Texts | None = None
    allowed_ips: Networks | None = None


class SslSettings(Section):
    """The `ssl` section."""

    self_signed: bool = False
    certificate_file: WatchedPath | None = None
    certificate_key_file: WatchedPath | None = None
    certificate_password_file: WatchedPath | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.self_signed and not (self.certificate_file and self.certificate_key_file):
            raise problem("ssl needs certificateFile and certificateKeyFile, or selfSigned: true")
        return self


class Doors(Section):
    """The `doors` section: the ways to read a table beside Delta Sharing."""

    iceberg: bool = True
    s3: bool = True
    export: bool = True


class Settings(Section):
    """The whole config file."""

    version: Annotated[int, format_version(CONFIG_VERSION)]
    shares: tuple[ShareSettings, ...] = ()
    storage: tuple[StorageSettings, ...] = ()
    catalogs: tuple[CatalogSettings, ...] = ()

    authorization: Authorization | None = None
    allow_anonymous: bool = False
    recipients_dir: LocalPath = Field(Path("recipients"), validate_default=True)
    oidc: tuple[IssuerSettings, ...] = ()
    trusted_proxies: Networks = ()
    signing_keys: Annotated[tuple[Secret, ...], OneOrMany] = ()
    mask_key: Secret | None = None
    state_dir: LocalPath = Field(Path(".sharing-server"), validate_default=True)

    database: DatabaseUrl | None = None
    database_grace_seconds: NonNegativeFloat = 300
    reads_kept_days: int = Field(400, ge=1, le=36_500)
    admin: AdminSettings = AdminSettings()
    portal: PortalSettings = PortalSettings()
    self_rotation: bool = False

    host: str = "localhost"
    listen: str = "0.0.0.0"
    port: int = Field(80, ge=0, le=65535)
    endpoint: str = "/delta-sharing"
    public_url: WebUrl | None = None
    ssl: SslSettings | None = None
    audit_log: PathOrStdout | None = None
    audit_bytes: ByteSize = ByteSize(1 << 30)
    metrics_port: int | None = Field(None, ge=0, le=65535)
    metrics_listen: str | None = None
    shutdown_delay_seconds: NonNegativeFloat = 0
    limits: Limits = Limits()
    doors: Doors = Doors()
    outbound: Outbound = Outbound()

    pre_signed_url_timeout_seconds: PositiveInt = 3600
    temporary_credential_validity_seconds: PositiveInt = 3600
    request_timeout_seconds: NonNegativeFloat = 30
    query_table_page_size_limit: PositiveInt = 10_000
    query_table_page_token_ttl_ms: PositiveInt = 259_200_000
    refresh_token_ttl_ms: PositiveInt = 3_600_000

    rewrite_location: StoreText | None = None
    copy_bytes: ByteSize = ByteSize(10 << 30)
    rewrite_wait_seconds: NonNegativeFloat = 45
    rewrite_concurrency: PositiveInt = 2
    jobs: JobSettings = JobSettings()
    view_memory_bytes: Annotated[ByteSize, Field(ge=64 << 20)] = ByteSize(768 << 20)
    view_timeout_seconds: PositiveFloat = 3600

    cache_bytes: ByteSize = ByteSize(1 << 30)
    memory_bytes: ByteSize = ByteSize(512 << 20)
    index_bytes: ByteSize = ByteSize(20 << 30)
    warm_tables: bool = True
    max_staleness_seconds: NonNegativeFloat | None = None
    staleness_acceptable: bool = False
    watch_interval_seconds: PositiveFloat = 0.25
    evaluate_predicate_hints: bool = True
    evaluate_json_predicate_hints: bool = True
    evaluate_json_predicate_hints_v2: bool = True

    delta_table_cache_size: int = 10  # The reference server's; it has no effect here.

    @field_validator("endpoint")
    @classmethod
    def _path_prefix(cls, endpoint: str) -> str:
        if not re.fullmatch(r"[\w.~/-]*", endpoint, re.ASCII):
            raise ValueError("must be a path like /delta-sharing; the origin goes in publicUrl")
        return f"/{endpoint.strip('/')}".rstrip("/")

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((share.name for share in self.shares), "shares")
        names = {share.name.lower() for share in self.shares}
        granted = self.authorization.shares if self.authorization else None
        for name in granted or ():
            if name.lower() not in names and not self.needs_database:
                raise problem(f'there is no share "{name}"', "authorization", "shares")
        require_distinct((issuer.name for issuer in self.oidc), "oidc")
        for name, what, keys in (
            ("signingKeys", "a signing key", self.signing_keys),
            ("maskKey", "maskKey", [self.mask_key] if self.mask_key else []),
        ):
            if any(len(key) < _SHORTEST_KEY for key in keys):
                remedy = "make one with: openssl rand -hex 32"
                raise problem(f"{what} needs {_SHORTEST_KEY} characters or more; {remedy}", name)
        return self

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        require_distinct((catalog.name for catalog in self.catalogs), "catalogs")
        for place, location, options in self.table_locations():
            is_table = place[-2] == "tables"
            if misnamed := self.naming_error(location, is_table=is_table):
                raise problem(misnamed, *place, *(["location"] if is_table else []))
            if config_error := self.config_error_for(location, options):
                raise problem(config_error, *place)
        return self

    @model_validator(mode="after")
    def _keep_admins_apart(self) -> Self:
        default = self.authorization and self.authorization.bearer_token.get_secret_value()
        for index, admin in enumerate(self.admin.tokens):
            if admin.token.get_secret_value() == default != UNREAD_SECRET:
                message = "that is authorization.bearerToken too; an admin needs a token of its own"
                raise problem(message, "admin", "tokens", index)
        own = self.admin.oidc
        for issuer in self.oidc:
            if own and (own.issuer, own.audience) == (issuer.issuer, issuer.audience):
                message = (
                    f'the recipients of "{issuer.name}" have this audience; admins need another'
                )
                raise problem(message, "admin", "oidc", "audience")
        return self

    def config_error_for(self, location: str, options: TableOptions) -> str | None:
        """Says what a table needs of the rest of the config, and does not find there."""
        if options.hashes and not self.mask_key:
            return "the mask hash needs a maskKey, at the top of the config"
        name = catalog_named_by(location)
        if name and name.lower() not in {catalog.name.lower() for catalog in self.catalogs}:
            return f'there is no catalog "{name}" under catalogs'
        return None

    def is_in_iceberg_catalog(self, location: str) -> bool:
        name = (catalog_named_by(location) or "").lower()
        return any(each.name.lower() == name and not each.url for each in self.catalogs)

    def naming_error(self, location: str, *, is_table: bool) -> str | None:
        """Says if a location in a Unity Catalog is not shaped as a table's, or a schema's."""
        name, shape = catalog_named_by(location), UNITY_TABLE if is_table else UNITY_SCHEMA
        is_unity = name and any(c.url and c.name.lower() == name.lower() for c in self.catalogs)
        if is_unity and location.rpartition("/")[2].count(".") != shape.count("."):
            return f"{location!r} must be like catalog://NAME/{shape}"
        return None

    def table_locations(self) -> Iterator[tuple[KeyPath, str, TableOptions]]:
        """Yields each location that the shares name, with its place in the file and its keys."""
        for share_index, share in enumerate(self.shares):
            for schema_index, schema in enumerate(share.schemas):
                for place, location, table in share.entries_of(schema):
                    whole_place = ("shares", share_index, "schemas", schema_index, *place)
                    yield whole_place, location, share.options_of(schema, table)

    def with_flags(self, flags: Mapping[str, object]) -> Self:
        """Gives these settings with the keys, such as `port`, that a command line gave a value."""
        parsed = self.from_values({"version": CONFIG_VERSION, **flags}, Path.cwd())
        return self.model_copy(
            update={key: getattr(parsed, key) for key in parsed.model_fields_set}
        )

    @property
    def copies_location(self) -> str:
        return self.rewrite_location or str(self.state_dir / "copies")

    @property
    def derived_location(self) -> str:
        """The folder of the logs that this server writes. Unlike copies, they are no cache."""
        return f"{(self.rewrite_location or str(self.state_dir)).rstrip('/')}/derived"

    @property
    def keeps_derived_logs_apart(self) -> bool:
        """Whether the config is that of a replica, and yet has those logs in its own stateDir."""
        is_replica = bool(self.signing_keys) or not self.keeps_database_in_state_dir
        return is_replica and self.rewrite_location is None

    @property
    def default_database_file(self) -> Path:
        return self.state_dir / "admin.sqlite"

    @property
    def needs_database(self) -> bool:
        """Whether the config calls for a database.

        If not, a server uses the one in stateDir only once something has made that.
        """
        return self.database is not None or self.admin.port is not None

    @property
    def keeps_database_in_state_dir(self) -> bool:
        if self.database is None:
            return True
        url = self.database.get_secret_value()
        return url.startswith(SQLITE) and Path(url.removeprefix(SQLITE)).is_relative_to(
            self.state_dir
        )

    @property
    def staleness_seconds(self) -> float:
        if self.max_staleness_seconds is not None:
            return self.max_staleness_seconds
        return _ACCEPTABLE_STALENESS_SECONDS if self.staleness_acceptable else 0

    @property
    def public_endpoint(self) -> str:
        """The URL that goes into profiles."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        origin = self.public_url or f"{'https' if self.ssl else 'http'}://{host}:{self.port}"
        return origin + self.endpoint

    @property
    def admin_url(self) -> str:
        """The URL at which admins reach the admin port."""
        host = "localhost" if self.admin.listen in ("0.0.0.0", "::") else self.admin.listen
        host = f"[{host}]" if ":" in host else host
        return (
            self.admin.public_url or f"{'https' if self.ssl else 'http'}://{host}:{self.admin.port}"
        )
