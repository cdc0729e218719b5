"""A recipient and its grants. This is where access to a table is decided.

A table that is not granted cannot be told from one that does not exist.
"""

import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from sharing_server import threads
from sharing_server.access.addresses import is_within
from sharing_server.config.limits import OwnLimits
from sharing_server.config.recipients import DEFAULT, token_id, utc_text
from sharing_server.config.values import Network
from sharing_server.errors import Forbidden, NotFound
from sharing_server.policy.masks import recipient_key
from sharing_server.policy.policy import Policy, Properties
from sharing_server.policy.refusal import inapplicable
from sharing_server.shares.share import Share, SharedSchema, SharedTable

_LONG_LIST = 5000
"""The number of values, or of characters of SQL, from which a grant is made on a thread."""


@dataclass(frozen=True)
class Grant:
    """One recipient's right to one table."""

    recipient: "Recipient"
    table: SharedTable
    policy: Policy

    @cached_property
    def binding(self) -> str:
        """The text that tokens and file URLs are tied to. They stop working when it changes."""
        policy = self.policy
        return json.dumps(
            [
                self.recipient.identity,
                str(self.table).lower(),
                [str(place) for place in (self.table.location, *policy.auxiliary_locations)],
                policy.history_shared,
                policy.start_version,
                policy.fingerprint,
                *([] if policy.history_window is None else [str(policy.history_window)]),
                *(["originals"] if self.table.options.purge_deleted_rows is False else []),
                *filter(None, [policy.column_changes.digest]),
            ]
        )


@dataclass(frozen=True)
class Recipient:
    """An authenticated caller, with the shares that it was granted."""

    name: str
    shares: Mapping[str, Share]
    properties: Properties = field(default_factory=dict)
    allowed_ips: Sequence[Network] | None = None
    id: str = ""
    claims: str = ""
    """What a federated recipient's token said, for requests that come without the token."""
    secret_hash: str = ""
    """The hash of the secret that it signed in with, if any. Its file URLs end with that secret."""
    expires: datetime | None = None
    """When the secret that it signed in with ends, or else its identity provider's token."""
    contract_ends: datetime | None = None
    """When all of its access ends, whatever its secrets say."""
    limits: OwnLimits | None = None
    _grants: dict[SharedTable, Grant] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @property
    def identity(self) -> str:
        return json.dumps([self.name, self.id, self.claims])

    @property
    def token_id(self) -> str | None:
        """The id of the secret that it signed in with.

        The config's secret may be one that can be guessed, so its id is just "config".
        """
        if not self.secret_hash:
            return None
        return "config" if self.name == DEFAULT else token_id(self.secret_hash)

    @property
    def access_ends(self) -> datetime | None:
        """When its secret or its contract ends, whichever is first."""
        return min(filter(None, (self.expires, self.contract_ends)), default=None)

    @property
    def seconds_of_contract(self) -> float:
        """How long its contract still runs. Infinite without an end, and negative after it."""
        return self.contract_ends.timestamp() - time.time() if self.contract_ends else math.inf

    def require_contract(self, least_seconds: float = 0) -> None:
        """Refuses a recipient whose contract has ended, or will have within some seconds."""
        if self.contract_ends and self.seconds_of_contract <= least_seconds:
            raise Forbidden(
                f"The contract of {self.name} ended at {utc_text(self.contract_ends)}, and all "
                "access with it. The provider can extend it."
            )

    def require_address(self, address: str) -> None:
        if self.allowed_ips is not None and not is_within(address, self.allowed_ips):
            raise Forbidden(f"You may not connect from {address}. Ask the provider to allow it.")

    def share(self, name: str) -> Share:
        if name.lower() not in self.shares:
            raise _not_found("share", name)
        return self.shares[name.lower()]

    def schema(self, share: str, name: str) -> SharedSchema:
        schemas = self.share(share).schemas
        if name.lower() not in schemas:
            raise _not_found("schema", f"{share}.{name}")
        return schemas[name.lower()]

    async def grant(self, share: str, schema: str, name: str) -> Grant:
        """Gives the recipient's grant of a table, with its policy. This is the access check."""
        self.require_contract()
        table = await self.schema(share, schema).table(name)
        if table is None:
            raise _not_found("table", f"{share}.{schema}.{name}")
        if table not in self._grants:
            if table.config_error:
                raise inapplicable(table.config_error)
            if self._length_of_lists(table) < _LONG_LIST:
                self._grants[table] = self._new_grant(table)
            else:
                grant = await threads.compute(lambda: _prepared(self._new_grant(table)))
                self._grants.setdefault(table, grant)
        return self._grants[table]

    def assume(self, table: SharedTable, policy: Policy) -> None:
        """Records a grant of a table under a given policy, without any check."""
        self._grants[table] = Grant(self, table, policy)

    def _new_grant(self, table: SharedTable) -> Grant:
        hash_key = recipient_key(table.mask_key, self.name) if table.mask_key else b""
        return Grant(self, table, Policy.bind(table.options, self.properties, hash_key))

    def _length_of_lists(self, table: SharedTable) -> int:
        options = table.options
        if not (options.partition_filter or options.row_filter):
            return 0
        lists = (*options.partition_filter.values(), *self.properties.values())
        return sum(map(len, lists)) + len(options.row_filter or "")


def granted(shares: Mapping[str, Share], names: Iterable[str]) -> dict[str, Share]:
    """Picks some shares by their names, in any case."""
    wanted = {name.lower() for name in names}
    return {name: share for name, share in shares.items() if name in wanted}


def _prepared(grant: Grant) -> Grant:
    """Works out what a grant keeps for all requests, so that the event loop will not have to."""
    grant.binding  # noqa: B018
    if row_filter := grant.policy.redaction.row_filter:
        row_filter.condition  # noqa: B018
    return grant


def _not_found(kind: str, name: str) -> NotFound:
    return NotFound(
        f"The {kind} {name} does not exist or is not shared with you. "
        f"List the {kind}s to see which are."
    )
