"""A caller, and the only way to a table: what is not granted cannot be told from what is absent."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from sharing_server.access.shares import Schema, Share, SharedTable
from sharing_server.errors import NotFound
from sharing_server.policy.policy import Policy


@dataclass(frozen=True)
class Grant:
    """One recipient's right to one table."""

    recipient: "Recipient"
    table: SharedTable
    policy: Policy

    @cached_property
    def binding(self) -> str:
        """Tokens and file URLs are tied to this, and stop working when any of it changes."""
        policy = self.policy
        return json.dumps(
            [
                self.recipient.name,
                str(self.table).lower(),
                [str(place) for place in (self.table.location, *policy.auxiliary_locations)],
                policy.history_shared,
                policy.start_version,
            ]
        )


@dataclass(frozen=True)
class Recipient:
    name: str
    shares: Mapping[str, Share]

    def share(self, name: str) -> Share:
        if name.lower() not in self.shares:
            raise _not_found("share", name)
        return self.shares[name.lower()]

    def schema(self, share: str, name: str) -> Schema:
        schemas = self.share(share).schemas
        if name.lower() not in schemas:
            raise _not_found("schema", f"{share}.{name}")
        return schemas[name.lower()]

    async def grant(self, share: str, schema: str, name: str) -> Grant:
        table = await self.schema(share, schema).table(name)
        if table is None:
            raise _not_found("table", f"{share}.{schema}.{name}")
        return Grant(self, table, table.policy)


def _not_found(kind: str, name: str) -> NotFound:
    return NotFound(
        f"The {kind} {name} does not exist or is not shared with you. "
        f"List the {kind}s to see which are."
    )
